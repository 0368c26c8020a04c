//! What rounding at load and a quantised cache cost a real model, and GGUF files from the outside in.

use std::fs;

use lockstep::{Device, Engine, EngineBuilder, KvCacheDtype, Message, Quantization, Request};
use lockstep_core::{Device as _, Limits, Pools};
use lockstep_cpu::Cpu;
use lockstep_models::Model;
use serde_json::Value;

use crate::{MIXED, answers::cases, fixture, read_fixture, smollm2};

/// The mean change in the log-probabilities of 300 tokens, and the sizes of the weights and of a token's cache.
#[test]
fn fewer_bits_take_less_room_and_stay_near_smollm2s_answers() {
    let prompt = &cases("smollm2-135m").into_iter().find(|case| case.name == "long").unwrap().prompt_ids[..300];
    let measure = |vary: &dyn Fn(EngineBuilder) -> EngineBuilder| {
        let engine = vary(smollm2(Device::Cpu)).load().unwrap();
        let reply = engine.submit(Request::tokens(prompt.to_vec()).prompt_logprobs(0).max_tokens(0)).unwrap();
        let logprobs =
            Vec::from_iter(reply.complete().unwrap().scored_prompt.iter().map(|token| token.logprob.unwrap()));
        (logprobs, engine.info().weight_bytes / 1_000_000, engine.info().kv_bytes_per_token)
    };
    let (expected, ..) = measure(&|builder| builder);
    // A wrong scale or rotation leaves a uniform guess, which is off by about 9.
    let variants: [(&dyn Fn(EngineBuilder) -> EngineBuilder, _, _); 4] = [
        (&|builder| builder.quantization(Quantization::Q8_0), (142, 23_040), 0.12),
        (&|builder| builder.quantization(Quantization::Q4_0), (89, 23_040), 0.6),
        (&|builder| builder.kv_cache_dtype(KvCacheDtype::Q8), (269, 12_240), 0.03),
        (&|builder| builder.kv_cache_dtype(KvCacheDtype::Q4), (269, 6480), 0.48),
    ];
    for (vary, sizes, bound) in variants {
        let (found, weights, cache) = measure(vary);
        let error = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).sum::<f32>() / found.len() as f32;
        println!("{sizes:?}: mean change {error}");
        assert!((weights, cache) == sizes && error > 0.0 && error < bound, "{weights}, {cache}, {error}");
    }
}

#[test]
fn each_kind_of_tokenizer_gives_the_ids_of_llama_cpp() {
    let answers: Value = read_fixture("gguf/vocabularies");
    assert_eq!(answers["ids"].as_object().unwrap().len(), 11);
    for (name, expected) in answers["ids"].as_object().unwrap() {
        let (tokenizer, _) = lockstep_text::open(&fixture(&format!("gguf/vocabularies/{name}.gguf"))).unwrap();
        let encode = |text: &Value| Value::from(tokenizer.encode(text.as_str().unwrap(), true).unwrap());
        assert_eq!(&Value::from_iter(answers["texts"].as_array().unwrap().iter().map(encode)), expected, "{name}");
    }
}

/// A GGUF file with a SentencePiece vocabulary of these tokens, all of one kind, and no tensors.
fn vocabulary(tokens: &[String], kind: u32, ids: &[(&str, u32)]) -> tempfile::NamedTempFile {
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let key = |name: &str, kind: u32, value: &[u8]| {
        [&string(&format!("tokenizer.ggml.{name}")), &kind.to_le_bytes()[..], value].concat()
    };
    let array =
        |kind: u32, values: Vec<u8>| [&kind.to_le_bytes()[..], &(tokens.len() as u64).to_le_bytes(), &values].concat();
    let mut keys = vec![
        key("model", 8, &string("llama")),
        key("tokens", 9, &array(8, tokens.iter().flat_map(|token| string(token)).collect())),
        key("token_type", 9, &array(4, kind.to_le_bytes().repeat(tokens.len()))),
    ];
    keys.extend(ids.iter().map(|(name, id)| key(name, 4, &id.to_le_bytes())));
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    fs::write(&file, [&b"GGUF\x03\0\0\0"[..], &[0; 8], &(keys.len() as u64).to_le_bytes(), &keys.concat()].concat())
        .unwrap();
    file
}

