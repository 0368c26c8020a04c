//! A GPU that is not exact gives the CPU's tokens for the same plans, and its own bits under each.

use std::ops::ControlFlow;

use lockstep_conformance::{
    Subject, backends,
    replay::{Replay, Settings},
};

use lockstep_core::{
    KvFormat,
    StateKind::{self, *},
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

const HYBRIDS: [(&[StateKind], KvFormat); 5] = [
    (&[Recurrent, Window, Full], KvFormat::F16),
    (&[Window], KvFormat::Q8),
    (&[Recurrent, Full], KvFormat::Q4),
    (&[Window, Full], KvFormat::F16),
    (&[Recurrent], KvFormat::F16),
];

fn check_hybrids(count: usize, device: &str, plans: u64) {
    for &(kinds, cache) in &HYBRIDS[..count] {
        check(Subject::hybrid(kinds, cache).unwrap(), Settings { tokens: None, seed: 0, plans }, device);
    }
}

#[test]
fn hybrids_on_the_cpu() {
    check_hybrids(HYBRIDS.len(), "cpu", 20);
    check_hybrids(HYBRIDS.len(), "cpu:reference", 1);
}

#[test]
fn a_hybrid_on_wgpu() {
    check_hybrids(1, "wgpu", 1);
}

#[test]
fn a_hybrid_on_cuda() {
    check_hybrids(1, "cuda", 1);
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

#[test]
fn a_recording_of_any_kinds_of_state_has_preemption_swap_and_a_prefix_hit() {
    for tokens in [50, 135, 300] {
        let hybrids = HYBRIDS.map(|(kinds, cache)| Subject::hybrid(kinds, cache));
        for subject in hybrids.into_iter().chain([Subject::built_in()]) {
            let settings = Settings { tokens: Some(tokens), seed: 0, plans: 0 };
            let summary = Replay::record(subject.unwrap(), settings).unwrap().summary();
            let counts = [summary.preemptions, summary.swapped_in_tokens, summary.prefix_cache_hits];
            assert!(counts.iter().all(|&count| count > 0) && summary.sequences[0] == tokens, "{summary:?}");
        }
    }
}
