//! Under load, with the cache, swap and overlap at work, a request gets the bits that it gets alone.

use std::time::Duration;

use lockstep::{
    Device, Engine, EngineBuilder, ErrorKind, Event, FinishReason, KvCacheDtype, Request, Sampling, Scheduler,
};
use tempfile::TempDir;

use crate::{CUDA, MIXED, WGPU, complete, smollm2, tiny, tokens_together};

/// Every other request has penalties, which depend on the token that is still on the device.
fn request(index: u32, prompt: usize, reply: usize) -> Request {
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.frequency_penalty) = (Some(0.9), (index % 2 == 1).then_some(0.5));
    let mut random = fastrand::Rng::with_seed(index.into());
    // All share their first page.
    let tokens = (0..prompt as u32).map(|at| if at < 16 { 20 + at } else { random.u32(20..300) });
    Request::tokens(tokens)
        .sampling(sampling)
        .seed(index.into())
        .max_tokens(reply)
        .ignore_eos(true)
        .logprobs(2)
        .logits(true)
}

fn plain(builder: EngineBuilder) -> Engine {
    builder.max_num_seqs(1).enable_prefix_caching(false).overlap(false).load().unwrap()
}

type Variant<'a> = (&'a str, &'a dyn Fn(EngineBuilder) -> EngineBuilder);

fn check_quantised_crowd(device: Device, caches: &[KvCacheDtype]) {
    for &cache in caches {
        let swapping: Variant<'_> = ("swap", &|builder| builder.swap_space(0.01).max_num_batched_tokens(40));
        check_crowd(|| tiny(MIXED, device).kv_cache_dtype(cache), 8, &[swapping]);
    }
}

#[test]
fn a_crowd_changes_no_bit_of_quantised_weights_and_cache_on_the_cpu() {
    check_quantised_crowd(Device::Cpu, &[KvCacheDtype::F16, KvCacheDtype::Q8, KvCacheDtype::Q4]);
}

#[test]
fn a_crowd_changes_no_bit_of_quantised_weights_and_cache_on_wgpu() {
    check_quantised_crowd(WGPU, &[KvCacheDtype::Q4]);
}

#[test]
fn a_crowd_changes_no_bit_of_quantised_weights_and_cache_on_cuda() {
    check_quantised_crowd(CUDA, &[KvCacheDtype::Q8]);
}

