//! Beam search gives transformers' results, and the same ones under any load.

use lockstep::{Device, Engine, EngineBuilder, FinishReason, OutputFormat, Reply, Request, Sampling, Speculative};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    CUDA, WGPU, complete,
    encoders::{Source, USUAL, cases},
    fixture, tiny,
};

#[derive(Deserialize)]
struct Search {
    num_beams: usize,
    length_penalty: f32,
    early_stopping: Value,
}

impl Search {
    fn apply(&self, request: Request) -> Request {
        let stopping = self.early_stopping.to_string().trim_matches('"').parse().unwrap();
        request.num_beams(self.num_beams).length_penalty(self.length_penalty).early_stopping(stopping)
    }
}

#[derive(Deserialize)]
struct Case {
    model: String,
    #[serde(flatten)]
    source: Option<Source>,
    prompt_ids: Option<Vec<u32>>,
    #[serde(flatten)]
    search: Search,
    max_tokens: usize,
    min_tokens: usize,
    repetition_penalty: f32,
    stop_token_ids: Vec<u32>,
    outputs: Vec<Vec<u32>>,
}

impl Case {
    fn submit(&self, engine: &Engine) -> Vec<Reply> {
        let request =
            self.source.as_ref().map_or_else(|| Request::tokens(self.prompt_ids.clone().unwrap()), Source::request);
        let mut sampling = Sampling::default();
        sampling.repetition_penalty = Some(self.repetition_penalty);
        let request = request.sampling(sampling).max_tokens(self.max_tokens).min_tokens(self.min_tokens);
        engine
            .submit_choices(
                self.search.apply(request.stop_token_ids(self.stop_token_ids.clone())),
                self.search.num_beams,
            )
            .unwrap()
    }
}

fn ids(replies: Vec<Reply>) -> Vec<Vec<u32>> {
    replies.into_iter().map(|reply| reply.complete().unwrap().tokens.iter().map(|token| token.id).collect()).collect()
}

/// All of a model's searches run at once.
fn check(device: Device, only: &[&str], settings: fn(EngineBuilder) -> EngineBuilder) {
    let all = cases::<Case>("beams");
    for cases in
        all.chunk_by(|a, b| a.model == b.model).filter(|cases| only.is_empty() || only.contains(&&*cases[0].model))
    {
        let engine = settings(tiny(&cases[0].model, device).encoder_batch_tokens(512)).load().unwrap();
        let started: Vec<_> = cases.iter().map(|case| case.submit(&engine)).collect();
        for (index, (replies, case)) in started.into_iter().zip(cases).enumerate() {
            assert_eq!(ids(replies), case.outputs, "{}, case {index}", case.model);
        }
        assert_eq!(engine.stats().kv_cache_tokens_used, 0);
    }
}

#[test]
fn every_result_is_transformers_on_the_cpu_however_little_room_there_is() {
    check(Device::Cpu, &[], |model| model);
    check(Device::Cpu, &[], |model| model.kv_cache_tokens(112).max_num_batched_tokens(9).swap_space(0.01));
    check(Device::Cpu, &[], |model| model.max_num_seqs(1).enable_prefix_caching(false));
}

/// These devices must be exact, since the rounding of bf16 could rank two beams the other way.
#[test]
fn every_result_is_transformers_on_wgpu() {
    check(WGPU, &["families/qwen3_5", "encoders/t5"], |model| model.exact(true));
}

#[test]
fn every_result_is_transformers_on_cuda() {
    check(CUDA, &["families/qwen3_5", "encoders/t5"], |model| model.exact(true));
}

