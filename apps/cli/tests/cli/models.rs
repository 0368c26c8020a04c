//! The commands that find things: `pull` and `devices`, and models that need no finding.

use std::{fs, path::Path};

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

#[test]
fn cuda_is_listed_as_usable_or_with_what_it_lacks() {
    // An emulated driver is found only through this variable.
    let listed = lockstep("devices").env_remove("LD_LIBRARY_PATH").finish().succeeded().stdout;
    let cuda = listed.lines().find(|line| line.starts_with("cuda:0 ")).expect(&listed);
    let may_have_driver = cfg!(windows) || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
    match cuda.split_once("unavailable: ") {
        Some((_, reason)) => {
            let (missing, _remedy) = reason.split_once("; ").expect(reason);
            assert!(may_have_driver || missing.contains("NVIDIA driver"), "{listed}");
        }
        None => assert!(may_have_driver && cuda.contains("(the default)"), "{listed}"),
    }
}

#[test]
fn a_random_model_needs_no_files_and_is_the_same_each_time() {
    let reply = |prompt| on_cpu("run", "random:tiny", "--temperature 0 --max-tokens 16").arg(prompt).finish();
    let first = reply("Hello").succeeded();
    assert!(first.stderr.contains("no chat template") && first.stderr.contains("prefill 5 tokens"), "{first:?}");
    assert_eq!(reply("Hello").stdout, first.stdout);
    assert_ne!(reply("Goodbye").stdout, first.stdout);
}
