//! What `lockstep bench` reports. No test depends on how fast anything is.

use serde_json::Value;

use crate::support::{Finish, tiny};

fn report(flags: &str) -> Value {
    serde_json::from_str(&tiny("bench", &format!("--json {flags}")).finish().succeeded().stdout).unwrap()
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
    let timed = table.lines().filter(|line| line.ends_with("tokens/s")).filter_map(|line| line.split(' ').next());
    assert!(timed.eq(["pp64", "tg16"]), "{table}");
}
