//! What the pools of window and recurrent layers do for requests. None of it changes a bit of a reply.

use lockstep::{Device, Engine, EngineBuilder, Message, Request};

use crate::{complete, fixture, tokens_together};

fn model(name: &str) -> EngineBuilder {
    Engine::builder(fixture(&format!("families/{name}"))).device(Device::Cpu)
}

fn sampled(request: Request, max_tokens: usize) -> Request {
    request.temperature(0.9).seed(7).max_tokens(max_tokens).ignore_eos(true).logits(true)
}

fn prompt(seed: u64, length: usize) -> Request {
    let mut random = fastrand::Rng::with_seed(seed);
    Request::tokens((0..length).map(|_| random.u32(20..300)))
}

/// Each prompt is within one page, so it starts with one state, and needs a second when its reply leaves that page.
#[test]
fn running_out_of_recurrent_states_preempts() {
    let replies = |engine: &Engine| tokens_together(engine, (0..5).map(|seed| sampled(prompt(seed, 10), 40)));
    let builder = || model("qwen3_5").kv_cache_tokens(4096);
    let roomy = builder().recurrent_states(32).load().unwrap();
    let expected = replies(&roomy);
    assert_eq!(roomy.stats().preemptions, 0);
    for (states, swap) in [(2, 0.0), (3, 0.01), (5, 0.0)] {
        let engine = builder().recurrent_states(states).swap_space(swap).load().unwrap();
        assert!(replies(&engine) == expected, "with {states} states");
        assert!(engine.stats().preemptions > 0 && engine.info().recurrent_states == states, "with {states} states");
    }
}

/// The history has other words than the model's, as when a template drops its thinking, so only the snapshot of the
/// first prompt can serve. The reply passes more pages than there are states.
#[test]
fn the_next_turn_of_a_chat_resumes_from_a_recurrent_snapshot() {
    let question = Message::user("The ferry left the harbour at six. When does it come back? ".repeat(3));
    let history = [question.clone(), Message::assistant("At noon."), Message::user("And tomorrow?")];
    let engine = model("qwen3_5").recurrent_states(4).load().unwrap();
    let first = complete(&engine, sampled(Request::chat([question]), 100));
    let second = complete(&engine, sampled(Request::chat(history.clone()), 8));
    assert!(first.finish.prompt_tokens > 48);
    assert_eq!(second.finish.cached_tokens, (first.finish.prompt_tokens - 8) / 16 * 16);

    let cold = complete(&model("qwen3_5").load().unwrap(), sampled(Request::chat(history), 8));
    assert!(cold.finish.cached_tokens == 0 && cold.tokens == second.tokens);
}

#[test]
fn a_model_of_windows_outgrows_its_cache() {
    let request = || sampled(prompt(0, 300), 200);
    let small = model("mistral").kv_cache_tokens(80).max_num_batched_tokens(32).load().unwrap();
    assert_eq!((small.info().kv_cache_tokens, small.info().max_model_len), (80, 1024));
    let expected = complete(&model("mistral").kv_cache_tokens(4096).load().unwrap(), request());
    assert!(expected.tokens.len() == 200 && complete(&small, request()).tokens == expected.tokens);
    assert_eq!(small.stats().preemptions, 0);
}

#[test]
fn window_layers_beside_full_ones_take_no_more_room_as_the_context_grows() {
    let load = |tokens| model("gemma3").max_num_seqs(1).max_num_batched_tokens(32).kv_cache_tokens(tokens).load();
    let [short, long] = [256, 1024].map(|tokens| load(tokens).unwrap());
    assert!(2 * long.info().kv_bytes_per_token < short.info().kv_bytes_per_token);

    let request = || sampled(prompt(0, 700), 100);
    let expected = complete(&model("gemma3").kv_cache_tokens(4096).load().unwrap(), request());
    assert!(expected.tokens.len() == 100 && complete(&long, request()).tokens == expected.tokens);
    assert_eq!(long.stats().preemptions, 0);
}
