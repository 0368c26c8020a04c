//! Encoder-decoders and embedding models, and the conformance of every model that has an encoder.

use std::ops::ControlFlow;

use lockstep::{Device, Engine, EngineBuilder, ErrorKind, KvCacheDtype, Quantization, Request, Speculative};
use lockstep_conformance::{
    Bound, Subject, backends,
    replay::{Replay, Settings},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{CUDA, WGPU, complete, fixture, read_fixture, tiny};

pub const USUAL: Bound = Bound { mean_error: 0.01 };
pub const IN_BF16: Bound = Bound { mean_error: 0.03 };
const PAIRS: [&str; 4] = ["t5_gated", "m2m_100", "t5", "nllb"];

#[derive(Deserialize)]
struct Cases<T> {
    cases: Vec<T>,
}

pub fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    let cases = read_fixture::<Cases<T>>(name).cases;
    assert!(!cases.is_empty());
    cases
}

pub fn model(name: &str, device: Device) -> EngineBuilder {
    tiny(&format!("encoders/{name}"), device).encoder_batch_tokens(512)
}

/// transformers' greedy reply.
#[derive(Deserialize)]
pub struct Answer {
    pub prompt_ids: Vec<u32>,
    pub output_ids: Vec<u32>,
    output_logprobs: Vec<f32>,
    margins: Vec<f32>,
}

impl Answer {
    /// Its tokens are forced, so that one near-tie does not hide the rest. Returns whether there was none.
    pub fn check(&self, engine: &Engine, request: Request, bound: Bound) -> bool {
        let name = &engine.info().model;
        assert_eq!(engine.prompt_tokens(request.clone()).unwrap(), self.prompt_ids, "{name}");
        let chosen = engine.replay(request.temperature(0.0).logprobs(0), &self.output_ids).unwrap();
        let chosen: Vec<_> = chosen.map(Result::unwrap).collect();
        assert_eq!(chosen.len(), self.output_ids.len(), "{name}");
        let errors =
            chosen.iter().zip(&self.output_logprobs).map(|(token, expected)| (token.logprob.unwrap() - expected).abs());
        let mean = errors.sum::<f32>() / chosen.len() as f32;
        println!("{name} on {}: mean error {mean:.5}", engine.info().device.device);
        assert!(mean <= bound.mean_error, "{name}: mean error {mean}");
        let mut flips = (0..chosen.len()).filter(|&at| chosen[at].id != self.output_ids[at]);
        assert!(flips.clone().all(|at| self.margins[at] <= bound.near_tie()), "{name}: {chosen:?}");
        flips.next().is_none()
    }
}

#[derive(Deserialize)]
pub struct Source {
    prompt: String,
    src_lang: Option<String>,
    tgt_lang: Option<String>,
}

impl Source {
    pub fn request(&self) -> Request {
        let request = self.src_lang.iter().fold(Request::text(&self.prompt), Request::src_lang);
        self.tgt_lang.iter().fold(request, Request::tgt_lang)
    }
}

#[derive(Deserialize)]
struct Translation {
    #[serde(flatten)]
    source: Source,
    #[serde(flatten)]
    answer: Answer,
    text: String,
}

fn check_translations(engine: &Engine, cases: &[Translation], bound: Bound) {
    for Translation { source, answer, text } in cases {
        if answer.check(engine, source.request(), bound) {
            let reply = complete(engine, source.request().max_tokens(24));
            assert_eq!((&reply.text, reply.finish.prompt_tokens), (text, answer.prompt_ids.len()));
        }
    }
}

#[test]
fn encoder_decoders_agree_with_transformers_and_peft_on_the_cpu() {
    for name in PAIRS {
        check_translations(&model(name, Device::Cpu).load().unwrap(), &cases(&format!("encoders/{name}")), USUAL);
    }
    let adapted = model("t5", Device::Cpu).max_loras(1).load().unwrap().with_adapter(fixture("adapters/t5")).unwrap();
    check_translations(&adapted, &cases("adapters/t5"), USUAL);
}

#[derive(Deserialize)]
struct Embedded {
    text: String,
    ids: Vec<u32>,
    embedding: Vec<f32>,
}

fn embed(engine: &Engine, request: Request) -> Vec<Vec<f32>> {
    engine.embed(request).unwrap().into_iter().map(|reply| reply.complete().unwrap().embedding).collect()
}

/// The error's length, as a share of the embedding's, is within the bound. Batch mates change no bit.
fn check_embeddings(engine: &Engine, name: &str, bound: Bound) {
    let cases = cases::<Embedded>(&format!("encoders/{name}"));
    let whole = Request::text_batch(cases.iter().map(|case| &case.text));
    assert_eq!(engine.embed(whole.clone()).unwrap_err().kind(), ErrorKind::ContextLengthExceeded);
    let replies = engine.embed(whole.truncate_prompt_tokens(usize::MAX)).unwrap();
    assert!(replies.iter().map(|reply| reply.prompt()).eq(cases.iter().map(|case| &case.ids[..])));
    let found: Vec<_> = replies.into_iter().map(|reply| reply.complete().unwrap().embedding).collect();
    for (found, Embedded { embedding, .. }) in found.iter().zip(&cases) {
        let squares = found.iter().zip(embedding).map(|(found, expected)| (found - expected).powi(2));
        let error = (squares.sum::<f32>() / embedding.iter().map(|x| x * x).sum::<f32>()).sqrt();
        println!("{name} on {}: error {error:.5}", engine.info().device.device);
        assert!(found.len() == embedding.len() && error <= bound.mean_error, "{name}: {error}");
    }
    assert_eq!(embed(engine, Request::tokens(cases[1].ids.clone())), found[1..2]);
}

