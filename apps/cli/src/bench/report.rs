//! A benchmark's results, as a table for people or JSON for programs.

use std::time::Duration;

use lockstep::{Ceilings, EngineInfo};
use serde_json::{Map, Value, json};

use super::{
    measure::Outcome,
    profile::Profile,
    roofline::{Demand, Resource},
    workload::Workload,
};

/// Rises when a field of the JSON goes or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;

pub struct Report {
    pub info: EngineInfo,
    pub ceilings: Option<Ceilings>,
    pub outcomes: Vec<(Workload, Outcome)>,
    pub profiles: Vec<(Workload, Profile)>,
    pub load: Duration,
    /// From the start of the process.
    pub first_token: Duration,
    pub peak_resident_bytes: Option<u64>,
    pub peak_kv_tokens: usize,
}

impl Report {
    pub fn json(&self) -> String {
        let workloads = self.outcomes.iter().map(|(workload, outcome)| {
            let mut result = match outcome {
                Outcome::Measured(rates, demand) => self.speed_json(rates, *demand),
                Outcome::Skipped(reason) => json!({"skipped": reason}),
            };
            if let Some((_, profile)) = self.profiles.iter().find(|(profiled, _)| profiled == workload) {
                result["ops"] = profile.json();
            }
            (workload.name.to_owned(), result)
        });
        let ceilings = self.ceilings.map(|ceilings| {
            Value::from_iter(Resource::ALL.map(|resource| (resource.fields()[0], resource.ceiling(&ceilings))))
        });
        let report = json!({
            "version": FORMAT_VERSION,
            "lockstep": env!("CARGO_PKG_VERSION"),
            "model": self.info.model,
            "device": self.info.device.device.to_string(),
            "device_name": self.info.device.name,
            "fingerprint": self.info.fingerprint,
            "ceilings": ceilings,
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
                Outcome::Measured(rates, demand) => self.speed_text(median(rates), *demand),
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
            ("most KV held or cached", megabytes(self.peak_kv_bytes())),
        ];
        let row = |label: &str, value: &str| format!("{label:<42}{}\n", value.trim_end());
        let speeds: String = speeds.map(|(label, value)| row(&label, &value)).collect();
        let costs: String = costs.iter().map(|(label, value)| row(label, value)).collect();
        let ceilings = self.ceilings.map_or(String::new(), |ceilings| {
            let rows = Resource::ALL.map(|resource| {
                row(&format!("the device's {}", resource.ceiling_name()), &resource.show(resource.ceiling(&ceilings)))
            });
            rows.concat() + "\n"
        });
        let profile = |(workload, profile): &(Workload, Profile)| {
            format!(
                "{}{}\n{}\n",
                workload.name,
                if workload.steps == 0 { "" } else { ", one step" },
                profile.table(self.ceilings.as_ref())
            )
        };
        let profiles: String = self.profiles.iter().map(profile).collect();
        format!("{} on {}\n\n{speeds}\n{profiles}{ceilings}{costs}", self.info.model, self.info.device.name)
    }

    fn speed_json(&self, rates: &[f64], Demand { resource, per_token }: Demand) -> Value {
        let (tokens, [rate, share]) = (median(rates), resource.fields());
        let used = tokens * per_token;
        json!({"tokens_per_second": tokens, "runs": rates, rate: used, share: self.share(resource, used)})
    }

    fn speed_text(&self, tokens: f64, Demand { resource, per_token }: Demand) -> String {
        let used = tokens * per_token;
        let share = self.share(resource, used);
        let share = share.map(|share| format!("{:>5.0}% of {}", 100.0 * share, resource.ceiling_name()));
        format!("{tokens:>10.1} tokens/s{}{}", resource.show(used), share.unwrap_or_default())
    }

    fn share(&self, resource: Resource, per_second: f64) -> Option<f64> {
        self.ceilings.map(|ceilings| per_second / resource.ceiling(&ceilings))
    }

    fn peak_kv_bytes(&self) -> u64 {
        self.peak_kv_tokens as u64 * self.info.kv_bytes_per_token
    }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
