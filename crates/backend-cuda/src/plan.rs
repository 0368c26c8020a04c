//! From a program's nodes to launches. Attention is two and every other node one, so a dense layer is nine.
//!
//! Products read narrow or rounded rows. A value that only products read is written in that form by the kernel that makes it.
//! Any other is written in f32, and copied narrow if a product reads it too. So is a product's result that must be
//! quantised, as no warp of that kernel has a whole block: a tenth launch.

use std::{collections::HashMap, ops::Range};

use lockstep_core::{
    Buffer, CacheLayer, DeviceError, Dtype, Epilogue, Limits, Map, Node, Op, Program, RotaryId, RowOrder, Rows, Weight,
    arithmetic::CHUNK, wire::RESULT_WORDS,
};

use crate::{
    driver::{Context, Memory, Stream},
    kernel::{COLUMN_THREADS, EXACT_PATCHES, Kernels, PATCHES, STREAMING, TILINGS, Variant},
    launch::{Arguments, Kernel, Launch},
    layout::{self, BUNDLE, EXACT_BUNDLE, Format, STAGE, pitch},
    weights::{self, row_order},
};

pub struct Plan {
    /// The forward pass.
    pub launches: Vec<Launch>,
    /// Which of them belong to each node.
    pub nodes: Vec<Range<usize>>,
    pub sample: Launch,
    pub logits: Memory,
    /// Sampling writes them, and the next step's embedding reads its fed tokens from them.
    pub results: Memory,
    pub pool: Memory,
    /// Everything else that the launches point to.
    _memory: Vec<Memory>,
}

/// What a piece of device memory is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Scratch(Buffer, Format),
    Packed(Weight, RowOrder),
    Table(Weight),
    Vector(Weight, RowOrder),
    Angles(RotaryId),
    Pool,
    Queries,
    Partials,
    Scores,
    Results,
}

/// map.cu's `Expression`.
#[derive(Clone, Copy)]
enum Expression {
    Copy,
    Add,
    Gate,
    Join,
    Hadamard,
}

pub struct Planner<'a> {
    context: &'a Context,
    stream: &'a Stream,
    program: &'a Program,
    limits: Limits,
    kernels: Kernels,
    memory: HashMap<Key, Memory>,
    launches: Vec<Launch>,
}

impl<'a> Planner<'a> {
    pub fn new(
        context: &'a Context,
        stream: &'a Stream,
        kernels: Kernels,
        program: &'a Program,
        limits: Limits,
    ) -> Self {
        Planner { context, stream, program, limits, kernels, memory: HashMap::new(), launches: Vec::new() }
    }

    pub fn plan(mut self) -> Result<Plan, DeviceError> {
        let mut nodes = Vec::new();
        for (index, &node) in self.program.nodes().iter().enumerate() {
            let (formats, start) = (self.formats_read(index), self.launches.len());
            let format = match formats[..] {
                [only] if only != Format::Operands || !matches!(node.op, Op::Linear { .. }) => only,
                _ => Format::F32,
            };
            self.node(node, format)?;
            for narrow in formats.into_iter().filter(|&other| other != format) {
                self.map(Expression::Copy, [node.output; 2], node.output, narrow)?;
            }
            nodes.push(start..self.launches.len());
        }
        let logits = self.program.logits();
        let arguments = self.input(logits)?.long(self.address(Key::Scores)?).long(self.address(Key::Results)?);
        self.rowwise(Variant::Sample, logits, 1, arguments.word(self.program[logits].width))?;
        let sample = self.launches.pop().expect("it was just added");
        let logits = self.take(Key::Scratch(logits, Format::F32))?;
        let (results, pool) = (self.take(Key::Results)?, self.take(Key::Pool)?);
        self.stream.wait()?;
        Ok(Plan {
            launches: self.launches,
            nodes,
            sample,
            logits,
            results,
            pool,
            _memory: self.memory.into_values().collect(),
        })
    }

