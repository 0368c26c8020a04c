//! `lockstep conform`.

use serde_json::{Value, json};

use crate::support::{Finish, fixture, lockstep};

#[test]
fn the_built_in_model_needs_no_files() {
    let table = lockstep("conform --devices cpu --tokens 40").finish().succeeded().stdout;
    for expected in ["Model: built-in", "op cases pass", "recorded", "random 1", "Every device tested conforms."] {
        assert!(table.contains(expected), "{table}");
    }
}

#[test]
fn json_reports_the_model_and_the_plans_asked_for() {
    let mut command = lockstep("conform --devices cpu --json --only plans --tokens 33 --seed 7 --plans 1");
    let report: Value = serde_json::from_str(&command.arg(fixture("llama")).finish().succeeded().stdout).unwrap();
    assert_eq!(
        [&report["version"], &report["passed"], &report["replay"]["sequences"][0]],
        [&json!(1), &json!(true), &json!(33)]
    );
    let cpu = &report["devices"][0];
    assert_eq!(
        [&cpu["device"], &cpu["ops"], &cpu["plans"][1]["name"]],
        [&json!("cpu"), &json!([]), &json!("random 7")]
    );
    assert_eq!(cpu["plans"][0]["mean_error"], 0.0);
}

#[test]
fn what_cannot_be_tested_is_refused() {
    for (words, expected) in [
        ("--devices cpu,cuda:99", "there is no device cuda:99"),
        ("--devices tpu", "\"tpu\" is not a device"),
        ("--devices cpu,", "\"\" is not a device"),
        ("--devices cpu --tokens 3", "--tokens must be from 18"),
        ("--devices cpu ./no/such/folder", "not a folder, a file or"),
        ("--devices cpu --only ops some/model", "leave out MODEL"),
        ("--devices cpu tiny/absent", "tiny/absent"),
    ] {
        lockstep(&format!("conform {words}")).finish().refused(expected);
    }
}
