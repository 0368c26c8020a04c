//! Timing a step op by op.

use std::{fmt, ops::Range, time::Duration};

use lockstep_core::{
    Choice, Executor, Experts, Limits, Node, Op, Position, Program, Rows, SequenceId, Span, Step, TokenId,
    scheduler::Retention,
};

use crate::{Error, work::Work};

/// Of each step, after one to warm up.
const RUNS: usize = 5;

/// A model on a device with no scheduler, from [`EngineBuilder::profiler`](crate::EngineBuilder::profiler).
pub struct Profiler {
    pub(crate) program: Program,
    pub(crate) executor: Box<dyn Executor>,
    pub(crate) limits: Limits,
}

/// The ops of one kind and shape in a step, over all layers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpTime {
    /// For people to read.
    pub name: String,
    /// How many there are.
    pub count: usize,
    /// What they took together. On a GPU, each includes a round trip from the host.
    pub time: Duration,
    /// The weights, keys and values that they must read.
    pub bytes: f64,
    /// Their multiplications and additions, in matrix products and attention.
    pub flops: f64,
}

impl Profiler {
    /// Times the steps that take each of `sequences` through `positions`, with a greedy draw at the end. The result is
    /// in the order that each kind of op first runs, and has the medians of a few runs.
    pub fn time(&mut self, sequences: usize, positions: Range<usize>) -> Result<Vec<OpTime>, Error> {
        let Limits { step_tokens, step_draws, context, pages } = self.limits;
        let fits = positions.end <= context && (1..=step_tokens.min(step_draws)).contains(&sequences);
        let has_room = |(retention, pages): (Option<Retention>, usize)| {
            retention.is_none_or(|rule| sequences * rule.peak(positions.end, step_tokens / sequences) <= pages)
        };
        if positions.is_empty() || !fits || !self.program.retentions().0.into_iter().zip(pages.0).all(has_room) {
            return Err(Error::settings(format!(
                "{sequences} sequences at positions {positions:?} do not fit the engine"
            )));
        }
        for step in self.steps(sequences, 0..positions.start, positions.end) {
            self.executor.run(&step).map_err(Error::device)?;
        }
        let mut ops = Vec::<OpTime>::new();
        for (index, step) in self.steps(sequences, positions.clone(), positions.end).iter().enumerate() {
            let runs = (0..=RUNS)
                .map(|_| self.executor.profile(step))
                .collect::<Result<Vec<_>, _>>()
                .map_err(Error::device)?;
            let costs = self.program.nodes()[self.program.pass(step.pass)].iter().map(|node| self.cost(node, step));
            for (at, (name, bytes, flops)) in costs.chain([("sample".into(), 0.0, 0.0)]).enumerate() {
                let mut times: Vec<_> = runs[1..].iter().map(|instants| instants[at + 1] - instants[at]).collect();
                times.sort();
                let op = match ops.iter().position(|op| op.name == name) {
                    Some(known) => &mut ops[known],
                    None => ops.push_mut(OpTime { name, ..OpTime::default() }),
                };
                op.count += usize::from(index == 0);
                (op.time, op.bytes, op.flops) = (op.time + times[RUNS / 2], op.bytes + bytes, op.flops + flops);
            }
        }
        Ok(ops)
    }

    /// Each sequence has pages of its own, enough to reach `end`.
    fn steps(&self, sequences: usize, positions: Range<usize>, end: usize) -> Vec<Step> {
        let chunk = self.limits.step_tokens / sequences;
        let span = |sequence: usize, own: Range<usize>| Span {
            sequence: SequenceId(sequence as u64),
            start: Position(own.start as u32),
            pages: self.limits.pages.own_tables(sequence, sequences, own.end).collect(),
            draws: (own.end == end).then(|| Choice::Greedy.into()).into_iter().collect(),
            tokens: own.map(|at| TokenId(((at * 7919 + sequence) % self.program.vocabulary()) as u32)).collect(),
            ..Span::default()
        };
        let step = |start| Step {
            spans: (0..sequences).map(|sequence| span(sequence, start..positions.end.min(start + chunk))).collect(),
            ..Step::default()
        };
        positions.clone().step_by(chunk).map(step).collect()
    }

    fn cost(&self, node: &Node, step: &Step) -> (String, f64, f64) {
        let drawn = if self.program[node.output].rows == Rows::Draws { ", drawn rows" } else { "" };
        let name = match (node.op, node.op.matrix().map(|matrix| &self.program[matrix])) {
            (Op::IndexedLinear { experts: Experts { count, .. }, slots, .. }, Some(matrix)) => {
                format!(
                    "{slots} of {count} experts {:?} {} to {}{drawn}",
                    matrix.dtype(),
                    matrix.columns(),
                    matrix.rows() / count
                )
            }
            (_, Some(matrix)) => {
                format!("linear {:?} {} to {}{drawn}", matrix.dtype(), matrix.columns(), matrix.rows())
            }
            (op, None) => op.name().into(),
        };
        let (bytes, flops) = Work::of_nodes(&self.program, &[*node]).of_step(step);
        (name, bytes, flops)
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}
