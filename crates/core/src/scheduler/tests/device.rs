//! A fake device whose pages hold hashes of their history. Each group is a layer that reads what its rule allows and
//! feeds the next, so a page that is lost, stale, shared wrongly or out of order changes the output.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use super::inputs::FakeEncoder;
use crate::{
    Choice, DeviceError, Draw, Drawn, Executor, Logprobs, NotFinite, Outcome, PAGE_TOKENS, PageId, Pass, Span, Step,
    TokenId,
    adapter::Adapter,
    scheduler::{Retention, Settings, sampler::mix},
};

/// Draws choose among the tokens below this.
pub const VOCABULARY: u32 = 24;
/// From this token on, a sequence has no finite logits.
pub const POISON: TokenId = TokenId(VOCABULARY);
/// A step with this token in it takes the device down.
pub const CRASH: TokenId = TokenId(VOCABULARY + 1);

/// Spreads like a NaN.
const SPOILED: u64 = 0;

fn join(a: u64, b: u64) -> u64 {
    if a == SPOILED || b == SPOILED { SPOILED } else { mix(a.rotate_left(7) ^ b) | 1 }
}

/// Moves only when a step is waited for, or when a test moves it.
#[derive(Clone, Default)]
pub struct Clock(Arc<Mutex<Duration>>);

impl Clock {
    pub fn get(&self) -> Duration {
        *self.0.lock().unwrap()
    }

    pub fn set(&self, now: Duration) {
        *self.0.lock().unwrap() = now;
    }
}

pub struct FakeDevice {
    /// Every step so far, with its final draws.
    pub steps: Vec<Step>,
    pub clock: Clock,
    /// The time of a step, of each token in it, and of each pair of a token and an earlier one.
    pub costs: [Duration; 3],
    /// Calls to answer before failing.
    pub calls_left: usize,
    pub copies: u64,
    settings: Settings,
    pages: Vec<[u64; PAGE_TOKENS]>,
    /// A hash of the adapter in each slot.
    slots: Vec<u64>,
    encoder: FakeEncoder,
    logits: Option<Vec<u64>>,
    chosen: Vec<TokenId>,
    finished: VecDeque<Result<(Vec<Outcome>, Duration), DeviceError>>,
    saves: VecDeque<Vec<Vec<u8>>>,
}

impl FakeDevice {
    pub fn new(settings: &Settings, clock: Clock) -> Self {
        FakeDevice {
            steps: Vec::new(),
            clock,
            costs: [1_000_000, 100_000, 100].map(Duration::from_nanos),
            calls_left: usize::MAX,
            copies: 0,
            settings: settings.clone(),
            pages: vec![[SPOILED; PAGE_TOKENS]; settings.groups.iter().map(|group| group.pages).sum()],
            slots: vec![SPOILED; settings.adapter_slots],
            encoder: FakeEncoder::default(),
            logits: None,
            chosen: Vec::new(),
            finished: VecDeque::new(),
            saves: VecDeque::new(),
        }
    }

    fn answer(&mut self) -> Result<(), DeviceError> {
        self.calls_left = self.calls_left.checked_sub(1).ok_or(DeviceError::Lost("unplugged".into()))?;
        Ok(())
    }

    fn page(&self, span: &Span, group: usize, position: usize) -> usize {
        let page = span.pages[group * span.end().div_ceil(PAGE_TOKENS) + position / PAGE_TOKENS].index();
        let first: usize = self.settings.groups[..group].iter().map(|group| group.pages).sum();
        assert!((first..first + self.settings.groups[group].pages).contains(&page), "a page is outside its pool");
        page
    }

