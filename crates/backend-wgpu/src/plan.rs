//! From a program's nodes to kernels bound to their buffers. Attention is two dispatches and every other node one, so
//! a dense layer is nine. A quantised product takes one more, to quantise its input.

use std::{
    collections::{HashMap, hash_map::Entry},
    ops::Range,
};

use lockstep_core::{
    Buffer, CacheLayer, DeviceError, Dtype, Epilogue, KvFormat, Limits, Map, Node, Op, Program, RotaryId, RowOrder,
    Rows, Weight,
    arithmetic::CHUNK,
    kv::GROUP,
    quant::BLOCK_TERMS,
    wire::{FED, RESULT_WORDS},
};
use lockstep_shaders as shaders;

use crate::{
    cache::CacheBanks,
    context::Context,
    kernel::{Compiler, Spec},
    launch::{DECODE_ROWS, Launch},
    layout::{partial_bytes, row_bytes, stride},
    weights::{self, PANEL, Piece},
};

/// Threads in a workgroup of the row-wise kernels.
const ROWWISE_THREADS: usize = 64;
/// A quantised block of a product's input.
const OPERAND_BYTES: usize = 48;
/// Rows for each thread of the quantised kernel, when it works in tiles.
const QUANTISED_TILE_ROWS: usize = 16;

pub struct Plan {
    /// The forward pass.
    pub launches: Vec<Launch>,
    /// Which of them belong to each node.
    pub nodes: Vec<Range<usize>>,
    pub sample: Launch,
    pub logits: wgpu::Buffer,
    /// Sampling writes them, and the next step's embedding reads its fed tokens from them.
    pub results: wgpu::Buffer,
    pub cache: Vec<CacheBanks>,
}

