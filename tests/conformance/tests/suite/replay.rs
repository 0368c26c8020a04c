//! A GPU that is not exact gives the CPU's tokens for the same plans, and its own bits under each.

use std::ops::ControlFlow;

use lockstep_conformance::{
    Subject, backends,
    replay::{Replay, Settings},
};

use crate::SMOLLM2;

fn check(subject: Subject, settings: Settings, device: &str) {
    let (replay, target) = (Replay::record(subject, settings).unwrap(), backends::named(device, false).unwrap());
    let results = replay.check(&*target.device, target.arithmetic, |what| println!("{what}"));
    for plan in &results {
        println!(
            "{device}, {}: mean error {:.5}, {} of {} near-ties flipped",
            plan.name,
            plan.mean_error,
            plan.flips.len(),
            plan.near_ties
        );
        assert!(plan.mismatch.is_none(), "{}: {}", plan.name, plan.mismatch.as_ref().unwrap());
    }
    assert_eq!(results.len() as u64, 1 + settings.plans);
    assert_eq!(results[0].draws, replay.summary().sequences.iter().map(|length| length - 1).sum::<usize>());
}

fn check_built_in(device: &str) {
    check(Subject::built_in().unwrap(), Settings { tokens: None, seed: 0, plans: 2 }, device);
}

#[test]
fn the_built_in_model_on_wgpu() {
    check_built_in("wgpu");
}

#[test]
fn the_built_in_model_on_cuda() {
    check_built_in("cuda");
}

/// The shortest run that has a preemption, since a step takes seconds on a GPU that is only software.
#[test]
fn smollm2_on_cuda() {
    let subject = Subject::open(SMOLLM2.as_ref(), |_| ControlFlow::Continue(())).unwrap();
    check(subject, Settings { tokens: Some(18), seed: 0, plans: 1 }, "cuda");
}

#[test]
fn a_recording_of_any_length_has_a_preemption() {
    for tokens in (18..=70).chain([256, 257, 258, 599]) {
        let settings = Settings { tokens: Some(tokens), seed: 0, plans: 0 };
        let summary = Replay::record(Subject::built_in().unwrap(), settings).unwrap().summary();
        assert!(summary.preemptions > 0 && summary.sequences[0] == tokens, "{summary:?}");
    }
}
