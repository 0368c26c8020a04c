//! Where each workload's time goes, op by op.

use lockstep::{Ceilings, OpTime};
use serde_json::{Value, json};

use super::{roofline::Resource, workload::Workload};

/// A prefill, or the first decode step.
pub struct Profile(pub Vec<OpTime>);

impl Profile {
    pub fn of(
        Workload { streams, prompt, steps, .. }: Workload,
        profiler: &mut lockstep::Profiler,
    ) -> Result<Self, lockstep::Error> {
        profiler.time(streams, if steps == 0 { 0..prompt } else { prompt..prompt + 1 }).map(Profile)
    }

    pub fn json(&self) -> Value {
        let op = |op: &OpTime| json!({"name": op.name, "count": op.count, "seconds": op.time.as_secs_f64(), "bytes": op.bytes, "flops": op.flops});
        self.0.iter().map(op).collect()
    }

    pub fn table(&self, ceilings: Option<&Ceilings>) -> String {
        let whole: f64 = self.0.iter().map(|op| op.time.as_secs_f64()).sum();
        let row = |op: &OpTime| {
            let (label, seconds) = (format!("{} × {}", op.count, op.name), op.time.as_secs_f64());
            let limit =
                ceilings.filter(|_| op.flops > 0.0).map_or(String::new(), |ceilings| nearest_limit(op, ceilings));
            format!("  {label:<46}{:>9.3} ms{:>6.1}%{limit}\n", 1e3 * seconds, 100.0 * seconds / whole)
        };
        self.0.iter().map(row).collect()
    }
}

/// The rate of whichever resource the op comes nearer to exhausting.
fn nearest_limit(op: &OpTime, ceilings: &Ceilings) -> String {
    let rates = [(Resource::Bytes, op.bytes), (Resource::Flops, op.flops)].map(|(resource, used)| {
        let rate = used / op.time.as_secs_f64();
        (rate / resource.ceiling(ceilings), resource, rate)
    });
    let (share, resource, rate) = rates[usize::from(rates[1].0 > rates[0].0)];
    format!("{}{:>5.0}% of {}", resource.show(rate), 100.0 * share, resource.ceiling_name())
}