    fn check(&self, step: &Step) {
        let Settings { step_tokens, step_draws, context, groups, .. } = &self.settings;
        assert!((1..=*step_tokens).contains(&step.token_count()) && step.draws().count() <= *step_draws);
        let mut written = HashSet::new();
        for span in &step.spans {
            assert!(span.tokens.len() >= span.draws.len().max(1) && span.end() <= *context);
            assert!(span.draft == 0 || self.finished.is_empty(), "guesses were made with a step in flight");
            assert_eq!(span.pages.len(), groups.len() * span.end().div_ceil(PAGE_TOKENS));
            for (index, group) in groups.iter().enumerate() {
                let end = if group.retention == Retention::Checkpoint { span.known_end() } else { span.end() };
                if end == span.start.index() {
                    continue;
                }
                let mut pages = group.retention.written(&(span.start.index()..end));
                assert!(pages.all(|page| written.insert(self.page(span, index, page * PAGE_TOKENS))), "written twice");
            }
        }
    }

    fn attend(&mut self, step: &Step, group: usize, window: usize, rows: &mut [Vec<u64>]) {
        for (span, rows) in step.spans.iter().zip(&*rows) {
            for (position, &row) in (span.start.index()..).zip(rows) {
                let page = self.page(span, group, position);
                self.pages[page][position % PAGE_TOKENS] = row;
            }
        }
        for (span, rows) in step.spans.iter().zip(rows) {
            let first = (span.start.index() + 1).saturating_sub(window);
            let entry = |position| self.pages[self.page(span, group, position)][position % PAGE_TOKENS];
            let entries: Vec<u64> = (first..span.end()).map(entry).collect();
            for (end, row) in (span.start.index() + 1..).zip(rows) {
                *row = entries[end.saturating_sub(window) - first..end - first].iter().copied().fold(1, join);
            }
        }
    }

    /// All spans read their states before any writes one, as they would if they ran at once.
    fn scan(&mut self, step: &Step, group: usize, rows: &mut [Vec<u64>]) {
        let state = |span: &Span| span.start.index().checked_sub(1).map(|at| self.pages[self.page(span, group, at)][0]);
        let states: Vec<_> = step.spans.iter().map(|span| state(span).unwrap_or(1)).collect();
        for ((span, rows), mut state) in step.spans.iter().zip(rows).zip(states) {
            for (position, row) in (span.start.index()..).zip(rows) {
                state = join(state, *row);
                *row = state;
                if position + 1 == span.known_end() {
                    let page = self.page(span, group, position);
                    self.pages[page][0] = state;
                }
            }
        }
    }

    fn duration(&self, step: &Step) -> Duration {
        let pairs: usize = step.spans.iter().flat_map(|span| span.start.index()..span.end()).sum();
        self.costs[0] + self.costs[1] * step.token_count() as u32 + self.costs[2] * pairs as u32
    }
}

/// For a beam, which needs more than one token's score.
fn ranked(logits: u64, draw: &Draw) -> Drawn {
    let row: Vec<_> = (0..VOCABULARY.into()).map(|token: u64| -((mix(logits ^ token) >> 52) as f32) / 256.0).collect();
    let mut top: Vec<_> = (0..).map(TokenId).zip(row.iter().copied()).collect();
    top.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (token, chosen) = top[0];
    top.truncate(draw.logprobs.unwrap_or(0).into());
    Drawn { token, logprobs: Some(Logprobs { chosen, top }), logits: draw.logits.then_some(row) }
}

fn outcome(logits: u64, draw: &Draw) -> Outcome {
    if logits != SPOILED && draw.choice == Choice::Greedy && draw.logprobs.is_some() {
        return Ok(ranked(logits, draw));
    }
    let noise = if let Choice::Random { key, .. } = draw.choice { key[0].into() } else { 0 };
    let adjustments =
        draw.adjustments.iter().map(|entry| u64::from(entry.token.0) << 32 | u64::from(entry.add.to_bits()));
    let hash = (adjustments.fold(logits ^ noise, |hash, entry| mix(hash ^ entry)) >> 8) as u32;
    let token = if let Choice::Given(token) = draw.choice { token } else { TokenId(hash % VOCABULARY) };
    let logprobs = Some(Logprobs { chosen: (hash >> 8) as f32, top: vec![] });
    if logits == SPOILED { Err(NotFinite) } else { Ok(Drawn { token, logprobs, logits: None }) }
}