    fn take(&mut self, key: Key) -> Result<Memory, DeviceError> {
        self.memory.remove(&key).map_or_else(|| self.allocate(key), Ok)
    }

    /// The formats in which a node's output is read, before its buffer is written again.
    fn formats_read(&self, index: usize) -> Vec<Format> {
        let (nodes, mut formats) = (self.program.nodes(), Vec::new());
        let buffer = nodes[index].output;
        for reader in nodes[index + 1..].iter().take_while(|later| later.output != buffer) {
            for (place, _) in reader.op.inputs().into_iter().enumerate().filter(|&(_, input)| input == buffer) {
                let format = match reader.op {
                    Op::Linear { matrix, .. } if place == 0 => self.multiplied(matrix),
                    _ => Format::F32,
                };
                if !formats.contains(&format) {
                    formats.push(format);
                }
            }
        }
        formats
    }

    fn multiplied(&self, matrix: Weight) -> Format {
        Format::multiplied(self.program[matrix].dtype(), self.kernels.exact)
    }

    /// Allocates on first use.
    fn address(&mut self, key: Key) -> Result<u64, DeviceError> {
        if !self.memory.contains_key(&key) {
            self.memory.insert(key, self.allocate(key)?);
        }
        Ok(self.memory[&key].address())
    }

    fn allocate(&self, key: Key) -> Result<Memory, DeviceError> {
        let (program, limits, stream) = (self.program, &self.limits, self.stream);
        let scratch = |bytes| Memory::new(self.context, bytes, "scratch space");
        let rows = |buffer: Buffer, format: Format| {
            scratch(program[buffer].rows.limit(limits) as u64 * format.row_bytes(program[buffer].width))
        };
        let released = |weight: Weight, memory| {
            program[weight].release();
            memory
        };
        match key {
            Key::Scratch(buffer, Format::F32) => rows(buffer, Format::F32),
            Key::Scratch(buffer, narrow) => {
                rows(buffer, narrow).and_then(|memory| stream.zero(&memory).map(|()| memory))
            }
            Key::Packed(weight, order) => released(
                weight,
                stream.upload(&weights::pack(&program[weight], order, self.kernels.exact), "the weights"),
            ),
            Key::Table(weight) => released(weight, stream.upload(&weights::plain(&program[weight]), "the weights")),
            Key::Vector(weight, order) => {
                let numbers = program[weight].to_f32();
                stream.upload(&order.arrange(&numbers, weights::packed_outputs(numbers.len(), order)), "the weights")
            }
            Key::Angles(rotary) => {
                let mut table = Vec::new();
                program[rotary].extend_table(&mut table, limits.context);
                stream.upload(&table, "a rotary table")
            }
            Key::Pool => Memory::new(
                self.context,
                limits.pages as u64 * layout::page_bytes(program.layers(), program.kv_format()),
                "the KV cache",
            ),
            Key::Queries => scratch(layout::query_bytes(program, limits, self.kernels.exact)),
            Key::Partials => scratch(layout::partial_bytes(program, limits)),
            Key::Scores => rows(program.logits(), Format::F32),
            Key::Results => Memory::new(self.context, (4 * RESULT_WORDS * limits.step_draws) as u64, "results"),
        }
    }

    /// The kernels' `Input`.
    fn input(&mut self, buffer: Buffer) -> Result<Arguments, DeviceError> {
        let stride = Format::F32.stride(self.program[buffer].width);
        Ok(Arguments::default().long(self.address(Key::Scratch(buffer, Format::F32))?).long(stride as u64))
    }

    /// The kernels' `Output`.
    fn output(&mut self, buffer: Buffer, format: Format) -> Result<Arguments, DeviceError> {
        let (shape, data) =
            (self.program[buffer], Arguments::default().long(self.address(Key::Scratch(buffer, format))?));
        Ok(data
            .word(format.stride(shape.width))
            .word(shape.width)
            .word(format as usize)
            .word((shape.rows == Rows::Draws).into()))
    }

