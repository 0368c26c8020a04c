//! What a caller of the library sees.

use std::fs;

use lockstep::{Completion, Device, Engine, ErrorKind, Event, FinishReason, Message, Request, Sampling};
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::{CUDA, WGPU, complete, fixture, smollm2, tiny, together};

const EOS: u32 = 1;

fn engine() -> Engine {
    tiny("llama", Device::Cpu).load().unwrap()
}

fn ids(completion: &Completion) -> Vec<u32> {
    completion.tokens.iter().map(|token| token.id).collect()
}

fn fox() -> Request {
    Request::text("The quick brown").temperature(0.0).max_tokens(20)
}

pub fn copy_of_llama() -> TempDir {
    let folder = TempDir::new().unwrap();
    for file in fs::read_dir(fixture("llama")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

#[test]
fn a_stop_string_never_leaks_and_held_text_comes_out_at_the_end() {
    let engine = smollm2(Device::Cpu).load().unwrap();
    let counting = || Request::text("1, 2, 3, 4, 5, 6, 7,").temperature(0.0).max_tokens(32);
    let stopped = complete(&engine, counting().stop(["10, 11, 12"]));
    assert_eq!((stopped.text.as_str(), stopped.finish.reason), (" 8, 9, ", FinishReason::Stop));
    let cut = complete(&engine, counting().stop(["10, 11, 12"]).max_tokens(10));
    assert_eq!((cut.text.as_str(), cut.finish.reason), (" 8, 9, 10,", FinishReason::Length));
    assert_eq!(complete(&engine, counting().stop([","]).min_tokens(6)).text, " 8, 9, 10");
}

#[test]
fn end_of_sequence_stops_unless_it_is_too_early_or_ignored() {
    let engine = engine();
    let eager = || fox().logit_bias([(EOS, 100.0)]);
    let stopped = complete(&engine, eager());
    assert_eq!((ids(&stopped), stopped.text, stopped.finish.reason), (vec![EOS], String::new(), FinishReason::Stop));
    let free = ids(&complete(&engine, fox()));
    assert_eq!(ids(&complete(&engine, eager().min_tokens(5))), [&free[..5], &[EOS]].concat());
    assert_eq!(ids(&complete(&engine, eager().ignore_eos(true))), [EOS; 20]);
    assert_eq!(ids(&complete(&engine, fox().stop_token_ids([free[2]]).ignore_eos(true))), free[..3]);
}

#[test]
fn logprobs_come_from_the_raw_logits() {
    let token =
        complete(&engine(), fox().logit_bias([(9, 100.0)]).temperature(0.3).logprobs(3).logits(true)).tokens.remove(0);
    let logits = token.logits.unwrap();
    let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln() as f32;
    assert_eq!((token.id, logits.len(), token.top_logprobs.len()), (9, 301, 3));
    for (id, logprob) in token.top_logprobs.into_iter().chain([(9, token.logprob.unwrap())]) {
        assert!((logprob - (logits[id as usize] - log_total)).abs() < 1e-5);
    }
}

#[test]
fn a_reported_seed_repeats_the_reply() {
    let engine = engine();
    let warm = || fox().temperature(1.0).ignore_eos(true);
    let first = engine.submit(warm()).unwrap();
    let seed = first.seed();
    let first = first.complete().unwrap();
    assert_eq!(complete(&engine, warm().seed(seed)), first);
    assert_ne!(complete(&engine, warm().seed(seed + 1)), first);
}

#[test]
fn sampling_falls_back_on_the_engine_and_then_the_checkpoint() {
    let folder = copy_of_llama();
    fs::write(folder.path().join("generation_config.json"), r#"{"temperature": 50, "top_p": 0.5}"#).unwrap();
    let mut sampling = Sampling::default();
    sampling.top_p = Some(0.9);
    let hot = Engine::builder(folder.path()).device(Device::Cpu).default_sampling(sampling).load().unwrap();
    let (plain, unset) = (engine(), || Request::text("The quick brown").seed(1).max_tokens(20));
    assert_eq!(complete(&hot, unset()), complete(&plain, unset().temperature(50.0).sampling(sampling)));
    assert_eq!(complete(&hot, unset().temperature(0.0)), complete(&plain, fox()));
}

#[test]
fn a_bad_request_names_its_field() {
    let engine = engine();
    let cases = [
        (Request::text(""), "prompt"),
        (Request::tokens([]), "prompt"),
        (Request::tokens([301]), "prompt"),
        (Request::chat([]), "messages"),
        (fox().temperature(f32::NAN), "temperature"),
        (fox().temperature(-1.0), "temperature"),
        (fox().logit_bias([(301, 1.0)]), "logit_bias"),
        (fox().logit_bias([(3, 101.0)]), "logit_bias"),
        (fox().min_tokens(21), "min_tokens"),
        (fox().stop([""]), "stop"),
        (fox().stop_token_ids([999]), "stop_token_ids"),
        (fox().logprobs(21), "logprobs"),
    ];
    for (request, field) in cases {
        let error = engine.submit(request).unwrap_err();
        assert_eq!((error.kind(), error.field()), (ErrorKind::InvalidRequest, Some(field)), "{error}");
    }
    let error = engine.submit(Request::tokens(vec![5; 1500])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ContextLengthExceeded);
    assert!(error.to_string().contains("1500") && error.to_string().contains("1024"), "{error}");
    let huge = engine.submit(Request::chat([Message::user("a ".repeat(5_000_000))])).unwrap_err();
    assert_eq!((huge.kind(), huge.field()), (ErrorKind::ContextLengthExceeded, Some("messages")));
}

/// An encoder takes all that is waiting, so its batches show what arrived at once.
#[test]
fn requests_that_are_submitted_together_share_their_first_step() {
    let engine = tiny("encoders/t5", Device::Cpu).encoder_batch_tokens(512).max_num_seqs(64).load().unwrap();
    let request = |index: u32| Request::tokens([5, 6 + index]).seed(index.into()).max_tokens(2).logits(true);
    let replies = together(&engine, (0..64).map(request));
    assert_eq!((engine.stats().encoder_batches, engine.stats().encoded_inputs), (1, 64));
    assert!((0..).zip(replies).all(|(index, reply)| reply.tokens == complete(&engine, request(index)).tokens));
}

#[test]
fn one_refusal_among_several_requests_queues_none() {
    let engine = tiny("llama", Device::Cpu).max_num_seqs(1).max_queued_requests(2).load().unwrap();
    let cases = [
        (vec![fox(), fox().temperature(-1.0)], "temperature", "in requests[1], "),
        (vec![fox(), fox(), Request::text_batch(["a", "b"])], "prompt", "in requests[2], "),
    ];
    for (requests, field, expected) in cases {
        let error = engine.submit_all(requests).unwrap_err();
        assert!(error.field() == Some(field) && error.to_string().contains(expected), "{error}");
    }
    assert!(engine.submit_all(std::iter::repeat(fox())).unwrap_err().to_string().contains("over 2048 requests"));
    assert!(engine.submit_all([]).unwrap().is_empty());
    let batch = engine.submit_choices(Request::token_batch([vec![5], vec![], vec![6]]), 1).unwrap_err();
    assert!(batch.to_string().starts_with("in prompt[1], "), "{batch}");

    // More than the queue's room, which only an empty queue takes.
    let replies = together(&engine, vec![fox(); 5]);
    assert_eq!(engine.stats().generated_tokens, replies.iter().map(|reply| reply.tokens.len() as u64).sum::<u64>());
}

#[test]
fn cancelled_and_dropped_replies_free_their_place() {
    let engine = smollm2(Device::Cpu).max_num_seqs(1).load().unwrap();
    let endless = || engine.submit(Request::text("Once").ignore_eos(true)).unwrap();
    let (mut running, queued, dropped) = (endless(), endless(), endless());
    assert!(running.any(|event| matches!(event, Ok(Event::Token(_)))));
    drop(dropped);
    for reply in [&queued, &running] {
        reply.canceller().cancel();
    }
    let [running, queued] = [running, queued].map(|reply| reply.complete().unwrap().finish);
    assert_eq!(
        (running.reason, queued.reason, queued.completion_tokens),
        (FinishReason::Cancelled, FinishReason::Cancelled, 0)
    );
    complete(&engine, Request::text("Once").max_tokens(1));
    let stats = engine.stats();
    assert_eq!((stats.running, stats.waiting, stats.kv_cache_tokens_used), (0, 0, 0));
}

/// The untied checkpoint, with a NaN in one token's embedding.
fn check_nan_stays_in_its_request(device: Device) {
    const CURSED: u32 = 7;
    let folder = copy_of_llama();
    for file in ["config.json", "model.safetensors"] {
        fs::copy(fixture("llama-yarn-biased").join(file), folder.path().join(file)).unwrap();
    }
    let path = folder.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let (header, metadata) = SafeTensors::read_metadata(&bytes).unwrap();
    let table = metadata.info("model.embed_tokens.weight").unwrap();
    bytes[8 + header + table.data_offsets.0 + CURSED as usize * table.shape[1] * 4..][..4]
        .copy_from_slice(&f32::NAN.to_le_bytes());
    fs::write(&path, bytes).unwrap();

    let engine = Engine::builder(folder.path()).device(device).kv_cache_tokens(128).load().unwrap();
    let sound = || fox().logit_bias([(CURSED, -100.0)]).logits(true);
    let expected = complete(&engine, sound());
    let [beside, cursed] = engine.submit_all([sound(), Request::tokens([CURSED; 70])]).unwrap().try_into().unwrap();
    assert_eq!(cursed.complete().unwrap_err().kind(), ErrorKind::NotFinite);
    assert!(beside.complete().unwrap() == expected && complete(&engine, sound()) == expected);
}

#[test]
fn a_nan_fails_only_its_own_request_on_the_cpu() {
    check_nan_stays_in_its_request(Device::Cpu);
}

#[test]
fn a_nan_fails_only_its_own_request_on_wgpu() {
    check_nan_stays_in_its_request(WGPU);
}

#[test]
fn a_nan_fails_only_its_own_request_on_cuda() {
    check_nan_stays_in_its_request(CUDA);
}

#[test]
fn auto_never_takes_a_software_driver_and_an_absent_device_is_named() {
    assert!(!tiny("llama", Device::Auto).load().unwrap().info().device.software);
    let error = tiny("llama", Device::Wgpu(99)).load().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(error.to_string().contains("no device wgpu:99"), "{error}");
}
