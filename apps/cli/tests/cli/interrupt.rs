//! Ctrl-C during `lockstep run`.

use std::{
    io::Read,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::support::{Ended, configured, on_cpu};

fn interrupt(child: Child) -> Ended {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    Ended::of(child)
}

#[test]
fn ctrl_c_ends_a_reply_with_status_130() {
    // A reply this long would take hours.
    let model = configured("config.json", json!({"max_position_embeddings": 500_000}));
    let mut child = on_cpu("run", &model, "Hi --logit-bias 77=100 --max-model-len 500000").spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let ended = interrupt(child);
    assert_eq!(ended.code, Some(130), "{ended:?}");
    assert!(!ended.stderr.contains("error"), "{ended:?}");
}

#[test]
fn ctrl_c_does_not_wait_for_a_long_step() {
    // This prompt is one step, of a minute or more.
    let model = configured("config.json", json!({"max_position_embeddings": 120_000}));
    let flags = "--raw --max-model-len 120000 --max-num-batched-tokens 65536";
    let mut child = on_cpu("run", &model, flags).arg("#".repeat(65_000)).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    thread::sleep(Duration::from_secs(1));
    let pressed = Instant::now();
    let ended = interrupt(child);
    assert_eq!(ended.code, Some(130), "{ended:?}");
    assert!(pressed.elapsed() < Duration::from_secs(3) && ended.stdout.is_empty(), "{ended:?}");
}
