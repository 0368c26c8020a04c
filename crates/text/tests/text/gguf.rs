//! Tokenizers that are rebuilt from a GGUF file's keys.

use std::{fs, sync::Arc};

use lockstep_text::{Error, Tokenizer};

use crate::support::decode;

/// A file with no tensors. Token 0 is a control token and begins texts, and tokens such as `<0x21>` are bytes.
fn open(model: &str, pre: &str, tokens: &[&str], merges: &[&str]) -> Result<Arc<Tokenizer>, Error> {
    const U32: u32 = 4;
    const STRING: u32 = 8;
    const ARRAY: u32 = 9;
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let key = |name: &str, kind: u32, value: Vec<u8>| {
        [string(&format!("tokenizer.ggml.{name}")), kind.to_le_bytes().into(), value].concat()
    };
    let array = |kind: u32, values: Vec<Vec<u8>>| {
        [&kind.to_le_bytes()[..], &(values.len() as u64).to_le_bytes(), &values.concat()].concat()
    };
    let strings = |texts: &[&str]| array(STRING, texts.iter().map(|text| string(text)).collect());
    let kinds = tokens[1..].iter().map(|token| if token.starts_with("<0x") { 6u32 } else { 1 });
    let keys = [
        key("model", STRING, string(model)),
        key("pre", STRING, string(pre)),
        key("tokens", ARRAY, strings(tokens)),
        key("merges", ARRAY, strings(merges)),
        key(
            "token_type",
            ARRAY,
            array(U32, [3].into_iter().chain(kinds).map(|kind| kind.to_le_bytes().into()).collect()),
        ),
        key("bos_token_id", U32, vec![0; 4]),
    ];
    let file = tempfile::NamedTempFile::with_suffix(".gguf").unwrap();
    fs::write(&file, [&b"GGUF\x03\0\0\0"[..], &[0; 8], &(keys.len() as u64).to_le_bytes(), &keys.concat()].concat())
        .unwrap();
    Ok(Arc::new(lockstep_text::open(file.path())?.0))
}

#[test]
fn gemma_4_merges_in_the_listed_order_and_adds_no_space() {
    let tokens = ["<bos>", "a", "b", "▁", "\n", "ab", "▁a", "\n\n", "<0x21>"];
    let tokenizer = open("gemma4", "", &tokens, &["▁ a", "a b", "\n \n"]).unwrap();
    let ids = tokenizer.encode("ab ab\n\n!", true).unwrap();
    assert_eq!(ids, [0, 5, 6, 2, 7, 8]);
    assert_eq!(decode(&tokenizer, &[], &ids[2..], true), " ab\n\n!");
    assert!(open("gemma4", "", &tokens, &["b a"]).unwrap_err().to_string().contains("joins no two tokens"));
}

#[test]
fn qwen_composes_accents_and_others_do_not() {
    let encode =
        |pre| open("gpt2", pre, &["<s>", "e", "Ã", "©", "Ì", "ģ"], &[]).unwrap().encode("e\u{301}", false).unwrap();
    assert_eq!(["qwen2", "qwen35", "gpt-2"].map(encode), [vec![2, 3], vec![2, 3], vec![1, 4, 5]]);
}