#[test]
fn costly_vocabularies_are_refused_and_careless_ones_read_as_llama_cpp_reads_them() {
    let long: Vec<_> = (0..1100).map(|id| format!("{id:01000}")).collect();
    for (kind, expected) in [(1, "the length of the tokens"), (3, "the size of the special tokens")] {
        let error = lockstep_text::open(vocabulary(&long, kind, &[]).path()).err().unwrap().to_string();
        assert!(error.contains(expected) && error.contains("tokenizer.ggml.tokens"), "{error}");
    }
    let few = ["u", "b", "e", "▁", "a"].map(String::from);
    let (tokenizer, _) = lockstep_text::open(vocabulary(&few, 1, &[("padding_token_id", 5)]).path()).unwrap();
    assert_eq!((tokenizer.encode("a", true).unwrap(), tokenizer.eos_token_id()), (vec![1, 3, 4], Some(2)));
    assert!(lockstep_text::open(vocabulary(&few, 1, &[("bos_token_id", u32::MAX)]).path()).is_err());
}

#[test]
fn a_template_beside_a_file_takes_the_place_of_its_own() {
    let folder = tempfile::TempDir::new().unwrap();
    fs::copy(fixture(MIXED), folder.path().join("model.gguf")).unwrap();
    fs::write(folder.path().join("model.jinja"), "{{ messages[0].content }}!").unwrap();
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    let engine = Engine::builder(folder.path()).device(Device::Cpu).load().unwrap();
    let prompt = engine.prompt_tokens(Request::chat([Message::user("The sea")])).unwrap();
    assert_eq!(prompt, engine.tokenize("The sea!").unwrap());
}

#[test]
fn no_damage_to_an_fp8_checkpoint_makes_a_reader_panic() {
    let folder = tempfile::TempDir::new().unwrap();
    fs::copy(fixture("llama-fp8/config.json"), folder.path().join("config.json")).unwrap();
    let open = |path: &std::path::Path| {
        fs::copy(path, folder.path().join("model.safetensors")).unwrap();
        let program = Model::open(folder.path()).map_err(|error| error.to_string())?.graph.lower(&[]).unwrap();
        Cpu::default()
            .load(&program, Limits { step_tokens: 1, step_draws: 1, context: 1, pages: Pools::full(1) })
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert!((1..200).contains(&fuzz("llama-fp8/model.safetensors", 12_000, 200, open)));
}

/// Opens copies of a file with a few of its first `header` bytes changed, and returns how many opened.
fn fuzz(name: &str, header: usize, rounds: usize, open: impl Fn(&std::path::Path) -> Result<(), String>) -> usize {
    let (whole, mut random) = (fs::read(fixture(name)).unwrap(), fastrand::Rng::with_seed(1));
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    let round = |_: &usize| {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let (at, fill) =
                (random.usize(..header.min(bytes.len() - 8)), [0, 1, 9, 127, 255, random.u8(..)][random.usize(..6)]);
            bytes[at..][..[1, 1, 1, 4, 8][random.usize(..5)]].fill(fill);
        }
        fs::write(&file, bytes).unwrap();
        open(file.path()).inspect_err(|error| assert!(!error.contains('\n'), "{error}")).is_ok()
    };
    (0..rounds).filter(round).count()
}

#[test]
fn no_damage_to_a_gguf_header_makes_a_reader_panic() {
    let model =
        |path: &_| Model::open(path).map(|model| drop(model.graph.lower(&[]))).map_err(|error| error.to_string());
    for (name, header) in [(MIXED, 8000), ("gguf/yarn-biased.gguf", 900)] {
        assert!((50..1450).contains(&fuzz(name, header, 1500, model)), "{name}");
    }
    let text =
        |path: &_| lockstep_text::open(path).and_then(|(tokenizer, _)| tokenizer.encode("The sea, 12", true).map(drop));
    for name in ["gguf/vocabularies/gpt-2.gguf", "gguf/vocabularies/sentencepiece.gguf"] {
        assert!(
            (10..290).contains(&fuzz(name, usize::MAX, 300, |path| text(path).map_err(|error| error.to_string()))),
            "{name}"
        );
    }
}
