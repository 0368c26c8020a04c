//! That the scheduling flags reach the engine, and change no token.

use serde_json::Value;

use crate::support::{Finish, on_cpu, tiny};

fn long_prompt() -> Vec<u8> {
    "The quick brown fox. ".repeat(30).into()
}

#[test]
fn no_flag_changes_a_reply() {
    let swap = tempfile::TempDir::new().unwrap();
    let reply = |flags: &str| tiny("run", &format!("--seed 3 --max-tokens 20 {flags}")).fed(&long_prompt()).succeeded();
    let expected = reply("").stdout;
    assert!(expected.len() > 10, "{expected}");
    for flags in [
        "--no-overlap",
        "--no-enable-prefix-caching",
        "--scheduler slai",
        "--tbt-deadline-ms 1",
        "--admission-window-ms 20",
        "--max-num-batched-tokens 37",
        &format!("--swap-space 0.01 --swap-dir {}", swap.path().display()),
    ] {
        assert_eq!(reply(flags).stdout, expected, "{flags}");
    }
    assert_eq!(swap.path().read_dir().unwrap().count(), 0);
}

#[test]
fn only_a_prompt_of_several_steps_shows_its_progress() {
    let shows = |flags| tiny("run", flags).fed(&long_prompt()).succeeded().stderr.contains("Reading the prompt: 64 of");
    assert!(shows("--max-tokens 1 --max-num-batched-tokens 64"));
    assert!(!shows("--max-tokens 1 --max-num-batched-tokens 1024"));
}

#[test]
fn impossible_settings_are_refused_by_name() {
    for (flags, expected) in [
        ("--scheduler lifo", "fifo"),
        ("--tbt-deadline-ms 0", "--tbt-deadline-ms"),
        ("--admission-window-ms 60000", "--admission-window-ms"),
        ("--request-timeout -1", "--request-timeout"),
        ("--swap-space -1", "--swap-space"),
        ("--swap-space 1000000", "--swap-space"),
        ("--swap-dir /dev/null/swap", "/dev/null/swap"),
        ("--max-num-seqs 9 --max-num-batched-tokens 8", "--max-num-seqs"),
    ] {
        tiny("run", &format!("Hi {flags}")).finish().refused(expected);
    }
}

#[test]
fn the_latency_benchmark_reports_its_three_waits_or_why_it_cannot() {
    let ended = on_cpu("bench", "random:tiny", "--latency --json --repeats 1 --tbt-deadline-ms 200").finish();
    let report: Value = serde_json::from_str(&ended.succeeded().stdout).unwrap();
    assert_eq!((&report["version"], &report["scheduler"]), (&1.into(), &"slai".into()));
    for wait in ["alone", "repeated", "beside_stream"] {
        assert!(report["first_token_seconds"][wait].as_f64().unwrap() > 0.0, "{report}");
    }
    assert!(report["gaps"]["count"].as_u64().unwrap() > 0, "{report}");
    tiny("bench", "--latency").finish().refused("--max-model-len");
}

#[cfg(unix)]
#[test]
fn swap_stays_within_the_limit_on_a_files_size() {
    let swap = tempfile::TempDir::new().unwrap();
    let flags = format!("--json --no-ceilings --only pp512 --kv-cache-tokens 528 --swap-dir {}", swap.path().display());
    let bench = tiny("bench", &flags);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", r#"ulimit -f 16 && exec "$@" >/dev/null"#, "sh"])
        .arg(bench.get_program())
        .args(bench.get_args());
    limited.stderr(std::process::Stdio::piped()).finish().succeeded();
}