    /// The kernels' `Cache`.
    fn cache(&mut self, layer: CacheLayer) -> Result<Arguments, DeviceError> {
        let (heads, layers) = (self.program[layer], self.program.layers());
        let format = self.program.kv_format();
        let start = self.address(Key::Pool)? + layout::page_bytes(&layers[..layer.index()], format);
        let pages = Arguments::default().long(start).word(layout::page_bytes(layers, format) as usize);
        Ok(pages.word(heads.queries).word(heads.kv).word(heads.key_width).word(heads.value_width).word(format.bits()))
    }

    fn push(&mut self, kernel: Kernel, output: Buffer, arguments: Arguments) {
        self.launches.push(Launch { kernel, rows: self.program[output].rows, arguments: arguments.finish() });
    }

    /// Launches a thread for each of `columns`, for each row of `output`.
    fn rowwise(
        &mut self,
        variant: Variant,
        output: Buffer,
        columns: usize,
        arguments: Arguments,
    ) -> Result<(), DeviceError> {
        let kernel = Kernel::Rowwise(self.kernels.get(variant)?, columns.div_ceil(COLUMN_THREADS));
        self.push(kernel, output, arguments);
        Ok(())
    }

    fn node(&mut self, Node { op, output }: Node, format: Format) -> Result<(), DeviceError> {
        let width = self.program[output].width;
        match op {
            Op::Embed { table } => {
                let (key, packed_steps) = match weights::embeds_packed(self.program, table) {
                    true => (Key::Packed(table, RowOrder::Stored), width.next_multiple_of(STAGE) / 16),
                    false => (Key::Table(table), 0),
                };
                let sources = Arguments::default().long(self.address(key)?).long(self.address(Key::Results)?);
                let stored = Format::stored(self.program[table].dtype());
                let arguments = sources.nested(&self.output(output, format)?).word(stored as usize).word(packed_steps);
                let variant = match self.program[table].dtype() {
                    Dtype::Quant(quant) => Variant::EmbedQuantised(quant),
                    _ => Variant::Embed,
                };
                self.rowwise(variant, output, width, arguments.word(self.program.vocabulary() - 1))
            }
            Op::Select { input } => {
                let arguments = self.input(input)?.nested(&self.output(output, format)?);
                self.rowwise(Variant::Select, output, width, arguments)
            }
            Op::Norm { input, gain, epsilon } => {
                let sources = self.input(input)?.long(self.address(Key::Vector(gain, RowOrder::Stored))?);
                let arguments = sources.nested(&self.output(output, format)?).float(epsilon);
                self.rowwise(Variant::Norm, output, 1, arguments)
            }
            Op::Map(Map::Add(a, b)) => self.map(Expression::Add, [a, b], output, format),
            Op::Map(Map::SiluGate(input)) => self.map(Expression::Gate, [input; 2], output, format),
            Op::Map(Map::Join(a, b)) => self.map(Expression::Join, [a, b], output, format),
            Op::Map(Map::Hadamard(input)) => self.map(Expression::Hadamard, [input; 2], output, format),
            Op::Linear { input, matrix, bias, epilogue } => {
                self.linear(input, (matrix, bias), epilogue, output, format)
            }
            Op::Rope { input, rotary, layer, gains } => {
                let gains = gains.map_or(Ok(0), |gains| self.address(Key::Vector(gains, RowOrder::Stored)))?;
                let heads = self.program[layer];
                let arguments = self
                    .input(input)?
                    .long(self.address(Key::Angles(rotary))?)
                    .long(gains)
                    .long(self.address(Key::Queries)?);
                let columns = (heads.queries + heads.kv) * pitch(heads.key_width) + heads.kv * pitch(heads.value_width);
                let arguments = arguments.nested(&self.cache(layer)?);
                self.rowwise(Variant::Rope, output, columns, arguments)
            }
            Op::Attention { layer, scale, .. } => self.attention(layer, scale, output, format),
        }
    }

