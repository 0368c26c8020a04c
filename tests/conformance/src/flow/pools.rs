//! The flows of a model with all three kinds of state, whose pools and pages all differ in size.

use std::{ops::Range, sync::Arc};

use lockstep_core::{
    Device, Executor, KvFormat, Limits, Outcome, PAGE_TOKENS, PageId, Pools, Span, StateKind, Step,
    scheduler::Retention,
};

use super::{LIMITS, PAGES, finite, refuses, require, sound_draw, step};
use crate::{
    Failure,
    compare::{identical, overlap},
    hybrid,
    ops::POISON,
};

const POOLS: Pools<usize> = Pools([500, 1030, 370]);

/// A loaded hybrid. Every page that a flow names starts full of NaNs.
pub struct Rig {
    executor: Box<dyn Executor>,
    page_bytes: Pools<u64>,
    retentions: Pools<Option<Retention>>,
}

/// Number 0 is the pool's first page, which no flow gives to a sequence.
fn page(kind: StateKind, number: u32) -> PageId {
    POOLS.id(kind, number as usize * (137 + 2 * kind as usize) % POOLS[kind])
}

impl Rig {
    pub fn new(device: &dyn Device, format: KvFormat) -> Result<Self, Failure> {
        let program = hybrid::graph(&StateKind::ALL, format)?.lower(device.fusions())?;
        let (page_bytes, retentions) = (device.capacity(&program).page_bytes, program.retentions());
        let mut rig =
            Rig { executor: device.load(&program, Limits { pages: POOLS, ..LIMITS })?, page_bytes, retentions };
        for half in [0..PAGES / 2, PAGES / 2..PAGES] {
            rig.executor.run(&rig.poisoning(half, PAGE_TOKENS))?;
        }
        Ok(rig)
    }

    /// As [`super::span`], with only the pages that each pool's rule needs.
    fn span(&self, text: usize, positions: Range<usize>, table: &[u32]) -> Span {
        let own = |kind: StateKind| {
            let is_needed = |entry: &usize| {
                let ranges =
                    self.retentions[kind].iter().flat_map(|rule| [rule.read(&positions), rule.written(&positions)]);
                ranges.into_iter().any(|range| range.contains(entry))
            };
            let entries = 0..positions.end.div_ceil(PAGE_TOKENS);
            entries
                .map(|entry| if is_needed(&entry) { page(kind, table[entry]) } else { PageId::NONE })
                .collect::<Vec<_>>()
        };
        Span { pages: StateKind::ALL.map(own).concat().into(), ..super::span(text, positions, table) }
    }

    /// A step with no draws that writes some NaN tokens to each of these pages.
    fn poisoning(&self, numbers: Range<u32>, tokens: usize) -> Step {
        let span = |number| Span {
            tokens: vec![POISON; tokens].into(),
            draws: Default::default(),
            ..self.span(0, 0..1, &[number])
        };
        step(numbers.map(span))
    }

    /// Two sequences part inside a page, as beams do.
    pub fn copied(&mut self) -> Result<(), Failure> {
        let (trunk, branches) =
            (self.span(0, 0..20, &[1, 2]), [self.span(1, 20..23, &[1, 3]), self.span(2, 20..21, &[1, 2])]);
        self.executor.submit(&step([trunk.clone()]))?;
        self.executor.copy(&StateKind::ALL.map(|kind| [page(kind, 2), page(kind, 3)]))?;
        refuses(
            "a copy to another pool",
            self.executor.copy(&[[page(StateKind::Full, 2), page(StateKind::Window, 4)]]),
        )?;
        self.executor.submit(&step(branches.clone()))?;
        let (found, mut expected) = (self.executor.wait().and_then(|_| self.executor.wait())?, Vec::new());
        for branch in branches {
            let tokens = trunk.tokens.iter().chain(&branch.tokens).copied().collect();
            let whole = Span { tokens, ..self.span(0, 0..branch.end(), &[10, 11]) };
            expected.extend(finite(self.executor.run(&step([whole]))?)?);
        }
        identical(&[found], &[expected])
    }

