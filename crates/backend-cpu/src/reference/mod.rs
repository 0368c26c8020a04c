//! Every op in plain loops: the executable form of docs/arithmetic.md, and what backends are tested against.

mod ops;
mod sample;

use std::collections::{HashMap, VecDeque};

use lockstep_core::{
    Bounds, CacheLayer, Capacity, Ceilings, Device, DeviceError, Epilogue, Executor, Fusion, Limits, Map, Op, Outcome,
    PAGE_TOKENS, PageId, Program, Span, Step,
};
use ops::KeyValue;

type Row = Vec<f32>;

/// A slow device that is easy to check by eye.
#[derive(Clone, Copy, Debug)]
pub struct Reference;

impl Device for Reference {
    fn name(&self) -> String {
        "CPU reference".into()
    }

    /// None, so that comparing a backend with this one also compares fused with unfused.
    fn fusions(&self) -> &'static [Fusion] {
        &[]
    }

    fn capacity(&self, program: &Program) -> Capacity {
        crate::host_capacity(program)
    }

    fn measure(&self) -> Result<Ceilings, DeviceError> {
        crate::Cpu::default().measure()
    }

    fn load(&self, program: &Program, limits: Limits) -> Result<Box<dyn Executor>, DeviceError> {
        let tables = program.rotaries().iter().map(|rotary| {
            let mut table = Vec::new();
            rotary.extend_table(&mut table, limits.context);
            table
        });
        Ok(Box::new(Interpreter {
            bounds: Bounds::new(program, limits),
            tables: tables.collect(),
            program: program.clone(),
            cache: HashMap::new(),
            finished: VecDeque::new(),
        }))
    }
}

struct Interpreter {
    program: Program,
    bounds: Bounds,
    tables: Vec<Vec<f32>>,
    cache: HashMap<(CacheLayer, PageId, usize), KeyValue>,
    finished: VecDeque<Vec<Outcome>>,
}

fn slot(layer: CacheLayer, span: &Span, position: usize) -> (CacheLayer, PageId, usize) {
    (layer, span.pages[position / PAGE_TOKENS], position % PAGE_TOKENS)
}

impl Interpreter {
    fn evaluate(&mut self, op: Op<&[Row]>, step: &Step) -> Result<Vec<Row>, DeviceError> {
        let program = &self.program;
        let tokens = step.spans.iter().flat_map(|span| (span.start.index()..span.end()).map(move |at| (span, at)));
        Ok(match op {
            Op::Embed { table } => {
                let (numbers, width) = (program[table].to_f32(), program[table].columns());
                let ids = step.spans.iter().flat_map(|span| &span.tokens);
                ids.map(|token| numbers[token.index() * width..][..width].to_vec()).collect()
            }
            Op::Select { input } => step.draw_rows().map(|row| input[row].clone()).collect(),
            Op::Norm { input, gain, epsilon } => {
                input.iter().map(|row| ops::norm(row, &program[gain].to_f32(), epsilon)).collect()
            }
            Op::Linear { input, matrix, bias, epilogue: Epilogue::None } => {
                let (matrix, bias) = (program[matrix].to_f32(), bias.map(|bias| program[bias].to_f32()));
                input.iter().map(|row| ops::linear(row, &matrix, bias.as_deref())).collect()
            }
            Op::Linear { .. } => return Err(DeviceError::Unsupported("a fused matrix product".into())),
            Op::Map(Map::Add(a, b)) => a.iter().zip(b).map(|(a, b)| ops::add(a, b)).collect(),
            Op::Map(Map::SiluGate(input)) => input.iter().map(|row| ops::silu_gate(row)).collect(),
            Op::Rope { input, rotary, layer } => {
                let (heads, table) = (program[layer], &self.tables[rotary.index()]);
                let rotate = |((span, position), row): (_, &Row)| {
                    let (queries, entry) = ops::rope(row, &heads, &table[position * heads.key_width..]);
                    self.cache.insert(slot(layer, span, position), entry);
                    queries
                };
                tokens.zip(input).map(rotate).collect()
            }
            Op::Attention { queries, layer, scale } => {
                let attend = |((span, position), row): (_, &Row)| {
                    let context: Option<Vec<_>> =
                        (0..=position).map(|at| self.cache.get(&slot(layer, span, at))).collect();
                    let context = context.ok_or(DeviceError::InvalidStep("a span starts past what was computed"))?;
                    Ok(ops::attention(row, &program[layer], scale, &context))
                };
                tokens.zip(queries).map(attend).collect::<Result<_, _>>()?
            }
        })
    }
}

impl Executor for Interpreter {
    fn submit(&mut self, step: &Step) -> Result<(), DeviceError> {
        step.check(&self.bounds)?;
        let mut buffers: Vec<Vec<Row>> = vec![Vec::new(); self.program.buffers().len()];
        for node in self.program.nodes().to_vec() {
            buffers[node.output.index()] =
                self.evaluate(node.op.map_inputs(|input| &buffers[input.index()][..]), step)?;
        }
        let rows = buffers[self.program.logits().index()].iter().zip(step.draws());
        self.finished.push_back(rows.map(|(logits, draw)| sample::draw(logits, draw)).collect());
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.finished.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)
    }
}
