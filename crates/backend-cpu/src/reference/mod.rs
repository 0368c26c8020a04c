//! Every op in plain loops: the executable form of docs/arithmetic.md, and what backends are tested against.

mod ops;
mod recurrent;
mod sample;
mod state;

use std::{collections::VecDeque, sync::Arc};

use lockstep_core::{
    CacheLayer, Capacity, Ceilings, Checker, Device, DeviceError, Epilogue, Executor, Experts, Fusion, Heads, Limits,
    Op, Outcome, PAGE_TOKENS, PageId, Pools, Program, Rows, Shape, Span, StateKind, StateLayer, Step, TokenId, Weight,
    adapter::{Adapter, SiteId},
    arithmetic::{flush, round_kept},
};
use state::{Slot, State, page_bytes};

use crate::routing::route;

type Row = Vec<f32>;

const UNCOMPUTED: DeviceError = DeviceError::InvalidStep("a span starts past what was computed");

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
        crate::host_capacity(program, page_bytes(program))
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
            pages: limits.pages,
            adapters: vec![None; program.room().slots],
            state: State::default(),
            buffers: vec![Vec::new(); program.buffers().len()],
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
    pages: Pools<usize>,
    adapters: Vec<Option<Arc<Adapter>>>,
    state: State,
    /// As the last forward pass left them.
    buffers: Vec<Vec<Row>>,
    /// What each draw of the last step chose, kept within the embedding table.
    chosen: Vec<TokenId>,
    finished: VecDeque<Vec<Outcome>>,
    saves: VecDeque<Vec<Vec<u8>>>,
}

impl Interpreter {
    fn page(&self, kind: StateKind, span: &Span, position: usize) -> PageId {
        self.pages.table(kind, span)[position / PAGE_TOKENS]
    }

    fn slot(&self, layer: CacheLayer, span: &Span, position: usize) -> Slot {
        (layer, self.page(self.program[layer].kind(), span, position), position % PAGE_TOKENS)
    }

    fn kind(&self, page: PageId) -> StateKind {
        self.pages.locate(page).expect("the checker has seen the page").0
    }

    /// Takes each span's state through its rows.
    fn recur(
        &mut self,
        layer: StateLayer,
        step: &Step,
        each: impl Fn(usize, &mut [f32]) -> Row,
    ) -> Result<Vec<Row>, DeviceError> {
        let mut rows = Vec::new();
        for (first_row, span) in step.spans_with_rows() {
            let place = |position| (layer, self.page(StateKind::Recurrent, span, position));
            let mut state = match span.start.index().checked_sub(1) {
                Some(before) => self.state.running.get(&place(before)).ok_or(UNCOMPUTED)?.clone(),
                None => vec![0.0; self.program[layer]],
            };
            for (row, position) in (first_row..).zip(span.start.index()..span.end()) {
                rows.push(each(row, &mut state));
                if position + 1 == span.known_end() {
                    self.state.running.insert((layer, self.page(StateKind::Recurrent, span, position)), state.clone());
                }
            }
        }
        Ok(rows)
    }

    fn indexed_linear(&self, input: &[Row], routes: Option<&[Row]>, experts: Experts, slots: usize) -> Vec<Row> {
        let (matrices, bias) =
            (self.program[experts.matrix].split(experts.count), experts.bias.map(|bias| self.program[bias].to_f32()));
        let bias = |expert: usize| bias.as_ref().and_then(|bias| bias.chunks(bias.len() / experts.count).nth(expert));
        let products: Vec<_> =
            matrices.iter().enumerate().map(|(expert, matrix)| ops::product(matrix, bias(expert))).collect();
        let part = |row: usize, slot: usize| {
            let given = input[row].chunks(matrices[0].columns()).cycle().nth(slot).expect("a row is not empty");
            let sums = products[routes.map_or(slot, |routes| routes[row][slot] as usize)](given);
            experts.gate.map(|activation| ops::gate(activation, &sums)).unwrap_or(sums)
        };
        (0..input.len()).map(|row| (0..slots).flat_map(|slot| part(row, slot)).collect()).collect()
    }

