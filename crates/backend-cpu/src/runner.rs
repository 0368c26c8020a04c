//! Runs a program's nodes in order on the tuned kernels. Its caller is worker 0 of the pool.

use std::{collections::HashMap, time::Instant};

use lockstep_core::{
    Buffer, DeviceError, Draw, Limits, Map, Node, Op, Outcome, PAGE_TOKENS, Program, Rotary, RowOrder, Rows, Shape,
    Span, Step, TokenId, Weight,
};

use crate::{
    cache::Cache,
    math::LANES,
    memory::{Region, Shared},
    ops::{
        Input, Machine, Output,
        attention::{self, Attention},
        linear::{self, Linear, run as multiply},
        quantised::run as multiply_quantised,
        rope::{self, Place},
        rowwise::{self, embed, embed_quantised},
        sample, stride,
    },
    simd::{Lanes, Simd},
    weights::{Weights, row_order, with_number},
};

pub struct Runner<S> {
    machine: Machine<S>,
    nodes: Vec<Node>,
    weights: Weights,
    /// Norm gains and biases.
    vectors: HashMap<(Weight, RowOrder), Vec<f32>>,
    /// Each table grows to the greatest position seen.
    rotaries: Vec<(Rotary, Vec<f32>)>,
    pub cache: Cache,
    buffers: Vec<(Shape, Region)>,
    logits: Buffer,
    operands: Region,
    sums: Region,
    partials: Region,
    /// What each draw of the last step chose, kept within the embedding table.
    chosen: Vec<TokenId>,
    last_token: TokenId,
}

/// What a forward pass needs of a step, row by row.
pub struct Batch {
    /// Without its draws.
    step: Step,
    tokens: Vec<TokenId>,
    places: Vec<Place>,
    draw_rows: Vec<usize>,
}

impl Batch {
    pub fn new(step: &Step) -> Self {
        let places = step.spans.iter().flat_map(|span| {
            (span.start.index()..span.end())
                .map(|position| Place { position, page: span.pages[position / PAGE_TOKENS] })
        });
        let tokens = step.spans.iter().flat_map(|span| &span.tokens).copied().collect();
        let bare = |span: &Span| Span {
            tokens: span.tokens.clone(),
            pages: span.pages.clone(),
            draws: Default::default(),
            ..*span
        };
        let spans = step.spans.iter().map(bare).collect();
        Batch { step: Step { spans }, tokens, places: places.collect(), draw_rows: step.draw_rows().collect() }
    }
}

impl<S: Simd> Runner<S> {
    pub fn load(mut machine: Machine<S>, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let threads = machine.pool.threads();
        let scratch = |bytes| Region::new(bytes, "scratch space");
        let size = |shape: Shape| shape.rows.limit(&limits) * stride(shape.width) * size_of::<f32>();
        let (mut vectors, mut operands) = (HashMap::new(), 0);
        for node in program.nodes() {
            let vector = match node.op {
                Op::Norm { gain, .. } | Op::Rope { gains: Some(gain), .. } => Some((gain, RowOrder::Stored)),
                Op::Linear { input, bias, epilogue, .. } => {
                    operands = operands.max(size(program[input]));
                    bias.map(|bias| (bias, row_order(&epilogue)))
                }
                _ => None,
            };
            if let Some(key @ (weight, order)) = vector {
                let length = order.packed_rows(program[weight].rows()).next_multiple_of(2 * LANES);
                vectors.insert(key, order.arrange(&program[weight].to_f32(), length));
            }
        }
        let partials = program.layers().iter().map(|heads| attention::scratch_length(heads, threads)).max();
        let buffers = program.buffers().iter().map(|&shape| Ok((shape, scratch(size(shape))?)));
        Ok(Runner {
            nodes: program.nodes().to_vec(),
            vectors,
            rotaries: program.rotaries().iter().map(|rotary| (rotary.clone(), Vec::new())).collect(),
            cache: Cache::new(program, limits.pages)?,
            buffers: buffers.collect::<Result<_, DeviceError>>()?,
            logits: program.logits(),
            operands: scratch(operands)?,
            sums: scratch(threads * size_of::<linear::Sums>())?,
            partials: scratch(partials.unwrap_or(0) * size_of::<Lanes>())?,
            chosen: Vec::new(),
            last_token: TokenId(program.vocabulary() as u32 - 1),
            weights: Weights::pack(program, &mut machine.pool)?,
            machine,
        })
    }

