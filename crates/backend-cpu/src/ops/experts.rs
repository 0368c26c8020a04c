//! Routing, the grouping of slots by expert, and the sum of what the experts make.

use std::ops::Range;

use lockstep_core::{Routing, arithmetic::flush};

use super::{Input, Machine, Output};
use crate::{routing, simd::Simd};

/// Which rows a product takes with which of its matrices. A row here is a slot, if the product has them.
pub struct Grouping {
    /// Each expert that is in use, with its run of places.
    pub runs: Vec<(usize, Range<usize>)>,
    /// The row at each place, if they are not in order.
    order: Vec<u32>,
    /// Rows that read each row of the input.
    sharing: usize,
}

impl Grouping {
    /// For a product with one matrix.
    pub fn plain(rows: usize) -> Self {
        Grouping { runs: vec![(0, 0..rows)], order: Vec::new(), sharing: 1 }
    }

    /// `shared` says whether a token's slots all have the same input.
    pub fn by_expert(routes: Option<Input<'_>>, tokens: usize, slots: usize, shared: bool) -> Self {
        let expert = |row: usize| routes.map_or(row % slots, |routes| routes.row(row / slots)[row % slots] as usize);
        let mut sorted: Vec<_> = (0..tokens * slots).map(|row| (expert(row), row as u32)).collect();
        sorted.sort_unstable();
        let mut end = 0;
        let runs = sorted.chunk_by(|a, b| a.0 == b.0).map(|run| {
            end += run.len();
            (run[0].0, end - run.len()..end)
        });
        let order = sorted.iter().map(|&(_, row)| row).collect();
        Grouping { runs: runs.collect(), order, sharing: if shared { slots } else { 1 } }
    }

    /// The row of the output at a place.
    #[inline(always)]
    pub fn target(&self, place: usize) -> usize {
        self.order.get(place).map_or(place, |&row| row as usize)
    }

    /// The row of the input.
    #[inline(always)]
    pub fn source(&self, place: usize) -> usize {
        self.target(place) / self.sharing
    }
}

pub fn route(
    machine: &mut Machine<impl Simd>,
    logits: Input<'_>,
    rule: &Routing,
    [bias, factors]: [&[f32]; 2],
    output: Output<'_>,
) {
    machine.fill_rows(output, |row, target| routing::route(logits.row(row), rule, bias, factors, target));
}

pub fn combine(
    machine: &mut Machine<impl Simd>,
    input: Input<'_>,
    routes: Input<'_>,
    addend: Option<Input<'_>>,
    output: Output<'_>,
) {
    machine.fill_rows(
        output,
        #[inline(always)]
        |row, target| {
            target.fill(0.0);
            for (part, weight) in input.row(row).chunks(target.len()).zip(&routes.row(row)[routes.width / 2..]) {
                target.iter_mut().zip(part).for_each(|(sum, x)| *sum += weight * x);
            }
            if let Some(addend) = addend {
                target.iter_mut().zip(addend.row(row)).for_each(|(sum, x)| *sum += x);
            }
            target.iter_mut().for_each(|sum| *sum = flush(*sum));
        },
    );
}
