//! The convolution and the scan. Each takes a span's state from one page and leaves it in another, or in the same.
//!
//! Layout: a convolution's state is `[token][channel]`, oldest first. A scan's is `[head][panel][key dimension]`, with
//! lanes across the panel's 16 value dimensions.
//!
//! Threads: a task is one span with some channels, or with one head. It takes a panel through all the span's tokens
//! while that is in the nearest cache.

use lockstep_core::{
    Activation, MAX_TAPS, ScanHeads,
    arithmetic::{SEGMENTS, flush},
};

use super::{Input, Machine, Output};
use crate::{
    math::{self, LANES},
    memory::Shared,
    simd::{Lanes, Simd},
};

const TASK_CHANNELS: usize = 256;
/// Segments whose sums are under way at once, so that no addition waits for the one before.
const CHAINS: usize = SEGMENTS / 2;

/// One span's rows, and the indices of its pages in the pool.
#[derive(Clone, Copy)]
pub struct Passage {
    pub first_row: usize,
    pub tokens: usize,
    /// The state is left as it is after this many of them.
    pub known: usize,
    /// At the start of a sequence there is none, and the state is zeros.
    pub from: Option<usize>,
    /// There is none if all its tokens are guesses.
    pub to: Option<usize>,
}

/// One layer's share of the recurrent pool. No span reads a page that another writes.
pub struct States<'a> {
    pub numbers: Shared<'a, f32>,
    pub page_length: usize,
    /// Where the layer begins in a page.
    pub start: usize,
    pub passages: &'a [Passage],
}

impl<'a> States<'a> {
    /// Part of the state that a span is to leave, holding what it starts from. If it leaves none, that is in `spare`.
    ///
    /// # Safety
    /// No other task may have this part of this span's state.
    unsafe fn open<'b>(&self, passage: &Passage, at: usize, length: usize, spare: &'b mut Vec<f32>) -> &'b mut [f32]
    where
        'a: 'b,
    {
        let state = match passage.to {
            // SAFETY: by the caller's promise, and since only this span has the page that it writes.
            Some(to) => unsafe { self.numbers.part(to * self.page_length + self.start + at, length) },
            None => {
                spare.resize(length, 0.0);
                spare
            }
        };
        match passage.from {
            None => state.fill(0.0),
            from if from == passage.to => {}
            Some(from) => {
                // SAFETY: it is another page, which nothing writes in this step.
                state.copy_from_slice(unsafe { self.numbers.read(from * self.page_length + self.start + at, length) })
            }
        }
        state
    }
}

/// `taps` is `[tap][channel]`.
pub fn convolve(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    taps: &[f32],
    states: States<'_>,
    output: Output<'_>,
) {
    let (simd, channels, curve) = (machine.simd, output.width, Activation::Silu.curve());
    let (kept, parts) = (taps.len() / channels - 1, channels.div_ceil(TASK_CHANNELS));
    machine.pool.run(states.passages.len() * parts, |task, _| {
        let (passage, first) = (&states.passages[task / parts], task % parts * TASK_CHANNELS);
        let length = TASK_CHANNELS.min(channels - first);
        let mut spares: [Vec<f32>; MAX_TAPS - 1] = Default::default();
        let mut before: [&mut [f32]; MAX_TAPS - 1] = Default::default();
        for (age, (before, spare)) in before[..kept].iter_mut().zip(&mut spares).enumerate() {
            // SAFETY: each task has its own channels of its own span.
            *before = unsafe { states.open(passage, age * channels + first, length, spare) };
        }
        let given = |token: usize| &input.row(passage.first_row + token)[first..][..length];
        simd.enable(
            #[inline(always)]
            || {
                for token in 0..passage.tokens {
                    // SAFETY: likewise.
                    let sums = unsafe { output.columns(passage.first_row + token, first, length) };
                    sums.fill(0.0);
                    for (at, taps) in (token..).zip(taps.chunks(channels)) {
                        let inputs = if at < kept { &*before[at] } else { given(at - kept) };
                        for ((sum, x), tap) in sums.iter_mut().zip(inputs).zip(&taps[first..]) {
                            *sum += x * tap;
                        }
                    }
                    for sum in sums {
                        *sum = math::gate(&curve, flush(*sum), 1.0);
                    }
                }
            },
        );
        for (age, at) in (passage.known..).take(kept).enumerate().filter(|&(age, at)| at > age) {
            let (older, newer) = before.split_at_mut(age + 1);
            older[age].copy_from_slice(if at < kept { &*newer[at - age - 1] } else { given(at - kept) });
        }
    });
}