    /// Asks `go_on` before each node.
    pub fn forward(&mut self, mut batch: Batch, mut go_on: impl FnMut() -> bool) {
        for (row, span) in batch.step.spans_with_rows() {
            if let Some(draw) = span.fed {
                batch.tokens[row + span.tokens.len() - 1] = self.chosen[draw as usize];
            }
        }
        let positions = batch.step.spans.iter().map(Span::end).max().unwrap_or(0);
        self.rotaries.iter_mut().for_each(|(rotary, table)| rotary.extend_table(table, positions));
        for index in (0..self.nodes.len()).take_while(|_| go_on()) {
            self.run_node(self.nodes[index], &batch);
        }
    }

    pub fn sample(&mut self, draws: &[Draw]) -> Vec<Outcome> {
        let outcomes = sample::run(&mut self.machine, input(&self.buffers[self.logits.index()]), draws);
        let last = self.last_token;
        self.chosen.clear();
        self.chosen.extend(outcomes.iter().map(|outcome| outcome.as_ref().map_or(last, |drawn| drawn.token.min(last))));
        outcomes
    }

    /// When each node and then the draws began, and when those ended.
    pub fn profile(&mut self, batch: Batch, draws: &[Draw]) -> Vec<Instant> {
        let mut instants = Vec::with_capacity(self.nodes.len() + 2);
        self.forward(batch, || {
            instants.push(Instant::now());
            true
        });
        instants.push(Instant::now());
        self.sample(draws);
        instants.push(Instant::now());
        instants
    }

    fn run_node(&mut self, node: Node, batch: &Batch) {
        let (before, rest) = self.buffers.split_at_mut(node.output.index());
        let ((shape, region), after) = rest.split_first_mut().expect("a node's output is one of the buffers");
        let rows = if shape.rows == Rows::Tokens { batch.tokens.len() } else { batch.draw_rows.len() };
        if rows == 0 {
            return;
        }
        let output = Output { numbers: Shared::new(region.get_mut()), rows, width: shape.width };
        let op = node.op.map_inputs(|buffer| {
            input(before.get(buffer.index()).unwrap_or_else(|| &after[buffer.index() - before.len() - 1]))
        });
        let (machine, weights) = (&mut self.machine, &self.weights);
        match op {
            Op::Embed { table } => {
                let table = weights.place(table, RowOrder::Stored);
                with_number!(table.dtype, embed or embed_quantised(machine, weights, &table, &batch.tokens, output));
            }
            Op::Select { input } => rowwise::select(machine, input, &batch.draw_rows, output),
            Op::Norm { input, gain, epsilon } => {
                rowwise::norm(machine, input, &self.vectors[&(gain, RowOrder::Stored)], epsilon, output);
            }
            Op::Linear { input, matrix, bias, epilogue } => {
                let order = row_order(&epilogue);
                let (matrix, bias) = (weights.place(matrix, order), bias.map(|bias| &self.vectors[&(bias, order)][..]));
                let (operands, sums) = (self.operands.get_mut(), self.sums.get_mut());
                let linear = Linear { input, weights, matrix, bias, epilogue, output, operands, sums };
                with_number!(matrix.dtype, multiply or multiply_quantised(machine, linear));
            }
            Op::Map(Map::Add(a, b)) => rowwise::add(machine, a, b, output),
            Op::Map(Map::SiluGate(input)) => rowwise::silu_gate(machine, input, output),
            Op::Map(Map::Join(a, b)) => rowwise::join(machine, a, b, output),
            Op::Map(Map::Hadamard(input)) => rowwise::rotate_groups(machine, input, output),
            Op::Rope { input, rotary, layer, gains } => {
                let (table, cache) = (&self.rotaries[rotary.index()].1, self.cache.layer_mut(layer));
                match gains.map(|gains| &self.vectors[&(gains, RowOrder::Stored)]) {
                    Some(gains) => rope::run_quantised(machine, input, (table, gains), &batch.places, cache, output),
                    None => rope::run(machine, input, table, &batch.places, cache, output),
                }
            }
            Op::Attention { queries, layer, scale } => {
                let (layout, cache) = self.cache.layer(layer);
                let attention = Attention { queries, scale, layout, cache, output };
                attention::run(machine, attention, &batch.step, self.partials.get_mut());
            }
        }
    }
}

fn input((shape, region): &(Shape, Region)) -> Input<'_> {
    Input { numbers: region.get(), width: shape.width }
}
