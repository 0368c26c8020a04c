//! NLLB's and M2M-100's tokenizers.

use std::{fs, path::Path, sync::Arc};

use lockstep_text::{Error, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{decode, folder, load, tokenizer};

const MODEL: &str = "sentencepiece.bpe.model";

#[test]
fn both_encode_and_decode_as_transformers_does() {
    #[derive(Deserialize)]
    struct Case {
        prompt: String,
        src_lang: Option<String>,
        prompt_ids: Vec<u32>,
        output_ids: Vec<u32>,
        text: String,
    }
    for name in ["m2m_100", "nllb"] {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/encoders").join(name);
        let answers: Value = serde_json::from_slice(&fs::read(dir.with_extension("json")).unwrap()).unwrap();
        let tokenizer = Arc::new(Tokenizer::from_dir(&dir).unwrap());
        for case in Vec::<Case>::deserialize(&answers["cases"]).unwrap() {
            let ids = tokenizer.encode_source(&case.prompt, case.src_lang.as_deref()).unwrap();
            assert_eq!(ids, case.prompt_ids, "{:?} by {name}", case.prompt);
            assert_eq!(decode(&tokenizer, &[], &case.output_ids, true).trim_end(), case.text.trim_end(), "{name}");
        }
    }
}

fn nllb(mut config: Value) -> Arc<Tokenizer> {
    let vocab = json!({"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "▁": 4, "a": 5, "▁a": 6, "a_B": 7});
    let model = json!({"type": "BPE", "vocab": vocab, "merges": ["▁ a"]});
    config["tokenizer_class"] = "NllbTokenizerFast".into();
    config["added_tokens_decoder"] =
        json!({"8": {"content": "eng_Latn", "special": true}, "9": {"content": "fra_Latn"}});
    load(
        &json!({"tokenizer.json": {"model": model}, "tokenizer_config.json": config, "config.json": {"model_type": "m2m_100"}}),
    )
}

#[test]
fn the_config_gives_the_default_language_and_its_place() {
    for (config, language, expected) in [
        (json!({"src_lang": null}), None, [8, 6, 2]),
        (json!({"src_lang": "fra_Latn"}), None, [9, 6, 2]),
        (json!({"src_lang": "fra_Latn"}), Some("eng_Latn"), [8, 6, 2]),
        (json!({"legacy_behaviour": true}), Some("fra_Latn"), [6, 2, 9]),
    ] {
        let tokenizer = nllb(config);
        assert_eq!(tokenizer.encode_source("a", language).unwrap(), expected);
        assert_eq!(decode(&tokenizer, &[], &expected, true), "a");
    }
}

#[test]
fn only_a_language_is_a_language() {
    let (nllb, plain) = (nllb(json!({})), tokenizer("legacy"));
    for code in ["a", "a_B", "</s>", "fr", ""] {
        let message = nllb.encode_source("a", Some(code)).unwrap_err().to_string();
        assert!(message.ends_with("eng_Latn, fra_Latn"), "{message}");
    }
    assert!(nllb.has_languages() && !plain.has_languages());
    assert!(matches!(plain.encode_source("a", Some("fr")), Err(Error::NoLanguages { .. })));
    assert_eq!(plain.encode_source("a", None).unwrap(), plain.encode("a", true).unwrap());
}

/// A BPE model whose table turns `A` into `a`.
fn model() -> Vec<u8> {
    // Every length takes two bytes, which protobuf allows.
    let field =
        |tag: u8, body: &[u8]| [&[tag << 3 | 2, body.len() as u8 | 0x80, (body.len() >> 7) as u8], body].concat();
    let piece = |(text, rank): (&str, u8)| {
        field(1, &[&field(1, text.as_bytes())[..], &[0x15], &(-f32::from(rank)).to_le_bytes()].concat())
    };
    let pieces = ["ab", "▁ab", "▁a", "▁", "a", "b"].into_iter().zip(0..).flat_map(piece);
    let mut trie = [0u32; 256];
    (trie[0x41], trie[0x40]) = (1 << 10 | 0x141, 1 << 31);
    let charsmap = Vec::from_iter([1024].into_iter().chain(trie).flat_map(u32::to_le_bytes).chain(*b"a\0"));
    pieces.chain(field(2, &[0x18, 2])).chain(field(3, &field(2, &charsmap))).collect()
}

/// Its `vocab.json` lacks the piece `ab`.
fn m2m_100() -> TempDir {
    let vocab = json!({"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3, "a": 4, "b": 5, "▁": 6, "▁a": 7, "▁ab": 8});
    let dir = folder(&json!({"vocab.json": vocab, "config.json": {"model_type": "m2m_100"}}));
    fs::write(dir.path().join(MODEL), model()).unwrap();
    dir
}

#[test]
fn sentencepiece_cuts_the_text_and_the_vocabulary_numbers_it() {
    let tokenizer = Arc::new(Tokenizer::from_dir(m2m_100().path()).unwrap());
    let (en, fr) = (9 + 18, 9 + 24);
    assert_eq!(tokenizer.encode_source("  Ab   aab ?!b ", Some("fr")).unwrap(), [fr, 8, 7, 3, 6, 3, 5, 2]);
    assert_eq!(tokenizer.encode("__en__", true).unwrap(), [en, en, 2]);
    assert_eq!((tokenizer.vocab_size(), tokenizer.language("zu").unwrap()), (109, 108));
    assert_eq!(decode(&tokenizer, &[], &[2, fr, 6, 8, 7, 2], true), "ab a");
    assert!(tokenizer.language("a").is_err() && tokenizer.language("__fr__").is_err());
}

#[test]
fn a_missing_or_bad_file_is_an_error_that_names_it() {
    for name in [MODEL, "vocab.json"] {
        for content in [None, Some(""), Some("{}"), Some(r#"{"<unk>": 4000000000}"#)] {
            let dir = m2m_100();
            let path = dir.path().join(name);
            content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
            let message = Tokenizer::from_dir(dir.path()).unwrap_err().to_string();
            assert!(message.contains(name), "{message}");
        }
    }
}

#[test]
fn a_damaged_model_never_panics() {
    let (dir, mut random, mut loaded) = (m2m_100(), fastrand::Rng::with_seed(1), 0);
    let text = String::from_iter((1..0x180).filter_map(char::from_u32));
    for _ in 0..300 {
        let mut bytes = model();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        fs::write(dir.path().join(MODEL), bytes).unwrap();
        loaded +=
            usize::from(Tokenizer::from_dir(dir.path()).and_then(|tokenizer| tokenizer.encode(&text, true)).is_ok());
    }
    assert!((30..270).contains(&loaded), "{loaded}");
}
