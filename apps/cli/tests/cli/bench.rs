//! What `lockstep bench` reports. No test depends on how fast anything is.

use serde_json::Value;

use crate::support::{Finish, on_cpu, tiny};

fn report(flags: &str) -> Value {
    serde_json::from_str(&tiny("bench", &format!("--json --no-ceilings {flags}")).finish().succeeded().stdout).unwrap()
}

#[test]
fn json_has_the_median_of_each_usual_workload_that_fits() {
    let report = report("");
    assert_eq!(report["version"], 1);
    let workloads = report["workloads"].as_object().unwrap();
    assert!(workloads.keys().eq(["pp512", "tg64", "tg32@2048", "tg16x16"]), "{report}");
    assert!(workloads["tg32@2048"]["skipped"].as_str().unwrap().contains("the context is 1024"));
    for name in ["pp512", "tg64", "tg16x16"] {
        let mut runs: Vec<f64> = serde_json::from_value(workloads[name]["runs"].clone()).unwrap();
        runs.sort_by(f64::total_cmp);
        assert_eq!((runs.len(), workloads[name]["tokens_per_second"].as_f64()), (3, Some(runs[1])));
    }
    for field in ["load_seconds", "first_token_seconds", "weight_bytes", "peak_kv_bytes"] {
        assert!(report[field].as_f64().unwrap() > 0.0, "{field}");
    }
    assert!(report["ceilings"].is_null() && workloads["tg64"]["share_of_bandwidth"].is_null(), "{report}");
    assert_eq!(report["peak_resident_bytes"].is_u64(), cfg!(target_os = "linux"));
}

#[test]
fn streams_that_cannot_all_run_together_get_no_rate() {
    let cramped = ["--max-num-seqs 15", "--max-num-batched-tokens 15", "--kv-cache-tokens 400"];
    for flags in cramped {
        let report = report(&format!("{flags} --only tg16x16"));
        assert!(report["workloads"]["tg16x16"]["skipped"].is_string(), "{flags}: {report}");
    }
}

#[test]
fn the_table_has_only_the_workloads_named() {
    let table = tiny("bench", "--repeats 1 --only pp64 tg16").finish().succeeded().stdout;
    let timed = table.lines().filter(|line| line.contains("tokens/s")).filter_map(|line| line.split(' ').next());
    assert!(timed.eq(["pp64", "tg16"]), "{table}");
    for expected in ["FLOP/s", "% of matrix rate", "B/s", "% of bandwidth", "the device's bandwidth"] {
        assert!(table.contains(expected), "{table}");
    }
}

#[test]
fn each_rate_is_counted_from_the_model_and_set_against_its_ceiling() {
    let ended = on_cpu("bench", "random:tiny", "--json --repeats 1 --only pp2048 tg16x16").finish().succeeded();
    let report: Value = serde_json::from_str(&ended.stdout).unwrap();
    // A prompt's token attends to 1,024.5 on average, and a decoded one to 16.5 while it shares the matrices with 15.
    let flops = 2.0 * (180_224.0 + 180_224.0 / 2048.0 + 1024.5 * 512.0);
    let cases = [
        ("pp2048", "flops_per_second", "share_of_matrix_rate", flops),
        ("tg16x16", "bytes_per_second", "share_of_bandwidth", 720_896.0 / 16.0 + 16.5 * 512.0),
    ];
    for (name, rate, share, per_token) in cases {
        let number = |field: &str| report["workloads"][name][field].as_f64().unwrap();
        let close = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-9;
        assert!(close(number(rate), number("tokens_per_second") * per_token), "{report}");
        assert!(close(number(share), number(rate) / report["ceilings"][rate].as_f64().unwrap()), "{report}");
    }
    // Measuring the ceilings takes far more than this.
    assert!(report["peak_resident_bytes"].as_u64().is_none_or(|bytes| bytes < 200 << 20), "{report}");
}
