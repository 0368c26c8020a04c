//! From a program's nodes to kernels bound to their buffers. Attention is two dispatches and every other node one, so
//! a dense layer is nine. A quantised product takes one more, to quantise its input, and routes one, to sort them.

mod adapters;
mod products;
mod rows;
mod state;

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use lockstep_core::{
    Binning, Buffer, DeviceError, Dtype, Limits, Node, Op, Program, RowOrder, Rows, Weight,
    arithmetic::CHUNK,
    quant::BLOCK_TERMS,
    wire::{FED, RESULT_WORDS},
};
use lockstep_shaders::{self as shaders, Shader};
use products::Product;
pub use products::most_bins;

use crate::{
    banks::Banks,
    context::Context,
    kernel::{Compiler, Spec},
    launch::Launch,
    layout::{partial_bytes, row_bytes, shares, stride},
    swap::Cache,
    weights::{self, Piece},
};

/// Threads in a workgroup of the row-wise kernels.
const ROWWISE_THREADS: usize = 64;
/// A quantised block of a product's input.
const OPERAND_BYTES: usize = 48;

pub struct Plan {
    /// Of all passes.
    pub launches: Vec<Launch>,
    /// Which of them belong to each node.
    pub nodes: Vec<Range<usize>>,
    pub sample: Launch,
    pub logits: wgpu::Buffer,
    /// Sampling writes them, and the next step's embedding reads its fed tokens from them.
    pub results: wgpu::Buffer,
    pub cache: Cache,
    /// Each site's share of every slot.
    pub adapters: Vec<wgpu::Buffer>,
}

impl Plan {
    pub fn of(&self, nodes: Range<usize>) -> &[Launch] {
        &self.launches[self.nodes[nodes.start].start..self.nodes[nodes.end - 1].end]
    }
}

struct Planner<'a> {
    context: &'a Context,
    program: &'a Program,
    compiler: Compiler<'a>,
    buffers: Vec<wgpu::Buffer>,
    tables: Vec<wgpu::Buffer>,
    cache: Cache,
    partials: wgpu::Buffer,
    operands: wgpu::Buffer,
    results: wgpu::Buffer,
    adapters: Vec<wgpu::Buffer>,
    bins: wgpu::Buffer,
    most_bins: usize,
    /// The routes that `bins` holds.
    sorted: Option<Buffer>,
    /// Fills the bindings that a kernel's constants switch off.
    unused: wgpu::Buffer,
    matrices: HashMap<(Weight, RowOrder, usize), Vec<Piece>>,
    launches: Vec<Launch>,
}

pub fn plan(
    context: &Context,
    compiler: Compiler<'_>,
    program: &Program,
    limits: &Limits,
) -> Result<Plan, DeviceError> {
    let scratch = |rows: usize, row_bytes: u64| context.storage("scratch space", rows as u64 * row_bytes);
    let buffers = program.buffers().iter().map(|shape| scratch(shape.rows.limit(limits), row_bytes(shape.width)));
    let tables = program.rotaries().iter().map(|rotary| {
        let mut table = Vec::new();
        rotary.extend_table(&mut table, limits.context);
        context.upload("a rotary table", &table)
    });
    let layers = shares(program).map(|(kind, bytes)| Banks::new(context, &limits.pages, kind, bytes));
    let operands = program.nodes().iter().filter_map(|Node { op, .. }| {
        let (matrix, input) = (op.matrix()?, program[op.inputs()[0]]);
        matches!(program[matrix].dtype(), Dtype::Quant(_))
            .then(|| input.rows.limit(limits) * (input.width / BLOCK_TERMS))
    });
    let (most_bins, binned_rows) = most_bins(program, limits);
    let room = program.room();
    let adapters = program.sites().iter().map(|site| {
        context
            .storage("the adapters of one product", (room.slots * site.most_words(room.rank) * size_of::<u32>()) as u64)
    });
    let mut planner = Planner {
        context,
        program,
        compiler,
        buffers: buffers.collect::<Result<_, _>>()?,
        tables: tables.collect::<Result<_, _>>()?,
        cache: Cache { pages: limits.pages, layers: layers.collect::<Result<_, _>>()? },
        partials: scratch(limits.step_tokens, program.layers().iter().map(partial_bytes).max().unwrap_or(0))?,
        operands: scratch(operands.max().unwrap_or(0), OPERAND_BYTES as u64)?,
        results: scratch(limits.step_draws, (RESULT_WORDS * size_of::<u32>()) as u64)?,
        bins: scratch(3 * most_bins + binned_rows, size_of::<u32>() as u64)?,
        most_bins,
        adapters: adapters.collect::<Result<_, _>>()?,
        sorted: None,
        unused: scratch(0, 0)?,
        matrices: HashMap::new(),
        launches: Vec::new(),
    };
    let nodes = program.nodes().iter().map(|&node| {
        let start = planner.launches.len();
        planner.node(node).map(|()| start..planner.launches.len())
    });
    let nodes: Vec<_> = nodes.collect::<Result<_, _>>()?;

    let (logits, vocabulary) = (planner.buffer(program.logits()).clone(), program[program.logits()].width);
    let sample = Spec::new(shaders::SAMPLE)
        .size("RESULT_WORDS", RESULT_WORDS)
        .reads(&logits)
        .writes(&scratch(limits.step_draws, row_bytes(vocabulary))?)
        .writes(&planner.results)
        .uniform(&context.uniform("the vocabulary", &(vocabulary as u32).to_le_bytes())?);
    let sample = Launch::Rowwise { kernel: planner.compiler.kernel(sample), rows: Rows::Draws, groups: 1 };
    let Planner { launches, results, cache, adapters, .. } = planner;
    context.check().map(|()| Plan { launches, nodes, sample, logits, results, cache, adapters })
}

