//! What the scheduler plans, where the simulation checks only that the result is right.

use super::{
    device::{CRASH, POISON},
    *,
};
use crate::{Limits, Step, TokenId};

const MILLISECOND: Duration = Duration::from_millis(1);

fn settings(step_tokens: usize, context: usize, pages: usize) -> Settings {
    Settings::new(Limits { step_tokens, step_draws: 16, context, pages: crate::Pools::full(pages) }, 16)
}

fn slai(deadline: Duration) -> Settings {
    Settings { policy: Policy::Slai { deadline, attention_parity: 1500.0 }, ..settings(512, 4096, 2048) }
}

/// Jobs with different tokens share nothing.
fn job(token: u32, prompt_length: usize, max_tokens: usize) -> Job {
    Job { prompt: vec![TokenId(token); prompt_length], max_tokens, ..Job::default() }
}

impl Rig {
    fn run(settings: Settings, jobs: impl IntoIterator<Item = Job>) -> Self {
        let mut rig = Rig::new(settings);
        jobs.into_iter().for_each(|job| _ = rig.add(job));
        rig.finish();
        rig
    }

    /// Each span's sequence, start and end.
    fn spans(&self, step: usize) -> Vec<(u64, usize, usize)> {
        self.device.steps[step].spans.iter().map(|span| (span.sequence.0, span.start.index(), span.end())).collect()
    }

    fn computed(&self) -> usize {
        self.device.steps.iter().map(Step::token_count).sum()
    }

    fn of(&self, sequence: u64) -> &Record {
        &self.records[&SequenceId(sequence)]
    }
}

#[test]
fn one_step_mixes_a_decode_with_chunks_at_different_offsets_that_end_with_pages() {
    let rig = Rig::run(settings(44, 128, 32), [job(1, 5, 8), job(2, 40, 8), job(3, 100, 8)]);
    assert_eq!(rig.spans(0), [(0, 0, 5), (1, 0, 32)]);
    assert_eq!(rig.spans(1), [(0, 5, 6), (1, 32, 40), (2, 0, 32)]);
    assert_eq!(rig.of(2).progress, [32, 64, 100]);
    let step = &rig.device.steps[1];
    assert_eq!(step.spans[0].fed, Some(0));
    assert_eq!(&serde_json::from_str::<Step>(&serde_json::to_string(step).unwrap()).unwrap(), step);
}

#[test]
fn a_lone_request_gets_the_whole_budget_under_either_policy() {
    for settings in [settings(512, 4096, 256), slai(MILLISECOND)] {
        assert_eq!(Rig::run(settings, [job(1, 1100, 1)]).of(0).progress, [512, 1024, 1100]);
    }
    assert_eq!(Rig::run(settings(7, 64, 4), [job(1, 20, 1)]).of(0).progress, [7, 14, 20]);
}

#[test]
fn a_reply_ends_at_max_tokens_or_at_the_context_and_no_token_is_computed_in_vain() {
    let counts = |job| {
        let rig = Rig::run(settings(16, 16, 1), [job]);
        let transcript = &rig.of(0).transcript;
        (transcript.scored.len(), transcript.generated.len(), transcript.ending.unwrap(), rig.computed())
    };
    assert_eq!(counts(job(1, 4, 3)), (0, 3, Ending::Length, 6));
    assert_eq!(counts(job(1, 10, usize::MAX)), (0, 6, Ending::Length, 15));
    assert_eq!(counts(Job { prompt_logprobs: Some(0), ..job(1, 16, 0) }), (15, 0, Ending::Length, 16));
    assert_eq!(counts(job(POISON.0, 1, 1)), (0, 0, Ending::NotFinite, 1));
}

#[test]
fn a_prompt_that_is_empty_or_fills_the_context_is_refused() {
    assert_eq!(job(1, 0, 1).check(16), Err(Refusal::EmptyPrompt));
    assert_eq!(job(1, 16, 1).check(16), Err(Refusal::PromptTooLong));
}

#[test]
fn jobs_that_arrive_together_compute_their_common_prefix_once() {
    let hybrid = |mut settings: Settings| {
        let others = [Retention::Window(40), Retention::Checkpoint];
        settings.groups.extend(others.map(|retention| Group { retention, pages: 400, idle_pages: 400 }));
        settings
    };
    let plain = settings(512, 4096, 2048);
    for settings in [plain.clone(), slai(MILLISECOND), hybrid(plain), hybrid(slai(MILLISECOND))] {
        let rig = Rig::run(settings, [1215, 1214, 1213].map(|length| job(1, length, 1)));
        assert_eq!(rig.computed(), 1200 + 15 + 14 + 13);
        assert_eq!(rig.scheduler.load().prefix_cache_hits, 2 * 1200);
    }
}

