//! Every backend against the reference, op by op.

use std::num::NonZeroUsize;

use lockstep_conformance::{
    Arithmetic,
    flow::Flow,
    ops::{Attention, Case},
    table::Check,
};
use lockstep_core::{Device, Dtype};
use lockstep_cpu::{Cpu, Isa, Reference};

use crate::{cuda, gpu};

fn check(device: &dyn Device, checks: impl Iterator<Item = Check>, arithmetic: Arithmetic) {
    let failed =
        |check: Check| check.run(device, arithmetic).err().map(|failure| format!("{}: {failure}", check.name()));
    let failures: Vec<String> = checks.filter_map(failed).collect();
    assert!(failures.is_empty(), "{}\n{}", device.name(), failures.join("\n"));
}

#[test]
fn every_instruction_set_gives_the_bits_of_the_reference() {
    for (isa, threads) in Isa::available().into_iter().chain([Isa::WIDE_TILES]).zip([3, 1, 2, 5].into_iter().cycle()) {
        let cpu = Cpu::default().with_isa(isa).with_threads(NonZeroUsize::new(threads).unwrap());
        check(&cpu, Check::all().chain(Check::exact()), Arithmetic::Exact);
    }
}

#[test]
fn the_reference_passes_the_flows_and_the_self_test() {
    check(&Reference, Flow::ALL.map(Check::Flow).into_iter().chain(Check::exact()), Arithmetic::Exact);
}

#[test]
fn exact_wgpu_gives_the_bits_of_the_reference() {
    check(&gpu().with_exact(true), Check::all().chain(Check::exact()), Arithmetic::Exact);
}

/// Only products with floats and attention are other shaders without it.
#[test]
fn wgpu_agrees_with_the_reference() {
    let cases = Check::all().filter(|check| match check {
        Check::Op(Case::Linear { dtype, depth, .. }) => !matches!(dtype, Dtype::Quant(_)) && (72..600).contains(depth),
        other => {
            matches!(other, Check::Op(Case::Attention(Attention { lengths: [600 | 17, ..], .. }) | Case::Chain(_)))
        }
    });
    check(&gpu(), cases, Arithmetic::Rounded);
}

/// With a budget of no work at all, every product and attention is cut into its smallest slices.
#[test]
fn wgpu_agrees_when_dispatches_are_sliced() {
    let cases = Check::all().filter(|check| {
        matches!(
            check,
            Check::Op(Case::Linear { depth: 67 | 96, .. } | Case::Attention(Attention { lengths: [63, ..], .. }))
        )
    });
    check(&gpu().shrunk(u64::MAX, 1.0), cases, Arithmetic::Rounded);
}

/// At 1 MiB a binding, one layer's pages are in two banks and the other's in four, and a save takes several buffers.
#[test]
fn wgpu_passes_the_flows_across_banks() {
    check(&gpu().shrunk(1 << 20, f64::MAX), Flow::ALL.map(Check::Flow).into_iter(), Arithmetic::Rounded);
}

/// With one multiprocessor to fill, products take their largest blocks.
#[test]
fn cuda_agrees_in_the_blocks_of_a_long_prefill() {
    let cases = Check::all().filter(|check| matches!(check, Check::Op(Case::Linear { depth: 67..=2400, .. })));
    check(&cuda().shrunk(1), cases, Arithmetic::MatrixUnits);
    let cases = Check::all().filter(|check| matches!(check, Check::Op(Case::Linear { depth: 67..=200, .. })));
    check(&cuda().shrunk(1).with_exact(true), cases, Arithmetic::Exact);
}

#[test]
fn exact_cuda_gives_the_bits_of_the_reference() {
    check(&cuda().with_exact(true), Check::all().chain(Check::exact()), Arithmetic::Exact);
}

#[test]
fn cuda_agrees_with_the_reference() {
    check(&cuda(), Check::all(), Arithmetic::MatrixUnits);
}