impl Planner<'_> {
    fn buffer(&self, buffer: Buffer) -> &wgpu::Buffer {
        &self.buffers[buffer.index()]
    }

    fn stride(&self, buffer: Buffer) -> usize {
        stride(self.program[buffer].width)
    }

    fn is_quantised(&self, weight: Weight) -> bool {
        matches!(self.program[weight].dtype(), Dtype::Quant(_))
    }

    fn matrix(&mut self, weight: Weight, order: RowOrder, experts: usize) -> Result<Vec<Piece>, DeviceError> {
        Ok(match self.matrices.entry((weight, order, experts)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                new.insert(weights::upload(self.context, &self.program[weight], order, experts)?).clone()
            }
        })
    }

    /// All of a weight's numbers, padded as a row is.
    fn vector(&self, weight: Weight) -> Result<wgpu::Buffer, DeviceError> {
        let mut numbers = self.program[weight].to_f32();
        numbers.resize(stride(numbers.len()), 0.0);
        self.context.upload("a vector", &numbers)
    }

    fn vector_or_unused(&self, weight: Option<Weight>) -> Result<wgpu::Buffer, DeviceError> {
        weight.map_or(Ok(self.unused.clone()), |weight| self.vector(weight))
    }

    fn sized(&self, shader: Shader, output: Buffer) -> Spec {
        Spec::new(shader).size("WIDTH", self.program[output].width).size("STRIDE", self.stride(output))
    }

    /// Launches this many workgroups for each row of `output`.
    fn groups(&mut self, spec: Spec, output: Buffer, groups: usize) {
        let (kernel, rows) = (self.compiler.kernel(spec), self.program[output].rows);
        self.launches.push(Launch::Rowwise { kernel, rows, groups });
    }

    /// Launches at least `threads` threads for each row of `output`.
    fn rowwise(&mut self, spec: Spec, output: Buffer, threads: usize) {
        self.groups(spec, output, threads.div_ceil(ROWWISE_THREADS));
    }

    fn node(&mut self, Node { op, output }: Node) -> Result<(), DeviceError> {
        let (target, stride, binning) = (&self.buffer(output).clone(), self.stride(output), Binning::of(&op));
        match op {
            Op::Given { first, otherwise } => {
                let spec = self
                    .sized(shaders::GIVEN, output)
                    .size("FIRST", first)
                    .constant("HAS_OTHERWISE", otherwise.is_some());
                let spec = spec.reads(otherwise.map_or(&self.unused, |otherwise| self.buffer(otherwise)));
                self.rowwise(spec.writes(target), output, stride);
            }
            Op::Embed { table, by_turn } => {
                let rows = if by_turn { self.program[table].rows() } else { self.program.vocabulary() };
                let shader = if self.is_quantised(table) { shaders::EMBED_QUANTISED } else { shaders::EMBED };
                for piece in self.matrix(table, RowOrder::Stored, 1)? {
                    let spec = piece
                        .bind(Spec::new(shader))
                        .size("FED", FED as usize)
                        .size("RESULT_WORDS", RESULT_WORDS)
                        .constant("BY_TURN", by_turn)
                        .size("LAST_TOKEN", rows - 1);
                    self.rowwise(spec.writes(target).reads(&self.results), output, stride / CHUNK);
                }
            }
            Op::Select { input } | Op::Merge { input } => {
                let spec = self.sized(shaders::SELECT, output).constant("MERGES", matches!(op, Op::Merge { .. }));
                self.rowwise(spec.reads(self.buffer(input)).writes(target), output, stride / 4);
            }
            Op::Norm { input, gain, shift, epsilon } => {
                let spec = self.sized(shaders::NORM, output).float("EPSILON", epsilon).reads(self.buffer(input));
                let spec = spec.constant("SHIFTS", shift.is_some()).reads(&self.vector(gain)?).writes(target);
                self.groups(spec.reads(&self.vector_or_unused(shift)?), output, 1);
            }
            Op::HeadNorm { input, gain, head_width, epsilon } => {
                self.head_norm(input, gain, head_width, epsilon, output)?;
            }
            Op::Map(map) => self.map(map, output),
            Op::Linear { input, matrix, bias, epilogue } => {
                self.product(Product { input, routes: None, matrix, bias, epilogue, binning }, output)?;
            }
            Op::IndexedLinear { input, routes, experts, .. } => {
                let (matrix, bias, epilogue) = (experts.matrix, experts.bias, experts.epilogue());
                self.product(Product { input, routes, matrix, bias, epilogue, binning }, output)?;
            }
            Op::Route { logits, routing, bias, factors } => self.route(logits, routing, [bias, factors], output)?,
            Op::Combine { input, routes, addend } => self.combine(input, routes, addend, output),
            Op::Rope { input, rotary, layer, gains, stores } => {
                self.rope(input, rotary, layer, gains, stores, output)?
            }
            Op::Attention { queries, layer, scale, sinks, sight, distances } => {
                self.attention(queries, layer, (scale, sight), [sinks, distances], output)?
            }
            Op::Shrink { input, site } => self.shrink(input, site, output),
            Op::Expand { reduced, sums, site } => self.expand([reduced, sums], site, output),
            Op::Keep { input } => self.trace(Some(input), output),
            Op::Recall => self.trace(None, output),
            Op::Convolve { input, taps, state } => self.convolve(input, taps, state, output)?,
            Op::Scan { input, gates, heads, rates, bias, state } => {
                self.scan(input, gates, heads, [rates, bias], state, output)?;
            }
        }
        Ok(())
    }
}
