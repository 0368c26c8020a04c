//! Plans: ways to cut the same sequences into steps.
//!
//! Every token is forced, so the plan alone varies, and a plan is the same on every device. A plan is made with one
//! page table for each span, and [`Plan::in_pools`] fits it to a model with other kinds of state.

use std::collections::HashMap;

use fastrand::Rng;
use lockstep_core::{
    DeviceError, Draw, Executor, Limits, Outcome, PAGE_TOKENS, PageId, Pools, Position, SequenceId, Span, StateKind,
    Step, TokenId, scheduler::Retention,
};
use serde::{Deserialize, Serialize};

use crate::compare::two_in_flight;

/// A sequence, and a position in it.
pub type Place = (usize, usize);

/// Steps, and limits that are just large enough for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// To be run in order.
    pub steps: Vec<Step>,
    /// For the executor.
    pub limits: Limits,
    /// Copies to and from the host, in order, each with the step that it comes before.
    pub(crate) transfers: Vec<(usize, Transfer)>,
}

/// A page on its way to swap or back, with a number for its contents there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Transfer {
    Save(PageId, usize),
    Restore(PageId, usize),
}

/// Sequences to plan, and the draw that their tokens get.
pub struct Workload<'a> {
    /// Each sequence's tokens.
    pub sequences: &'a [Vec<TokenId>],
    /// The draw for a sequence's logits at a position.
    pub draw: &'a dyn Fn(usize, usize) -> Draw,
}

/// A sequence's chance of a span.
struct Turn {
    step: usize,
    sequence: usize,
    /// Its tokens that are not yet planned.
    left: usize,
}

impl Workload<'_> {
    /// Every step takes the next `chunk` tokens of every sequence.
    pub fn chunked(&self, chunk: usize) -> Plan {
        self.plan(0, |_, _| (chunk, chunk))
    }

    /// Steps take spans of any length from some sequences and not others, and only some tokens get draws.
    pub fn random(&self, seed: u64) -> Plan {
        self.plan(seed, |random, _| {
            let tokens = match random.u8(..5) {
                0 => 0,
                1 | 2 => random.usize(1..=3),
                3 => random.usize(1..=40),
                _ => random.usize(1..=200),
            };
            (tokens, if random.bool() { tokens } else { random.usize(..=2) })
        })
    }

    /// Sequences take spans of different lengths, with a draw for every token. Every third step is one of decoding, and
    /// each sequence's last token has a span to itself.
    pub(crate) fn staggered(&self) -> Plan {
        const LENGTHS: [usize; 7] = [5, 27, 2, 70, 16, 130, 1];
        self.plan(0, |_, Turn { step, sequence, left }| {
            let tokens = if step % 3 == 2 { 1 } else { LENGTHS[(step + 3 * sequence) % LENGTHS.len()] };
            (tokens.min(left.max(2) - 1), tokens)
        })
    }

    /// `next` gives the most tokens and draws for each span. Pages are handed out in shuffled order.
    fn plan(&self, seed: u64, mut next: impl FnMut(&mut Rng, Turn) -> (usize, usize)) -> Plan {
        let mut random = Rng::with_seed(seed);
        let page_count = |tokens: &Vec<TokenId>| tokens.len().div_ceil(PAGE_TOKENS);
        let mut pool: Vec<PageId> =
            (0..self.sequences.iter().map(page_count).sum::<usize>() as u32).map(PageId).collect();
        random.shuffle(&mut pool);
        let tables: Vec<_> =
            self.sequences.iter().map(|tokens| pool.split_off(pool.len() - page_count(tokens))).collect();

        let (mut done, mut steps) = (vec![0; self.sequences.len()], Vec::new());
        while self.sequences.iter().zip(&done).any(|(tokens, &done)| done < tokens.len()) {
            let mut spans = Vec::new();
            for (sequence, (tokens, start)) in self.sequences.iter().zip(&mut done).enumerate() {
                let (length, draws) =
                    next(&mut random, Turn { step: steps.len(), sequence, left: tokens.len() - *start });
                let end = tokens.len().min(start.saturating_add(length));
                if end > *start {
                    spans.push(Span {
                        sequence: SequenceId(sequence as u64),
                        start: Position(*start as u32),
                        tokens: tokens[*start..end].into(),
                        pages: tables[sequence][..end.div_ceil(PAGE_TOKENS)].into(),
                        draws: (end.saturating_sub(draws).max(*start)..end)
                            .map(|at| (self.draw)(sequence, at))
                            .collect(),
                        ..Span::default()
                    });
                    *start = end;
                }
            }
            random.shuffle(&mut spans);
            steps.extend((!spans.is_empty()).then_some(Step { spans, ..Step::default() }));
        }
        Plan::new(steps)
    }
}

