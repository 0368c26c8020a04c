//! Sets a workload's speed against the ceiling that binds it: the matrix rate in a prefill, and bandwidth in a decode.

use lockstep::{Ceilings, Engine};

use super::workload::Workload;

#[derive(Clone, Copy)]
pub enum Resource {
    Bytes,
    Flops,
}

impl Resource {
    pub const ALL: [Resource; 2] = [Resource::Bytes, Resource::Flops];

    pub fn ceiling(self, ceilings: &Ceilings) -> f64 {
        match self {
            Resource::Bytes => ceilings.bytes_per_second,
            Resource::Flops => ceilings.flops_per_second,
        }
    }

    pub fn ceiling_name(self) -> &'static str {
        match self {
            Resource::Bytes => "bandwidth",
            Resource::Flops => "matrix rate",
        }
    }

    /// The JSON's fields for a rate and for its share of the ceiling.
    pub fn fields(self) -> [&'static str; 2] {
        match self {
            Resource::Bytes => ["bytes_per_second", "share_of_bandwidth"],
            Resource::Flops => ["flops_per_second", "share_of_matrix_rate"],
        }
    }

    /// A rate and its unit, to fit the table's columns.
    pub fn show(self, per_second: f64) -> String {
        let (scale, unit) = match self {
            Resource::Bytes if per_second < 1e9 => (1e6, "MB/s"),
            Resource::Bytes => (1e9, "GB/s"),
            Resource::Flops if per_second < 1e12 => (1e9, "GFLOP/s"),
            Resource::Flops => (1e12, "TFLOP/s"),
        };
        format!("{:>10.1} {unit:<7}", per_second / scale)
    }
}

/// What a workload takes of its resource for each token that is timed.
#[derive(Clone, Copy)]
pub struct Demand {
    pub resource: Resource,
    pub per_token: f64,
}

impl Demand {
    pub fn of(Workload { streams, prompt, steps, .. }: Workload, engine: &Engine) -> Self {
        if steps == 0 {
            return Demand { resource: Resource::Flops, per_token: engine.prefill_flops(prompt) / prompt as f64 };
        }
        let bytes: f64 = (1..=steps).map(|step| engine.decode_bytes(streams, prompt + step)).sum();
        Demand { resource: Resource::Bytes, per_token: bytes / (streams * steps) as f64 }
    }
}
