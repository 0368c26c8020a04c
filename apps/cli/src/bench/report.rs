//! A benchmark's results, as a table for people or JSON for programs.

use std::time::Duration;

use lockstep::EngineInfo;
use serde_json::{Map, json};

use super::{measure::Outcome, workload::Workload};

/// Rises when a field of the JSON goes or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;

pub struct Report<'a> {
    pub info: &'a EngineInfo,
    pub outcomes: Vec<(Workload, Outcome)>,
    pub load: Duration,
    /// From the start of the process.
    pub first_token: Duration,
    pub peak_resident_bytes: Option<u64>,
    pub peak_kv_tokens: usize,
}

impl Report<'_> {
    pub fn json(&self) -> String {
        let workloads = self.outcomes.iter().map(|(workload, outcome)| {
            let result = match outcome {
                Outcome::Measured(rates) => json!({"tokens_per_second": median(rates), "runs": rates}),
                Outcome::Skipped(reason) => json!({"skipped": reason}),
            };
            (workload.name.to_owned(), result)
        });
        let report = json!({
            "version": FORMAT_VERSION,
            "lockstep": env!("CARGO_PKG_VERSION"),
            "model": self.info.model,
            "device": self.info.device.device.to_string(),
            "device_name": self.info.device.name,
            "workloads": workloads.collect::<Map<_, _>>(),
            "load_seconds": self.load.as_secs_f64(),
            "first_token_seconds": self.first_token.as_secs_f64(),
            "peak_resident_bytes": self.peak_resident_bytes,
            "weight_bytes": self.info.weight_bytes,
            "peak_kv_bytes": self.peak_kv_bytes(),
        });
        format!("{report:#}\n")
    }

    pub fn table(&self) -> String {
        let speeds = self.outcomes.iter().map(|(workload, outcome)| {
            let result = match outcome {
                Outcome::Measured(rates) => format!("{:>10.1} tokens/s", median(rates)),
                Outcome::Skipped(reason) => format!("{:>10} ({reason})", "skipped"),
            };
            (format!("{:<11}{}", workload.name, workload.description()), result)
        });
        let seconds = |time: Duration| format!("{:>10.2} s", time.as_secs_f64());
        let megabytes = |bytes: u64| format!("{:>10.1} MB", bytes as f64 / 1e6);
        let costs = [
            ("load", seconds(self.load)),
            ("process start to first token", seconds(self.first_token)),
            ("peak resident memory", self.peak_resident_bytes.map_or(format!("{:>10}", "unknown"), megabytes)),
            ("weights", megabytes(self.info.weight_bytes)),
            ("most KV in use", megabytes(self.peak_kv_bytes())),
        ];
        let row = |label: &str, value: &str| format!("{label:<42}{value}\n");
        let speeds: String = speeds.map(|(label, value)| row(&label, &value)).collect();
        let costs: String = costs.iter().map(|(label, value)| row(label, value)).collect();
        format!("{} on {}\n\n{speeds}\n{costs}", self.info.model, self.info.device.name)
    }

    fn peak_kv_bytes(&self) -> u64 {
        self.peak_kv_tokens as u64 * self.info.kv_bytes_per_token
    }
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
