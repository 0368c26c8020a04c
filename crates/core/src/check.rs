//! Checks every size and index that reaches an executor, and the order of its calls, so that kernels need not.

use std::{ops::Range, sync::Arc};

use crate::{
    Choice, DeviceError, Limits, MAX_TOP_LOGPROBS, PAGE_TOKENS, PageId, Pass, Pools, Program, Span, Step, TokenId,
    adapter::{Adapter, Room, Site},
    scheduler::Retention,
};

const MOST_IN_FLIGHT: usize = 2;

fn require(holds: bool, fault: &'static str) -> Result<(), DeviceError> {
    if holds { Ok(()) } else { Err(DeviceError::InvalidStep(fault)) }
}

/// What a step must stay within to run on one executor.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    limits: Limits,
    vocabulary: usize,
    logits: usize,
    retentions: Pools<Option<Retention>>,
    room: Room,
    /// For each pass, its first node, their number, and whether it has a running state.
    passes: [(usize, usize, bool); Pass::ALL.len()],
    given_width: usize,
    merged_rows: usize,
}

impl Bounds {
    /// The bounds of `program` loaded with `limits`.
    pub fn new(program: &Program, limits: Limits) -> Self {
        let (vocabulary, logits) = (program.vocabulary(), program[program.logits()].width);
        let mut passes: [_; Pass::ALL.len()] = Default::default();
        for pass in Pass::ALL {
            passes[pass as usize] = (program.pass(pass).start, program.pass(pass).len(), program.recurs(pass));
        }
        let (retentions, given_width, merged_rows) =
            (program.retentions(), program.given_width(), program.merged_rows());
        Bounds { limits, vocabulary, logits, retentions, room: program.room(), passes, given_width, merged_rows }
    }

    fn check_inputs(&self, span: &Span) -> Result<(), DeviceError> {
        let is_for_each = |length| length == 0 || length == span.tokens.len();
        require(is_for_each(span.given.len()) && is_for_each(span.turns.len()), "rows or turns do not match a span")?;
        require(span.given.iter().flatten().all(|row| row.len() == self.given_width), "a row has the wrong width")?;
        require(span.turns.iter().flatten().all(|&turn| (turn as usize) < span.end()), "a turn is past its span")?;
        require(span.reply_start() <= span.start.index(), "a span begins inside its source")?;
        let is_merged = [0, span.tokens.len()].contains(&(span.draws.len() * self.merged_rows));
        require(self.merged_rows == 1 || is_merged, "the draws of a span do not match its merged rows")
    }

    /// Entries that a pool's rule does not need may be anything. Adds the pages that the span writes to `written`.
    fn check_tables(&self, span: &Span, recurs: bool, written: &mut Vec<PageId>) -> Result<(), DeviceError> {
        let (pages, positions) = (&self.limits.pages, span.start.index()..span.end());
        let length = span.end().div_ceil(PAGE_TOKENS);
        require(span.pages.len() == pages.kinds().count() * length, "a page table does not match its span")?;
        for kind in pages.kinds() {
            let (Some(retention), table) = (self.retentions[kind], pages.table(kind, span)) else { continue };
            let own = match retention {
                Retention::Checkpoint if !recurs => continue,
                Retention::Checkpoint if span.known_end() == positions.start => &[],
                Retention::Checkpoint => &table[retention.written(&(positions.start..span.known_end()))],
                _ => &table[retention.written(&positions)],
            };
            let mut needed = table[retention.read(&positions)].iter().chain(own);
            require(needed.all(|&page| pages.index_in(kind, page).is_some()), "a page is outside the pool")?;
            written.extend_from_slice(own);
        }
        Ok(())
    }
}

impl Step {
    /// Checks all that does not depend on the steps before. [`Checker`] does the rest.
    pub fn check(&self, bounds: &Bounds) -> Result<(), DeviceError> {
        self.check_spans(bounds)?;
        self.check_draws(bounds)
    }

    fn check_spans(&self, bounds: &Bounds) -> Result<(), DeviceError> {
        let Bounds { limits, vocabulary, .. } = *bounds;
        require((1..=limits.step_tokens).contains(&self.token_count()), "no tokens, or too many")?;
        require(self.draws().count() <= limits.step_draws, "too many draws")?;
        let entries: usize = self.spans.iter().map(|span| span.pages.len()).sum();
        require(entries <= limits.step_pages(), "the page tables are too long")?;
        let (_, length, recurs) = bounds.passes[self.pass as usize];
        let part = self.part.clone().unwrap_or(0..length);
        require(!part.is_empty() && part.end <= length, "the program has no such pass, or no such part of it")?;
        let has_logits = part.end == length && self.pass != Pass::Source;
        require(has_logits || self.draws().next().is_none(), "there are draws and no logits")?;
        let mut written = Vec::new();
        for span in &self.spans {
            require(span.tokens.len() >= span.draws.len().max(1), "a span is empty or has more draws than tokens")?;
            require(span.end() <= limits.context, "a span ends past the context")?;
            require(span.draft as usize <= span.tokens.len(), "a span has more guesses than tokens")?;
            require(span.adapter.is_none_or(|slot| usize::from(slot) < bounds.room.slots), "there is no such slot")?;
            bounds.check_inputs(span)?;
            bounds.check_tables(span, recurs, &mut written)?;
            let given = &span.tokens[..span.tokens.len() - usize::from(span.fed.is_some())];
            require(given.iter().all(|token| token.index() < vocabulary), "a token is outside the vocabulary")?;
        }
        written.sort_unstable();
        require(written.windows(2).all(|pair| pair[0] != pair[1]), "a page is written twice")
    }

