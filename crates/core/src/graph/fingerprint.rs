//! Names all that decides a graph's bits: its ops, their constants and weights, and the version of the arithmetic.
//!
//! Users keep fingerprints, so what is hashed here changes only with [`VERSION`].

use std::{sync::OnceLock, thread};

use blake3::{Hash, Hasher};

use super::{Activation, Experts, Graph, Heads, Map, Op, Routing, ScanHeads, Sight, Value, Weight};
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

        let mut hasher = Hasher::new();
        for node in self.main_nodes().iter().chain(self.source_nodes()) {
            let line = self.describe(node.op, self.width(node.output), &|weight| digest(weight.index()).to_string());
            let inputs: String = node.op.inputs().iter().map(|input| format!(" {}", input.index())).collect();
            hasher.update(format!("{line} of{inputs}\n").as_bytes());
        }
        format!("exact{VERSION}_{}", &hasher.finalize().to_hex()[..32])
    }

    fn describe(&self, op: Op<Value>, width: usize, weight: &dyn Fn(Weight) -> String) -> String {
        let optional = |given: Option<Weight>| given.map(weight).unwrap_or_default();
        match op {
            Op::Embed { table, by_turn } => format!("embed {}{}", weight(table), if by_turn { " by turn" } else { "" }),
            Op::Given { first, .. } => format!("given {first} {width}"),
            Op::Merge { .. } => format!("merge {width}"),
            Op::Select { .. } | Op::Shrink { .. } | Op::Expand { .. } | Op::Keep { .. } | Op::Recall => {
                op.name().into()
            }
            Op::Norm { gain, shift, epsilon, .. } => {
                format!("norm {}{} {}", weight(gain), optional(shift), bits(epsilon))
            }
            Op::HeadNorm { gain, head_width, epsilon, .. } => {
                format!("head norm {} {head_width} {}", weight(gain), bits(epsilon))
            }
            Op::Linear { matrix, bias, .. } => format!("linear {} {}", weight(matrix), optional(bias)),
            Op::IndexedLinear { experts: Experts { matrix, count, bias, gate }, .. } => {
                format!("experts {} {count} {} {}", weight(matrix), optional(bias), gate.map_or("", gate_name))
            }
            Op::Route {
                routing: Routing { slots, sigmoid, normalised, groups, kept_groups }, bias, factors, ..
            } => {
                format!(
                    "route {slots} {sigmoid} {normalised} {groups} {kept_groups} {} {}",
                    weight(bias),
                    weight(factors)
                )
            }
            Op::Combine { .. } => "combine".into(),
            Op::Map(Map::Add(..)) => "add".into(),
            Op::Map(Map::Gate(activation, _)) => gate_name(activation).into(),
            Op::Map(Map::Gated { activation, gates, values, shared }) => {
                format!("{} {} {} {width} {shared}", gate_name(activation), gates.1, values.1)
            }
            Op::Map(Map::Join(.., 1)) => "join".into(),
            Op::Map(Map::Join(.., parts)) => format!("join {parts}"),
            Op::Map(Map::Scale(_, factor)) => format!("scale {}", bits(factor)),
            Op::Map(Map::SoftCap(_, cap)) => format!("soft cap {}", bits(cap)),
            Op::Map(Map::Hadamard(_)) => "hadamard".into(),
            Op::Rope { rotary, layer, gains, stores, .. } => {
                let rotary = &self.rotaries[rotary.index()];
                let numbers: String = rotary.frequencies.iter().chain([&rotary.scale]).map(|&x| bits(x)).collect();
                let shared = if stores { String::new() } else { format!(" layer {}", layer.0) };
                let axes = if rotary.axes == [0; 2] { String::new() } else { format!(" axes {:?}", rotary.axes) };
                format!("rope {numbers} {} {}{shared}{axes}", self.kv_format.bits(), optional(gains))
            }
            Op::Attention { layer, scale, sinks, sight, distances, .. } => {
                let Heads { queries, kv, key_width, value_width, window, latent, .. } = self.layers[layer.index()];
                let options = [
                    window.map(|tokens| format!(" window {tokens}")),
                    latent.then(|| " latent".into()),
                    sinks.map(|sinks| format!(" sinks {}", weight(sinks))),
                    (sight != Sight::Causal).then(|| format!(" sight {}", sight as u8)),
                    distances.map(|distances| format!(" distances {}", weight(distances))),
                ];
                let options: String = options.into_iter().flatten().collect();
                format!("attention {queries} {kv} {key_width} {value_width} {}{options}", bits(scale))
            }
            Op::Convolve { taps, .. } => format!("convolve {}", weight(taps)),
            Op::Scan {
                gates, heads: ScanHeads { keys, values, key_width, value_width, in_turn }, rates, bias, ..
            } => {
                let sizes = format!("{keys} {values} {key_width} {value_width} {in_turn}");
                format!("scan {} {sizes} {} {}", gates.1, weight(rates), weight(bias))
            }
        }
    }
}

fn bits(x: f32) -> String {
    format!("{:08x}", x.to_bits())
}

fn gate_name(activation: Activation) -> &'static str {
    match activation {
        Activation::Silu => "gate",
        Activation::Gelu => "gelu gate",
        Activation::Sigmoid => "sigmoid gate",
        Activation::Clamped => "clamped gate",
        Activation::TanhStep => "tanh step",
        Activation::NormalStep => "normal step",
        Activation::Step => "step",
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
            let rotary = g.rotary(Rotary { frequencies: vec![pick(5, 0.5); 8], scale: pick(6, 1.0), axes: [0; 2] });
            let x = g.embed(table);
            let normed = g.norm(x, gain, pick(7, 1e-5)).unwrap();
            let heads = Heads::new(1, 1, 16, 16);
            g.attention(if changed == 8 { x } else { normed }, heads, rotary, pick(9, 0.25)).unwrap();
            g
        };
        assert_eq!((0..10).map(|changed| graph(changed).fingerprint(1)).collect::<HashSet<_>>().len(), 10);
        assert_eq!(graph(0).fingerprint(1), graph(0).fingerprint(3));
    }
}
