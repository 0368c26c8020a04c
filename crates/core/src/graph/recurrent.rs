//! The ops whose state is a fixed size: a short convolution, and the gated delta rule.
//!
//! Both go a token at a time, with their state in f32, so nothing depends on where a span ends.

use super::{Graph, GraphError, Op, StateLayer, Value, Weight};
use crate::arithmetic::SEGMENTS;

/// The most taps that a convolution can have.
pub const MAX_TAPS: usize = 4;

/// The heads of a scan. Each query and key head serves `values / keys` value heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScanHeads {
    /// Key heads, and as many query heads.
    pub keys: usize,
    /// Value heads. Each has a state of `key_width` by `value_width` numbers.
    pub values: usize,
    /// Numbers in a query or key head.
    pub key_width: usize,
    /// Numbers in a value head.
    pub value_width: usize,
    /// Whether value heads take the key heads in turn. Otherwise those that share one are consecutive.
    pub in_turn: bool,
}

impl ScanHeads {
    /// The widest key that kernels are written for.
    pub const MAX_KEY_WIDTH: usize = 256;

    /// The key head that serves a value head.
    pub fn key_head(&self, value_head: usize) -> usize {
        if self.in_turn { value_head % self.keys } else { value_head / (self.values / self.keys) }
    }

    /// The column of [`Op::Scan`]'s input where values begin.
    pub fn values_start(&self) -> usize {
        2 * self.keys * self.key_width
    }

    /// The numbers in one head's state. Its columns are padded to whole blocks of every backend.
    pub fn head_numbers(&self) -> usize {
        self.key_width * self.value_width.next_multiple_of(32)
    }
}

impl Graph {
    /// See [`Op::Convolve`]. `taps` has a row for each channel, and any further columns of `input` are ignored.
    pub fn convolve(&mut self, input: Value, taps: Weight) -> Result<Value, GraphError> {
        let (channels, count) = (self.weights[taps.index()].rows(), self.weights[taps.index()].columns());
        if !(2..=MAX_TAPS).contains(&count) {
            let fault = format!("there are {count} taps, and there must be from 2 to {MAX_TAPS}");
            return Err(GraphError::shapes("convolution", fault));
        }
        self.check_reach("convolution", input, channels)?;
        let state = self.state((count - 1) * channels);
        Ok(self.push(Op::Convolve { input, taps, state }, channels))
    }

    /// See [`Op::Scan`].
    pub fn scan(
        &mut self,
        input: Value,
        gates: (Value, usize),
        heads: ScanHeads,
        [rates, bias]: [Weight; 2],
    ) -> Result<Value, GraphError> {
        let fail = |fault| Err(GraphError::shapes("scan", fault));
        let ScanHeads { keys, values, key_width, value_width, .. } = heads;
        if values == 0 || !values.is_multiple_of(keys) {
            return fail(format!("{values} value heads cannot be shared evenly among {keys} key heads"));
        }
        if !(1..=ScanHeads::MAX_KEY_WIDTH).contains(&key_width) || !key_width.is_multiple_of(SEGMENTS) {
            let most = ScanHeads::MAX_KEY_WIDTH;
            return fail(format!("keys are {key_width} wide, and must be a multiple of {SEGMENTS} up to {most}"));
        }
        self.check_width("scan", input, heads.values_start() + values * value_width)?;
        self.check_reach("scan", gates.0, gates.1 + 2 * values)?;
        [rates, bias].into_iter().try_for_each(|vector| self.check_vector("scan", vector, values))?;
        let state = self.state(values * heads.head_numbers());
        Ok(self.push(Op::Scan { input, gates, heads, rates, bias, state }, values * value_width))
    }

    /// Padded, so that every layer's share of a page begins on a whole vector.
    fn state(&mut self, numbers: usize) -> StateLayer {
        self.states.push(numbers.next_multiple_of(16));
        StateLayer(self.states.len() as u32 - 1)
    }
}
