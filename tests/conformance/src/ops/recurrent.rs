//! Cases of the convolution and the scan.

use lockstep_core::{Dtype, Graph, GraphError, ScanHeads, Value};

use super::{input, steps::Steps};
use crate::random::Random;

/// An op with a running state.
#[derive(Clone, Copy, Debug)]
pub enum Recurrent {
    /// The type of the taps, the channels, and the taps of each.
    Convolve(Dtype, usize, usize),
    /// The heads, and the lengths of the sequences.
    Scan(ScanHeads, &'static [usize]),
}

const fn scan(
    [keys, values, key_width, value_width]: [usize; 4],
    in_turn: bool,
    lengths: &'static [usize],
) -> Recurrent {
    Recurrent::Scan(ScanHeads { keys, values, key_width, value_width, in_turn }, lengths)
}

pub const CASES: &[Recurrent] = &[
    Recurrent::Convolve(Dtype::Bf16, 270, 4),
    Recurrent::Convolve(Dtype::F32, 5, 3),
    Recurrent::Convolve(Dtype::F16, 64, 2),
    scan([1, 1, 8, 1], false, &[110, 110, 1]),
    scan([2, 4, 16, 20], false, &[40, 40]),
    scan([2, 6, 24, 33], true, &[35, 35]),
    scan([1, 2, 128, 128], false, &[18, 18]),
    scan([1, 1, 256, 40], true, &[18, 18]),
];

impl Recurrent {
    pub(super) fn name(self) -> String {
        match self {
            Recurrent::Convolve(dtype, channels, taps) => format!("convolve {dtype:?} {channels}x{taps}"),
            Recurrent::Scan(ScanHeads { keys, values, key_width, value_width, in_turn }, _) => {
                format!("scan {keys}/{values}x{key_width}/{value_width}{}", if in_turn { " in turn" } else { "" })
            }
        }
    }

    pub(super) fn steps(self) -> Steps {
        let lengths = if let Recurrent::Scan(_, lengths) = self { lengths } else { &[40, 40, 2] };
        Steps::Staggered { lengths, outlives_a_nan: false }
    }

    pub(super) fn build(self, g: &mut Graph, random: &mut Random) -> Result<Value, GraphError> {
        match self {
            Recurrent::Convolve(dtype, channels, taps) => {
                let x = input(g, random, Dtype::F32, channels + 3, 2.0);
                let taps = g.weight(random.matrix(dtype, channels, taps));
                g.convolve(x, taps)
            }
            Recurrent::Scan(heads, _) => {
                // Keys of about unit length keep the state bounded.
                let width = heads.values_start() + heads.values * heads.value_width;
                let x = input(g, random, Dtype::F32, width, 1.0 / (heads.key_width as f32).sqrt());
                let gates = input(g, random, Dtype::F32, 2 * heads.values + 4, 2.0);
                let vectors = [random.rates(heads.values), random.tensor(Dtype::Bf16, [heads.values, 1], 1.0)];
                let vectors = vectors.map(|vector| g.weight(vector));
                g.scan(x, (gates, 3), heads, vectors)
            }
        }
    }
}