#[test]
fn embeddings_agree_with_sentence_transformers_on_the_cpu() {
    for name in ["bert", "bert_cls"] {
        check_embeddings(&model(name, Device::Cpu).load().unwrap(), name, USUAL);
    }
    let minilm = Engine::builder("sentence-transformers/all-MiniLM-L6-v2").device(Device::Cpu).load().unwrap();
    check_embeddings(&minilm, "minilm", USUAL);
}

/// The long source only, since these devices may be only software.
fn check_answers(device: Device, bound: Bound) {
    for name in &PAIRS[..2] {
        check_translations(&model(name, device).load().unwrap(), &cases(&format!("encoders/{name}"))[3..], bound);
    }
    check_embeddings(&model("bert", device).load().unwrap(), "bert", bound);
}

#[test]
fn each_agrees_with_its_library_on_wgpu() {
    check_answers(WGPU, USUAL);
}

#[test]
fn each_agrees_with_its_library_on_cuda() {
    check_answers(CUDA, IN_BF16);
}

fn check_conformance(devices: &[&str], exact: &[bool], plans: u64) {
    for name in ["t5_gated", "m2m_100", "idefics3", "qwen3_5", "bert"] {
        let subject = Subject::open(&fixture(&format!("encoders/{name}")), |_| ControlFlow::Continue(())).unwrap();
        let replay = Replay::record(subject, Settings { tokens: Some(20), seed: 0, plans }).unwrap();
        for target in
            devices.iter().flat_map(|device| exact.iter().map(|&exact| backends::named(device, exact).unwrap()))
        {
            let results = replay.check(&*target.device, target.arithmetic, |what| println!("{name}: {what}"));
            assert!(results.iter().all(|plan| plan.mismatch.is_none()), "{name} on {}: {results:#?}", target.id);
            assert!(results.iter().any(|plan| plan.name == "paused" && plan.steps > 5));
        }
    }
}

#[test]
fn each_has_the_same_bits_with_any_kernels_of_the_cpu() {
    check_conformance(&["cpu", "cpu:portable", "cpu:reference"], &[true], 2);
}

#[test]
fn each_conforms_and_has_the_cpus_bits_on_wgpu() {
    check_conformance(&["wgpu"], &[false, true], 0);
}

#[test]
fn each_conforms_and_has_the_cpus_bits_on_cuda() {
    check_conformance(&["cuda"], &[false, true], 0);
}

#[test]
fn chunks_preemption_and_swap_change_no_bit_and_a_source_is_encoded_once() {
    let source = |index: u32| (0..20 + 5 * index).map(|at| 5 + at * (index + 1) % 90).collect();
    let request =
        Request::token_batch((0..4).map(source)).temperature(1.0).seed(3).max_tokens(40).ignore_eos(true).logits(true);
    let choices = |engine: &Engine| -> Vec<_> {
        let replies = engine.submit_choices(request.clone(), 2).unwrap();
        replies.into_iter().map(|reply| reply.complete().unwrap().tokens).collect()
    };
    let rounded = |builder: EngineBuilder| builder.quantization(Quantization::Q8_0).kv_cache_dtype(KvCacheDtype::Q8);
    for precision in [|builder| builder, rounded] {
        let t5 = || precision(model("t5_gated", Device::Cpu));
        let expected = choices(&t5().max_num_seqs(1).enable_prefix_caching(false).load().unwrap());
        for (chunk, swap) in [(7, 0.0), (64, 0.01)] {
            let engine = t5().kv_cache_tokens(144).max_num_batched_tokens(chunk).swap_space(swap).load().unwrap();
            assert!(choices(&engine) == expected);
            assert!(engine.stats().preemptions > 0 && engine.stats().encoded_inputs == 4, "{:?}", engine.stats());
        }
    }
}

#[test]
fn what_a_kind_of_model_has_no_use_for_is_refused_by_name() {
    let [t5, nllb, bert] = ["t5", "nllb", "bert"].map(|name| model(name, Device::Cpu).load().unwrap());
    let (llama, text) = (tiny("llama", Device::Cpu).load().unwrap(), || Request::text("The sea"));
    let cases = [
        (nllb.submit(text()).err(), "needs tgt_lang"),
        (nllb.submit(text().tgt_lang("French")).err(), "no language \"French\""),
        (nllb.submit(text().tgt_lang("fra_Latn").src_lang("</s>")).err(), "no language \"</s>\""),
        (nllb.submit(Request::tokens([5; 257]).tgt_lang("fra_Latn")).err(), "takes at most 256"),
        (t5.submit(text().tgt_lang("fr")).err(), "has no language codes"),
        (t5.submit(text().prompt_logprobs(0)).err(), "an encoder-decoder"),
        (t5.submit(Request::tokens([])).err(), "empty"),
        (llama.submit(text().src_lang("fr")).err(), "has no language codes"),
        (llama.embed(text()).err(), "makes no embeddings"),
        (bert.submit(text()).err(), "generates no text"),
        (bert.embed(Request::tokens([9999])).err(), "token id 9999"),
        (model("t5", Device::Cpu).speculative(Speculative::Ngram).load().err(), "not for an encoder-decoder"),
        (tiny("llama", Device::Cpu).draft_model(fixture("encoders/t5")).load().err(), "cannot draft"),
    ];
    for (error, expected) in cases {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(expected)), "{expected}: {error:?}");
    }
}