    fn evaluate(&mut self, op: Op<&[Row]>, Shape { rows, width }: Shape, step: &Step) -> Result<Vec<Row>, DeviceError> {
        let program = &self.program;
        let numbers = |weight: Weight| program[weight].to_f32();
        let tokens = step.spans.iter().flat_map(|span| (span.start.index()..span.end()).map(move |at| (span, at)));
        let slots = step.spans.iter().flat_map(|span| {
            vec![span.adapter; if rows == Rows::Draws { span.draws.len() } else { span.tokens.len() }]
        });
        let adapters = slots.map(|slot| self.adapters[usize::from(slot?)].as_deref());
        let deltas =
            |site: SiteId| adapters.map(move |adapter| adapter.map_or(&[][..], |adapter| adapter.deltas(site)));
        Ok(match op {
            Op::Shrink { input, site } => {
                input.iter().zip(deltas(site)).map(|(row, deltas)| ops::shrink(row, deltas, width)).collect()
            }
            Op::Expand { reduced, sums, site } => {
                let rows = reduced.iter().zip(sums).zip(deltas(site));
                rows.map(|((reduced, sums), deltas)| ops::expand(reduced, sums, &program[site], deltas)).collect()
            }
            Op::Keep { input } => {
                for ((span, position), row) in tokens.zip(input) {
                    let kept = row.iter().copied().map(round_kept).chain(std::iter::repeat(0));
                    let place = (self.page(StateKind::Full, span, position), position % PAGE_TOKENS);
                    self.state.trace.insert(place, kept.take(program.trace_length()).collect());
                }
                input.to_vec()
            }
            Op::Recall => {
                let recall = |(span, position): (_, usize)| {
                    let Some(before) = position.checked_sub(1) else { return Ok(vec![0.0; width]) };
                    let kept = self.state.trace.get(&(self.page(StateKind::Full, span, before), before % PAGE_TOKENS));
                    Ok(kept.ok_or(UNCOMPUTED)?[..width]
                        .iter()
                        .map(|&bits| f32::from_bits(u32::from(bits) << 16))
                        .collect())
                };
                tokens.map(recall).collect::<Result<_, DeviceError>>()?
            }
            Op::Given { first, otherwise } => {
                let row = |(row, (span, position)): (usize, (&Span, _))| {
                    let source =
                        span.row(position).map(|given| &given[first..]).or(otherwise.map(|rows| &rows[row][..]));
                    source.map_or(vec![0.0; width], |source| source[..width].iter().copied().map(flush).collect())
                };
                tokens.enumerate().map(row).collect()
            }
            Op::Merge { input } => input.concat().chunks(width).take(step.draws().count()).map(Vec::from).collect(),
            Op::Embed { table, by_turn } => {
                let ids = tokens.map(|(span, position)| match span.fed {
                    _ if by_turn => TokenId(span.turn(position)[0].min(program[table].rows() as u32 - 1)),
                    Some(draw) if position + 1 == span.end() => self.chosen[draw as usize],
                    _ => span.tokens[position - span.start.index()],
                });
                ids.map(|token| program[table].dtype().decode(&program[table].row(token.index()))).collect()
            }
            Op::Select { input } => step.draw_rows().map(|row| input[row].clone()).collect(),
            Op::Norm { input, gain, shift: Some(shift), epsilon } => {
                input.iter().map(|row| ops::layer_norm(row, &numbers(gain), &numbers(shift), epsilon)).collect()
            }
            Op::Norm { input, gain, shift: None, epsilon } => {
                input.iter().map(|row| ops::norm(row, &numbers(gain), epsilon)).collect()
            }
            Op::HeadNorm { input, gain, head_width, epsilon } => {
                input.iter().map(|row| ops::head_norm(row, &numbers(gain), head_width, epsilon)).collect()
            }
            Op::Linear { input, matrix, bias, epilogue: Epilogue::None } => input
                .iter()
                .map(Row::as_slice)
                .map(ops::product(&program[matrix], bias.map(numbers).as_deref()))
                .collect(),
            Op::Linear { .. } => return Err(DeviceError::Unsupported("a fused matrix product".into())),
            Op::IndexedLinear { input, routes, experts, slots } => self.indexed_linear(input, routes, experts, slots),
            Op::Route { logits, routing, bias, factors } => {
                let mut routes = vec![vec![0.0; width]; logits.len()];
                for (logits, routes) in logits.iter().zip(&mut routes) {
                    route(logits, &routing, &numbers(bias), &numbers(factors), routes);
                }
                routes
            }
            Op::Combine { input, routes, addend } => {
                let one = |row: usize| ops::combine(&input[row], &routes[row], addend.map(|addend| &addend[row][..]));
                (0..input.len()).map(one).collect()
            }
            Op::Map(map) => {
                (0..op.inputs()[0].len()).map(|row| ops::map(map.map_inputs(|rows| &rows[row][..]), width)).collect()
            }
            Op::Rope { input, rotary, layer, gains, stores } => {
                let gains = gains.map(numbers);
                let heads = if stores { program[layer] } else { Heads { kv: 0, ..program[layer] } };
                let rotate = |((span, position), row): ((&Span, _), &Row)| {
                    let angles = &program[rotary].angles(&self.tables[rotary.index()], span.turn(position));
                    let (queries, entry) = ops::rope(row, &heads, angles, program.kv_format(), gains.as_deref());
                    (queries, (self.slot(layer, span, position), entry))
                };
                let (queries, entries): (_, Vec<_>) = tokens.zip(input).map(rotate).unzip();
                self.state.entries.extend(entries.into_iter().filter(|_| stores));
                queries
            }
            Op::Attention { queries, layer, scale, sinks, sight, distances } => {
                let (heads, sinks, distances) = (program[layer], sinks.map(numbers), distances.map(numbers));
                let attend = |((span, position), row): (_, &Row)| {
                    let entry = |at| Some((at, self.state.entries.get(&self.slot(layer, span, at))?));
                    let context: Option<Vec<_>> = sight.seen(&heads, span, position).map(entry).collect();
                    let distances = distances.as_deref().map(|all| (all, position));
                    Ok(ops::attention(row, &heads, scale, sinks.as_deref(), distances, &context.ok_or(UNCOMPUTED)?))
                };
                tokens.zip(queries).map(attend).collect::<Result<_, DeviceError>>()?
            }
            Op::Convolve { input, taps, state } => {
                let (taps, count) = (numbers(taps), program[taps].columns());
                self.recur(state, step, |row, state| recurrent::convolve(&input[row], &taps, count, state))?
            }
            Op::Scan { input, gates: (gates, start), heads, rates, bias, state } => {
                let [rates, bias] = [rates, bias].map(numbers);
                self.recur(state, step, |row, state| {
                    recurrent::scan(&input[row], &gates[row][start..], &heads, [&rates, &bias], state)
                })?
            }
        })
    }
}

