//! Every op in plain loops: the executable form of docs/arithmetic.md, and what backends are tested against.

mod ops;
mod sample;

use std::collections::{HashMap, VecDeque};

use half::f16;
use lockstep_core::{
    CacheLayer, Capacity, Ceilings, Checker, Device, DeviceError, Dtype, Epilogue, Executor, Fusion, Heads, Limits,
    Map, Op, Outcome, PAGE_TOKENS, PageId, Program, Span, Step, TokenId,
};
use ops::KeyValue;

type Row = Vec<f32>;
type Slot = (CacheLayer, PageId, usize);

/// Fills a saved slot that nothing has written. It is a NaN, and not the one that NaNs are saved as.
const UNWRITTEN: u16 = u16::MAX;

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
        Capacity { page_bytes: page_bytes(program), ..crate::host_capacity(program) }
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
            checker: Checker::new(program, limits, page_bytes(program)),
            tables: tables.collect(),
            program: program.clone(),
            cache: HashMap::new(),
            logits: Vec::new(),
            chosen: Vec::new(),
            finished: VecDeque::new(),
            saves: VecDeque::new(),
        }))
    }
}

/// Does each piece of work in the call that starts it.
struct Interpreter {
    program: Program,
    checker: Checker,
    tables: Vec<Vec<f32>>,
    cache: HashMap<Slot, KeyValue>,
    /// Of the last forward pass.
    logits: Vec<Row>,
    /// What each draw of the last step chose, kept within the embedding table.
    chosen: Vec<TokenId>,
    finished: VecDeque<Vec<Outcome>>,
    saves: VecDeque<Vec<Vec<u8>>>,
}

/// Pages are saved in f16, which holds what any format does.
fn page_bytes(program: &Program) -> u64 {
    (program.page_numbers() * size_of::<f16>()) as u64
}

fn slot(layer: CacheLayer, span: &Span, position: usize) -> Slot {
    (layer, span.pages[position / PAGE_TOKENS], position % PAGE_TOKENS)
}

/// A page's slots in the order that they are saved, each with its layer's heads.
fn slots(program: &Program, page: PageId) -> impl Iterator<Item = (Slot, &Heads)> {
    let layers = (0..).map(CacheLayer).zip(program.layers());
    layers.flat_map(move |(layer, heads)| (0..PAGE_TOKENS).map(move |at| ((layer, page, at), heads)))
}

impl Interpreter {
    fn read_page(&self, page: PageId) -> Vec<u8> {
        let bits = |&x: &f32| if x.is_nan() { f16::NAN } else { f16::from_f32(x) }.to_bits();
        let numbers = slots(&self.program, page).flat_map(|(slot, heads)| match self.cache.get(&slot) {
            Some(entry) => entry.keys.iter().chain(&entry.values).map(bits).collect(),
            None => vec![UNWRITTEN; heads.kv * (heads.key_width + heads.value_width)],
        });
        numbers.flat_map(u16::to_le_bytes).collect()
    }

    fn write_page(&mut self, page: PageId, contents: &[u8]) {
        let mut numbers = contents.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes));
        for (slot, heads) in slots(&self.program, page) {
            let [keys, values] = [heads.key_width, heads.value_width]
                .map(|width| numbers.by_ref().take(heads.kv * width).collect::<Vec<_>>());
            let widen = |numbers: &[f16]| numbers.iter().map(|x| x.to_f32()).collect();
            match keys[0].to_bits() {
                UNWRITTEN => self.cache.remove(&slot),
                _ => self.cache.insert(slot, KeyValue { keys: widen(&keys), values: widen(&values) }),
            };
        }
    }

    fn evaluate(&mut self, op: Op<&[Row]>, step: &Step) -> Result<Vec<Row>, DeviceError> {
        let program = &self.program;
        let tokens = step.spans.iter().flat_map(|span| (span.start.index()..span.end()).map(move |at| (span, at)));
        Ok(match op {
            Op::Embed { table } => {
                let (numbers, width) = (program[table].to_f32(), program[table].columns());
                let ids = tokens.map(|(span, position)| match span.fed {
                    Some(draw) if position + 1 == span.end() => self.chosen[draw as usize],
                    _ => span.tokens[position - span.start.index()],
                });
                ids.map(|token| numbers[token.index() * width..][..width].to_vec()).collect()
            }
            Op::Select { input } => step.draw_rows().map(|row| input[row].clone()).collect(),
            Op::Norm { input, gain, epsilon } => {
                input.iter().map(|row| ops::norm(row, &program[gain].to_f32(), epsilon)).collect()
            }
            Op::Linear { input, matrix, bias, epilogue: Epilogue::None } => {
                let (matrix, bias) = (&program[matrix], bias.map(|bias| program[bias].to_f32()));
                let sums: Vec<Row> = if let Dtype::Quant(quant) = matrix.dtype() {
                    input.iter().map(|row| ops::linear_quantised(row, matrix, quant)).collect()
                } else {
                    let numbers = matrix.to_f32();
                    input.iter().map(|row| ops::linear(row, &numbers)).collect()
                };
                sums.iter().map(|sums| ops::add_bias(sums, bias.as_deref())).collect()
            }
            Op::Linear { .. } => return Err(DeviceError::Unsupported("a fused matrix product".into())),
            Op::Map(Map::Add(a, b)) => a.iter().zip(b).map(|(a, b)| ops::add(a, b)).collect(),
            Op::Map(Map::SiluGate(input)) => input.iter().map(|row| ops::silu_gate(row)).collect(),
            Op::Map(Map::Join(a, b)) => a.iter().zip(b).map(|(a, b)| [&a[..], b].concat()).collect(),
            Op::Map(Map::Hadamard(input)) => input.iter().map(|row| ops::hadamard_map(row)).collect(),
            Op::Rope { input, rotary, layer, gains } => {
                let gains = gains.map(|gains| program[gains].to_f32());
                let (heads, table) = (program[layer], &self.tables[rotary.index()]);
                let rotate = |((span, position), row): (_, &Row)| {
                    let angles = &table[position * heads.key_width..];
                    let (queries, entry) = ops::rope(row, &heads, angles, program.kv_format(), gains.as_deref());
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
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        // Attention may still refuse the step, which must not then count as started.
        let mut checker = self.checker;
        checker.forward(step)?;
        let mut buffers: Vec<Vec<Row>> = vec![Vec::new(); self.program.buffers().len()];
        for node in self.program.nodes().to_vec() {
            buffers[node.output.index()] =
                self.evaluate(node.op.map_inputs(|input| &buffers[input.index()][..]), step)?;
        }
        (self.checker, self.logits) = (checker, buffers.swap_remove(self.program.logits().index()));
        Ok(())
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.checker.sample(step)?;
        let outcomes: Vec<_> =
            self.logits.iter().zip(step.draws()).map(|(row, draw)| sample::draw(row, draw)).collect();
        let last = TokenId(self.program.vocabulary() as u32 - 1);
        self.chosen =
            outcomes.iter().map(|outcome| outcome.as_ref().map_or(last, |drawn| drawn.token.min(last))).collect();
        self.finished.push_back(outcomes);
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.checker.wait()?;
        self.finished.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.checker.save(pages)?;
        self.saves.push_back(pages.iter().map(|&page| self.read_page(page)).collect());
        Ok(())
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.checker.saved()?;
        self.saves.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.checker.restore(&pages)?;
        pages.iter().for_each(|(page, contents)| self.write_page(*page, contents));
        Ok(())
    }
}