impl Executor for FakeDevice {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.answer()?;
        if step.pass == Pass::Encode {
            return Ok(());
        }
        self.check(step);
        assert!(self.logits.is_none() && self.finished.len() < 2, "too many steps are in flight");
        let embed = |span: &Span| {
            let mut tokens = span.tokens.clone();
            if let Some(draw) = span.fed {
                *tokens.last_mut().unwrap() = self.chosen[draw as usize];
            }
            let adapter = span.adapter.map_or(1, |slot| self.slots[usize::from(slot)]);
            // The drafting pass gets some tokens wrong, and leaves that in the pages.
            let mistake = |token: TokenId| u64::from(step.pass == Pass::Draft && token.0 < VOCABULARY / 6) << 32;
            let row = |token: TokenId| if token == POISON { SPOILED } else { u64::from(token.0) + 1 + mistake(token) };
            let place = |position| {
                let given = span.row(position).map_or(0, |row| row[0] as u64);
                span.turn(position)
                    .into_iter()
                    .chain([span.source])
                    .fold(given, |hash, word| mix(hash ^ u64::from(word)))
                    | 1
            };
            (span.start.index()..)
                .zip(tokens)
                .map(|(position, token)| join(join(row(token), adapter), place(position)))
                .collect()
        };
        let mut rows: Vec<Vec<u64>> = step.spans.iter().map(embed).collect();
        for group in 0..self.settings.groups.len() {
            match self.settings.groups[group].retention {
                Retention::All => self.attend(step, group, usize::MAX, &mut rows),
                Retention::Window(tokens) => self.attend(step, group, tokens, &mut rows),
                Retention::Checkpoint => self.scan(step, group, &mut rows),
            }
        }
        let rows = rows.concat();
        self.logits = Some(step.draw_rows().map(|row| rows[row]).collect());
        Ok(())
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.answer()?;
        let outcomes: Vec<_> = match step.pass {
            Pass::Encode => self.encoder.run(step, |span| span.adapter.map_or(1, |slot| self.slots[usize::from(slot)])),
            _ => self
                .logits
                .take()
                .unwrap()
                .into_iter()
                .zip(step.draws())
                .map(|(row, draw)| outcome(row, draw))
                .collect(),
        };
        assert_eq!(outcomes.len(), step.draws().count());
        self.chosen = outcomes.iter().map(|outcome| outcome.as_ref().map_or(TokenId(0), |drawn| drawn.token)).collect();
        self.finished.push_back(match step.spans.iter().any(|span| span.tokens.contains(&CRASH)) {
            true => Err(DeviceError::Lost("crashed".into())),
            false => Ok((outcomes, self.duration(step))),
        });
        self.steps.push(step.clone());
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        self.answer()?;
        let (outcomes, took) = self.finished.pop_front().unwrap()?;
        self.clock.set(self.clock.get() + took);
        Ok(outcomes)
    }

    fn adapt(&mut self, slot: u8, adapter: &Arc<Adapter>) -> Result<(), DeviceError> {
        self.answer()?;
        self.slots[usize::from(slot)] = bytemuck::pod_read_unaligned(&adapter.digest()[..8]);
        Ok(())
    }

    fn copy(&mut self, pages: &[[PageId; 2]]) -> Result<(), DeviceError> {
        self.answer()?;
        self.copies += pages.len() as u64;
        for (index, &[from, to]) in pages.iter().enumerate() {
            assert!(pages[..=index].iter().all(|&[_, written]| written != from), "a copy is copied");
            self.pages[to.index()] = self.pages[from.index()];
        }
        Ok(())
    }

    fn save(&mut self, pages: &[PageId]) -> Result<(), DeviceError> {
        self.answer()?;
        self.saves.push_back(pages.iter().map(|page| bytemuck::bytes_of(&self.pages[page.index()]).into()).collect());
        Ok(())
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        self.answer().map(|()| self.saves.pop_front().unwrap())
    }

    fn restore(&mut self, pages: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        self.answer()?;
        pages.into_iter().for_each(|(page, bytes)| self.pages[page.index()] = bytemuck::pod_read_unaligned(&bytes));
        Ok(())
    }
}
