//! SentencePiece's BPE as a pipeline. In M2M-100's folders its model cuts a text into pieces, and `vocab.json` gives
//! them their ids.

use std::collections::HashSet;
use std::path::Path;

use prost::Message;
use tokenizers::decoders::{self, fuse::Fuse, strip::Strip};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{self, NFC, Precompiled, Replace};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{DecoderWrapper, ModelWrapper, Tokenizer};

use super::languages;
use super::load::{CACHED_WORDS, add_tokens, replacing};
use crate::Error;
use crate::config::{Config, read_bytes};

/// Pieces that `vocab.json` lacks still merge, so they have ids from here up, which never leave the tokenizer.
pub(super) const UNLISTED: u32 = 1 << 31;
/// Finding a piece's merges takes time and memory that grow with the square of its length. This bounds their sum.
const MOST_SQUARED_BYTES: usize = 64 << 20;
const BPE_MODEL: i32 = 2;
const NORMAL: i32 = 1;
const CONTROL: i32 = 3;

/// The fields of SentencePiece's `ModelProto` that encoding depends on.
#[derive(Message)]
struct Model {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<Piece>,
    #[prost(message, required, tag = "2")]
    trainer: Trainer,
    #[prost(message, required, tag = "3")]
    normalizer: Normalizer,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct Trainer {
    #[prost(int32, tag = "3")]
    model_type: i32,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
}

#[derive(Message)]
struct Normalizer {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
}

/// Any two known texts merge if they spell a piece, and the best score goes first. `None` if the pieces are too long.
pub(crate) fn merges_by_score(mut pieces: Vec<(&str, f64)>, known: impl Fn(&str) -> bool) -> Option<Merges> {
    if pieces.iter().map(|(text, _)| text.len().saturating_pow(2)).fold(0, usize::saturating_add) > MOST_SQUARED_BYTES {
        return None;
    }
    pieces.sort_by(|a, b| b.1.total_cmp(&a.1));
    let cuts = pieces.iter().flat_map(|(text, _)| text.char_indices().skip(1).map(|(at, _)| text.split_at(at)));
    Some(cuts.filter(|(a, b)| known(a) && known(b)).map(|(a, b)| (a.into(), b.into())).collect())
}

/// The id that the model knows a token by, which for an unlisted piece is the unknown token's.
pub(super) fn listed(tokenizer: &Tokenizer, id: u32) -> Result<u32, Error> {
    let id = match tokenizer.get_model() {
        _ if id < UNLISTED => Some(id),
        ModelWrapper::BPE(model) => model.get_unk_token().as_ref().and_then(|token| tokenizer.token_to_id(token)),
        _ => None,
    };
    id.ok_or_else(|| Error::Encode { cause: "one of its tokens has no id".into() })
}

pub(super) fn load(path: &Path, config: &Config) -> Result<Tokenizer, Error> {
    let read = |path: &Path| read_bytes(path)?.ok_or_else(|| Error::invalid(path, "it is missing"));
    let model = Model::decode(&read(path)?[..]).map_err(|cause| Error::invalid(path, cause))?;
    let listing = &path.with_file_name("vocab.json");
    let mut ids: Vocab = serde_json::from_slice(&read(listing)?).map_err(|cause| Error::invalid(listing, cause))?;
    let (count, unknown) = (ids.len() as u32, config.text("unk_token").unwrap_or_default());
    if !ids.contains_key(unknown) || ids.values().any(|&id| id >= count) {
        return Err(Error::invalid(listing, format!("it must have {unknown:?}, and ids that count from 0")));
    }
    ids.extend(languages::m2m_100(config)?.into_iter().map(|(_, token)| token).zip(count..));
    pipeline(&model, ids, unknown, config).map_err(|cause| Error::invalid(path, cause))
}

fn pipeline(model: &Model, mut ids: Vocab, unknown: &str, config: &Config) -> tokenizers::Result<Tokenizer> {
    let Model { pieces, trainer, normalizer } = model;
    let usual_spaces =
        normalizer.add_dummy_prefix() && normalizer.remove_extra_whitespaces() && !trainer.treat_whitespace_as_suffix;
    if trainer.model_type != BPE_MODEL || !usual_spaces || pieces.iter().any(|piece| piece.kind() > CONTROL) {
        return Err("only a BPE model with the default options for spaces, bytes and symbols is supported".into());
    }
    // An added token's id follows from the size of the vocabulary, so the unlisted pieces come in afterwards.
    let mut tokenizer = Tokenizer::new(BPE::builder().vocab_and_merges(ids.clone(), Vec::new()).build()?);
    tokenizer.with_normalizer(Some(normalizer.steps()?))?;
    add_tokens(&mut tokenizer, config)?;

    let normal = pieces.iter().filter(|piece| piece.kind() == NORMAL);
    let scored = Vec::from_iter(normal.map(|piece| (piece.text.as_str(), f64::from(piece.score))));
    for (&(text, _), unlisted) in scored.iter().zip(UNLISTED..) {
        ids.entry(text.into()).or_insert_with(|| tokenizer.token_to_id(text).unwrap_or(unlisted));
    }
    let known = HashSet::<_>::from_iter(scored.iter().map(|&(text, _)| text));
    let within_words = !known.iter().any(|text| text.chars().skip(1).any(|letter| letter == '▁'));
    let merges = merges_by_score(scored, |text| known.contains(text)).ok_or("its pieces are too long")?;
    let bpe = BPE::builder().vocab_and_merges(ids, merges).unk_token(unknown.into()).fuse_unk(true);
    tokenizer.with_model(bpe.cache_capacity(CACHED_WORDS).build()?);
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', PrependScheme::Always, within_words)));
    let (spaces, strip) = (DecoderWrapper::Replace(Replace::new("▁", " ")?), Strip::new(' ', usize::MAX, 0));
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(vec![spaces, Fuse::new().into(), strip.into()])));
    Ok(tokenizer)
}

impl Normalizer {
    fn steps(&self) -> tokenizers::Result<normalizers::Sequence> {
        // `Precompiled` mishandles a letter with several marks, which these tables would compose.
        let mut steps = Vec::from_iter(self.name.contains("nfkc").then(|| NFC.into()));
        if !self.charsmap.is_empty() {
            check_charsmap(&self.charsmap).ok_or("its normalization table is damaged")?;
            steps.push(Precompiled::from(&self.charsmap)?.into());
        }
        steps.extend([replacing(" {2,}", " ")?, replacing(r"\A | \z", "")?]);
        Ok(normalizers::Sequence::new(steps))
    }
}

/// `Precompiled` trusts its table: a length, a double-array trie of that many bytes, and the texts that leaves point to.
fn check_charsmap(charsmap: &[u8]) -> Option<()> {
    const LEAF: usize = 1 << 31;
    let (len, rest) = charsmap.split_first_chunk()?;
    let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    let ((units, []), Ok(texts)) = (trie.as_chunks(), str::from_utf8(texts)) else { return None };
    let unit = |at: usize| units.get(at).map(|&bytes| u32::from_le_bytes(bytes) as usize);
    for at in (0..units.len().max(1)).filter(|&at| at == 0 || unit(at) < Some(LEAF)) {
        let node = unit(at)?;
        let (children, has_leaf) = (at ^ ((node >> 10) << ((node & 0x200) >> 6)), node & 0x100 != 0);
        unit(children | 0xFF)?;
        if has_leaf {
            texts.get(unit(children)? & !LEAF..)?;
        }
    }
    Some(())
}
