//! A small transformer with seeded weights. No size is a whole number of any backend's tiles.

use lockstep_core::{Activation, Dtype, Graph, GraphError, Heads, Matrix, Value};

use crate::random::{Random, rotary};

pub const VOCABULARY: usize = 331;
const WIDTH: usize = 77;
const MLP_WIDTH: usize = 107;
const HEADS: Heads = Heads::new(6, 2, 18, 18);
const EPSILON: f32 = 1e-5;
/// The format of each layer's weights, and whether it has biases.
const LAYERS: [(Dtype, bool); 2] = [(Dtype::Bf16, false), (Dtype::F16, true)];

struct Builder {
    graph: Graph,
    random: Random,
}

pub fn graph() -> Result<Graph, GraphError> {
    let mut m = Builder { graph: Graph::default(), random: Random::new(0) };
    let rotary = m.graph.rotary(rotary(HEADS.key_width));
    let table = m.graph.weight(m.random.tensor(Dtype::Bf16, [VOCABULARY, WIDTH], 1.0));

    let mut x = m.graph.embed(table);
    for (dtype, biased) in LAYERS {
        let h = m.norm(x)?;
        let h = m.project(h, HEADS.joined_width(), dtype, biased)?;
        // Twice the usual scale, or attention over random keys is nearly a plain mean that hides a misplaced one.
        let h = m.graph.attention(h, HEADS, rotary, 2.0 / (HEADS.key_width as f32).sqrt())?;
        let h = m.project(h, WIDTH, dtype, biased)?;
        x = m.graph.add(x, h)?;

        let h = m.norm(x)?;
        let h = m.project(h, 2 * MLP_WIDTH, dtype, biased)?;
        let h = m.graph.gate(h, Activation::Silu)?;
        let h = m.project(h, WIDTH, dtype, biased)?;
        x = m.graph.add(x, h)?;
    }
    let h = m.norm(x)?;
    m.project(h, VOCABULARY, Dtype::Bf16, false)?;
    Ok(m.graph)
}

impl Builder {
    fn norm(&mut self, x: Value) -> Result<Value, GraphError> {
        let gain = self.graph.weight(self.random.gain(WIDTH));
        self.graph.norm(x, gain, EPSILON)
    }

    fn project(&mut self, x: Value, outputs: usize, dtype: Dtype, biased: bool) -> Result<Value, GraphError> {
        let matrix = Matrix::from(self.random.matrix(dtype, outputs, self.graph.width(x)));
        let bias = biased.then(|| self.graph.weight(self.random.tensor(dtype, [outputs, 1], 0.2)));
        let matrix = self.graph.weight(matrix);
        self.graph.linear(x, matrix, bias)
    }
}
