//! Runs the encoder for the spans that depend on it.
//!
//! The inputs that running prompts want are gathered into one batch, oldest first, up to the encoder's budget of rows.
//! The batch goes through the encoder a part at a time, in rounds that take turns with the model's, so streams keep
//! moving. Outputs are cached by content. An input whose pages the prefix cache has is never wanted at all.

mod inputs;

use std::{mem, sync::Arc, time::Duration};

pub(super) use inputs::Inputs;
pub use inputs::{Content, Input, Purpose};
use lru::LruCache;

use super::{Ending, Policy, Scheduler, Update, sequence::Sequence, state::Key};
use crate::{Choice, Draw, Limits, Outcome, PAGE_TOKENS, PageId, Pass, Row, Span, Step, TokenId};

/// Under `fifo`, a round of the encoder aims to take this long, or as long as the model's last if that is more.
const SLICE: Duration = Duration::from_millis(50);
/// Under `slai`, it aims for this share of the deadline.
const DEADLINE_SHARE: f64 = 0.2;

/// What the scheduler knows of an encoder.
#[derive(Clone, Debug)]
pub struct Encoder {
    /// Of its executor. Every input fits them.
    pub limits: Limits,
    /// [`Program::stops`](crate::Program::stops).
    pub stops: Vec<usize>,
    /// [`Program::merged_rows`](crate::Program::merged_rows).
    pub merged_rows: usize,
    /// The most that outputs take in the cache.
    pub cache_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Encoding {
    encoder: Encoder,
    cache: LruCache<Key, Arc<[Row]>>,
    cached_bytes: usize,
    pub batch: Option<Batch>,
    /// What one part has lately taken for one row.
    seconds: f64,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    pub spans: Vec<Span>,
    keys: Vec<Key>,
    /// The parts that are done, and those in flight.
    done: usize,
    running: usize,
}

fn bytes(output: &[Row]) -> usize {
    output.iter().map(|row| size_of_val(&**row)).sum()
}

impl Encoding {
    pub fn new(encoder: Encoder) -> Self {
        Encoding { encoder, cache: LruCache::unbounded(), cached_bytes: 0, batch: None, seconds: f64::INFINITY }
    }

    /// Gives a sequence what it wants of the cache, and returns how many inputs that is.
    pub fn supply(&mut self, Sequence { inputs, planned, .. }: &mut Sequence) -> u64 {
        let wanted: Vec<_> = inputs.wanted(*planned).filter(|_| inputs.purpose != Purpose::Result).collect();
        let found = |&index: &usize| {
            let (key, output) = &mut inputs.outputs[index];
            *output = self.cache.get(key).cloned();
            output.is_some()
        };
        wanted.into_iter().filter(found).count() as u64
    }

    fn keep(&mut self, key: Key, output: Arc<[Row]>) {
        self.cached_bytes += bytes(&output);
        self.cached_bytes -= self.cache.put(key, output).map_or(0, |old| bytes(&old));
        while self.cached_bytes > self.encoder.cache_bytes {
            self.cached_bytes -= self.cache.pop_lru().map_or(self.cached_bytes, |(_, old)| bytes(&old));
        }
    }

    /// Stops at the first input that there is no room for, so that none is passed over for good.
    fn gather(&self, running: &[Sequence]) -> Option<Batch> {
        let (Encoder { limits, merged_rows, .. }, mut batch) = (&self.encoder, Batch::default());
        let (mut rows, mut pages) = (0, 0);
        for (sequence, index) in wanted(running) {
            let (input, key) = (&sequence.inputs.list[index], sequence.inputs.outputs[index].0);
            if batch.keys.contains(&key) {
                continue;
            }
            let (tokens, first_page) = (input.outputs * merged_rows, pages as u32);
            (rows, pages) = (rows + tokens, pages + tokens.div_ceil(PAGE_TOKENS));
            if rows > limits.step_tokens || pages > limits.pages.0[0] {
                break;
            }
            batch.keys.push(key);
            batch.spans.push(Span {
                sequence: sequence.id,
                tokens: vec![TokenId(0); tokens].into(),
                adapter: sequence.slot,
                pages: (first_page..pages as u32).map(PageId).collect(),
                given: input.content.rows().into_iter().map(Some).collect(),
                turns: input.content.turns(),
                ..Span::default()
            });
        }
        Some(batch).filter(|batch| !batch.keys.is_empty())
    }
}

fn wanted(running: &[Sequence]) -> impl Iterator<Item = (&Sequence, usize)> {
    running.iter().flat_map(|sequence| sequence.inputs.wanted(sequence.planned).map(move |index| (sequence, index)))
}

impl Scheduler {
    /// From now on, jobs may have inputs. The executor must then send [`Pass::Encode`] to this encoder.
    pub fn encode_with(&mut self, encoder: Encoder) {
        self.encoding = Some(Encoding::new(encoder));
    }