    /// Two sequences go on from one snapshot, with fed tokens, and a third from the same one after they have finished.
    /// Steps of decoding, which a backend may pad with rows of its own, come between.
    pub fn resumed(&mut self) -> Result<(), Failure> {
        const PREFIX: usize = 2 * PAGE_TOKENS;
        let branch = |text: usize, positions| self.span(text, positions, &[1, 2, 3 + text as u32]);
        let drawing = |key, span| Span { draws: vec![sound_draw([key, 0], hybrid::LOGITS)].into(), ..span };
        let fed = |draw, span| Span { fed: Some(draw), ..span };
        let steps = [
            step([branch(0, 0..PREFIX)]),
            step([drawing(1, branch(1, PREFIX..35)), drawing(2, branch(2, PREFIX..33))]),
            step([fed(1, branch(2, 33..34)), fed(0, branch(1, 35..36)), self.span(4, 0..1, &[9])]),
            self.poisoning(10..13, 1),
            step([branch(3, PREFIX..33), branch(1, 36..37), self.span(4, 1..2, &[9])]),
        ];
        let mut found = Vec::new();
        overlap(&mut *self.executor, &steps, |_, step| found.push(step))?;

        let (mut texts, mut expected) = (vec![steps[0].spans[0].tokens.clone(); 10], Vec::<Vec<Outcome>>::new());
        for Step { spans, .. } in &steps {
            let mut outcomes = Vec::new();
            for span in spans.iter().filter(|span| !span.draws.is_empty()) {
                let text = &mut texts[span.sequence.0 as usize];
                text.truncate(span.start.index());
                text.extend_from_slice(&span.tokens);
                if let Some(Ok(drawn)) = span.fed.map(|draw| &expected[expected.len() - 1][draw as usize]) {
                    text[span.end() - 1] = drawn.token;
                }
                let whole = Span {
                    tokens: text.clone(),
                    draws: span.draws.clone(),
                    ..self.span(0, 0..span.end(), &[10, 11, 12])
                };
                outcomes.extend(finite(self.executor.run(&step([whole]))?)?);
            }
            expected.push(outcomes);
        }
        identical(&found, &expected)
    }

    /// One save and one restore have pages of every kind, in no order.
    pub fn swapped(&mut self) -> Result<(), Failure> {
        let (home, away) = ([1, 2, 3, 4, 5], [11, 4, 7, 1, 9]);
        let both = |a: Range<usize>, b: Range<usize>, table: [u32; 5]| {
            step([self.span(0, a, &table[..3]), self.span(1, b, &table[3..])])
        };
        let [fill, stay, resume] = [both(0..37, 0..16, home), both(37..38, 16..19, home), both(37..38, 16..19, away)];
        let expected = [finite(self.executor.run(&fill)?)?, finite(self.executor.run(&stay)?)?];

        let pages =
            |table: [u32; 5]| table.into_iter().flat_map(|number| StateKind::ALL.map(|kind| page(kind, number)));
        self.executor.submit(&fill)?;
        self.executor.save(&pages(home).collect::<Vec<_>>())?;
        self.executor.submit(&self.poisoning(1..6, PAGE_TOKENS))?;
        let (first, contents) = (self.executor.wait()?, self.executor.saved()?);
        let lengths = contents.iter().map(|page| page.len() as u64);
        require(lengths.eq(self.page_bytes.0.repeat(home.len())), "what was saved is not the size of its pages")?;
        self.executor.restore(pages(away).zip(contents).collect())?;
        self.executor.submit(&resume)?;
        self.executor.wait()?;
        identical(&[first, self.executor.wait()?], &expected)
    }

    /// Tables and contents that belong to another pool.
    pub fn refused(&mut self) -> Result<(), Failure> {
        let [first, second] = [0..20, 20..21].map(|positions| self.span(0, positions, &[1, 2]));
        let [first, sound] = [first, second.clone()].map(|span| step([span]));
        let expected = [finite(self.executor.run(&first)?)?, finite(self.executor.run(&sound)?)?];

        let found = self.executor.run(&first)?;
        for (kind, other) in StateKind::ALL.into_iter().zip(StateKind::ALL.into_iter().cycle().skip(1)) {
            for wrong in [page(other, 2), PageId::NONE] {
                let mut span = second.clone();
                Arc::make_mut(&mut span.pages)[2 * kind as usize + 1] = wrong;
                refuses("a page that is not of its table's pool", self.executor.forward(&step([span])))?;
            }
            let contents = vec![(page(kind, 2), vec![0; self.page_bytes[other] as usize])];
            refuses("restoring a page of another pool", self.executor.restore(contents))?;
        }
        let short = Span { pages: second.pages[..2].into(), ..second };
        refuses("a span with one table", self.executor.forward(&step([short])))?;
        refuses(
            "saving a page past the last pool",
            self.executor.save(&[PageId(POOLS.0.iter().sum::<usize>() as u32)]),
        )?;
        identical(&[found, self.executor.run(&sound)?], &expected)
    }
}
