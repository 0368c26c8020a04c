//! Counts the least that a program must read and compute, to set a measured speed against a device's ceilings.
//!
//! Padding, activations, norms and the lookup of embeddings are left out, so the counts never flatter a device.
//! However many tokens a step has, only the experts of one are counted as read.

use lockstep_core::{Heads, Node, Op, PAGE_TOKENS, Pass, Program, Rows, Step};

#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    matrix_bytes: f64,
    /// Read for each sequence.
    state_bytes: f64,
    flops_per_token: f64,
    flops_per_draw: f64,
    /// Of the layers that see the whole context, and of those that see a window.
    attention: [Attention; 2],
}

#[derive(Clone, Copy, Default)]
struct Attention {
    window: Option<usize>,
    bytes_per_token: f64,
    /// For a token and one that it attends to.
    flops_per_pair: f64,
}

impl Attention {
    fn seen(&self, context: usize) -> f64 {
        context.min(self.window.unwrap_or(usize::MAX)) as f64
    }

    /// Over a sequence's first `tokens`.
    fn flops(&self, tokens: usize) -> f64 {
        let seen = self.seen(tokens);
        (seen * (seen + 1.0) / 2.0 + (tokens as f64 - seen) * seen) * self.flops_per_pair
    }
}

impl Work {
    pub fn of(program: &Program) -> Self {
        Work::of_nodes(program, &program.nodes()[program.pass(Pass::Main)])
    }

    pub fn of_nodes(program: &Program, nodes: &[Node]) -> Self {
        let mut work = Work::default();
        for node in nodes {
            if let Some(matrix) = node.op.matrix().map(|matrix| &program[matrix]) {
                let share = if let Op::IndexedLinear { experts, slots, .. } = node.op {
                    slots as f64 / experts.count as f64
                } else {
                    1.0
                };
                let flops = 2.0 * (matrix.rows() * matrix.columns()) as f64 * share;
                work.matrix_bytes += matrix.size() as f64 * share;
                match program[node.output].rows {
                    Rows::Tokens => work.flops_per_token += flops,
                    Rows::Draws => work.flops_per_draw += flops,
                }
            }
            match node.op {
                Op::Attention { layer, .. } => {
                    let heads @ Heads { queries, key_width, value_width, window, .. } = program[layer];
                    let attention = &mut work.attention[usize::from(window.is_some())];
                    attention.window = window;
                    attention.bytes_per_token += program.kv_format().bytes(heads.page_numbers() / PAGE_TOKENS) as f64;
                    attention.flops_per_pair += 2.0 * (queries * (key_width + value_width)) as f64;
                }
                Op::Scan { heads, .. } => {
                    let numbers = (heads.values * heads.key_width * heads.value_width) as f64;
                    work.state_bytes += 4.0 * numbers;
                    // A multiplication for the decay, and a multiply-add each to recall, to learn and to answer.
                    work.flops_per_token += 7.0 * numbers;
                }
                _ => {}
            }
        }
        work
    }

    fn sequence_bytes(&self, context: usize) -> f64 {
        self.state_bytes
            + self.attention.iter().map(|layers| layers.seen(context) * layers.bytes_per_token).sum::<f64>()
    }

    /// Without the draw.
    fn sequence_flops(&self, tokens: usize) -> f64 {
        tokens as f64 * self.flops_per_token + self.attention.iter().map(|layers| layers.flops(tokens)).sum::<f64>()
    }

    pub fn decode_bytes(&self, sequences: usize, context: usize) -> f64 {
        self.matrix_bytes + sequences as f64 * self.sequence_bytes(context)
    }

    /// The bytes and the operations of a step.
    pub fn of_step(&self, step: &Step) -> (f64, f64) {
        let (mut bytes, mut flops) = (self.matrix_bytes, step.draws().count() as f64 * self.flops_per_draw);
        for span in &step.spans {
            bytes += self.sequence_bytes(span.end());
            flops += self.sequence_flops(span.end()) - self.sequence_flops(span.start.index());
        }
        (if flops > 0.0 { bytes } else { 0.0 }, flops)
    }

    /// The position at which attention costs a token as much as everything else does. A window soon stops growing, so
    /// it counts as the rest.
    pub fn attention_parity(&self) -> f64 {
        let [full, windowed] = self.attention;
        (self.flops_per_token + windowed.window.unwrap_or(0) as f64 * windowed.flops_per_pair) / full.flops_per_pair
    }

    pub fn prefill_flops(&self, tokens: usize) -> f64 {
        self.sequence_flops(tokens) + self.flops_per_draw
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