#[test]
fn a_long_reply_leaves_its_prompts_snapshot_for_a_next_turn_that_drops_the_last_few_tokens() {
    let mut settings = settings(512, 1024, 100);
    settings.groups.push(Group { retention: Retention::Checkpoint, pages: 4, idle_pages: 4 });
    let mut rig = Rig::run(settings, [job(1, 100, 400)]);
    let mut next = job(1, 200, 1);
    next.prompt[94..].fill(crate::TokenId(2));
    rig.add(next);
    rig.finish();
    assert_eq!(rig.of(1).cached_tokens, 80);
}

#[test]
fn the_chunks_of_a_long_prompt_do_not_evict_another_chats_snapshot() {
    let mut settings = settings(32, 1024, 100);
    settings.groups.push(Group { retention: Retention::Checkpoint, pages: 7, idle_pages: 7 });
    let mut rig = Rig::run(settings, [job(1, 45, 1)]);
    for next in [job(2, 900, 1), job(1, 60, 1)] {
        rig.add(next);
        rig.finish();
    }
    assert_eq!(rig.of(2).cached_tokens, 32);
}

#[test]
fn a_half_written_page_that_a_sequence_skips_past_is_never_found() {
    let mut cache =
        state::Cache::new(&[Group { retention: Retention::Window(16), pages: 8, idle_pages: 8 }], 160, false);
    let tokens = [TokenId(1); 161];
    let [mut slow, mut twin, mut later] = [(); 3].map(|()| cache.holding(state::Key::shared(""), &job(1, 161, 0)));
    assert!(cache.reserve(&mut slow, &(0..20)));
    for start in (0..160).step_by(16) {
        assert!(cache.reserve(&mut twin, &(start..start + 16)));
        cache.publish(&mut twin, &tokens, start + 16);
    }
    assert_eq!(cache.resident(&mut later, &tokens, 32), 0);
    assert_eq!(cache.catch_up(&mut slow, &tokens, 20..160), Some(160));
    cache.release(&mut slow, &tokens, 160);
    assert!(cache.resident(&mut later, &tokens, 32) < 32);
}

#[test]
fn a_salt_or_a_cache_that_is_off_keeps_jobs_apart_but_not_forks() {
    let salted = |salt: &str| Job { salt: salt.into(), ..job(1, 40, 1) };
    let rig = Rig::run(settings(64, 64, 16), ["a", "b", "a"].map(salted));
    assert_eq!([0, 1, 2].map(|id| rig.of(id).cached_tokens), [0, 0, 32]);

    let mut rig = Rig::new(Settings { prefix_caching: false, ..settings(128, 64, 16) });
    rig.fork(job(1, 40, 1), 3);
    rig.add(job(1, 40, 1));
    rig.finish();
    assert_eq!(rig.spans(0), [(0, 0, 40), (1, 32, 40), (2, 32, 40), (3, 0, 40)]);
}

#[test]
fn a_victim_comes_back_from_swap_with_less_to_compute() {
    let run = |swap| Rig::run(Settings { swap, ..settings(256, 192, 12) }, [job(1, 80, 112), job(2, 80, 30)]);
    let (plain, swapping) = (run(false), run(true));
    assert_eq!([plain.scheduler.load().preemptions, swapping.scheduler.load().preemptions], [1, 1]);
    assert_eq!(swapping.scheduler.load().swapped_in_tokens, 96);
    assert_eq!(plain.computed() - swapping.computed(), 96);
}

#[test]
fn the_oldest_advances_in_every_step_of_a_pool_that_stays_full() {
    let rig = Rig::run(settings(32, 64, 5), (1..9).map(|token| job(token, 20, 44)));
    let firsts: Vec<_> = rig.device.steps.iter().map(|step| step.spans[0].sequence).collect();
    assert!(firsts.is_sorted() && rig.scheduler.load().preemptions > 4);
}

#[test]
fn idle_prefixes_are_evicted_before_new_memory_is_touched_once_there_are_enough() {
    let mut settings = settings(64, 64, 100);
    settings.groups[0].idle_pages = 4;
    let mut rig = Rig::new(settings);
    for token in 0..20 {
        rig.add(job(token, 48, 1));
        rig.finish();
    }
    let pages = rig.device.steps.iter().flat_map(|step| &step.spans).flat_map(|span| span.pages.iter());
    assert_eq!(pages.max(), Some(&crate::PageId(6)));
}

