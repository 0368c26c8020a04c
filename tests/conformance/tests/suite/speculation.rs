//! Speculation changes no bit of any reply, with any drafter and on every backend.

use lockstep::{Completion, Device, Engine, EngineBuilder, ErrorKind, OutputFormat, Request, Sampling, Speculative};
use lockstep_core::{Choice, Draw, Limits, PageId, Pass, Pools, Position, SequenceId, Span, Step, TokenId};
use lockstep_models::{Model, Precision};
use serde::Deserialize;

use crate::{CUDA, SMOLLM2, WGPU, cuda, fixture, gpu, read_fixture, smollm2, tiny, together};

const HEADS: [&str; 2] = ["heads/qwen3_5", "heads/deepseek_v3"];

type Drafter = fn(EngineBuilder) -> EngineBuilder;

/// Each drafter, and between them each kind of state.
const PAIRS: [(&str, Drafter); 7] = [
    ("families/gemma3", |model| model.speculative(Speculative::Ngram)),
    ("llama", |model| model.draft_model(fixture("llama-linear"))),
    ("families/qwen3_5", |model| model.draft_skip_layers([1])),
    (HEADS[0], |model| model.speculative(Speculative::Mtp)),
    (HEADS[1], |model| model.speculative(Speculative::Mtp)),
    ("families/gemma4", |model| model.speculative(Speculative::SkipLayers)),
    ("families/qwen3_5_moe", |model| model.draft_model(fixture("families/qwen3_5"))),
];

/// Random weights guess badly, so most of these leave only a few tokens to choose from.
fn request(index: u32) -> Request {
    let mut penalised = Sampling::default();
    (penalised.frequency_penalty, penalised.top_k) = (Some(0.3), Some(3));
    let request = Request::tokens((0..36 + index).map(|at| 40 + at % 5)).max_tokens(30);
    let narrow = |request: Request| request.logit_bias([(41, 30.0), (42, 30.0)]).ignore_eos(true);
    let request = match index % 5 {
        0 => narrow(request).temperature(0.0).logits(true),
        1 => narrow(request.sampling(penalised)).logprobs(2),
        2 => request.format(OutputFormat::regex("(ab|ac){9}")).logprobs(1),
        3 => request.format(OutputFormat::regex("[ab]*")).min_tokens(4).ignore_eos(true).stop(["abba"]),
        _ => request.temperature(0.8).logits(true),
    };
    request.seed(index.into())
}

/// All at once, and then the first again, which finds its prompt and its reply in the cache.
fn replies(engine: &Engine, count: u32) -> Vec<Completion> {
    let mut replies = together(engine, (0..count).map(request));
    let so_far = (0..36).map(|at| 40 + at % 5).chain(replies[0].tokens.iter().map(|token| token.id));
    let next = Request::tokens(so_far).temperature(0.0).max_tokens(4).logits(true);
    replies.push(engine.submit(next).unwrap().complete().unwrap());
    replies
}

/// Each variant is the draft's length, if it is pinned, and the tokens that the cache holds.
fn check(device: Device, pairs: &[(&str, Drafter)], count: u32, variants: &[(Option<usize>, usize)]) {
    for &(name, drafter) in pairs {
        let expected = replies(&tiny(name, device).enable_prefix_caching(false).load().unwrap(), count);
        for &(length, cache) in variants {
            let builder = drafter(tiny(name, device)).kv_cache_tokens(cache).swap_space(0.01);
            let engine = length.into_iter().fold(builder, EngineBuilder::num_speculative_tokens).load().unwrap();
            let (found, variant) = (replies(&engine, count), format!("{name} with {length:?} in {cache}"));
            for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
                assert!(found.tokens == expected.tokens, "{variant}, request {index}");
                assert_eq!((&found.text, found.finish.reason), (&expected.text, expected.finish.reason), "{variant}");
            }
            assert!(found[count as usize].finish.cached_tokens >= 16, "{variant}");
            let stats = engine.stats();
            let is_mixed = (1..stats.draft_tokens).contains(&stats.accepted_draft_tokens);
            assert!(is_mixed || length.is_none(), "{variant}: {stats:?}");
        }
    }
}

#[test]
fn no_drafter_changes_a_bit_on_the_cpu() {
    check(Device::Cpu, &PAIRS, 10, &[(Some(1), 4096), (Some(4), 128), (Some(32), 4096), (None, 4096)]);
}

#[test]
fn no_drafter_changes_a_bit_on_wgpu() {
    check(WGPU, &PAIRS[..5], 3, &[(Some(3), 1024)]);
}

#[test]
fn no_drafter_changes_a_bit_on_cuda() {
    check(CUDA, &PAIRS[..5], 3, &[(Some(3), 1024)]);
}

