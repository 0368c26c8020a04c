//! Names all that decides a graph's bits: its ops, their constants and weights, and the version of the arithmetic.
//!
//! Users keep fingerprints, so what is hashed here changes only with [`VERSION`].

use std::{sync::OnceLock, thread};

use blake3::{Hash, Hasher};

use super::{Graph, Heads, Map, Op, Weight};
use crate::{Matrix, arithmetic::VERSION};

/// BLAKE3 is at full speed only on long runs of bytes.
const RUN_BYTES: usize = 1 << 18;

impl Graph {
    /// Such as `exact1_` and 32 hexadecimal digits. It reads every weight, on `threads` threads.
    pub fn fingerprint(&self, threads: usize) -> String {
        let digests = vec![OnceLock::new(); self.weights.len()];
        let digest = |index: usize| *digests[index].get_or_init(|| digest(&self.weights[index]));
        thread::scope(|scope| {
            for first in 1..threads {
                // Whatever a thread that will not start leaves is hashed below.
                let share = move || (first..self.weights.len()).step_by(threads).for_each(|index| _ = digest(index));
                thread::Builder::new().spawn_scoped(scope, share).ok();
            }
            (0..self.weights.len()).step_by(threads).for_each(|index| _ = digest(index));
        });

        let weight = |weight: Weight| digest(weight.index()).to_string();
        let bits = |x: f32| format!("{:08x}", x.to_bits());
        let mut hasher = Hasher::new();
        for node in &self.nodes {
            let line = match node.op {
                Op::Embed { table } => format!("embed {}", weight(table)),
                Op::Select { .. } => "select".into(),
                Op::Norm { gain, epsilon, .. } => format!("norm {} {}", weight(gain), bits(epsilon)),
                Op::Linear { matrix, bias, .. } => {
                    format!("linear {} {}", weight(matrix), bias.map(weight).unwrap_or_default())
                }
                Op::Map(Map::Add(..)) => "add".into(),
                Op::Map(Map::SiluGate(_)) => "gate".into(),
                Op::Map(Map::Join(..)) => "join".into(),
                Op::Map(Map::Hadamard(_)) => "hadamard".into(),
                Op::Rope { rotary, gains, .. } => {
                    let rotary = &self.rotaries[rotary.index()];
                    let numbers: String = rotary.frequencies.iter().chain([&rotary.scale]).map(|&x| bits(x)).collect();
                    format!("rope {numbers} {} {}", self.kv_format.bits(), gains.map(weight).unwrap_or_default())
                }
                Op::Attention { layer, scale, .. } => {
                    let Heads { queries, kv, key_width, value_width } = self.layers[layer.index()];
                    format!("attention {queries} {kv} {key_width} {value_width} {}", bits(scale))
                }
            };
            let inputs: String = node.op.inputs().iter().map(|input| format!(" {}", input.index())).collect();
            hasher.update(format!("{line} of{inputs}\n").as_bytes());
        }
        format!("exact{VERSION}_{}", &hasher.finalize().to_hex()[..32])
    }
}

fn digest(matrix: &Matrix) -> Hash {
    let mut hasher = Hasher::new();
    let mut run = format!("{:?} {} {}\n", matrix.dtype(), matrix.rows(), matrix.columns()).into_bytes();
    for row in 0..matrix.rows() {
        run.extend_from_slice(&matrix.row(row));
        if run.len() >= RUN_BYTES {
            hasher.update(run.drain(..RUN_BYTES).as_slice());
        }
    }
    matrix.release();
    hasher.update(&run).finalize()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use crate::{Dtype, KvFormat, Rotary, Tensor};

    use super::*;

    #[test]
    fn every_ingredient_counts_and_the_threads_do_not() {
        let graph = |changed: usize| {
            let pick = |index, usual: f32| if changed == index { 2.0 * usual } else { usual };
            let mut g = Graph::new(if changed == 1 { KvFormat::Q8 } else { KvFormat::F16 });
            let mut numbers = vec![1.0; 3000 * 48];
            numbers[3000 * 48 - 1] = pick(2, 1.0);
            let dtype = if changed == 3 { Dtype::Bf16 } else { Dtype::F16 };
            let table = g.weight(Tensor::from_values(dtype, [3000, 48], &numbers));
            let gain = g.weight(Tensor::from_values(Dtype::F32, [48, 1], &[pick(4, 1.0); 48]));
            let rotary = g.rotary(Rotary { frequencies: vec![pick(5, 0.5); 8], scale: pick(6, 1.0) });
            let x = g.embed(table);
            let normed = g.norm(x, gain, pick(7, 1e-5)).unwrap();
            let heads = Heads { queries: 1, kv: 1, key_width: 16, value_width: 16 };
            g.attention(if changed == 8 { x } else { normed }, heads, rotary, pick(9, 0.25)).unwrap();
            g
        };
        assert_eq!((0..10).map(|changed| graph(changed).fingerprint(1)).collect::<HashSet<_>>().len(), 10);
        assert_eq!(graph(0).fingerprint(1), graph(0).fingerprint(3));
    }
}
