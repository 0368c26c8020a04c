//! What the suite found. These types are the JSON of `lockstep conform`, so a field's meaning changes only with
//! [`VERSION`].

use std::fmt;

use serde::Serialize;

use crate::backends::Unusable;

/// Of the JSON.
pub const VERSION: u32 = 1;

/// One run of the suite.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// [`VERSION`].
    pub version: u32,
    /// Whether every device passed everything.
    pub passed: bool,
    /// Whether each had to give the CPU's bits.
    pub exact: bool,
    /// What was replayed, if anything.
    pub replay: Option<Replayed>,
    /// Those tested.
    pub devices: Vec<DeviceResult>,
    /// Those that could not be.
    pub unusable: Vec<Unusable>,
}

/// The work that every device replayed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replayed {
    /// The model's name.
    pub model: String,
    /// The length of each sequence, with its reply.
    pub sequences: Vec<usize>,
    /// Of the first random plan.
    pub seed: u64,
    /// In the recorded plan.
    pub preemptions: u64,
    /// In the recorded plan.
    pub swapped_in_tokens: u64,
    /// Tokens that the recorded plan took from the prefix cache.
    pub prefix_cache_hits: u64,
}

/// Everything about one device.
#[derive(Clone, Debug, Serialize)]
pub struct DeviceResult {
    /// What selects it.
    pub device: String,
    /// The hardware and its driver.
    pub name: String,
    /// The op table.
    pub ops: Vec<OpResult>,
    /// The recorded plan, and then the random ones. They end at the first that fails.
    pub plans: Vec<PlanResult>,
}

/// One line of the op table.
#[derive(Clone, Debug, Serialize)]
pub struct OpResult {
    /// The op and its sizes.
    pub name: String,
    /// The first step and draw that differ, and how.
    pub failure: Option<String>,
}

/// One plan on one device.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PlanResult {
    /// `recorded`, or `random` and its seed.
    pub name: String,
    /// Steps in the plan.
    pub steps: usize,
    /// Positions compared with the CPU's.
    pub draws: usize,
    /// Of every bit that they reported, in the order of their positions.
    pub hash: String,
    /// Of the forced tokens' log-probabilities, against the CPU's.
    pub mean_error: f32,
    /// The greatest of the same errors.
    pub worst_error: f32,
    /// Promise 1's bound on the mean.
    pub bound: f32,
    /// Positions at which the CPU's best two tokens are within three times the bound.
    pub near_ties: usize,
    /// The near-ties at which the device prefers another token.
    pub flips: Vec<Flip>,
    /// Why the plan failed, if it did.
    pub mismatch: Option<Mismatch>,
}

/// A near-tie that went the other way.
#[derive(Clone, Debug, Serialize)]
pub struct Flip {
    /// Whose it is.
    pub sequence: usize,
    /// Of the token whose logits tie.
    pub position: usize,
    /// The CPU's best token.
    pub expected: u32,
    /// The device's.
    pub found: u32,
    /// Between the CPU's best two log-probabilities.
    pub margin: f32,
}

/// A broken promise, or a device that failed.
#[derive(Clone, Debug, Serialize)]
pub struct Mismatch {
    /// The step at which it showed. A device that failed has none.
    pub step: Option<usize>,
    /// What showed.
    pub what: String,
    /// Where it began, if it began in an op of the graph.
    pub origin: Option<Origin>,
}

/// The first op whose results differ.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Origin {
    /// The first step in which they do.
    pub step: usize,
    /// From zero. The embedding and the head are in none.
    pub layer: Option<usize>,
    /// The op's name.
    pub op: &'static str,
    /// Its place among all the graph's ops, from zero.
    pub index: usize,
    /// Numbers in each row that it makes.
    pub width: usize,
}

impl Report {
    /// Works out the verdict.
    pub fn new(exact: bool, replay: Option<Replayed>, devices: Vec<DeviceResult>, unusable: Vec<Unusable>) -> Self {
        let passed = devices.iter().all(|device| device.first_failure().is_none());
        Report { version: VERSION, passed, exact, replay, devices, unusable }
    }
}

impl DeviceResult {
    /// The first check that failed, and how.
    pub fn first_failure(&self) -> Option<String> {
        let ops = self.ops.iter().filter_map(|op| Some(format!("{}: {}", op.name, op.failure.as_ref()?)));
        let plans =
            self.plans.iter().filter_map(|plan| Some(format!("plan {}: {}", plan.name, plan.mismatch.as_ref()?)));
        ops.chain(plans).next()
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.step, &self.origin) {
            (None, _) => write!(f, "{}", self.what),
            (Some(step), Some(origin)) => write!(f, "step {step}: {}; it begins at {origin}", self.what),
            (Some(step), None) => write!(f, "step {step}: {}; no single op was found to differ", self.what),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { step, layer, op, index, width } = self;
        let layer = layer.map_or("outside the layers".into(), |layer| format!("layer {layer}"));
        write!(f, "step {step}, {layer}, op {index} ({op}, {width} wide)")
    }
}
