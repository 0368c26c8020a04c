//! Promise 3: every exact device gives the same bits.
//!
//! The hashes here pin version 1 of the arithmetic. If one changes, so do users' receipts.

use std::ops::ControlFlow;

use lockstep::{Device, KvCacheDtype, Message, OutputFormat, Request, Sampling};
use lockstep_conformance::{
    Subject, backends,
    replay::{Replay, Settings},
};

use crate::{CUDA, MIXED, SMOLLM2, WGPU, complete, fixture, tiny};

const BUILT_IN_HASH: &str = "8d6fa4d1c5493e12";
const MIXED_HASH: &str = "b283cb3e880f0a00";
const MIXED_FINGERPRINT: &str = "exact1_46ee817d1739b907e4dcc6f87874eb9b";
const SMOLLM2_HASH: &str = "31c66228c52e1f72";

fn check(subject: Subject, settings: Settings, devices: &[&str], hash: &str) {
    let replay = Replay::record(subject, settings).unwrap();
    for device in devices {
        let target = backends::named(device, true).unwrap();
        let results = replay.check(&*target.device, target.arithmetic, |what| println!("{what}"));
        for plan in &results {
            assert!(plan.mismatch.is_none(), "{device}, {}: {}", plan.name, plan.mismatch.as_ref().unwrap());
        }
        assert_eq!((results.len() as u64, &*results[0].hash), (1 + settings.plans, hash));
    }
}

fn check_small_models(devices: &[&str], plans: u64) {
    check(Subject::built_in().unwrap(), Settings { tokens: None, seed: 0, plans }, devices, BUILT_IN_HASH);
    let mixed = Subject::open(&fixture(MIXED), |_| ControlFlow::Continue(())).unwrap();
    check(mixed, Settings { tokens: None, seed: 0, plans }, devices, MIXED_HASH);
}

fn check_smollm2(device: &str, plans: u64) {
    let subject = Subject::open(SMOLLM2.as_ref(), |_| ControlFlow::Continue(())).unwrap();
    check(subject, Settings { tokens: Some(18), seed: 0, plans }, &[device], SMOLLM2_HASH);
}

#[test]
fn the_pinned_hashes_on_the_cpu() {
    check_small_models(&["cpu"], 200);
    check_small_models(&["cpu:portable", "cpu:reference"], 1);
    check_smollm2("cpu", 2);
}

#[test]
fn the_small_models_pinned_hashes_on_wgpu() {
    check_small_models(&["wgpu"], 1);
}

#[test]
fn the_small_models_pinned_hashes_on_cuda() {
    check_small_models(&["cuda"], 1);
}

#[test]
fn smollm2s_pinned_hash_on_wgpu() {
    check_smollm2("wgpu", 1);
}

#[test]
fn smollm2s_pinned_hash_on_cuda() {
    check_smollm2("cuda", 0);
}

fn sampled(request: Request) -> Request {
    let mut sampling = Sampling::default();
    (sampling.temperature, sampling.top_p, sampling.top_k) = (Some(1.3), Some(0.9), Some(60));
    (sampling.repetition_penalty, sampling.frequency_penalty) = (Some(1.2), Some(0.3));
    request.sampling(sampling).seed(7).max_tokens(12).min_tokens(8).logprobs(3).logits(true)
}

fn requests() -> [Request; 3] {
    let chat = Request::chat([Message::user("Name a colour")]);
    let digits = OutputFormat::regex("[0-9]{40}");
    [Request::text("The sea was").logit_bias([(9, 2.5)]), chat.clone().format(digits), chat].map(sampled)
}

/// The device has other limits, and so other plans.
fn check_replies(device: Device) {
    let [cpu, other] = [(Device::Cpu, 512), (device, 5)].map(|(device, tokens)| {
        let builder = tiny(MIXED, device).kv_cache_dtype(KvCacheDtype::Q8);
        builder.exact(true).max_num_batched_tokens(tokens).load().unwrap()
    });
    assert_eq!([&cpu, &other].map(|engine| engine.info().fingerprint.as_deref()), [Some(MIXED_FINGERPRINT); 2]);
    for request in requests() {
        let expected = complete(&cpu, request.clone());
        assert_eq!(complete(&other, request.clone()).tokens, expected.tokens);

        let ids: Vec<_> = expected.tokens.iter().map(|token| token.id).collect();
        let replay = other.replay(request, &ids).unwrap();
        assert_eq!((replay.text(), replay.is_whole()), (&*expected.text, true));
        assert_eq!(replay.map(Result::unwrap).collect::<Vec<_>>(), expected.tokens);
    }
}

#[test]
fn sampled_replies_and_their_replays_are_the_cpus_on_wgpu() {
    check_replies(WGPU);
}

#[test]
fn sampled_replies_and_their_replays_are_the_cpus_on_cuda() {
    check_replies(CUDA);
}

#[test]
fn a_replay_is_one_pass_and_shows_where_a_reply_went_astray() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    for request in requests() {
        let ids: Vec<_> = complete(&engine, request.clone()).tokens.iter().map(|token| token.id).collect();
        for wrong in [ids[4] + 1, u32::MAX] {
            let altered = [&ids[..4], &[wrong], &ids[5..]].concat();
            let generated = engine.stats().generated_tokens;
            let chosen: Vec<_> =
                engine.replay(request.clone(), &altered).unwrap().map(|token| token.unwrap().id).collect();
            assert_eq!(chosen[..5], ids[..5]);
            assert!(engine.stats().generated_tokens <= generated + 2);
        }
        assert_eq!(engine.replay(request.clone(), &ids.repeat(2)).unwrap().count(), 12);
        assert_eq!(engine.replay(request, &[]).unwrap_err().field(), Some("reply"));
    }
}
