//! Incremental decoding.

use std::sync::{Arc, LazyLock};

use lockstep_text::{Decoder, Tokenizer};
use proptest::prelude::*;
use serde_json::Value;

use crate::support::{TOKENIZERS, decode, fixture, seeded, tokenizer};

static OURS: LazyLock<[Arc<Tokenizer>; 3]> = LazyLock::new(|| TOKENIZERS.map(tokenizer));
static UNSTREAMED: LazyLock<[tokenizers::Tokenizer; 3]> =
    LazyLock::new(|| TOKENIZERS.map(|name| fixture::<Value>(name).to_string().parse().unwrap()));

fn byte_token(tokenizer: &Tokenizer, byte: u8) -> u32 {
    (0..tokenizer.vocab_size() as u32).find(|&id| tokenizer.token_bytes(id) == [byte]).unwrap()
}

#[test]
fn a_character_split_over_tokens_comes_out_whole() {
    for tokenizer in &*OURS {
        let mut decoder = Decoder::new(tokenizer.clone(), &[], true);
        let deltas: Vec<_> = "😀日".bytes().map(|byte| decoder.push(byte_token(tokenizer, byte))).collect();
        assert_eq!(deltas, ["", "", "", "😀", "", "", "日"]);
        assert_eq!(decoder.push(byte_token(tokenizer, 0xE6)), "");
        assert_eq!([decoder.finish(), decoder.finish()], ["\u{FFFD}", ""]);
    }
}

#[test]
fn a_completion_keeps_its_leading_space_and_a_chat_reply_does_not() {
    for tokenizer in &OURS[1..] {
        let mut prompt = tokenizer.encode("The capital of France is", true).unwrap();
        let reply = tokenizer.encode("Paris", false).unwrap();
        assert_eq!(decode(tokenizer, &prompt, &reply, true), " Paris");
        assert_eq!(decode(tokenizer, &[], &reply, true), "Paris");
        prompt.extend([2; 20]);
        assert_eq!(decode(tokenizer, &prompt, &reply, true), " Paris");
    }
}

#[test]
fn a_run_of_invalid_bytes_is_released_as_it_comes() {
    for tokenizer in &*OURS {
        for byte in [0x80, 0xF0, 0xFF] {
            let id = byte_token(tokenizer, byte);
            let mut decoder = Decoder::new(tokenizer.clone(), &[id], true);
            assert!((0..1000).all(|_| decoder.push(id) == "\u{FFFD}"));
        }
    }
}

fn ids() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(prop_oneof![6 => 0..360u32, 3 => 259..350u32, 1 => 0..3u32, 1 => any::<u32>()], 0..16)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_tokens_decode_as_they_do_unstreamed(ids in ids(), skip: bool) {
        for (i, name) in TOKENIZERS.into_iter().enumerate() {
            let expected = UNSTREAMED[i].decode(&ids, skip).unwrap();
            // Unstreamed byte fallback blanks a whole run for one bad byte, even characters that a stream has sent.
            if name == "byte_level" || !expected.contains('\u{FFFD}') {
                prop_assert_eq!(decode(&OURS[i], &[], &ids, skip), expected);
            }
        }
    }

    #[test]
    fn any_bytes_decode_as_lossy_utf8(bytes in prop::collection::vec(0x70..=0xF8u8, 0..12)) {
        for tokenizer in &*OURS {
            let ids: Vec<_> = bytes.iter().map(|&byte| byte_token(tokenizer, byte)).collect();
            prop_assert_eq!(decode(tokenizer, &[], &ids, true), String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn a_context_acts_as_if_it_had_been_pushed(context in ids(), ids in ids(), skip: bool) {
        for tokenizer in &*OURS {
            let mut decoder = Decoder::new(tokenizer.clone(), &[], skip);
            let before: String = context.iter().map(|&id| decoder.push(id)).collect();
            let whole = decode(tokenizer, &[], &[context.as_slice(), &ids].concat(), skip);
            prop_assert_eq!(before + &decode(tokenizer, &context, &ids, skip), whole);
        }
    }
}