impl Executor for Interpreter {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        // Attention may still refuse the step, which must not then count as started.
        let mut checker = self.checker.clone();
        checker.forward(step)?;
        let mut buffers: Vec<Vec<Row>> = self.buffers.clone();
        for index in checker.nodes(step) {
            let node = self.program.nodes()[index];
            buffers[node.output.index()] = self.evaluate(
                node.op.map_inputs(|input| &buffers[input.index()][..]),
                self.program[node.output],
                step,
            )?;
        }
        (self.checker, self.buffers) = (checker, buffers);
        Ok(())
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.checker.sample(step)?;
        let outcomes: Vec<_> = self.buffers[self.program.logits().index()]
            .iter()
            .zip(step.draws())
            .map(|(row, draw)| sample::draw(row, draw))
            .collect();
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
        self.saves.push_back(pages.iter().map(|&page| self.state.save(&self.program, self.kind(page), page)).collect());
        Ok(())
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.checker.saved()?;
        self.saves.pop_front().ok_or(DeviceError::NOTHING_SUBMITTED)
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.checker.copy(pages)?;
        for &[from, to] in pages {
            let contents = self.state.save(&self.program, self.kind(from), from);
            self.state.restore(&self.program, self.kind(to), to, &contents);
        }
        Ok(())
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.checker.adapt(slot, adapter)?;
        self.adapters[usize::from(slot)] = Some(adapter.clone());
        Ok(())
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.checker.restore(&pages)?;
        pages.iter().for_each(|(page, contents)| self.state.restore(&self.program, self.kind(*page), *page, contents));
        Ok(())
    }
}