    fn check_draws(&self, bounds: &Bounds) -> Result<(), DeviceError> {
        let known = |token: TokenId| token.index() < bounds.logits;
        self.draws().try_for_each(|draw| {
            require(!matches!(draw.choice, Choice::Given(token) if !known(token)), "a given token is unknown")?;
            require(draw.adjustments.iter().all(|entry| known(entry.token)), "an adjusted token is unknown")?;
            require(
                draw.mask.iter().all(|mask| mask.0.len() == bounds.logits.div_ceil(32)),
                "a mask has the wrong length",
            )?;
            require(usize::from(draw.logprobs.unwrap_or(0)) <= MAX_TOP_LOGPROBS, "too many top log-probabilities")
        })
    }
}

/// The rules of [`Executor`](crate::Executor). Each method of an executor begins with its namesake here, so all
/// backends refuse the same calls. A call that is refused is not counted.
#[derive(Clone, Debug)]
pub struct Checker {
    bounds: Bounds,
    sites: Arc<[Site]>,
    page_bytes: Pools<u64>,
    /// Of the step whose forward pass was started last.
    draws: usize,
    /// Whether that step still needs its `sample`.
    unsampled: bool,
    /// Steps that are sampled and not yet waited for.
    sampled: usize,
    saves: usize,
}

impl Checker {
    /// For `program` loaded with `limits`, on a device with this [`page_bytes`](crate::Capacity::page_bytes).
    pub fn new(program: &Program, limits: Limits, page_bytes: Pools<u64>) -> Self {
        let (bounds, sites) = (Bounds::new(program, limits), program.sites().into());
        Checker { bounds, sites, page_bytes, draws: 0, unsampled: false, sampled: 0, saves: 0 }
    }

    /// Checks a step's spans, and nothing of its draws but their number.
    pub fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        let is_housed = |(&bytes, pages): (&u64, usize)| bytes == 0 || pages > 0;
        let mut pools = self.page_bytes.0.iter().zip(self.bounds.limits.pages.0);
        require(pools.all(is_housed), "a pool that the program needs has no pages")?;
        require(!self.unsampled, "the step before has not been sampled")?;
        require(self.sampled < MOST_IN_FLIGHT, "two steps are in flight already")?;
        step.check_spans(&self.bounds)?;
        let mut fed = step.spans.iter().filter_map(|span| span.fed);
        require(fed.all(|draw| (draw as usize) < self.draws), "a token is fed from a draw that the step before lacks")?;
        (self.draws, self.unsampled) = (step.draws().count(), true);
        Ok(())
    }

    /// Which of the program's nodes a checked step runs.
    pub fn nodes(&self, step: &Step) -> Range<usize> {
        let (first, length, _) = self.bounds.passes[step.pass as usize];
        let part = step.part.clone().unwrap_or(0..length);
        first + part.start..first + part.end
    }

    /// Checks a step's draws.
    pub fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        require(self.unsampled, "there is no forward pass to sample")?;
        require(step.draws().count() == self.draws, "the number of draws has changed since the forward pass")?;
        step.check_draws(&self.bounds)?;
        (self.sampled, self.unsampled) = (self.sampled + 1, false);
        Ok(())
    }

    /// Checks that a sampled step is in flight.
    pub fn wait(&mut self) -> Result<(), DeviceError> {
        self.sampled = self.sampled.checked_sub(1).ok_or(DeviceError::NOTHING_SUBMITTED)?;
        Ok(())
    }

    /// The same as [`forward`](Self::forward), for a step that must have the device to itself.
    pub fn alone(&mut self, step: &Step) -> Result<(), DeviceError> {
        require(self.sampled == 0, "a step is in flight")?;
        self.forward(step)
    }

    /// Checks that the pages exist.
    pub fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        pages.iter().try_for_each(|&page| self.page_bytes(page).map(drop))?;
        self.saves += 1;
        Ok(())
    }

    /// Checks that a save is outstanding.
    pub fn saved(&mut self) -> Result<(), DeviceError> {
        self.saves = self.saves.checked_sub(1).ok_or(DeviceError::NOTHING_SUBMITTED)?;
        Ok(())
    }

    /// Checks that the pages exist, and that their contents are a page long.
    pub fn restore(&self, pages: &[(PageId, Vec<u8>)]) -> Result<(), DeviceError> {
        pages.iter().try_for_each(|(page, contents)| {
            require(contents.len() as u64 == self.page_bytes(*page)?, "a page's contents have the wrong length")
        })
    }

    /// Checks that each pair is two pages of one pool, and that none is copied from after it has been copied to.
    pub fn copy(&self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        let kind = |page| self.bounds.limits.pages.locate(page).map(|(kind, _)| kind);
        pages.iter().enumerate().try_for_each(|(index, &[from, to])| {
            require(kind(from).is_some() && kind(from) == kind(to), "a copy leaves its pool")?;
            require(pages[..=index].iter().all(|&[_, written]| written != from), "a copy is copied")
        })
    }

    /// Checks that the slot exists, and that the adapter has the program's shapes.
    pub fn adapt(&self, slot: u8, adapter: &Adapter) -> Result<(), DeviceError> {
        require(usize::from(slot) < self.bounds.room.slots, "there is no such slot")?;
        require(adapter.fits(&self.sites, self.bounds.room.rank), "an adapter does not fit the program")
    }

    fn page_bytes(&self, page: PageId) -> Result<u64, DeviceError> {
        let place = self.bounds.limits.pages.locate(page);
        place.map(|(kind, _)| self.page_bytes[kind]).ok_or(DeviceError::InvalidStep("a page is outside the pool"))
    }
}