pub struct Scan<'a> {
    pub input: Input<'a>,
    pub gates: (Input<'a>, usize),
    pub heads: ScanHeads,
    pub rates: &'a [f32],
    pub bias: &'a [f32],
}

pub fn scan(machine: &mut Machine<impl Simd>, scan: Scan<'_>, states: States<'_>, output: Output<'_>) {
    let (simd, Scan { input, gates: (gates, gates_start), heads, rates, bias }) = (machine.simd, scan);
    let ScanHeads { key_width, value_width, .. } = heads;
    machine.pool.run(states.passages.len() * heads.values, |task, _| {
        let (passage, head) = (&states.passages[task / heads.values], task % heads.values);
        let rows = passage.first_row..passage.first_row + passage.tokens;
        let factors = rows.clone().map(|row| &gates.row(row)[gates_start + head..]);
        let factors: Vec<_> =
            factors.map(|gates| math::scan_factors(gates[0], gates[heads.values], rates[head], bias[head])).collect();
        let (queries_start, values_start) =
            (heads.key_head(head) * key_width, heads.values_start() + head * value_width);
        let (mut spare, mut guessed) = (Vec::new(), Vec::new());
        for first in (0..value_width).step_by(LANES) {
            let length = LANES.min(value_width - first);
            // SAFETY: each task has its own head of its own span.
            let state = unsafe {
                states.open(passage, head * heads.head_numbers() + first * key_width, LANES * key_width, &mut spare)
            };
            simd.enable(
                #[inline(always)]
                || {
                    for (row, &factors) in rows.clone().zip(&factors) {
                        let (source, mut values) = (input.row(row), [0.0; LANES]);
                        copy_lanes(&mut values[..length], &source[values_start + first..][..length]);
                        let [queries, keys] =
                            [0, heads.values_start() / 2].map(|start| &source[start + queries_start..][..key_width]);
                        if row == passage.first_row + passage.known {
                            state.clone_into(&mut guessed);
                        }
                        let state = if row < passage.first_row + passage.known { &mut *state } else { &mut guessed };
                        let answers = learn(simd, state.as_chunks_mut().0, [queries, keys], &values, factors);
                        // SAFETY: likewise.
                        copy_lanes(
                            unsafe { output.columns(row, head * value_width + first, length) },
                            &answers[..length],
                        );
                    }
                },
            );
        }
    });
}

/// A whole vector is copied with no call.
#[inline(always)]
fn copy_lanes(target: &mut [f32], source: &[f32]) {
    match (<&mut Lanes>::try_from(&mut *target), <&Lanes>::try_from(source)) {
        (Ok(target), Ok(source)) => *target = *source,
        _ => target.copy_from_slice(source),
    }
}

/// Takes one panel of a state through one token, and returns its answer to the query.
#[inline(always)]
fn learn<S: Simd>(
    simd: S,
    state: &mut [Lanes],
    [queries, keys]: [&[f32]; 2],
    values: &Lanes,
    [strength, decay]: [f32; 2],
) -> Lanes {
    let length = state.len() / SEGMENTS;
    let (state, queries, keys) =
        (&mut state[..SEGMENTS * length], &queries[..SEGMENTS * length], &keys[..SEGMENTS * length]);
    macro_rules! sum_segments {
        (|$at:ident| $term:expr) => {{
            let mut folded = [simd.splat(0.0); CHAINS];
            for half in 0..2 {
                let mut sums = [simd.splat(0.0); CHAINS];
                for within in 0..length {
                    for chain in 0..CHAINS {
                        let $at = (half * CHAINS + chain) * length + within;
                        sums[chain] = simd.add(sums[chain], $term);
                    }
                }
                for chain in 0..CHAINS {
                    folded[chain] = if half == 0 { sums[chain] } else { simd.add(folded[chain], sums[chain]) };
                }
            }
            simd.add(simd.add(folded[0], folded[2]), simd.add(folded[1], folded[3]))
        }};
    }
    let recalled = sum_segments!(|at| simd.mul(simd.load(&state[at]), simd.splat(keys[at])));
    let error = simd.add(simd.load(values), simd.mul(recalled, simd.splat(-decay)));
    let (change, decay) = (simd.flush(simd.mul(error, simd.splat(strength))), simd.splat(decay));
    let answers = sum_segments!(|at| {
        let new = simd.flush(simd.add(simd.mul(simd.load(&state[at]), decay), simd.mul(simd.splat(keys[at]), change)));
        state[at] = simd.store(new);
        simd.mul(new, simd.splat(queries[at]))
    });
    simd.store(simd.flush(answers))
}
