//! Fake inputs, and an encoder whose output is a hash of all that it was given.

use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::{
    Limits, Outcome, PAGE_TOKENS, Pools, Row, Span, Step, TokenId,
    adapter::{Adapter, Delta},
};

const MERGED_ROWS: usize = 2;
const STOPS: [usize; 4] = [1, 3, 4, 6];
const MOST_OUTPUTS: usize = 36;

#[derive(Debug)]
struct Numbered(u8, usize);

impl Content for Numbered {
    fn rows(&self) -> Vec<Row> {
        vec![[f32::from(self.0)].into(); self.1 * MERGED_ROWS]
    }
}

/// With room for this many of the longest inputs, in a batch and in its cache.
pub fn encoder(batched: usize, cached: usize) -> Encoder {
    let context = MOST_OUTPUTS * MERGED_ROWS;
    let pages = Pools::full(batched * context.div_ceil(PAGE_TOKENS));
    let limits = Limits { step_tokens: batched * context, step_draws: batched * MOST_OUTPUTS, context, pages };
    Encoder {
        limits,
        stops: STOPS.into(),
        merged_rows: MERGED_ROWS,
        cache_bytes: cached * MOST_OUTPUTS * size_of::<f32>(),
    }
}

/// One of six for each purpose.
pub fn input(number: u8, purpose: Purpose, start: usize) -> Input {
    let (outputs, number) = ([1, 4, 6, 16, 22, MOST_OUTPUTS][usize::from(number)], number + 6 * purpose as u8);
    let columns = (purpose == Purpose::Prompt).then_some(2 - outputs % 2);
    Input { digest: [number; 32], start, outputs, columns, content: Arc::new(Numbered(number, outputs)) }
}

/// Gives a job what inputs its prompt has room for, for any one purpose.
pub fn add_inputs(job: &mut Job, random: &mut Rng) {
    let purpose = [Purpose::Prompt, Purpose::Prompt, Purpose::Source, Purpose::Result][random.usize(..4)];
    let (mut inputs, mut end) = (Vec::new(), 0);
    for _ in 0..if purpose == Purpose::Prompt { 3 } else { 1 } {
        let input =
            input(random.u8(..6), purpose, end + if purpose == Purpose::Prompt { 5 * random.usize(..4) } else { 0 });
        end = input.start + input.outputs;
        let taken = if purpose == Purpose::Source { end.next_multiple_of(PAGE_TOKENS) } else { end };
        if taken < job.prompt.len() {
            job.prompt[input.start..taken].fill(TokenId(0));
            inputs.push(input);
        }
    }
    match purpose {
        _ if inputs.is_empty() => return,
        Purpose::Prompt => {}
        Purpose::Source => job.prompt_logprobs = None,
        Purpose::Result => {
            (job.prompt, job.max_tokens, job.prompt_logprobs, job.beams) = (vec![TokenId(0); end], 0, None, None)
        }
    }
    (job.inputs, job.purpose) = (inputs.into(), purpose);
}

/// Holds a batch from one part to the next, as a device's scratch does.
#[derive(Default)]
pub struct FakeEncoder {
    hashes: Vec<u64>,
    reached: usize,
}

impl FakeEncoder {
    /// `adapter` hashes a span's.
    pub fn run(&mut self, step: &Step, adapter: impl Fn(&Span) -> u64) -> Vec<Outcome> {
        let part = step.part.clone().unwrap();
        if part.start == 0 {
            self.hashes = step.spans.iter().map(|span| span.row(0).unwrap()[0] as u64).collect();
        } else {
            assert_eq!((part.start, step.spans.len()), (self.reached, self.hashes.len()), "a part is out of turn");
        }
        assert!(STOPS.contains(&part.end) && (part.end == STOPS[3]) == step.draws().next().is_some());
        self.reached = part.end;
        let mut outcomes = Vec::new();
        for (hash, span) in self.hashes.iter_mut().zip(&step.spans) {
            *hash = part.clone().fold(*hash, |hash, _| mix(hash ^ adapter(span)));
            let row = |index| Some(vec![(mix(*hash ^ index as u64) >> 44) as f32]);
            outcomes.extend(
                (0..span.draws.len()).map(|index| Ok(Drawn { token: TokenId(0), logprobs: None, logits: row(index) })),
            );
        }
        outcomes
    }
}

#[test]
fn a_batch_that_was_cancelled_leaves_its_adapters_slot_at_once() {
    let limits = Limits { step_tokens: 64, step_draws: 4, context: 64, pages: Pools::full(8) };
    let mut rig = Rig::new(Settings { adapter_slots: 1, ..Settings::new(limits, 4) });
    rig.scheduler.encode_with(encoder(1, 0));
    let job = |number: u8| Job {
        prompt: vec![TokenId(0); 8],
        max_tokens: 1,
        adapter: Some(Arc::new(Adapter::new(vec![vec![Delta::new(1, &[number.into()], &[1.0])]]))),
        ..Job::default()
    };
    let first = rig.add(Job { inputs: [input(1, Purpose::Prompt, 0)].into(), purpose: Purpose::Prompt, ..job(1) });
    let second = rig.add(job(2));
    assert!(rig.turn() && rig.scheduler.last_pass == Pass::Encode);
    rig.scheduler.cancel(first);
    while rig.turn() {}
    assert_eq!(rig.records[&second].transcript.ending, Some(Ending::Length));
}
