//! Runs steps on a device, and compares outcomes.

use std::sync::Arc;

use lockstep_core::{
    Device, DeviceError, Drawn, Executor, Fusion, Graph, GraphError, Limits, Outcome, Step, adapter::Adapter,
};

use crate::plan::Plan;

/// Why a case did not pass.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The case itself is malformed.
    #[error(transparent)]
    Graph(#[from] GraphError),
    /// The device could not run it.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// It broke a rule of the device interface.
    #[error("{0}")]
    Rule(String),
    /// It gave another answer.
    #[error("step {step}, draw {draw}: {what}")]
    Differs {
        /// The first step that differs.
        step: usize,
        /// The first draw of it that does.
        draw: usize,
        /// How.
        what: String,
    },
}

/// How far a number may be from the reference's, as a share of the sum of its size and its row's root mean square.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Tolerance(pub f32);

impl Tolerance {
    /// The same bits.
    pub const NONE: Tolerance = Tolerance(0.0);
    /// Rounding in f32.
    pub const F32: Tolerance = Tolerance(1e-5);
    /// A last-place difference in f32 can tip the rounding of an operand or a cached number, which has 11 or 12 bits.
    pub const F16: Tolerance = Tolerance(2e-3);
    /// Matrix units that round every operand to the 11 bits of f16.
    pub const F16_UNITS: Tolerance = Tolerance(5e-3);
    /// Matrix units that round every operand to the 8 bits of bf16.
    pub const BF16_UNITS: Tolerance = Tolerance(2e-2);

    fn admits(self, found: f32, expected: f32, scale: f32) -> bool {
        (found - expected).abs() <= self.0 * (expected.abs() + scale)
    }
}

/// The outcomes of each step, on a freshly loaded executor. Steps with one pool are fitted to the graph's.
pub fn run(device: &dyn Device, graph: &Graph, limits: Limits, steps: &[Step]) -> Result<Vec<Vec<Outcome>>, Failure> {
    run_with(device, device.fusions(), (graph, &[]), limits, steps)
}

/// The same with these fusions, and with an adapter in each of the graph's first slots.
pub(crate) fn run_with(
    device: &dyn Device,
    fusions: &[Fusion],
    (graph, adapters): (&Graph, &[Arc<Adapter>]),
    limits: Limits,
    steps: &[Step],
) -> Result<Vec<Vec<Outcome>>, Failure> {
    let Plan { steps, limits, .. } = Plan { limits, ..Plan::new(steps.to_vec()) }.in_pools(graph.retentions());
    let mut executor = device.load(&graph.clone().lower(fusions)?, limits)?;
    (0..).zip(adapters).try_for_each(|(slot, adapter)| executor.adapt(slot, adapter))?;
    Ok(steps.iter().map(|step| executor.run(step)).collect::<Result<_, _>>()?)
}

/// Runs steps with two in flight, and hands over the index and the outcomes of each.
pub(crate) fn overlap(
    executor: &mut dyn Executor,
    steps: &[Step],
    each: impl FnMut(usize, Vec<Outcome>),
) -> Result<(), DeviceError> {
    two_in_flight(executor, steps.len(), |executor, index| executor.submit(&steps[index]), each)
}

/// The same for `count` steps that `start` submits.
pub(crate) fn two_in_flight(
    executor: &mut dyn Executor,
    count: usize,
    mut start: impl FnMut(&mut dyn Executor, usize) -> Result<(), DeviceError>,
    mut each: impl FnMut(usize, Vec<Outcome>),
) -> Result<(), DeviceError> {
    (0..count.min(1)).try_for_each(|first| start(executor, first))?;
    for index in 0..count {
        if index + 1 < count {
            start(executor, index + 1)?;
        }
        each(index, executor.wait()?);
    }
    Ok(())
}

/// Everything that a draw reported.
pub(crate) fn bits(drawn: &Drawn) -> Vec<u32> {
    let mut bits = vec![drawn.token.0];
    if let Some(logprobs) = &drawn.logprobs {
        bits.push(logprobs.chosen.to_bits());
        bits.extend(logprobs.top.iter().flat_map(|(token, logprob)| [token.0, logprob.to_bits()]));
    }
    bits.extend(drawn.logits.iter().flatten().map(|logit| logit.to_bits()));
    bits
}

/// Stricter than any tolerance, which takes the two zeros for one number.
pub(crate) fn identical(found: &[Vec<Outcome>], expected: &[Vec<Outcome>]) -> Result<(), Failure> {
    first_difference(found, expected, |found, expected| {
        (bits(found) != bits(expected))
            .then(|| difference(found, expected, Tolerance::NONE).unwrap_or_else(|| "a zero has the other sign".into()))
    })
}

/// Checks every logit, token and log-probability of every step.
pub fn compare(found: &[Vec<Outcome>], expected: &[Vec<Outcome>], tolerance: Tolerance) -> Result<(), Failure> {
    first_difference(found, expected, |found, expected| difference(found, expected, tolerance))
}

fn first_difference(
    found: &[Vec<Outcome>],
    expected: &[Vec<Outcome>],
    difference: impl Fn(&Drawn, &Drawn) -> Option<String>,
) -> Result<(), Failure> {
    for (step, (found, expected)) in found.iter().zip(expected).enumerate() {
        for (draw, expected) in expected.iter().enumerate() {
            let what = match (found.get(draw), expected) {
                (Some(Ok(found)), Ok(expected)) => difference(found, expected),
                (Some(Err(_)), Err(_)) => None,
                (Some(Ok(_)), Err(_)) => Some("a NaN or an infinity went unreported".into()),
                (Some(Err(_)), Ok(_)) => Some("the logits are not finite".into()),
                (None, _) => Some("there is no outcome".into()),
            };
            what.map_or(Ok(()), |what| Err(Failure::Differs { step, draw, what }))?;
        }
    }
    Ok(())
}

fn difference(found: &Drawn, expected: &Drawn, tolerance: Tolerance) -> Option<String> {
    let tokens = |drawn: &Drawn| -> Vec<u32> {
        let top = drawn.logprobs.iter().flat_map(|logprobs| &logprobs.top);
        [drawn.token.0].into_iter().chain(top.map(|(token, _)| token.0)).collect()
    };
    let logprobs = |drawn: &Drawn| -> Vec<f32> {
        drawn
            .logprobs
            .iter()
            .flat_map(|all| [all.chosen].into_iter().chain(all.top.iter().map(|entry| entry.1)))
            .collect()
    };
    let logits = |drawn: &Drawn| drawn.logits.clone().unwrap_or_default();
    let mean_square = logits(expected).iter().map(|x| x * x).sum::<f32>() / logits(expected).len() as f32;
    row_difference("column", &logits(found), &logits(expected), mean_square.sqrt(), tolerance)
        .or_else(|| {
            (tokens(found) != tokens(expected))
                .then(|| format!("tokens {:?}, not {:?}", tokens(found), tokens(expected)))
        })
        .or_else(|| row_difference("log-probability", &logprobs(found), &logprobs(expected), 1.0, tolerance))
}

fn row_difference(noun: &str, found: &[f32], expected: &[f32], scale: f32, tolerance: Tolerance) -> Option<String> {
    if found.len() != expected.len() {
        return Some(format!("{} numbers, not {}", found.len(), expected.len()));
    }
    let index = found.iter().zip(expected).position(|(&found, &expected)| !tolerance.admits(found, expected, scale))?;
    Some(format!("{noun} {index} is {}, not {}", found[index], expected[index]))
}