    pub(super) fn wants_encoder(&self) -> bool {
        self.encoding.is_some() && wanted(&self.running).next().is_some()
    }

    /// Gives up a batch that nobody wants any more, and with it the slots of its adapters. No part may be in flight.
    pub(super) fn drop_unwanted_batch(&mut self) {
        let is_wanted = |batch: &Batch| {
            wanted(&self.running).any(|(sequence, index)| batch.keys.contains(&sequence.inputs.outputs[index].0))
        };
        self.encoding.iter_mut().for_each(|encoding| drop(encoding.batch.take_if(|batch| !is_wanted(batch))));
    }

    /// The next parts of the batch.
    pub(super) fn plan_encoding(&mut self) -> Option<Step> {
        self.drop_unwanted_batch();
        let encoding = self.encoding.as_mut()?;
        if encoding.batch.is_none() {
            self.counts.encoder_cache_hits +=
                self.running.iter_mut().map(|sequence| encoding.supply(sequence)).sum::<u64>();
            encoding.batch = encoding.gather(&self.running);
        }
        let (batch, Encoder { stops, merged_rows, .. }) = (encoding.batch.as_mut()?, &encoding.encoder);
        let slice = match self.settings.policy {
            Policy::Fifo => SLICE.max(self.last_step_took),
            Policy::Slai { deadline, .. } => deadline.mul_f64(DEADLINE_SHARE),
        };
        let rows: usize = batch.spans.iter().map(|span| span.tokens.len()).sum();
        batch.running =
            ((slice.as_secs_f64() / (encoding.seconds * rows as f64)) as usize).clamp(1, stops.len() - batch.done);
        let (start, end) = (batch.done.checked_sub(1).map_or(0, |before| stops[before]), batch.done + batch.running);
        let span = |span: &mut Span| {
            let draws = if end == stops.len() { span.tokens.len() / merged_rows } else { 0 };
            let (given, draw) = (mem::take(&mut span.given), Draw { logits: true, ..Choice::Given(TokenId(0)).into() });
            Span { given, draws: vec![draw; draws].into(), ..span.clone() }
        };
        Some(Step {
            spans: batch.spans.iter_mut().map(span).collect(),
            pass: Pass::Encode,
            part: Some(start..stops[end - 1]),
        })
    }

    pub(super) fn settle_encoding(&mut self, step: &Step, outcomes: Vec<Outcome>, took: Duration) -> Vec<Update> {
        let Some(encoding) = &mut self.encoding else { return Vec::new() };
        if let Some(batch) = &mut encoding.batch {
            batch.done += batch.running;
            encoding.seconds = took.as_secs_f64() / (batch.running * step.token_count()) as f64;
        }
        let Some(batch) = encoding.batch.take_if(|_| !outcomes.is_empty()) else { return Vec::new() };
        self.counts.encoder_batches += 1;
        self.counts.encoded_inputs += batch.keys.len() as u64;
        let (mut outcomes, mut ended) = (outcomes.into_iter(), Vec::new());
        for (key, span) in batch.keys.into_iter().zip(&step.spans) {
            let rows = outcomes.by_ref().take(span.draws.len()).map(|outcome| outcome.ok()?.logits.map(Row::from));
            let output: Option<Arc<[Row]>> = rows.collect::<Vec<_>>().into_iter().collect();
            for Sequence { id, inputs, planned, .. } in &mut self.running {
                let own: Vec<_> = inputs.wanted(*planned).filter(|&index| inputs.outputs[index].0 == key).collect();
                own.iter().for_each(|&index| inputs.outputs[index].1.clone_from(&output));
                match &output {
                    _ if own.is_empty() => {}
                    Some(output) if inputs.purpose != Purpose::Result => encoding.keep(key, output.clone()),
                    _ => ended.push((*id, output.clone())),
                }
            }
        }
        let end = |(id, encoded): (_, Option<Arc<[Row]>>)| {
            let mut updates = self.abort(id, if encoded.is_some() { Ending::Length } else { Ending::NotFinite });
            updates.iter_mut().for_each(|update| update.encoded.clone_from(&encoded));
            updates
        };
        ended.into_iter().flat_map(end).collect()
    }
}
