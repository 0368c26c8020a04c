//! From a program's nodes to launches. Attention is two and every other node one, so a dense layer is nine.
//!
//! Products read narrow or rounded rows. A value that only products read is written in that form by the kernel that makes it.
//! Any other is written in f32, and copied narrow if a product reads it too. So is a product's result that must be
//! quantised, as no warp of that kernel has a whole block: a tenth launch. Routes take one more, to sort them.

mod memory;
mod products;
mod rows;
mod state;

use std::{collections::HashMap, ops::Range};

use lockstep_core::{Binning, Buffer, DeviceError, Dtype, Limits, Node, Op, Program};
use memory::Key;

use crate::{
    compiled::Kernels,
    driver::{Context, Memory, Stream},
    kernel::{COLUMN_THREADS, Variant},
    launch::{Arguments, Kernel, Launch},
    layout::{BinSpace, Form, Format, STAGE},
    product::Product,
    weights,
};

pub struct Plan {
    /// Of all passes.
    pub launches: Vec<Launch>,
    /// Which of them belong to each node.
    pub nodes: Vec<Range<usize>>,
    pub sample: Launch,
    pub logits: Memory,
    /// Sampling writes them, and the next step's embedding reads its fed tokens from them.
    pub results: Memory,
    pub pools: Memory,
    pub adapters: Memory,
    /// Everything else that the launches point to.
    _memory: Vec<Memory>,
}

impl Plan {
    pub fn of(&self, nodes: Range<usize>) -> &[Launch] {
        &self.launches[self.nodes[nodes.start].start..self.nodes[nodes.end - 1].end]
    }
}