    fn map(
        &mut self,
        expression: Expression,
        [a, b]: [Buffer; 2],
        output: Buffer,
        format: Format,
    ) -> Result<(), DeviceError> {
        let arguments = self.input(a)?.nested(&self.input(b)?).nested(&self.output(output, format)?);
        let arguments = arguments.word(expression as usize).word(self.program[a].width);
        self.rowwise(Variant::Map, output, self.program[output].width, arguments)
    }

    fn linear(
        &mut self,
        input: Buffer,
        (matrix, bias): (Weight, Option<Weight>),
        epilogue: Epilogue<Buffer>,
        output: Buffer,
        format: Format,
    ) -> Result<(), DeviceError> {
        let (order, multiplied) = (row_order(&epilogue), self.multiplied(matrix));
        let none = Arguments::default().long(0).long(0);
        let (code, addend) = match epilogue {
            Epilogue::None => (0, none),
            Epilogue::Add(other) => (1, self.input(other)?),
            Epilogue::SiluGate => (2, none),
        };
        let arguments = Arguments::default()
            .long(self.address(Key::Packed(matrix, order))?)
            .long(self.address(Key::Scratch(input, multiplied))?)
            .long(bias.map_or(Ok(0), |bias| self.address(Key::Vector(bias, order)))?)
            .nested(&addend)
            .nested(&self.output(output, format)?)
            .word(self.program[matrix].columns().div_ceil(if multiplied == Format::Rounded { CHUNK } else { STAGE }))
            .word(code);
        let (dtype, outputs) =
            (self.program[matrix].dtype(), weights::packed_outputs(self.program[matrix].rows(), order));
        let mut load =
            |variants: &[Variant]| variants.iter().map(|&variant| self.kernels.get(variant)).collect::<Result<_, _>>();
        let kernel = match dtype {
            Dtype::Quant(quant) => {
                Kernel::Patched(load(&PATCHES.map(|block| Variant::LinearQuantised(quant, block)))?, PATCHES, outputs)
            }
            _ if multiplied == Format::Rounded => {
                let variants = EXACT_PATCHES.map(|block| Variant::LinearExact(Format::stored(dtype), block));
                Kernel::Patched(load(&variants)?, EXACT_PATCHES, outputs)
            }
            _ => Kernel::Linear {
                streaming: load(&STREAMING.map(|block| Variant::LinearDecode(multiplied, block)))?,
                tiled: load(&TILINGS.map(|block| Variant::LinearTiled(multiplied, block)))?,
                outputs,
            },
        };
        self.push(kernel, output, arguments);
        Ok(())
    }

    /// A graph puts attention straight after the RoPE that makes its queries, so all layers share one buffer of them.
    fn attention(&mut self, layer: CacheLayer, scale: f32, output: Buffer, format: Format) -> Result<(), DeviceError> {
        let (heads, cache, partials) = (self.program[layer], self.cache(layer)?, self.address(Key::Partials)?);
        let (keys, values, kv_format) = (pitch(heads.key_width), pitch(heads.value_width), self.program.kv_format());
        let (variant, bundle, scale) = match self.kernels.exact {
            true => (Variant::AttentionExact(keys, values, kv_format), EXACT_BUNDLE, scale),
            false => (Variant::Attention(keys, values, kv_format), BUNDLE, scale * std::f32::consts::LOG2_E),
        };
        let function = self.kernels.get(variant)?;
        let arguments = Arguments::default().long(self.address(Key::Queries)?).long(partials).nested(&cache);
        self.push(Kernel::Attention(function, heads, bundle), output, arguments.float(scale));
        let arguments = Arguments::default().long(partials).nested(&cache).nested(&self.output(output, format)?);
        self.rowwise(Variant::AttentionMerge, output, self.program[output].width, arguments)
    }
}