#[test]
fn a_model_that_drafts_for_itself_is_always_right_even_when_it_samples() {
    let engine = tiny("llama", Device::Cpu).draft_model(fixture("llama")).num_speculative_tokens(5).load().unwrap();
    engine.submit(request(4).ignore_eos(true)).unwrap().complete().unwrap();
    let stats = engine.stats();
    assert!(stats.draft_tokens >= 20 && stats.accepted_draft_tokens == stats.draft_tokens, "{stats:?}");
}

#[test]
fn ngram_guesses_most_of_what_smollm2_copies() {
    let prompt = "red, green, blue, black, white, pink, grey; ".repeat(3);
    let ask = |engine: &Engine| {
        let request = Request::text(prompt.trim_end()).temperature(0.0).max_tokens(28).logprobs(1);
        engine.submit(request).unwrap().complete().unwrap()
    };
    let guessing = smollm2(Device::Cpu).speculative(Speculative::Ngram).num_speculative_tokens(8).load().unwrap();
    assert!(ask(&guessing) == ask(&smollm2(Device::Cpu).load().unwrap()));
    assert!(guessing.stats().accepted_draft_tokens >= 20, "{:?}", guessing.stats());
}

#[derive(Deserialize)]
struct Guesses {
    tokens: Vec<TokenId>,
    guesses: Vec<TokenId>,
    logprobs: Vec<Vec<f32>>,
}

/// The model runs all but the last token, in two chunks, and the head then goes on by itself.
fn check_heads(device: &dyn lockstep_core::Device, bound: f32) {
    for name in HEADS {
        let Guesses { tokens, guesses, logprobs } = read_fixture(name);
        let (known, all) = (tokens.len() - 1, [tokens, guesses].concat());
        let step = |pass, start: usize, end: usize| {
            let span = Span {
                sequence: SequenceId(0),
                start: Position(start as u32),
                tokens: all[start..end].into(),
                draft: (pass == Pass::Draft).into(),
                pages: (0..end.div_ceil(16) as u32).map(PageId).collect(),
                draws: [Draw { logits: true, ..Choice::Greedy.into() }].into(),
                ..Span::default()
            };
            Step { spans: vec![span], pass, part: None }
        };
        let drafts = (known..known + logprobs.len()).map(|at| step(Pass::Draft, at, at + 1));
        let steps: Vec<_> = [step(Pass::Main, 0, 7), step(Pass::Main, 7, known)].into_iter().chain(drafts).collect();
        let graph = Model::open_parts(
            &fixture(name),
            Precision::default(),
            lockstep_models::Parts { head: true, tower: false },
        )
        .unwrap()
        .graph;
        let limits = Limits { step_tokens: 32, step_draws: 1, context: 32, pages: Pools::full(2) };
        let outcomes = lockstep_conformance::run(device, &graph, limits, &steps).unwrap().concat();
        for (outcome, expected) in outcomes.into_iter().skip(2).zip(logprobs) {
            let logits = outcome.unwrap().logits.unwrap();
            let total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            let errors = logits.iter().zip(&expected).map(|(logit, expected)| (logit - total - expected).abs());
            let mean = errors.sum::<f32>() / expected.len() as f32;
            println!("{name} on {}: mean error {mean:.5}", device.name());
            assert!(mean <= bound, "{name}: mean error {mean}");
        }
    }
}

#[test]
fn heads_agree_with_pytorch_on_the_cpu() {
    check_heads(&lockstep_cpu::Cpu::default(), 0.01);
}

#[test]
fn heads_agree_with_pytorch_on_wgpu() {
    check_heads(&gpu(), 0.01);
}

#[test]
fn heads_agree_with_pytorch_on_cuda() {
    check_heads(&cuda(), 0.03);
}

#[test]
fn a_drafter_that_cannot_work_is_refused_by_name() {
    let llama = || tiny("llama", Device::Cpu);
    let cases = [
        (llama().draft_model(SMOLLM2), ErrorKind::InvalidSettings, "has another vocabulary"),
        (llama().speculative(Speculative::Mtp), ErrorKind::Model, "no head"),
        (tiny("families/qwen3_5", Device::Cpu).speculative(Speculative::Mtp), ErrorKind::Model, "no head"),
        (llama().speculative(Speculative::Draft), ErrorKind::InvalidSettings, "needs --draft-model"),
        (llama().draft_skip_layers([9]), ErrorKind::InvalidSettings, "--draft-skip-layers has 9"),
        (llama().num_speculative_tokens(3), ErrorKind::InvalidSettings, "needs --speculative"),
    ];
    for (builder, kind, expected) in cases {
        let error = builder.load().unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(expected), "{error:?}");
    }
}
