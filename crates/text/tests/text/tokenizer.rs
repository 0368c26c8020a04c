//! Loading and encoding.

use lockstep_text::{Error, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{TOKENIZERS, decode, fixture, folder, load, tokenizer};

const BOS: u32 = 1;

#[derive(Deserialize)]
struct Case {
    tokenizer: String,
    files: Value,
    size: usize,
    eos: Option<u32>,
    texts: Vec<Text>,
}

#[derive(Deserialize)]
struct Text {
    text: String,
    plain: Vec<u32>,
    ids: Vec<u32>,
    decoded: String,
    skipped: String,
}

#[test]
fn encodes_and_decodes_as_transformers_does() {
    for mut case in fixture::<Vec<Case>>("encodings") {
        let setup = format!("{} with {}", case.tokenizer, case.files);
        case.files["tokenizer.json"] = fixture(&case.tokenizer);
        let tokenizer = load(&case.files);
        assert_eq!((tokenizer.vocab_size(), tokenizer.eos_token_id()), (case.size, case.eos), "{setup}");
        for Text { text, plain, ids, decoded, skipped } in case.texts {
            assert_eq!(tokenizer.encode(&text, false).unwrap(), plain, "{text:?} by {setup}");
            // The one difference that is meant: transformers doubles a BOS.
            let expected = if ids.starts_with(&[BOS, BOS]) { &ids[1..] } else { &ids };
            assert_eq!(tokenizer.encode(&text, true).unwrap(), expected, "{text:?} by {setup}");
            assert_eq!(decode(&tokenizer, &[], &ids, false), decoded, "{setup}");
            assert_eq!(decode(&tokenizer, &[], &ids, true), skipped, "{setup}");
        }
    }
}

#[test]
fn adds_no_second_bos_and_removes_none_that_was_written() {
    for name in ["metaspace", "legacy"] {
        let tokenizer = tokenizer(name);
        for (text, count) in [("", 1), ("The", 1), ("<s>", 1), ("<s>The", 1), ("<s><s>The", 2), ("The<s>", 2)] {
            let ids = tokenizer.encode(text, true).unwrap();
            assert_eq!(ids.iter().filter(|&&id| id == BOS).count(), count, "{text:?} by {name}");
        }
    }
}

#[test]
fn token_bytes_are_the_text_itself() {
    for name in TOKENIZERS {
        let tokenizer = tokenizer(name);
        let text = "The café 日本\n😀</s>";
        let ids = tokenizer.encode(text, false).unwrap();
        let bytes: Vec<_> = ids.into_iter().flat_map(|id| tokenizer.token_bytes(id)).collect();
        let prefix = if name == "byte_level" { "" } else { " " };
        assert_eq!(bytes, format!("{prefix}{text}").as_bytes());

        let all: Vec<_> = (0..tokenizer.vocab_size() as u32).map(|id| tokenizer.token_bytes(id)).collect();
        assert!((0..=255).all(|byte| all.contains(&vec![byte])), "{name}");
        assert_eq!(all.iter().map(Vec::len).max(), Some(tokenizer.max_token_bytes()));
        assert!(tokenizer.token_bytes(all.len() as u32).is_empty() && tokenizer.token_bytes(u32::MAX).is_empty());
    }
}

#[test]
fn a_vocabulary_may_have_gaps_and_no_decoder() {
    let model = json!({ "type": "WordLevel", "vocab": { "a": 0, "b": 9 }, "unk_token": "?" });
    let tokenizer = load(&json!({ "tokenizer.json": { "model": model } }));
    assert_eq!((tokenizer.vocab_size(), tokenizer.eos_token_id()), (10, None));
    assert_eq!(decode(&tokenizer, &[], &[5, 0, 5, 9], true), "a b");
    assert!(matches!(tokenizer.encode("c", false), Err(Error::Encode { .. })));
}

#[test]
fn a_bad_file_is_an_error_that_names_it() {
    let good: Value = fixture("legacy");
    let with = |key: &str, value: Value| {
        let mut tokenizer = good.clone();
        tokenizer[key] = value;
        tokenizer
    };
    let cases = [
        ("tokenizer.json", json!(good.to_string()[..100])),
        ("tokenizer.json", json!({})),
        ("tokenizer.json", json!({ "model": { "type": "BPE", "vocab": {}, "merges": [] } })),
        ("tokenizer.json", with("model", json!({ "type": "BPE", "vocab": { "a": 0 }, "merges": ["a a"] }))),
        ("tokenizer.json", with("normalizer", json!({ "type": "Precompiled", "precompiled_charsmap": null }))),
        ("tokenizer.json", with("decoder", json!({ "type": "BPEDecoder", "suffix": "</w>" }))),
        ("tokenizer_config.json", json!("{")),
        ("tokenizer_config.json", json!({ "added_tokens_decoder": { "x": 1 } })),
        ("special_tokens_map.json", json!([])),
    ];
    for (name, content) in cases {
        let mut files = json!({ "tokenizer.json": good });
        files[name] = content;
        let message = Tokenizer::from_dir(folder(&files).path()).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
    assert!(matches!(Tokenizer::from_dir(folder(&json!({})).path()), Err(Error::MissingTokenizer { .. })));
}

#[test]
fn the_built_in_tokenizer_encodes_bytes_and_spells_every_id() {
    let (tokenizer, text) = (Tokenizer::of_bytes(300).unwrap(), " 299 <0x41>\0\n東京");
    let ids = tokenizer.encode(text, true).unwrap();
    assert!(ids.iter().copied().eq(text.bytes().map(u32::from)), "{ids:?}");
    assert!((0..=255).all(|byte| tokenizer.token_bytes(u32::from(byte)) == [byte]));
    assert_eq!((tokenizer.token_bytes(299), tokenizer.vocab_size()), (b" 299".to_vec(), 300));
}

#[test]
fn word_pieces_follow_berts_config_and_keep_a_second_cls() {
    let vocab = json!({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "un": 3, "##do": 4, "Un": 5, "!": 6});
    let file = json!({
        "model": {"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    for (lower, first, text) in [(true, 3, "undo un !"), (false, 5, "Undo un !")] {
        let config = json!({"tokenizer_class": "BertTokenizer", "do_lower_case": lower, "cls_token": "[CLS]", "sep_token": "[SEP]"});
        let bert = load(
            &json!({"tokenizer.json": file, "tokenizer_config.json": config, "config.json": {"model_type": "bert"}}),
        );
        let ids = bert.encode("[CLS]Undo un!", true).unwrap();
        assert_eq!((&ids[..], &decode(&bert, &[], &ids, true)[..]), (&[1, 1, first, 4, 3, 6, 2][..], text));
    }
}