#[test]
fn slai_keeps_a_stream_within_its_deadline_while_a_long_prompt_arrives() {
    let deadline = 10 * MILLISECOND;
    let run = |settings| {
        let mut rig = Rig::new(settings);
        rig.add(job(1, 8, 200));
        (0..5).for_each(|_| _ = rig.turn());
        let arrival = rig.clock.get();
        rig.add(job(2, 2000, 1));
        rig.finish();
        let longest = rig.of(0).times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        (longest, rig.of(1).times[0] - arrival)
    };
    let ((smooth, first_token), (rough, soonest)) = (run(slai(deadline)), run(settings(512, 4096, 2048)));
    assert!(smooth <= deadline && rough > 5 * deadline, "{smooth:?} and {rough:?}");
    assert!(first_token < soonest * 3 / 2, "{first_token:?} against {soonest:?}");
}

#[test]
fn slai_prefers_short_prompts_but_always_moves_the_oldest() {
    let short = (0..40).map(|index| Job { salt: index.to_string(), ..job(3, 60, 1) });
    let rig = Rig::run(slai(MILLISECOND), [job(1, 2000, 1), job(2, 1000, 1)].into_iter().chain(short));
    assert_eq!(rig.spans(0)[..2], [(0, 0, 128), (2, 0, 60)]);
    assert!((0..rig.of(0).progress.len()).all(|step| rig.spans(step)[0].0 == 0));
    assert!(rig.of(41).times[0] < rig.of(1).times[0]);
}

#[test]
fn a_burst_starts_in_one_step_once_it_goes_quiet_or_the_window_ends() {
    let first_step = |gap: Duration| {
        let mut rig = Rig::new(Settings { admission_window: 40 * MILLISECOND, ..settings(512, 64, 64) });
        for token in 0.. {
            rig.add(job(token, 4, 1));
            assert!(!rig.turn());
            rig.clock.set(rig.scheduler.wake_at().unwrap().min(rig.clock.get() + gap));
            let started = rig.clock.get();
            if rig.turn() {
                return (rig.spans(0).len(), started.as_millis());
            }
        }
        unreachable!()
    };
    assert_eq!(first_step(5 * MILLISECOND), (8, 40));
    assert_eq!(first_step(30 * MILLISECOND), (1, 10));
}

#[test]
fn deadlines_reach_running_parked_and_queued_sequences_alike() {
    let mut rig = Rig::new(settings(64, 64, 4));
    let deadline = Some(30 * MILLISECOND);
    (1..4).for_each(|token| _ = rig.add(Job { deadline, ..job(token, 30, 34) }));
    rig.finish();
    assert!((0..3).all(|id| rig.of(id).transcript.ending == Some(Ending::Timeout)));
    let [running, parked, queued] = [0, 1, 2].map(|id| rig.of(id).times.len());
    assert!(running > parked && parked > 0 && queued == 0 && rig.clock.get() < 34 * MILLISECOND);
}

#[test]
fn cancelling_frees_pages_at_once_even_with_a_step_in_flight() {
    let mut rig = Rig::new(settings(32, 128, 8));
    let id = rig.add(job(1, 100, 8));
    rig.turn();
    assert_eq!(rig.scheduler.load().pages_in_use, 4);
    assert!(rig.scheduler.cancel(id).is_some() && rig.scheduler.cancel(id).is_none());
    assert_eq!(rig.scheduler.load().pages_in_use, 0);
}

#[test]
fn a_job_that_takes_the_device_down_is_found_in_three_faults() {
    let rig = Rig::run(settings(64, 64, 16), [job(1, 9, 9), job(CRASH.0, 9, 9), job(2, 9, 9)]);
    let endings = [0, 1, 2].map(|id| rig.of(id).transcript.ending.unwrap());
    assert_eq!((endings, rig.faults), ([Ending::Length, Ending::Fault, Ending::Length], 3));
}

#[test]
fn a_checkpoint_that_a_reply_leaves_as_it_ends_can_be_used_in_the_very_next_round() {
    let groups = vec![Group { retention: Retention::Checkpoint, pages: 8, idle_pages: 8 }];
    let settings = Settings { groups, max_running: 1, ..settings(64, 64, 0) };
    let (first, mut next) = (job(1, 10, 7), job(1, 10, 1));
    let rehearsal = Rig::run(settings.clone(), [first.clone()]);
    next.prompt.extend(rehearsal.of(0).transcript.generated.iter().map(|drawn| drawn.token));
    let rig = Rig::run(settings, [first, next]);
    assert_eq!((rig.of(1).transcript.ending, rig.of(1).cached_tokens), (Some(Ending::Length), 16));
}