#[test]
fn flan_t5_agrees_with_transformers() {
    #[derive(Deserialize)]
    struct Case {
        prompt: String,
        #[serde(flatten)]
        search: Search,
        output_ids: Vec<u32>,
        output_logprobs: Vec<f32>,
        text: String,
    }
    let engine = Engine::builder("google/flan-t5-small").device(Device::Cpu).load().unwrap();
    for case in cases::<Case>("encoders/flan-t5") {
        let reply = complete(&engine, case.search.apply(Request::text(&case.prompt)).max_tokens(32).logprobs(0));
        assert_eq!((reply.text, reply.tokens.iter().map(|token| token.id).collect()), (case.text, case.output_ids));
        let errors = reply
            .tokens
            .iter()
            .zip(case.output_logprobs)
            .map(|(token, expected)| (token.logprob.unwrap() - expected).abs());
        let mean = errors.sum::<f32>() / reply.tokens.len() as f32;
        println!("Flan-T5: mean error {mean:.5}");
        assert!(mean <= USUAL.mean_error, "{mean}");
    }

    // A form that allows the free reply must leave it as it is.
    let ask = || Request::text("Translate to German: The house is small.").max_tokens(32);
    let free = complete(&engine, ask());
    let held = complete(&engine, ask().format(OutputFormat::choice(["Nein.", &free.text])));
    assert_eq!((&held.text, held.tokens[0].id), (&free.text, free.tokens[0].id));
    let braces = engine.submit(ask().format(OutputFormat::regex(r"a\{"))).and_then(Reply::complete).unwrap_err();
    assert!(braces.to_string().contains("no token for a character"), "{braces}");
}

fn search() -> Request {
    Request::tokens(20..55).num_beams(4).max_tokens(20).ignore_eos(true).logprobs(2)
}

#[test]
fn searches_with_different_adapters_share_steps_with_ordinary_requests() {
    let base = tiny("llama", Device::Cpu).max_loras(2).load().unwrap();
    let [all, some] =
        ["llama_all", "llama_some"].map(|name| base.with_adapter(fixture("adapters").join(name)).unwrap());
    let requests = [
        (&all, search()),
        (&base, Request::tokens(20..55).seed(1).max_tokens(30)),
        (&some, search()),
        (&base, search()),
    ];
    let alone = requests.clone().map(|(engine, request)| complete(engine, request).tokens);
    let together =
        requests.map(|(engine, request)| engine.submit(request).unwrap()).map(|reply| reply.complete().unwrap().tokens);
    assert!(together == alone && alone[0] != alone[2] && alone[0] != alone[3]);
}

#[test]
fn a_stop_string_ends_a_beam() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let free = complete(&engine, search());
    let stop =
        free.tokens[3..].iter().map(|token| engine.detokenize(&[token.id])).find(|text| text.is_ascii()).unwrap();
    let replies = engine.submit_choices(search().stop([&stop]).length_penalty(0.0), 4).unwrap();
    let replies: Vec<_> = replies.into_iter().map(|reply| reply.complete().unwrap()).collect();
    assert!(replies.iter().all(|reply| !reply.text.contains(&stop)));
    // Had the search gone on past it, no result would have been short enough to come first.
    assert!(replies[0].finish.reason == FinishReason::Stop && replies[0].tokens.len() < 20, "{replies:?}");
}

#[test]
fn what_does_not_go_with_a_search_is_refused_by_name() {
    let engine = tiny("llama", Device::Cpu).load().unwrap();
    let guessing = tiny("llama", Device::Cpu).speculative(Speculative::Ngram).load().unwrap();
    let cases = [
        (engine.submit(search().num_beams(33)).err(), "from 1 to 32"),
        (engine.submit(search().num_beams(0)).err(), "from 1 to 32"),
        (engine.submit(search().length_penalty(f32::NAN)).err(), "length_penalty"),
        (engine.submit(search().temperature(0.7)).err(), "does not sample"),
        (engine.submit(search().format(OutputFormat::json_object())).err(), "a format"),
        (engine.submit(search().logits(true)).err(), "no logits"),
        (engine.submit_choices(search(), 5).err(), "only 4 results"),
        (engine.replay(search(), &[5]).err(), "one pass"),
        (guessing.submit(search()).err(), "speculation"),
    ];
    for (error, expected) in cases {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(expected)), "{expected}: {error:?}");
    }
}