/// The pool holds four requests at their full length, and admits more while they are short.
fn check_crowd(builder: impl Fn() -> EngineBuilder, requests: u32, variants: &[Variant<'_>]) {
    let requests: Vec<_> = (0..requests).map(|index| request(index, 24, 40)).collect();
    let expected = tokens_together(&plain(builder()), requests.clone());
    for (name, vary) in variants {
        let engine = vary(builder().kv_cache_tokens(4 * 64)).load().unwrap();
        assert!(tokens_together(&engine, requests.clone()) == expected, "{name}");
        let stats = engine.stats();
        assert!(stats.preemptions > 0 && (stats.swapped_in_tokens > 0) == name.contains("swap"), "{name}: {stats:?}");
        assert_eq!((stats.running, stats.waiting, stats.kv_cache_tokens_used), (0, 0, 0), "{name}");
    }
}

#[test]
fn thirty_two_requests_in_a_pool_for_four_change_no_bit_of_smollm2() {
    check_crowd(|| smollm2(Device::Cpu), 32, &[("recomputing", &|b| b), ("swap", &|b| b.swap_space(0.5))]);
}

fn check_every_mechanism(device: Device) {
    let folder = TempDir::new().unwrap();
    let variants: [Variant<'_>; 4] = [
        ("recomputing", &|b| b),
        ("swap in memory with no overlap", &|b| b.swap_space(0.1).overlap(false)),
        ("swap on disk with no cache", &|b| b.swap_dir(folder.path()).enable_prefix_caching(false)),
        ("slai", &|b| b.scheduler(Scheduler::Slai).tbt_deadline(Duration::from_millis(1))),
    ];
    check_crowd(|| tiny("llama", device), 12, &variants);
}

#[test]
fn a_crowded_pool_changes_no_bit_on_the_cpu() {
    check_every_mechanism(Device::Cpu);
}

#[test]
fn a_crowded_pool_changes_no_bit_on_wgpu() {
    check_every_mechanism(WGPU);
}

#[test]
fn a_crowded_pool_changes_no_bit_on_cuda() {
    check_every_mechanism(CUDA);
}

#[test]
fn a_prefix_comes_back_from_the_cache_or_from_swap_unless_it_is_salted_or_scored() {
    let engine = tiny("llama", Device::Cpu).kv_cache_tokens(128).swap_space(0.1).load().unwrap();
    let first = complete(&engine, request(0, 100, 4));
    let cached = |request| {
        let again = complete(&engine, request);
        assert!(again.tokens == first.tokens);
        (again.finish.cached_tokens, again.scored_prompt.len(), engine.stats().swapped_in_tokens)
    };
    assert_eq!(cached(request(0, 100, 4)), (96, 0, 0));
    assert_eq!(cached(request(0, 100, 4).cache_salt("tenant")), (0, 0, 0));
    assert_eq!(cached(request(0, 100, 4)), (96, 0, 80));
    assert_eq!(cached(request(0, 100, 4).prompt_logprobs(0)), (0, 99, 80));
}

#[test]
fn each_choice_is_the_reply_for_its_own_seed_and_the_prompt_is_computed_once() {
    let (engine, alone) = (tiny("llama", Device::Cpu).load().unwrap(), plain(tiny("llama", Device::Cpu)));
    for (choice, reply) in (0..).zip(engine.submit_choices(request(7, 70, 9), 3).unwrap()) {
        assert_eq!(reply.seed(), 7 + choice);
        let reply = reply.complete().unwrap();
        assert!(reply.tokens == complete(&alone, request(7, 70, 9).seed(7 + choice)).tokens);
        assert_eq!(reply.finish.cached_tokens, if choice == 0 { 0 } else { 64 });
    }
}

#[test]
fn progress_rises_by_whole_pages_to_the_whole_prompt() {
    let engine = tiny("llama", Device::Cpu).max_num_batched_tokens(40).load().unwrap();
    let progress = engine.submit(request(0, 100, 2)).unwrap().filter_map(|event| match event.unwrap() {
        Event::Prefill(prefill) => Some((prefill.done, prefill.total)),
        _ => None,
    });
    assert_eq!(progress.collect::<Vec<_>>(), [(32, 100), (64, 100), (100, 100)]);
}

#[test]
fn a_deadline_ends_queued_and_running_replies_and_keeps_their_text() {
    let engine = smollm2(Device::Cpu)
        .kv_cache_tokens(8192)
        .max_num_seqs(1)
        .request_timeout(Duration::from_secs(3))
        .load()
        .unwrap();
    let endless = || Request::text("Once").temperature(0.0).logit_bias((0..17).map(|special| (special, -100.0)));
    let timeouts = [Duration::MAX, Duration::from_millis(1)];
    let [running, queued] = timeouts.map(|timeout| engine.submit(endless().timeout(timeout)).unwrap());
    let [queued, running] = [queued, running].map(|reply| reply.complete().unwrap());
    assert_eq!([queued.finish.reason, running.finish.reason], [FinishReason::Timeout; 2]);
    let ids: Vec<_> = running.tokens.iter().map(|token| token.id).collect();
    assert_eq!((queued.tokens.len(), running.text), (0, engine.detokenize(&ids)));
    assert_eq!(engine.stats().finished(FinishReason::Timeout), 2);
}

#[test]
fn impossible_scheduling_is_refused_by_its_flag() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = || tiny("llama", Device::Cpu);
    let cases = [
        (builder().swap_space(-1.0), "--swap-space is -1"),
        (builder().swap_space(f64::NAN), "--swap-space is NaN"),
        (builder().swap_space(1e-9), "hold a page"),
        (builder().swap_space(1e9), "of memory is free"),
        (builder().swap_dir(file.path()), "cannot make a file in --swap-dir"),
        (builder().swap_dir_space(1.0), "needs --swap-dir"),
        (builder().tbt_deadline(Duration::ZERO), "--tbt-deadline-ms is 0"),
        (builder().admission_window(Duration::MAX), "from 0 to 10000"),
    ];
    for (builder, expected) in cases {
        let error = builder.load().unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidSettings && error.to_string().contains(expected), "{error}");
    }
}
