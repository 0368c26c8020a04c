//! Every backend against the reference, op by op.

use std::num::NonZeroUsize;

use lockstep_conformance::{
    Tolerance,
    ops::{CASES, Case},
};
use lockstep_core::{Device, Dtype};
use lockstep_cpu::{Cpu, Isa};

use crate::gpu;

fn check<'a>(device: &dyn Device, cases: impl IntoIterator<Item = &'a Case>, tolerance: impl Fn(&Case) -> Tolerance) {
    let failed =
        |case: &Case| case.check(device, tolerance(case)).err().map(|failure| format!("{}: {failure}", case.name()));
    let failures: Vec<String> = cases.into_iter().filter_map(failed).collect();
    assert!(failures.is_empty(), "{}\n{}", device.name(), failures.join("\n"));
}

/// Only products of f32 weights are inexact, and so depend on whether multiply-adds are fused.
#[test]
fn every_instruction_set_gives_the_bits_of_the_reference() {
    for (isa, threads) in Isa::available().into_iter().chain([Isa::WIDE_TILES]).zip([3, 1, 2, 5]) {
        let cpu = Cpu::default().with_isa(isa).with_threads(NonZeroUsize::new(threads).unwrap());
        check(&cpu, CASES, |case| match case {
            Case::Linear { dtype: Dtype::F32, .. } => Tolerance::F32,
            _ => Tolerance::NONE,
        });
    }
}

#[test]
fn wgpu_agrees_with_the_reference() {
    check(&gpu(), CASES, Case::tolerance);
}

/// With a budget of no work at all, every product and attention is cut into its smallest slices.
#[test]
fn wgpu_agrees_when_dispatches_are_sliced() {
    let cases =
        CASES.iter().filter(|case| matches!(case, Case::Linear { depth: 67, .. } | Case::Attention(_, [63, ..])));
    check(&gpu().shrunk(u64::MAX, 1.0), cases, Case::tolerance);
}
