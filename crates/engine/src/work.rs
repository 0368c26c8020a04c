//! Counts the least that a program must read and compute, to set a measured speed against a device's ceilings.
//!
//! Padding, activations, norms and the lookup of embeddings are left out, so the counts never flatter a device.

use lockstep_core::{Node, Op, Program, Rows, Step};

#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    matrix_bytes: f64,
    kv_bytes_per_token: f64,
    flops_per_token: f64,
    flops_per_draw: f64,
    /// For a token and one that it attends to.
    flops_per_pair: f64,
}

impl Work {
    pub fn of(program: &Program) -> Self {
        Work::of_nodes(program, program.nodes())
    }

    pub fn of_nodes(program: &Program, nodes: &[Node]) -> Self {
        let mut work = Work::default();
        for node in nodes {
            match node.op {
                Op::Linear { matrix, .. } => {
                    let matrix = &program[matrix];
                    let flops = 2.0 * (matrix.rows() * matrix.columns()) as f64;
                    work.matrix_bytes += matrix.size() as f64;
                    match program[node.output].rows {
                        Rows::Tokens => work.flops_per_token += flops,
                        Rows::Draws => work.flops_per_draw += flops,
                    }
                }
                Op::Attention { layer, .. } => {
                    let heads = program[layer];
                    work.kv_bytes_per_token +=
                        program.kv_format().bytes(heads.kv * (heads.key_width + heads.value_width)) as f64;
                    work.flops_per_pair += 2.0 * (heads.queries * (heads.key_width + heads.value_width)) as f64;
                }
                Op::Embed { .. } | Op::Select { .. } | Op::Norm { .. } | Op::Map(_) | Op::Rope { .. } => {}
            }
        }
        work
    }

    pub fn decode_bytes(&self, sequences: usize, context: usize) -> f64 {
        self.matrix_bytes + sequences as f64 * context as f64 * self.kv_bytes_per_token
    }

    /// The bytes and the operations of a step.
    pub fn of_step(&self, step: &Step) -> (f64, f64) {
        let (tokens, draws) = (step.token_count() as f64, step.draws().count() as f64);
        let context: usize = step.spans.iter().map(|span| span.end()).sum();
        let pairs: usize = step.spans.iter().flat_map(|span| span.start.index() + 1..=span.end()).sum();
        let flops = tokens * self.flops_per_token + draws * self.flops_per_draw + pairs as f64 * self.flops_per_pair;
        (if flops > 0.0 { self.decode_bytes(1, context) } else { 0.0 }, flops)
    }

    /// The position at which attention costs a token as much as everything else does.
    pub fn attention_parity(&self) -> f64 {
        self.flops_per_token / self.flops_per_pair
    }

    pub fn prefill_flops(&self, tokens: usize) -> f64 {
        let tokens = tokens as f64;
        tokens * self.flops_per_token + self.flops_per_draw + tokens * (tokens + 1.0) / 2.0 * self.flops_per_pair
    }
}

#[cfg(test)]
mod tests {
    use lockstep_core::Fusion;
    use lockstep_models::Model;

    use super::*;

    #[test]
    fn only_the_work_that_is_done_is_counted_with_or_without_fusion() {
        let (qkv, rest, head) = (128.0 * 256.0, 128.0 * 128.0 + 3.0 * 128.0 * 256.0, 512.0 * 128.0);
        for fusions in [&[], Fusion::ALL] {
            let work =
                Work::of(&Model::random("random:tiny", Default::default()).unwrap().graph.lower(fusions).unwrap());
            // The embedding table is not read, and each of two layers has a key and a value of 64 numbers.
            assert_eq!(work.decode_bytes(3, 10), 2.0 * (2.0 * (qkv + rest) + head + 30.0 * 2.0 * 128.0));
            // After the last attention one row is left, and ten tokens make 55 pairs in each of four heads.
            assert_eq!(work.prefill_flops(10), 2.0 * (10.0 * (2.0 * qkv + rest) + rest + head + 55.0 * 4.0 * 128.0));
        }
    }
}
