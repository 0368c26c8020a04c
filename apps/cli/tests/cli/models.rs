//! The commands that find things: `pull` and `devices`.

use std::fs;

use tempfile::TempDir;

use crate::support::{Finish, copy_checkpoint, lockstep, on_cpu};

#[test]
fn a_cached_model_is_found_by_its_id() {
    let (home, commit) = (TempDir::new().unwrap(), "a".repeat(40));
    let repository = home.path().join("hub").join("models--tiny--llama");
    let snapshot = repository.join("snapshots").join(&commit);
    fs::create_dir_all(&snapshot).unwrap();
    copy_checkpoint(&snapshot);
    fs::create_dir(repository.join("refs")).unwrap();
    fs::write(repository.join("refs/main"), &commit).unwrap();

    let pulled = lockstep("pull tiny/llama").env("HF_HOME", home.path()).finish().succeeded();
    assert_eq!(pulled.stdout, format!("{}\n", snapshot.display()));
    on_cpu("run", format!("tiny/llama@{commit}"), "Hi --max-tokens 1").env("HF_HOME", home.path()).finish().succeeded();
}

#[test]
fn the_cpu_is_always_a_device() {
    let listed = lockstep("devices").finish().succeeded().stdout;
    assert!(listed.lines().any(|line| line.starts_with("cpu ")), "{listed}");
}
