//! Promise 1: the engine agrees with transformers in float32.

use lockstep::{Device, Engine, Message, Request};
use serde::Deserialize;

use crate::{TINY_MODELS, WGPU, read_fixture, smollm2, tiny};

const MEAN_ERROR: f32 = 0.01;
const NEAR_TIE: f32 = 3.0 * MEAN_ERROR;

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
    text: String,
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
    /// Scores the reference's own tokens, so that one near-tie does not hide the rest.
    fn check_forced(&self, engine: &Engine) {
        let forced =
            Request::tokens([&self.prompt_ids[..], &self.output_ids].concat()).prompt_logprobs(1).max_tokens(0);
        let scored = engine.submit(forced).unwrap().complete().unwrap().scored_prompt;
        let expected: Vec<f32> = self.prompt_logprobs.iter().flatten().chain(&self.output_logprobs).copied().collect();
        assert_eq!(scored.len(), expected.len());
        let errors = scored.iter().zip(&expected).map(|(token, expected)| (token.logprob.unwrap() - expected).abs());
        let mean = errors.sum::<f32>() / expected.len() as f32;
        println!("{} on {}, {}: mean error {mean:.5}", engine.info().model, engine.info().device.device, self.name);
        assert!(mean <= MEAN_ERROR, "{}: mean error {mean}", self.name);
        for (token, &margin) in scored[self.prompt_ids.len() - 1..].iter().zip(&self.margins) {
            assert!(token.top_logprobs[0].0 == token.id || margin <= NEAR_TIE, "{}: {token:?}", self.name);
        }
    }

    /// From text to text. The reply may part from the reference's only at a near-tie.
    fn check_generated(&self, engine: &Engine) {
        let request = match &self.messages {
            Some(turns) => Request::chat(turns.iter().map(|turn| Message::new(&turn.role, &turn.content))),
            None => Request::text(self.prompt.clone().unwrap()),
        };
        let reply = engine.submit(request.temperature(0.0).max_tokens(self.output_ids.len())).unwrap();
        assert_eq!(reply.prompt(), self.prompt_ids, "{}", self.name);
        let reply = reply.complete().unwrap();
        match reply.tokens.iter().zip(&self.output_ids).position(|(token, &expected)| token.id != expected) {
            Some(parted) => assert!(self.margins[parted] <= NEAR_TIE, "{}: parted at token {parted}", self.name),
            None => assert_eq!((reply.tokens.len(), &reply.text), (self.output_ids.len(), &self.text), "{}", self.name),
        }
    }
}

fn check(engine: &Engine, cases: &[Case]) {
    assert!(!cases.is_empty());
    for case in cases {
        case.check_forced(engine);
        case.check_generated(engine);
    }
}

fn check_tiny_models(device: Device) {
    TINY_MODELS.iter().for_each(|name| check(&tiny(name, device).load().unwrap(), &cases(name)));
}

#[test]
fn tiny_models_on_the_cpu() {
    check_tiny_models(Device::Cpu);
}

#[test]
fn tiny_models_on_wgpu() {
    check_tiny_models(WGPU);
}

#[test]
fn smollm2_on_the_cpu() {
    check(&smollm2(Device::Cpu).load().unwrap(), &cases("smollm2-135m"));
}

/// One short case, since lavapipe is slow. `LOCKSTEP_TEST_ALL_CASES=1` runs them all.
#[test]
fn smollm2_on_wgpu() {
    let mut cases = cases("smollm2-135m");
    cases.retain(|case| case.name == "one-token" || std::env::var_os("LOCKSTEP_TEST_ALL_CASES").is_some());
    check(&smollm2(WGPU).load().unwrap(), &cases);
}
