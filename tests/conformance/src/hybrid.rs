//! A small model with experts and with any kinds of state. Each kind has two layers, which are not neighbours unless it
//! is the only kind.

use lockstep_core::{
    Activation, Dtype, Experts, Graph, GraphError, Heads, KvFormat, Routing, ScanHeads, StateKind, Tensor, Value,
};

use crate::{
    ops::{INPUT_ROWS, input},
    random::{Random, rotary},
};

const WIDTH: usize = 32;
const WINDOW: usize = 21;
const HEADS: [Heads; 2] = [Heads::new(2, 1, 16, 16), Heads::new(2, 2, 16, 32)];
const SCAN: ScanHeads = ScanHeads { keys: 1, values: 2, key_width: 16, value_width: 20, in_turn: false };
const EXPERTS: usize = 4;
pub const LOGITS: u32 = INPUT_ROWS as u32;

struct Builder {
    graph: Graph,
    random: Random,
}

/// Its tokens are those of the op cases, so the first is a row of NaNs. It never chooses that one.
pub fn graph(kinds: &[StateKind], format: KvFormat) -> Result<Graph, GraphError> {
    let mut m = Builder { graph: Graph::new(format), random: Random::new(0) };
    let mut x = input(&mut m.graph, &mut m.random, Dtype::F32, WIDTH, 1.0);
    for heads in HEADS {
        for &kind in kinds {
            let h = m.norm(x)?;
            let h = match kind {
                StateKind::Full => m.attend(h, heads)?,
                StateKind::Window => m.attend(h, Heads { window: Some(WINDOW), kv: 1, ..heads })?,
                StateKind::Recurrent => m.recur(h)?,
            };
            let h = m.project(h, WIDTH)?;
            x = m.graph.add(x, h)?;
        }
        x = m.mix(x)?;
    }
    let h = m.norm(x)?;
    let head = m.random.numbers(INPUT_ROWS * WIDTH, 0.3);
    let bias: Vec<_> = (0..INPUT_ROWS).map(|token| if token == 0 { -20.0 } else { 0.0 }).collect();
    let [head, bias] = [(WIDTH, head), (1, bias)]
        .map(|(columns, numbers)| m.graph.weight(Tensor::from_values(Dtype::F16, [INPUT_ROWS, columns], &numbers)));
    m.graph.linear(h, head, Some(bias))?;
    Ok(m.graph)
}

impl Builder {
    fn attend(&mut self, x: Value, heads: Heads) -> Result<Value, GraphError> {
        let (qkv, rotary) = (self.project(x, heads.joined_width())?, self.graph.rotary(rotary(heads.key_width)));
        self.graph.attention(qkv, heads, rotary, 0.4)
    }

    fn recur(&mut self, x: Value) -> Result<Value, GraphError> {
        let channels = SCAN.values_start() + SCAN.values * SCAN.value_width;
        let joined = self.project(x, channels + 2 * SCAN.values)?;
        let Builder { graph, random } = self;
        let taps = graph.weight(random.matrix(Dtype::F32, channels, 4));
        let mixed = graph.convolve(joined, taps)?;
        // So large an epsilon keeps every key shorter than 1.
        let gain = graph.weight(random.tensor(Dtype::F32, [SCAN.values_start(), 1], 0.2));
        let mixed = graph.head_norm(mixed, gain, SCAN.key_width, 0.1)?;
        let vectors = [random.rates(SCAN.values), random.gain(SCAN.values)].map(|vector| graph.weight(vector));
        graph.scan(mixed, (joined, channels), SCAN, vectors)
    }

    fn mix(&mut self, x: Value) -> Result<Value, GraphError> {
        let mut h = self.norm(x)?;
        let logits = self.project(h, EXPERTS)?;
        let routes = self.graph.route(logits, Routing::top(2), None, None)?;
        for (rows, depth, gate) in [(2 * 16, WIDTH, Some(Activation::Silu)), (WIDTH, 16, None)] {
            let matrix = self.graph.weight(self.random.matrix(Dtype::F16, EXPERTS * rows, depth));
            h = self.graph.indexed_linear(h, Some(routes), Experts { matrix, count: EXPERTS, bias: None, gate })?;
        }
        self.graph.combine(h, routes, Some(x))
    }

    fn norm(&mut self, x: Value) -> Result<Value, GraphError> {
        let gain = self.graph.weight(self.random.gain(WIDTH));
        self.graph.norm(x, gain, 1e-5)
    }

    fn project(&mut self, x: Value, outputs: usize) -> Result<Value, GraphError> {
        let matrix = self.random.matrix(Dtype::F16, outputs, self.graph.width(x));
        let matrix = self.graph.weight(matrix);
        self.graph.linear(x, matrix, None)
    }
}