#[test]
fn a_prompt_that_is_scored_waits_for_room_for_the_pages_that_it_cannot_share() {
    let scored = Job { prompt_logprobs: Some(0), ..job(1, 70, 1) };
    let rig = Rig::run(Settings { step_draws: 128, ..settings(128, 128, 8) }, [job(1, 70, 20), scored]);
    assert_eq!((rig.of(1).transcript.scored.len(), rig.scheduler.load().preemptions), (69, 0));
}

#[test]
fn no_short_prompt_starts_while_the_oldest_waits_for_room() {
    let mut rig = Rig::new(Settings { policy: slai(1000 * MILLISECOND).policy, ..settings(128, 128, 8) });
    rig.add(job(1, 40, 8));
    rig.turn();
    let (long, short) = (rig.add(job(2, 120, 1)), rig.add(job(3, 4, 1)));
    rig.finish();
    assert!(rig.records[&long].times[0] < rig.records[&short].times[0]);
}

#[test]
fn no_short_prompt_takes_the_room_that_a_victim_has_just_left() {
    let policy = slai(1000 * MILLISECOND).policy;
    let mut rig = Rig::new(Settings { policy, max_running: 2, ..settings(17, 128, 8) });
    [job(1, 14, 30), job(2, 110, 1), job(3, 4, 1)].into_iter().for_each(|job| {
        rig.add(job);
        rig.turn();
    });
    rig.finish();
    assert_eq!(rig.scheduler.load().preemptions, 1);
    assert!(rig.of(2).times[0] > *rig.of(0).times.last().unwrap());
}

#[test]
fn pages_that_gave_no_finite_logits_are_not_kept() {
    let rig = Rig::run(settings(64, 64, 16), [job(POISON.0, 40, 1)]);
    assert_eq!((rig.of(0).transcript.ending, rig.scheduler.load().pages_idle), (Some(Ending::NotFinite), 0));
}

#[test]
fn a_page_that_is_evicted_before_its_contents_reach_the_device_is_not_saved() {
    let mut rig = Rig::new(Settings { swap: true, ..settings(32, 32, 2) });
    for job in [job(1, 20, 1), job(2, 31, 1)] {
        rig.add(job);
        rig.finish();
    }
    let fetching = rig.add(job(1, 20, 1));
    rig.turn();
    rig.store.work(usize::MAX, &mut rig.scheduler);
    assert_eq!(rig.scheduler.load().swapped_in_tokens, 16);
    rig.store.kept.drain(..).for_each(|(key, _)| rig.scheduler.dropped(&key));
    rig.scheduler.cancel(fetching);
    for job in [job(3, 31, 1), job(1, 20, 1)] {
        rig.add(job);
        rig.finish();
    }
    assert_eq!(rig.of(4).transcript, rig.of(0).transcript);
}

#[test]
fn a_stream_moves_between_the_parts_of_an_encoders_pass() {
    let mut rig = Rig::new(slai(5 * MILLISECOND));
    rig.scheduler.encode_with(inputs::encoder(1, 0));
    rig.add(job(1, 3, 40));
    rig.add(Job { inputs: [inputs::input(5, Purpose::Prompt, 2)].into(), ..job(0, 50, 1) });
    rig.finish();
    let passes: Vec<_> = rig.device.steps.iter().map(|step| step.pass).collect();
    assert_eq!(passes.iter().filter(|&&pass| pass == Pass::Encode).count(), 4);
    assert!(!passes.windows(2).any(|pair| pair == [Pass::Encode; 2]), "{passes:?}");
}

#[test]
fn beams_compute_their_prompt_once_and_then_a_token_each_in_one_step() {
    let beams = Beams { width: 4, length_penalty: 1.0, stopping: Stopping::WhenFull, forced: 0, stops: None };
    let rig = Rig::run(settings(64, 128, 16), [Job { beams: Some(beams), ..job(1, 40, 30) }]);
    assert_eq!((rig.computed(), rig.device.steps.len()), (40 + 4 * 29, 30));
    assert!(rig.device.copies > 0 && rig.scheduler.load().preemptions == 0);
}
