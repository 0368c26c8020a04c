//! Finding CUDA, and its failures. These need `scripts/with-cuda-sim`.

use std::{env, path::PathBuf, process::Command};

use crate::support::{Finish, fixture, lockstep};

fn on_cuda(words: &str) -> Command {
    let mut command = lockstep("run");
    command.arg(fixture("llama")).args("hello --device cuda --max-tokens 4".split(' ').chain(words.split_whitespace()));
    command
}

#[test]
fn nvrtc_is_found_in_the_python_environment_on_the_path() {
    let folders: Vec<PathBuf> = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap()).collect();
    let holding =
        |file: &str| folders.iter().find(|folder| folder.join(file).exists()).expect("run under the stand-in");
    let environment = holding("libnvrtc.so.13").ancestors().find(|folder| folder.join("pyvenv.cfg").exists()).unwrap();
    let mut command = on_cuda("");
    let cache = tempfile::TempDir::new().unwrap();
    command
        .env("XDG_CACHE_HOME", cache.path())
        .env("LD_LIBRARY_PATH", holding("libcuda.so"))
        .env("PATH", environment.join("bin"));
    assert!(command.finish().succeeded().stderr.contains("NVRTC 13"));
}

#[test]
fn a_passing_fault_changes_no_token() {
    let expected = on_cuda("--seed 1").finish().succeeded().stdout;
    for launch in ["5", "60"] {
        let ended = on_cuda("--seed 1").env("CUDA_SIM_FAULT_AT", launch).finish().succeeded();
        assert!(ended.stderr.contains("fails, as asked") && ended.stdout == expected, "{ended:?}");
    }
}

#[test]
fn too_little_memory_and_a_lasting_fault_are_named() {
    let cases = [
        (on_cuda("--gpu-memory-utilization 0.00001").finish(), "--gpu-memory-utilization"),
        (on_cuda("--gpu-memory-utilization 1.5").finish(), "must be above 0 and at most 1"),
        (on_cuda("--kv-cache-tokens 100000000").finish(), "lower --kv-cache-tokens"),
        (on_cuda("").env("CUDA_SIM_FAULT_FROM", "5").finish(), "CUDA reported CUDA_ERROR_LAUNCH_FAILED"),
    ];
    for (ended, expected) in cases {
        assert_eq!(ended.code, Some(1), "{ended:?}");
        assert!(ended.stderr.lines().any(|line| line.starts_with("error: ") && line.contains(expected)), "{ended:?}");
    }
}
