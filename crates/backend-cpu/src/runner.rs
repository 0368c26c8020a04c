//! Runs a program's nodes in order on the tuned kernels. Its caller is worker 0 of the pool.

use std::time::Instant;

use lockstep_core::{
    Buffer, DeviceError, Draw, Epilogue, Limits, Node, Op, Outcome, Program, Rotary, RowOrder, Rows, Shape, Span,
    StateKind, TokenId, Weight,
    adapter::{Adapter, Site, SiteId},
};

use crate::{
    batch::Batch,
    cache::Cache,
    math::LANES,
    memory::{Region, Shared},
    ops::{
        Input, Machine, Output, adapt,
        attention::{self, Attention},
        experts::{self, Grouping},
        linear::{self, Linear, run as multiply},
        map,
        quantised::run as multiply_quantised,
        recurrent::{self, Scan},
        rope::{self, Rope},
        rowwise::{self, embed, embed_quantised},
        sample, stride,
    },
    simd::{Lanes, Simd},
    weights::{Weights, with_number},
};

pub struct Runner<S> {
    machine: Machine<S>,
    nodes: Vec<Node>,
    weights: Weights,
    sites: Vec<Site>,
    slots: Vec<adapt::Slot>,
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

impl<S: Simd> Runner<S> {
    pub fn load(mut machine: Machine<S>, program: &Program, limits: Limits) -> Result<Self, DeviceError> {
        let (threads, slots) = (machine.pool.threads(), program.room().slots);
        let scratch = |bytes| Region::new(bytes, "scratch space");
        let size = |shape: Shape| shape.rows.limit(&limits) * stride(shape.width) * size_of::<f32>();
        let operands = program.nodes().iter().filter_map(|node| {
            let slots = if let Op::IndexedLinear { slots, .. } = node.op { slots } else { 1 };
            Some(slots * size(Shape { width: program[node.op.matrix()?].columns(), ..program[node.output] }))
        });
        let partials = program.layers().iter().map(|heads| attention::scratch_length(heads, threads)).max();
        let buffers = program.buffers().iter().map(|&shape| Ok((shape, scratch(size(shape))?)));
        Ok(Runner {
            nodes: program.nodes().to_vec(),
            sites: program.sites().to_vec(),
            slots: (0..slots)
                .map(|_| adapt::Slot::new(program.adapter_bytes() as usize / slots))
                .collect::<Result<_, _>>()?,
            rotaries: program.rotaries().iter().map(|rotary| (rotary.clone(), Vec::new())).collect(),
            cache: Cache::new(program, limits.pages)?,
            buffers: buffers.collect::<Result<_, DeviceError>>()?,
            logits: program.logits(),
            operands: scratch(operands.max().unwrap_or(0))?,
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
        for index in batch.nodes.clone().take_while(|_| go_on()) {
            self.run_node(self.nodes[index], &batch);
        }
    }

    pub fn adapt(&mut self, slot: u8, adapter: &Adapter) {
        self.slots[usize::from(slot)].fill(adapter, self.sites.len());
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
        let vector = |weight| weights.vector(weight, RowOrder::Stored);
        let mut product = |input, (matrix, bias): (Weight, Option<Weight>), epilogue: Epilogue<_>, grouping, output| {
            let order = epilogue.row_order(LANES);
            let (matrix, bias) = (weights.place(matrix, order), bias.map(|bias| weights.vector(bias, order)));
            let (operands, sums) = (self.operands.get_mut(), self.sums.get_mut());
            let linear = Linear { input, weights, matrix, bias, epilogue, grouping: &grouping, output, operands, sums };
            with_number!(matrix.dtype, multiply or multiply_quantised(machine, linear));
        };
        let (slots, teams) = (&self.slots[..], &batch.teams[shape.rows as usize][..]);
        let adapters = |id: SiteId| adapt::Adapters { slots, teams, id, site: &self.sites[id.index()] };
        match op {
            Op::Shrink { input, site } => adapt::shrink(machine, input, adapters(site), output),
            Op::Expand { reduced, sums, site } => adapt::expand(machine, [reduced, sums], adapters(site), output),
            Op::Keep { input } => {
                rowwise::keep(machine, input, &batch.places[StateKind::Full], &mut self.cache, output)
            }
            Op::Recall => rowwise::recall(&batch.step, &mut self.cache, output),
            Op::Linear { input, matrix, bias, epilogue } => {
                product(input, (matrix, bias), epilogue, Grouping::plain(rows), output)
            }
            Op::IndexedLinear { input, routes, experts, slots } => {
                let depth = weights.place(experts.matrix, experts.epilogue::<()>().row_order(LANES)).depth;
                let grouping = Grouping::by_expert(routes, rows, slots, input.width == depth);
                let output = Output { rows: rows * slots, width: output.width / slots, ..output };
                product(
                    Input { width: depth, ..input },
                    (experts.matrix, experts.bias),
                    experts.epilogue(),
                    grouping,
                    output,
                );
            }
            Op::Given { first, otherwise } => rowwise::given(machine, &batch.step, first, otherwise, output),
            Op::Merge { input } => rowwise::merge(machine, input, output),
            Op::Embed { table, by_turn } => {
                let table = weights.place(table, RowOrder::Stored);
                let turn = |place: &rope::Place| TokenId(place.turn[0].min(table.rows as u32 - 1));
                let ids =
                    if by_turn { &batch.places[StateKind::Full].iter().map(turn).collect() } else { &batch.tokens };
                with_number!(table.dtype, embed or embed_quantised(machine, weights, &table, ids, output));
            }
            Op::Select { input } => rowwise::select(machine, input, &batch.draw_rows, output),
            Op::Norm { input, gain, shift: None, epsilon } => {
                rowwise::norm(machine, input, vector(gain), epsilon, output)
            }
            Op::Norm { input, gain, shift: Some(shift), epsilon } => {
                rowwise::layer_norm(machine, input, [gain, shift].map(vector), epsilon, output)
            }
            Op::HeadNorm { input, gain, head_width, epsilon } => {
                rowwise::head_norm(machine, input, vector(gain), head_width, epsilon, output)
            }
            Op::Map(expression) => map::run(machine, expression, output),
            Op::Route { logits, routing, bias, factors } => {
                experts::route(machine, logits, &routing, [bias, factors].map(vector), output)
            }
            Op::Combine { input, routes, addend } => experts::combine(machine, input, routes, addend, output),
            Op::Rope { input, rotary, layer, gains, stores } => {
                let ((rotary, table), (layout, cache)) = (&self.rotaries[rotary.index()], self.cache.layer_mut(layer));
                let (places, gains) = (&batch.places[layout.heads.kind()][..], gains.map_or(&[][..], vector));
                rope::run(machine, Rope { input, table, rotary, gains, places, layout, stores }, cache, output);
            }
            Op::Attention { queries, layer, scale, sinks, sight, distances } => {
                let (layout, cache) = self.cache.layer(layer);
                let [sinks, distances] = [sinks, distances].map(|weight| weight.map(vector));
                let attention = Attention { queries, scale, sinks, sight, distances, layout, cache, output };
                attention::run(machine, attention, (&batch.step, &self.cache.pages), self.partials.get_mut());
            }
            Op::Convolve { input, taps, state } => {
                recurrent::convolve(machine, input, vector(taps), self.cache.states(state, &batch.passages), output);
            }
            Op::Scan { input, gates, heads, rates, bias, state } => {
                let scan = Scan { input, gates, heads, rates: vector(rates), bias: vector(bias) };
                recurrent::scan(machine, scan, self.cache.states(state, &batch.passages), output);
            }
        }
    }
}

fn input((shape, region): &(Shape, Region)) -> Input<'_> {
    Input { numbers: region.get(), width: shape.width }
}
