//! Builds the pipeline that transformers' `AutoTokenizer` runs, which is not always the one in `tokenizer.json`:
//! the configs can add tokens, and a tokenizer class can replace stages.

use std::panic;
use std::path::Path;

use serde_json::Value;
use tokenizers::decoders::{byte_fallback::ByteFallback, fuse::Fuse, sequence::Sequence, strip::Strip};
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{self, BertNormalizer, Replace, replace::ReplacePattern};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::{self, whitespace::WhitespaceSplit};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper};
use tokenizers::{ModelWrapper, Tokenizer, TokenizerImpl};

use super::languages::{M2M_100, NLLB};
use crate::Error;
use crate::config::{Config, read_object, read_text, token_text};

/// Each thread has a cache of its own, which fills and is never emptied.
pub(crate) const CACHED_WORDS: usize = 512;

type BpeTokenizer = TokenizerImpl<BPE, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

pub(super) fn load(path: &Path, config: &Config, class: &str) -> Result<Tokenizer, Error> {
    let json = read_text(path)?.ok_or_else(|| Error::MissingTokenizer { path: path.into() })?;
    let mut tokenizer = parse(&json).map_err(|cause| Error::invalid(path, cause))?;
    tokenizer.with_padding(None).with_truncation(None).map_err(|cause| Error::invalid(path, cause))?;
    apply_class(&mut tokenizer, config, class).map_err(|cause| Error::invalid(path, cause))?;
    add_tokens(&mut tokenizer, config).map_err(|cause| Error::invalid(&config.path, cause))?;
    let mut model = tokenizer.get_model().clone();
    model.resize_cache(CACHED_WORDS);
    tokenizer.with_model(model);
    Ok(tokenizer)
}

fn parse(json: &str) -> tokenizers::Result<Tokenizer> {
    // The general reader copies the whole model twice to learn its type, so the usual type is tried first.
    let read =
        || serde_json::from_str::<BpeTokenizer>(json).map(Tokenizer::from).or_else(|_| serde_json::from_str(json));
    // `tokenizers` panics on some damaged merges and normalizers.
    Ok(panic::catch_unwind(read).map_err(|_| "its merges or its normalizer are damaged")??)
}

/// The tokenizer class that counts for this model. For Granite, Mistral and others, transformers keeps to the file.
pub(super) fn class(dir: &Path, config: &Config) -> Result<String, Error> {
    let model = read_object(&dir.join("config.json"))?.unwrap_or_default();
    let named = config.text("tokenizer_class").or_else(|| model.get("tokenizer_class")?.as_str());
    let class = match model.get("model_type").and_then(Value::as_str) {
        None | Some("llama" | "gpt2" | "t5" | "bert") => config.text("tokenizer_class").unwrap_or_default(),
        Some("m2m_100") => named.unwrap_or(M2M_100),
        _ => "",
    };
    Ok(class.trim_end_matches("Fast").into())
}

pub(super) fn is_word_piece(tokenizer: &Tokenizer) -> bool {
    matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_))
}

/// Replaces each match of a regex.
pub(super) fn replacing(regex: &str, with: &str) -> tokenizers::Result<NormalizerWrapper> {
    Ok(Replace::new(ReplacePattern::Regex(regex.into()), with)?.into())
}

fn apply_class(tokenizer: &mut Tokenizer, config: &Config, class: &str) -> tokenizers::Result<()> {
    let byte_level = super::spelling::steps(tokenizer)?.iter().any(|step| step["type"] == "ByteLevel");
    match (class, byte_level) {
        ("GPT2Tokenizer", true) => {
            let add_prefix_space = config.flag("add_prefix_space").unwrap_or(false);
            tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
            tokenizer.with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(add_prefix_space)));
        }
        ("LlamaTokenizer", false) => {
            let scheme = match (config.flag("add_prefix_space"), config.flag("legacy")) {
                (Some(false), _) => PrependScheme::Never,
                (_, Some(true)) => PrependScheme::Always,
                _ => PrependScheme::First,
            };
            let strip = Strip::new(' ', usize::from(scheme != PrependScheme::Never), 0);
            let steps = vec![
                DecoderWrapper::Replace(Replace::new("▁", " ")?),
                ByteFallback::new().into(),
                Fuse::new().into(),
                strip.into(),
            ];
            tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
            tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
            tokenizer.with_decoder(Some(Sequence::new(steps)));
        }
        ("T5Tokenizer", false) => {
            let charsmap = tokenizer.get_normalizer().and_then(charsmap).cloned();
            let steps = vec![WhitespaceSplit.into(), Metaspace::new('▁', PrependScheme::Always, true).into()];
            tokenizer.with_normalizer(charsmap)?;
            tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
        }
        ("BertTokenizer", false) if is_word_piece(tokenizer) => {
            let on = |name| config.flag(name).unwrap_or(true);
            let (chinese, accents) = (on("tokenize_chinese_chars"), config.flag("strip_accents"));
            tokenizer.with_normalizer(Some(BertNormalizer::new(true, chinese, accents, on("do_lower_case"))))?;
        }
        (NLLB, false) => {
            let (charsmap, collapse) = (tokenizer.get_normalizer().and_then(charsmap), replacing(" {2,}", " ")?);
            let normalizer = charsmap.map(|charsmap| normalizers::Sequence::new(vec![charsmap.clone(), collapse]));
            let spaces = Metaspace::new('▁', PrependScheme::Always, true);
            tokenizer.with_normalizer(normalizer)?;
            tokenizer.with_pre_tokenizer(Some(spaces.clone())).with_decoder(Some(spaces));
        }
        _ => {}
    }
    Ok(())
}

/// SentencePiece's own normalization table, wherever it stands in a normalizer.
fn charsmap(normalizer: &NormalizerWrapper) -> Option<&NormalizerWrapper> {
    match normalizer {
        NormalizerWrapper::Precompiled(_) => Some(normalizer),
        NormalizerWrapper::Sequence(steps) => steps.as_ref().iter().find_map(charsmap),
        _ => None,
    }
}

/// Adds the tokens that only the configs know, in the order of their ids, and then any special token still missing.
pub(super) fn add_tokens(tokenizer: &mut Tokenizer, config: &Config) -> tokenizers::Result<()> {
    let mut numbered = Vec::new();
    for (id, token) in config.fields.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten() {
        let entry = id.parse::<u32>().ok().zip(added_token(token, false));
        numbered.push(entry.ok_or_else(|| format!("entry {id:?} of added_tokens_decoder is not a numbered token"))?);
    }
    numbered.sort_by_key(|&(id, _)| id);
    let known = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    numbered.retain(|(id, token)| known.get(id) != Some(token));
    if !numbered.is_empty() {
        tokenizer.add_tokens(numbered.into_iter().map(|(_, token)| token))?;
    }

    let known = tokenizer.get_added_vocabulary().get_vocab();
    let special = config.named_tokens().map(|(_, token)| token).chain(config.listed_tokens());
    let missing = special.filter_map(|token| added_token(token, true));
    let missing: Vec<_> = missing.filter(|token| !known.contains_key(&token.content)).collect();
    if !missing.is_empty() {
        tokenizer.add_tokens(missing)?;
    }
    Ok(())
}

fn added_token(token: &Value, special: bool) -> Option<AddedToken> {
    let special = special || token["special"] == true;
    Some(AddedToken {
        content: token_text(token)?.to_owned(),
        single_word: token["single_word"] == true,
        lstrip: token["lstrip"] == true,
        rstrip: token["rstrip"] == true,
        normalized: token["normalized"].as_bool().unwrap_or(!special),
        special,
    })
}
