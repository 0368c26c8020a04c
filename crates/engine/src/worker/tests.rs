//! The worker against a device that fails on cue.

use std::{collections::VecDeque, path::Path, sync::atomic::AtomicUsize};

use lockstep_core::{
    DeviceError, Drawn, Executor, Limits, Outcome, PageId, Step, TokenId, adapter::Adapter, scheduler::Settings,
};
use lockstep_text::{Decoder, ReplyParser, Start, StopMatcher, Tokenizer};

use super::*;
use crate::{ErrorKind, Event, output::Output, queue::Queue, stream::Extent};

const FATAL: TokenId = TokenId(9);

/// Answers every draw with token 5, until it has run its steps or meets [`FATAL`].
struct Flaky {
    steps_left: usize,
    draws: VecDeque<usize>,
}

impl Executor for Flaky {
    fn forward(&mut self, step: &Step) -> Result<(), DeviceError> {
        let survives = step.spans.iter().all(|span| !span.tokens.contains(&FATAL));
        self.steps_left =
            self.steps_left.checked_sub(1).filter(|_| survives).ok_or(DeviceError::Lost("unplugged".into()))?;
        Ok(())
    }

    fn sample(&mut self, step: &Step) -> Result<(), DeviceError> {
        self.draws.push_back(step.draws().count());
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<Outcome>, DeviceError> {
        Ok(vec![Ok(Drawn { token: TokenId(5), logprobs: None, logits: None }); self.draws.pop_front().unwrap()])
    }

    fn adapt(&mut self, _: u8, _: &Arc<Adapter>) -> Result<(), DeviceError> {
        unreachable!()
    }

    fn save(&mut self, _: &[PageId]) -> Result<(), DeviceError> {
        unreachable!()
    }

    fn saved(&mut self) -> Result<Vec<Vec<u8>>, DeviceError> {
        unreachable!()
    }

    fn restore(&mut self, _: Vec<(PageId, Vec<u8>)>) -> Result<(), DeviceError> {
        unreachable!()
    }
}

/// `lives` gives the steps that each load of the device lasts. Returns how each one-token prompt's reply ended.
fn run<const N: usize>(
    lives: fn(usize) -> Option<usize>,
    prompts: [TokenId; N],
) -> (Worker, [Result<usize, Error>; N]) {
    let loads = AtomicUsize::new(0);
    let loader = Loader::new(crate::warm_up::first_tokens(&lockstep_core::Pools::full(16), 1), move || {
        match lives(loads.fetch_add(1, Ordering::Relaxed)) {
            Some(steps_left) => Ok(Box::new(Flaky { steps_left, draws: VecDeque::new() })),
            None => Err(DeviceError::Unavailable("still away".into())),
        }
    });
    let limits = Limits { step_tokens: 64, step_draws: 8, context: 64, pages: lockstep_core::Pools::full(16) };
    let worker = Worker::start(Scheduler::new(Settings::new(limits, 4)), loader, None).unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/llama");
    let tokenizer = Arc::new(Tokenizer::from_dir(&folder).unwrap());
    let replies = prompts.map(|token| {
        let (events, reply) = flume::unbounded();
        let (decoder, parser) =
            (Decoder::new(tokenizer.clone(), &[], true), ReplyParser::new(Start::Answer, Default::default(), None));
        let output = Output::new(decoder, parser, StopMatcher::new(vec![]), 0, Default::default());
        let place = Queue::new(1).take(1).unwrap().remove(0);
        let job = Job { prompt: vec![token], max_tokens: 40, ..Job::default() };
        let extent = Extent { tokens: 1, positions: 1, pooling: None };
        let stream = Stream::new(events, (output, Default::default()), place, extent, worker.now());
        worker.submit(vec![(job, vec![stream])]).unwrap();
        reply
    });
    let endings = replies.map(|reply| {
        let events = reply.iter().collect::<Result<Vec<_>, _>>()?;
        Ok(events.iter().filter(|event| matches!(event, Event::Token(_))).count())
    });
    (worker, endings)
}

#[test]
fn a_lost_device_is_reopened_and_its_requests_carry_on() {
    let (worker, endings) = run(|load| [Some(7), None, Some(0), Some(1000)][load], [TokenId(2); 2]);
    assert_eq!(endings.map(Result::unwrap), [40, 40]);
    assert!(worker.is_running() && worker.stats().device_faults == 1);
}

#[test]
fn a_request_that_brings_the_device_down_fails_alone() {
    let (worker, [before, culprit, after]) = run(|_| Some(1000), [TokenId(2), FATAL, TokenId(3)]);
    assert_eq!((before.unwrap(), after.unwrap(), worker.is_running()), (40, 40, true));
    assert!(culprit.unwrap_err().to_string().contains("unplugged"));
}

#[test]
fn many_such_requests_do_not_use_up_the_devices_chances() {
    let prompts: [_; 24] = std::array::from_fn(|index| if index % 4 == 3 { TokenId(2) } else { FATAL });
    let (worker, endings) = run(|_| Some(10_000), prompts);
    assert!(endings.iter().zip(prompts).all(|(ending, prompt)| ending.is_ok() == (prompt != FATAL)), "{endings:?}");
    assert!(worker.is_running() && worker.stats().device_faults > 18);
}

#[test]
fn a_device_that_stays_away_or_keeps_failing_stops_the_engine() {
    let cases: [(fn(usize) -> _, _); 2] = [(|load| (load == 0).then_some(7), "still away"), (|_| Some(4), "10 faults")];
    for (lives, cause) in cases {
        let (worker, [ending]) = run(lives, [TokenId(2)]);
        let error = ending.unwrap_err();
        assert!(error.kind() == ErrorKind::Stopped && error.to_string().contains(cause), "{error}");
        assert!(!worker.is_running());
        assert_eq!(pollster::block_on(worker.stopped()).to_string(), error.to_string());
    }
}