struct Planner<'a> {
    context: &'a Context,
    program: &'a Program,
    compiler: Compiler<'a>,
    buffers: Vec<wgpu::Buffer>,
    tables: Vec<wgpu::Buffer>,
    cache: Vec<CacheBanks>,
    partials: wgpu::Buffer,
    operands: wgpu::Buffer,
    results: wgpu::Buffer,
    /// Fills the bindings that a kernel's constants switch off.
    unused: wgpu::Buffer,
    matrices: HashMap<(Weight, RowOrder), Vec<Piece>>,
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
    let cache =
        program.layers().iter().map(|&heads| CacheBanks::new(context, heads, program.kv_format(), limits.pages));
    let operands = program.nodes().iter().filter_map(|node| match node.op {
        Op::Linear { input, matrix, .. } if matches!(program[matrix].dtype(), Dtype::Quant(_)) => {
            Some(program[input].rows.limit(limits) * (program[input].width / BLOCK_TERMS))
        }
        _ => None,
    });
    let mut planner = Planner {
        context,
        program,
        compiler,
        buffers: buffers.collect::<Result<_, _>>()?,
        tables: tables.collect::<Result<_, _>>()?,
        cache: cache.collect::<Result<_, _>>()?,
        partials: scratch(limits.step_tokens, program.layers().iter().map(partial_bytes).max().unwrap_or(0))?,
        operands: scratch(operands.max().unwrap_or(0), OPERAND_BYTES as u64)?,
        results: scratch(limits.step_draws, (RESULT_WORDS * size_of::<u32>()) as u64)?,
        unused: scratch(0, 0)?,
        matrices: HashMap::new(),
        launches: Vec::new(),
    };
    let nodes = program.nodes().iter().map(|&node| {
        let start = planner.launches.len();
        planner.node(node).map(|()| start..planner.launches.len())
    });
    let nodes = nodes.collect::<Result<_, _>>()?;

    let (logits, vocabulary) = (planner.buffer(program.logits()).clone(), program[program.logits()].width);
    let sample = Spec::new(shaders::SAMPLE)
        .size("VOCABULARY", vocabulary)
        .size("STRIDE", stride(vocabulary))
        .size("RESULT_WORDS", RESULT_WORDS)
        .reads(&logits)
        .writes(&scratch(limits.step_draws, row_bytes(vocabulary))?)
        .writes(&planner.results);
    let sample = Launch::Rowwise { kernel: planner.compiler.kernel(sample), rows: Rows::Draws, groups: 1 };
    let Planner { launches, results, cache, .. } = planner;
    context.check().map(|()| Plan { launches, nodes, sample, logits, results, cache })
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

    fn matrix(&mut self, weight: Weight, order: RowOrder) -> Result<Vec<Piece>, DeviceError> {
        Ok(match self.matrices.entry((weight, order)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(weights::upload(self.context, &self.program[weight], order)?).clone(),
        })
    }

    fn vector(&self, weight: Weight, order: RowOrder) -> Result<wgpu::Buffer, DeviceError> {
        let numbers = self.program[weight].to_f32();
        self.context.upload("a vector", &order.arrange(&numbers, weights::packed_columns(numbers.len(), order)))
    }

    /// Launches at least `threads` threads for each row of `output`.
    fn rowwise(&mut self, spec: Spec, output: Buffer, threads: usize) {
        let (kernel, rows) = (self.compiler.kernel(spec), self.program[output].rows);
        self.launches.push(Launch::Rowwise { kernel, rows, groups: threads.div_ceil(ROWWISE_THREADS) });
    }

    fn node(&mut self, Node { op, output }: Node) -> Result<(), DeviceError> {
        let (target, width, stride) = (&self.buffer(output).clone(), self.program[output].width, self.stride(output));
        let sized = |shader| Spec::new(shader).size("WIDTH", width).size("STRIDE", stride);
        match op {
            Op::Embed { table } => {
                let shader = if self.is_quantised(table) { shaders::EMBED_QUANTISED } else { shaders::EMBED };
                for piece in self.matrix(table, RowOrder::Stored)? {
                    let spec = piece
                        .bind(Spec::new(shader))
                        .size("FED", FED as usize)
                        .size("RESULT_WORDS", RESULT_WORDS)
                        .size("LAST_TOKEN", self.program.vocabulary() - 1);
                    self.rowwise(spec.writes(target).reads(&self.results), output, stride / CHUNK);
                }
            }
            Op::Select { input } => {
                self.rowwise(sized(shaders::SELECT).reads(self.buffer(input)).writes(target), output, stride / 4);
            }
            Op::Norm { input, gain, epsilon } => {
                let spec = sized(shaders::NORM).float("EPSILON", epsilon).reads(self.buffer(input));
                self.rowwise(spec.reads(&self.vector(gain, RowOrder::Stored)?).writes(target), output, 1);
            }
            Op::Map(Map::Hadamard(input)) => {
                self.rowwise(sized(shaders::HADAMARD).reads(self.buffer(input)).writes(target), output, width / GROUP);
            }
            Op::Map(map @ (Map::Add(a, b) | Map::Join(a, b) | Map::SiluGate(a @ b))) => {
                let expression = match map {
                    Map::Add(..) => "ADD",
                    Map::Join(..) => "JOIN",
                    _ => "GATE",
                };
                let spec = sized(shaders::MAP)
                    .constant("EXPRESSION", expression)
                    .size("A_WIDTH", self.program[a].width)
                    .size("A_STRIDE", self.stride(a))
                    .size("B_STRIDE", self.stride(b));
                self.rowwise(spec.reads(self.buffer(a)).reads(self.buffer(b)).writes(target), output, width);
            }
            Op::Linear { input, matrix, bias, epilogue } => self.linear(input, matrix, bias, epilogue, output)?,
            Op::Rope { input, rotary, layer, gains } => self.rope(input, rotary, layer, gains, output)?,
            Op::Attention { queries, layer, scale } => self.attention(queries, layer, scale, output),
        }
        Ok(())
    }

    fn linear(
        &mut self,
        input: Buffer,
        matrix: Weight,
        bias: Option<Weight>,
        epilogue: Epilogue<Buffer>,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let (name, order, addend) = match epilogue {
            Epilogue::None => ("PLAIN", RowOrder::Stored, self.unused.clone()),
            Epilogue::Add(other) => ("ADD", RowOrder::Stored, self.buffer(other).clone()),
            Epilogue::SiluGate => ("GATE", RowOrder::Paired(PANEL / 2), self.unused.clone()),
        };
        let (bias, rows) = (bias.map(|bias| self.vector(bias, order)).transpose()?, self.program[output].rows);
        let (kernels, operands) = if self.is_quantised(matrix) {
            let blocks = self.program[input].width / BLOCK_TERMS;
            let spec = Spec::new(shaders::QUANTISE).size("BLOCKS", blocks).reads(self.buffer(input));
            self.rowwise(spec.writes(&self.operands), input, blocks);
            let split = |split: bool| Spec::new(shaders::LINEAR_QUANTISED).constant("SPLIT", split);
            ([split(true), split(false).size("ROWS", QUANTISED_TILE_ROWS)], self.operands.clone())
        } else {
            ([shaders::LINEAR_DECODE, shaders::LINEAR_TILED].map(Spec::new), self.buffer(input).clone())
        };
        for piece in self.matrix(matrix, order)? {
            let [decode, tiled] = kernels.clone().map(|spec| {
                piece
                    .bind(spec)
                    .constant("FOR_DRAWS", rows == Rows::Draws)
                    .size("OUTPUT_WIDTH", self.program[output].width)
                    .size("OUTPUT_STRIDE", self.stride(output))
                    .constant("BIASED", bias.is_some())
                    .constant("EPILOGUE", name)
                    .reads(&operands)
                    .reads(bias.as_ref().unwrap_or(&self.unused))
                    .reads(&addend)
                    .writes(self.buffer(output))
            });
            let decode = Box::new(DECODE_ROWS.map(|rows| self.compiler.kernel(decode.clone().size("ROWS", rows))));
            let tiled = self.compiler.kernel(tiled);
            self.launches.push(Launch::Linear { decode, tiled, rows, columns: piece.columns, depth: piece.depth });
        }
        Ok(())
    }

    fn rope(
        &mut self,
        input: Buffer,
        rotary: RotaryId,
        layer: CacheLayer,
        gains: Option<Weight>,
        output: Buffer,
    ) -> Result<(), DeviceError> {
        let heads = self.program[layer];
        let (shader, run) = if gains.is_some() { (shaders::ROPE_QUANTISED, 4 * GROUP) } else { (shaders::ROPE, CHUNK) };
        let mut spec = self.cache[layer.index()]
            .bind(Spec::new(shader))
            .size("INPUT_STRIDE", self.stride(input))
            .size("OUTPUT_STRIDE", self.stride(output))
            .reads(self.buffer(input))
            .reads(&self.tables[rotary.index()])
            .writes(self.buffer(output));
        if let Some(gains) = gains {
            let exponents: Vec<_> =
                self.program[gains].to_f32().iter().map(|gain| (gain.to_bits() >> 23) as u8).collect();
            spec = spec.uniform(&self.context.uniform("the keys' gains", &exponents)?);
        }
        let runs =
            (heads.queries + heads.kv) * heads.key_width.div_ceil(run) + heads.kv * heads.value_width.div_ceil(run);
        self.rowwise(spec, output, runs);
        Ok(())
    }

    fn attention(&mut self, queries: Buffer, layer: CacheLayer, scale: f32, output: Buffer) {
        let heads = self.program[layer];
        let is_f16 = self.program.kv_format() == KvFormat::F16;
        let splits = self.cache[layer.index()]
            .bind(Spec::new(if is_f16 { shaders::ATTENTION } else { shaders::ATTENTION_QUANTISED }))
            .size("QUERY_STRIDE", self.stride(queries))
            .float("SCALE", scale)
            .reads(self.buffer(queries))
            .writes(&self.partials);
        self.launches.push(Launch::Attention { kernel: self.compiler.kernel(splits), heads });
        let merge = Spec::new(shaders::ATTENTION_MERGE)
            .size("QUERY_HEADS", heads.queries)
            .size("VALUE_WIDTH", heads.value_width)
            .size("OUTPUT_STRIDE", self.stride(output))
            .reads(&self.partials)
            .writes(self.buffer(output));
        self.rowwise(merge, output, self.program[output].width);
    }
}
