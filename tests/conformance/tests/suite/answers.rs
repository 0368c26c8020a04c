//! Promise 1: the engine agrees with transformers in float32.

use lockstep::{Device, Engine, Message, Request};
use lockstep_conformance::{Arithmetic, Bound};
use lockstep_models::Model;
use serde::Deserialize;

use crate::{CUDA, MIXED, TINY_MODELS, WGPU, fixture, read_fixture, smollm2, tiny};

const USUAL: Bound = Bound { mean_error: 0.01 };
const IN_BF16: Bound = Bound { mean_error: 0.03 };

#[derive(Deserialize)]
struct Answers {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    messages: Option<Vec<Turn>>,
    prompt: Option<String>,
    pub prompt_ids: Vec<u32>,
    prompt_logprobs: Vec<Option<f32>>,
    pub output_ids: Vec<u32>,
    output_logprobs: Vec<f32>,
    margins: Vec<f32>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: String,
}

pub fn cases(fixture: &str) -> Vec<Case> {
    read_fixture::<Answers>(fixture).cases
}

impl Case {
    /// The same case with a shorter reply, whose text is then not known.
    pub fn shorten(&mut self, tokens: usize) {
        self.output_ids.truncate(tokens);
        self.output_logprobs.truncate(tokens);
        self.text = None;
    }

    /// Scores the reference's own tokens, so that one near-tie does not hide the rest.
    fn check_forced(&self, engine: &Engine, bound: Bound) {
        let forced =
            Request::tokens([&self.prompt_ids[..], &self.output_ids].concat()).prompt_logprobs(1).max_tokens(0);
        let scored = engine.submit(forced).unwrap().complete().unwrap().scored_prompt;
        let expected: Vec<f32> = self.prompt_logprobs.iter().flatten().chain(&self.output_logprobs).copied().collect();
        assert_eq!(scored.len(), expected.len());
        let errors = scored.iter().zip(&expected).map(|(token, expected)| (token.logprob.unwrap() - expected).abs());
        let mean = errors.sum::<f32>() / expected.len() as f32;
        println!("{} on {}, {}: mean error {mean:.5}", engine.info().model, engine.info().device.device, self.name);
        assert!(mean <= bound.mean_error, "{}: mean error {mean}", self.name);
        for (token, &margin) in scored[self.prompt_ids.len() - 1..].iter().zip(&self.margins) {
            assert!(token.top_logprobs[0].0 == token.id || margin <= bound.near_tie(), "{}: {token:?}", self.name);
        }
    }

    /// From text to text. The reply may part from the reference's only at a near-tie.
    fn check_generated(&self, engine: &Engine, bound: Bound) {
        let request = match &self.messages {
            Some(turns) => Request::chat(turns.iter().map(|turn| Message::new(&turn.role, &turn.content))),
            None => Request::text(self.prompt.clone().unwrap()),
        };
        let reply = engine.submit(request.temperature(0.0).max_tokens(self.output_ids.len())).unwrap();
        assert_eq!(reply.prompt(), self.prompt_ids, "{}", self.name);
        let reply = reply.complete().unwrap();
        match reply.tokens.iter().zip(&self.output_ids).position(|(token, &expected)| token.id != expected) {
            Some(parted) => {
                assert!(self.margins[parted] <= bound.near_tie(), "{}: parted at token {parted}", self.name)
            }
            None => {
                assert_eq!(reply.tokens.len(), self.output_ids.len(), "{}", self.name);
                assert!(self.text.as_ref().is_none_or(|text| *text == reply.text), "{}: {:?}", self.name, reply.text);
            }
        }
    }
}

pub fn check(engine: &Engine, cases: &[Case], bound: Bound) {
    assert!(!cases.is_empty());
    for case in cases {
        case.check_forced(engine, bound);
        case.check_generated(engine, bound);
    }
}

fn check_tiny_models(device: Device, arithmetic: Arithmetic) {
    // For a quantised one, transformers was given the numbers that its weights stand for.
    let others = [
        ("gguf/llama3-00002-of-00002.gguf", "llama-llama3-sharded"),
        ("gguf/yarn-biased.gguf", "llama-yarn-biased"),
        (MIXED, "gguf/mixed"),
        ("llama-fp8", "llama-fp8"),
    ];
    for (name, answers) in TINY_MODELS.map(|name| (name, name)).into_iter().chain(others) {
        let program = Model::open(&fixture(name)).unwrap().graph.lower(&[]).unwrap();
        check(&tiny(name, device).load().unwrap(), &cases(answers), arithmetic.bound(&program));
    }
}

#[test]
fn tiny_models_on_the_cpu() {
    check_tiny_models(Device::Cpu, Arithmetic::Exact);
}

#[test]
fn tiny_models_on_wgpu() {
    check_tiny_models(WGPU, Arithmetic::Rounded);
}

#[test]
fn tiny_models_on_cuda() {
    check_tiny_models(CUDA, Arithmetic::MatrixUnits);
}

#[test]
fn smollm2_on_the_cpu() {
    check(&smollm2(Device::Cpu).load().unwrap(), &cases("smollm2-135m"), USUAL);
}

/// One short case, since lavapipe is slow. `LOCKSTEP_TEST_ALL_CASES=1` runs them all.
#[test]
fn smollm2_on_wgpu() {
    let mut cases = cases("smollm2-135m");
    cases.retain(|case| case.name == "one-token" || std::env::var_os("LOCKSTEP_TEST_ALL_CASES").is_some());
    check(&smollm2(WGPU).load().unwrap(), &cases, USUAL);
}

/// The start of one case, since a step takes seconds under the stand-in driver. `LOCKSTEP_TEST_ALL_CASES=1` runs all.
#[test]
fn smollm2_on_cuda() {
    let mut cases = cases("smollm2-135m");
    if std::env::var_os("LOCKSTEP_TEST_ALL_CASES").is_none() {
        cases.retain(|case| case.name == "raw");
        cases.iter_mut().for_each(|case| case.shorten(4));
    }
    check(&smollm2(CUDA).max_num_batched_tokens(64).load().unwrap(), &cases, IN_BF16);
}
