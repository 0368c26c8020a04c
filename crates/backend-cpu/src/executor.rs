//! Runs a program's nodes in order on the tuned kernels. A step is done by the time `submit` returns.

use std::collections::{HashMap, VecDeque};

use lockstep_core::{
    Bounds, Buffer, DeviceError, Executor, Limits, Map, Node, Op, Outcome, PAGE_TOKENS, Program, Rotary, RowOrder,
    Rows, Shape, Step, TokenId, Weight,
};

use crate::{
    cache::Cache,
    math::LANES,
    memory::{Region, Shared},
    ops::{
        Input, Machine, Output,
        attention::{self, Attention},
        linear::{self, Linear, run as multiply},
        rope::{self, Place},
        rowwise::{self, embed},
        sample, stride,
    },
    simd::{Lanes, Simd},
    weights::{Weights, row_order, with_number},
};

pub struct CpuExecutor<S> {
    machine: Machine<S>,
    bounds: Bounds,
    nodes: Vec<Node>,
    weights: Weights,
    /// Norm gains and biases.
    vectors: HashMap<(Weight, RowOrder), Vec<f32>>,
    /// Each table grows to the greatest position seen.
    rotaries: Vec<(Rotary, Vec<f32>)>,
    cache: Cache,
    buffers: Vec<(Shape, Region)>,
    logits: Buffer,
    operands: Region,
    sums: Region,
    partials: Region,
    finished: VecDeque<Vec<Outcome>>,
}

/// A step, row by row.
struct Batch<'a> {
    step: &'a Step,
    tokens: Vec<TokenId>,
    places: Vec<Place>,
    draw_rows: Vec<usize>,
}

impl<'a> Batch<'a> {
    fn new(step: &'a Step) -> Self {
        let places = step.spans.iter().flat_map(|span| {
            (span.start.index()..span.end())
                .map(|position| Place { position, page: span.pages[position / PAGE_TOKENS] })
        });
        let tokens = step.spans.iter().flat_map(|span| &span.tokens).copied().collect();
        Batch { step, tokens, places: places.collect(), draw_rows: step.draw_rows().collect() }
    }
}

impl<S: Simd> CpuExecutor<S> {
    pub fn load(mut machine: Machine<S>, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        let threads = machine.pool.threads();
        let scratch = |bytes| Region::new(bytes, "scratch space");
        let size = |shape: Shape| shape.rows.limit(&limits) * stride(shape.width) * size_of::<f32>();
        let (mut vectors, mut operands) = (HashMap::new(), 0);
        for node in program.nodes() {
            let vector = match node.op {
                Op::Norm { gain, .. } => Some((gain, RowOrder::Stored)),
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
        Ok(Box::new(CpuExecutor {
            bounds: Bounds::new(program, limits),
            nodes: program.nodes().to_vec(),
            vectors,
            rotaries: program.rotaries().iter().map(|rotary| (rotary.clone(), Vec::new())).collect(),
            cache: Cache::new(program.layers(), limits.pages)?,
            buffers: buffers.collect::<Result<_, DeviceError>>()?,
            logits: program.logits(),
            operands: scratch(operands)?,
            sums: scratch(threads * size_of::<linear::Sums>())?,
            partials: scratch(partials.unwrap_or(0) * size_of::<Lanes>())?,
            finished: VecDeque::new(),
            weights: Weights::pack(program, &mut machine.pool)?,
            machine,
        }))
    }

    fn run_node(&mut self, node: Node, batch: &Batch<'_>) {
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
                with_number!(table.dtype, embed(machine, weights, &table, &batch.tokens, output));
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
                with_number!(matrix.dtype, multiply(machine, linear));
            }
            Op::Map(Map::Add(a, b)) => rowwise::add(machine, a, b, output),
            Op::Map(Map::SiluGate(input)) => rowwise::silu_gate(machine, input, output),
            Op::Rope { input, rotary, layer } => {
                let table = &self.rotaries[rotary.index()].1;
                rope::run(machine, input, table, &batch.places, self.cache.layer_mut(layer), output);
            }
            Op::Attention { queries, layer, scale } => {
                let (layout, cache) = self.cache.layer(layer);
                let attention = Attention { queries, scale, layout, cache, output };
                attention::run(machine, attention, batch.step, self.partials.get_mut());
            }
        }
    }
}

fn input((shape, region): &(Shape, Region)) -> Input<'_> {
    Input { numbers: region.get(), width: shape.width }
}

impl<S: Simd> Executor for CpuExecutor<S> {
    fn submit(&mut self, step: &Step) -> Result<(), DeviceError> {
        step.check(&self.bounds)?;
        let positions = step.spans.iter().map(|span| span.end()).max().unwrap_or(0);
        self.rotaries.iter_mut().for_each(|(rotary, table)| rotary.extend_table(table, positions));
        let batch = Batch::new(step);
        for index in 0..self.nodes.len() {
            self.run_node(self.nodes[index], &batch);
        }
        let (logits, draws) = (input(&self.buffers[self.logits.index()]), step.draws().collect::<Vec<_>>());
        self.finished.push_back(sample::run(&mut self.machine, logits, &draws));
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.finished.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)
    }
}