impl Plan {
    /// Works out the limits, for steps with one pool.
    pub fn new(steps: Vec<Step>) -> Self {
        let pages = steps.iter().flat_map(|step| &step.spans).flat_map(|span| span.pages.iter());
        let count = pages.map(|page| page.index() + 1).fold(1, usize::max);
        Plan::over(Pools::full(count), steps)
    }

    /// Works out the other limits.
    pub(crate) fn over(pages: Pools<usize>, steps: Vec<Step>) -> Self {
        let limits = Limits {
            step_tokens: steps.iter().map(Step::token_count).fold(1, usize::max),
            step_draws: steps.iter().map(|step| step.draws().count()).fold(1, usize::max),
            context: steps.iter().flat_map(|step| &step.spans).map(Span::end).fold(1, usize::max),
            pages,
        };
        Plan { steps, limits, transfers: Vec::new() }
    }

    /// The plan for a model with these pools, unless it has them already.
    ///
    /// Each pool numbers the pages in its own way, so one table cannot stand in for another. No table names a pool's
    /// first page, or any page that the pool's rule does not need.
    pub fn in_pools(self, retentions: Pools<Option<Retention>>) -> Self {
        let given = self.limits.pages;
        if StateKind::ALL.into_iter().all(|kind| retentions[kind].is_some() == (given[kind] > 0)) {
            return self;
        }
        let count = given[StateKind::Full];
        self.with_tables(Pools::from_fn(|kind| retentions[kind].map_or(0, |_| count + 1)), |kind, span, entry| {
            let (rule, start) = (retentions[kind]?, span.start.index());
            let kept = start..if rule == Retention::Checkpoint { span.known_end() } else { span.end() };
            let is_needed = rule.read(&(start..span.end())).contains(&entry)
                || (!kept.is_empty() && rule.written(&kept).contains(&entry));
            is_needed.then(|| 1 + (span.pages[entry].index() + kind as usize) % count)
        })
    }

    /// The same plan in pools that are at least as large.
    pub(crate) fn enlarged(mut self, pages: Pools<usize>) -> Self {
        let given = self.limits.pages;
        for (_, Transfer::Save(page, _) | Transfer::Restore(page, _)) in &mut self.transfers {
            *page = given.locate(*page).map_or(*page, |(kind, index)| pages.id(kind, index));
        }
        self.with_tables(pages, |kind, span, entry| given.index_in(kind, given.table(kind, span)[entry]))
    }

    /// `index` gives a page of the pool, or none, for each entry of each of a span's new tables.
    fn with_tables(mut self, pages: Pools<usize>, index: impl Fn(StateKind, &Span, usize) -> Option<usize>) -> Self {
        for span in self.steps.iter_mut().flat_map(|step| &mut step.spans) {
            let length = span.end().div_ceil(PAGE_TOKENS);
            let entries = pages.kinds().flat_map(|kind| (0..length).map(move |entry| (kind, entry)));
            let page = |(kind, entry)| index(kind, span, entry).map_or(PageId::NONE, |index| pages.id(kind, index));
            span.pages = entries.map(page).collect();
        }
        self.limits.pages = pages;
        self
    }

    /// Runs the steps with two in flight, and hands over the index and the outcomes of each.
    pub(crate) fn run(
        &self,
        executor: &mut dyn Executor,
        each: impl FnMut(usize, Vec<Outcome>),
    ) -> Result<(), DeviceError> {
        let (mut transfers, mut saved) = (self.transfers.iter().peekable(), HashMap::new());
        let start = |executor: &mut dyn Executor, index: usize| {
            while let Some(&(_, transfer)) = transfers.next_if(|(before, _)| *before == index) {
                match transfer {
                    Transfer::Save(page, number) => {
                        executor.save(&[page])?;
                        saved.insert(number, executor.saved()?.concat());
                    }
                    Transfer::Restore(page, number) => executor.restore(vec![(page, saved[&number].clone())])?,
                }
            }
            executor.submit(&self.steps[index])
        };
        two_in_flight(executor, self.steps.len(), start, each)
    }

    /// The place of each draw of each step, in order.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.steps.iter().flat_map(places)
    }
}

/// The place of each draw of a step, in order.
pub fn places(step: &Step) -> impl Iterator<Item = Place> {
    step.spans
        .iter()
        .flat_map(|span| (span.end() - span.draws.len()..span.end()).map(|at| (span.sequence.0 as usize, at)))
}