pub struct Planner<'a> {
    context: &'a Context,
    stream: &'a Stream,
    program: &'a Program,
    limits: Limits,
    kernels: Kernels,
    memory: HashMap<Key, Memory>,
    /// The product that each node is, if any.
    products: Vec<Option<Product>>,
    bins: BinSpace,
    /// The routes that the bins hold.
    sorted: Option<Buffer>,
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
        let products = (0..program.nodes().len()).map(|index| Product::at(program, index, kernels.exact)).collect();
        let (memory, bins) = (HashMap::new(), BinSpace::of(program, &limits));
        Planner {
            context,
            stream,
            program,
            limits,
            kernels,
            memory,
            products,
            bins,
            sorted: None,
            launches: Vec::new(),
        }
    }

    pub fn plan(mut self) -> Result<Plan, DeviceError> {
        let mut nodes = Vec::new();
        for (index, &node) in self.program.nodes().iter().enumerate() {
            let (forms, start) = (self.forms_read(index), self.launches.len());
            let form = match forms[..] {
                [only] if can_write(&node.op, only) => only,
                _ => Form::PLAIN,
            };
            match self.products[index] {
                Some(product) => self.product(product, node.output, form)?,
                None => self.node(node, form)?,
            }
            forms.into_iter().filter(|&other| other != form).try_for_each(|other| self.copy(node.output, other))?;
            nodes.push(start..self.launches.len());
        }
        let logits = self.program.logits();
        let arguments = self.input(logits)?.long(self.address(Key::Scores)?).long(self.address(Key::Results)?);
        self.rowwise(Variant::Sample, logits, 1, arguments.word(self.program[logits].width))?;
        let sample = self.launches.pop().expect("it was just added");
        let logits = self.take(Key::Scratch(logits, Form::PLAIN))?;
        let (results, pools, adapters) = (self.take(Key::Results)?, self.take(Key::Pools)?, self.take(Key::Adapters)?);
        self.stream.wait()?;
        Ok(Plan {
            launches: self.launches,
            nodes,
            sample,
            logits,
            results,
            pools,
            adapters,
            _memory: self.memory.into_values().collect(),
        })
    }

    /// The forms in which a node's output is read, before its buffer is written again.
    fn forms_read(&self, index: usize) -> Vec<Form> {
        let (buffer, mut forms) = (self.program.nodes()[index].output, Vec::new());
        let later = self.program.nodes().iter().zip(&self.products).skip(index + 1);
        for (reader, product) in later.take_while(|(later, _)| later.output != buffer) {
            for (place, _) in reader.op.inputs().into_iter().enumerate().filter(|&(_, input)| input == buffer) {
                let form = product.filter(|_| place == 0).map_or(Form::PLAIN, |product| product.form);
                if !forms.contains(&form) {
                    forms.push(form);
                }
            }
        }
        forms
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
        let kernel = Kernel::Rowwise(self.kernels.get(variant)?, [columns.div_ceil(COLUMN_THREADS), 1]);
        self.push(kernel, output, arguments);
        Ok(())
    }

    fn node(&mut self, Node { op, output }: Node, form: Form) -> Result<(), DeviceError> {
        let width = self.program[output].width;
        match op {
            Op::Given { first, otherwise } => {
                let arguments = self.input(otherwise)?.nested(&self.output(output, form)?);
                self.rowwise(Variant::Given, output, width, arguments.word(first))
            }
            Op::Embed { table, by_turn } => {
                let (key, packed_steps) = match weights::embedding_packing(self.program, table, self.kernels.exact) {
                    Some(packing) => (Key::Packed(table, packing), width.next_multiple_of(STAGE) / 16),
                    None => (Key::Table(table), 0),
                };
                let sources = Arguments::default().long(self.address(key)?).long(self.address(Key::Results)?);
                let stored = Format::stored(self.program[table].dtype());
                let arguments = sources.nested(&self.output(output, form)?).word(stored as usize).word(packed_steps);
                let variant = match self.program[table].dtype() {
                    Dtype::Quant(quant) => Variant::EmbedQuantised(quant),
                    _ => Variant::Embed,
                };
                let rows = if by_turn { self.program[table].rows() } else { self.program.vocabulary() };
                self.rowwise(variant, output, width, arguments.word(rows - 1).word(by_turn.into()))
            }
            Op::Select { input } | Op::Merge { input } => {
                let merged = if let Op::Merge { .. } = op { width / self.program[input].width } else { 0 };
                let arguments = self.input(input)?.nested(&self.output(output, form)?);
                self.rowwise(Variant::Select, output, width, arguments.word(merged))
            }
            Op::Norm { input, gain, shift, epsilon } => {
                let sources = self.input(input)?.long(self.vector(gain)?);
                let arguments = sources.nested(&self.output(output, form)?).float(epsilon).long(self.vector(shift)?);
                self.rowwise(Variant::Norm, output, 1, arguments)
            }
            Op::HeadNorm { input, gain, head_width, epsilon } => {
                self.head_norm(input, gain, (head_width, epsilon), output, form)
            }
            Op::Map(map) => self.map(map, output, form),
            Op::Linear { .. } | Op::IndexedLinear { .. } => unreachable!("products are planned apart"),
            Op::Route { logits, routing, bias, factors } => self.route(logits, routing, [bias, factors], output, form),
            Op::Combine { input, routes, addend } => {
                let sources = self.input(input)?.nested(&self.input(routes)?).nested(&self.input(addend)?);
                let arguments = sources.nested(&self.output(output, form)?).word(self.program[routes].width / 2);
                self.rowwise(Variant::Combine, output, width, arguments)
            }
            Op::Rope { input, rotary, layer, gains, stores } => self.rope(input, rotary, layer, gains, stores, output),
            Op::Attention { layer, scale, sinks, sight, distances, .. } => {
                self.attention(layer, (scale, sight), [sinks, distances], output, form)
            }
            Op::Shrink { input, site } => {
                let arguments = self.adapters(site)?.nested(&self.input(input)?).nested(&self.output(output, form)?);
                self.rowwise(Variant::Shrink, output, rows::WARP * width, arguments.word(self.program[site].depth))
            }
            Op::Expand { reduced, sums, site } => {
                let sources = self.adapters(site)?.nested(&self.input(reduced)?).nested(&self.input(sums)?);
                let arguments = sources.nested(&self.output(output, form)?);
                self.rowwise(Variant::Expand, output, width, arguments)
            }
            Op::Keep { input } => self.trace(Some(input), output, form),
            Op::Recall => self.trace(None, output, form),
            Op::Convolve { input, taps, state } => self.convolve(input, taps, state, output, form),
            Op::Scan { input, gates, heads, rates, bias, state } => {
                self.scan((input, gates), heads, [rates, bias], state, output, form)
            }
        }
    }
}

/// Whether an op's kernel can write a form. Operands take a warp that holds 32 consecutive columns.
fn can_write(op: &Op<Buffer>, form: Form) -> bool {
    let goes_by_column = matches!(
        op,
        Op::Embed { .. }
            | Op::Given { .. }
            | Op::Select { .. }
            | Op::Merge { .. }
            | Op::Norm { .. }
            | Op::Map(_)
            | Op::Combine { .. }
            | Op::Attention { .. }
    );
    form.parts == Binning::of(op).slots && (goes_by_column || form.format != Format::Operands)
}
