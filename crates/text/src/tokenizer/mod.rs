//! Text to token ids, and a token id to bytes. A text is never truncated, padded or given a second BOS.

mod bytes;
mod languages;
mod load;
mod sentence_piece;
mod spelling;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::config::Config;
use languages::{Languages, M2M_100};
pub(crate) use load::CACHED_WORDS;
use sentence_piece::UNLISTED;
pub(crate) use sentence_piece::merges_by_score;
pub(crate) use spelling::Opening;
use spelling::Spelling;

/// A model's tokenizer.
pub struct Tokenizer {
    path: PathBuf,
    inner: tokenizers::Tokenizer,
    spelling: Spelling,
    special: HashMap<u32, String>,
    eos_token_id: Option<u32>,
    languages: Option<Languages>,
    vocab_size: usize,
    max_token_bytes: usize,
}

impl Tokenizer {
    /// Loads `tokenizer.json`, amended by the configs beside it as transformers' `AutoTokenizer` amends it. M2M-100
    /// has `sentencepiece.bpe.model` and `vocab.json` in its place.
    pub fn from_dir(dir: &Path) -> Result<Self, Error> {
        let mut config = Config::from_dir(dir)?;
        let class = load::class(dir, &config)?;
        languages::fill_defaults(&mut config, &class);
        let mut path = dir.join("tokenizer.json");
        let mut inner = if class == M2M_100 && !path.exists() {
            path.set_file_name("sentencepiece.bpe.model");
            sentence_piece::load(&path, &config)?
        } else {
            load::load(&path, &config, &class)?
        };
        let languages = Languages::of(&mut inner, &config, &class)?;
        let eos_token_id = config.text("eos_token").and_then(|eos| inner.token_to_id(eos));
        Ok(Self { languages, ..Self::new(path, inner, eos_token_id)? })
    }

    /// A built-in tokenizer that encodes each byte as the id of its value. So that every token of a reply shows, each
    /// further id below `vocab_size` is spelled as a space and its number.
    pub fn of_bytes(vocab_size: usize) -> Result<Self, Error> {
        let path = PathBuf::from("the built-in tokenizer");
        let inner = bytes::pipeline(vocab_size).map_err(|cause| Error::invalid(&path, cause))?;
        Self::new(path, inner, None)
    }

    pub(crate) fn new(path: PathBuf, inner: tokenizers::Tokenizer, eos_token_id: Option<u32>) -> Result<Self, Error> {
        let spelling = Spelling::of(&inner, &path)?;
        let added = inner.get_added_vocabulary().get_added_tokens_decoder();
        let special = added.iter().filter(|(_, token)| token.special).map(|(&id, token)| (id, token.content.clone()));
        let special: HashMap<_, _> = special.collect();

        let mut vocab_size = 0;
        let mut max_token_bytes = special.values().map(String::len).max().unwrap_or(0);
        for (token, id) in inner.get_vocab(true).into_iter().filter(|&(_, id)| id < UNLISTED) {
            vocab_size = vocab_size.max(id as usize + 1);
            // Spelling out every token would slow loading, and only one that is written longer can raise the maximum.
            if token.len() >= max_token_bytes {
                max_token_bytes = max_token_bytes.max(spelling.bytes(token).len());
            }
        }
        if vocab_size == 0 {
            return Err(Error::invalid(path, "its vocabulary is empty"));
        }
        Ok(Self { path, inner, spelling, special, eos_token_id, languages: None, vocab_size, max_token_bytes })
    }

    /// Encodes `text`. With `add_special_tokens`, BOS is added only if the text does not start with it. BERT's
    /// `[CLS]` is always added, and so is a translation model's default language.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>, Error> {
        if add_special_tokens && self.has_languages() {
            return self.encode_source(text, None);
        }
        let encoding = (self.inner.encode_fast(text, add_special_tokens))
            .map_err(|cause| Error::Encode { cause: cause.to_string() })?;
        // The mask is 1 for what the post-processor added and 0 for what the text spelled.
        let ids = encoding.get_ids();
        let doubled = matches!((ids, encoding.get_special_tokens_mask()), ([a, b, ..], [1, 0, ..]) if a == b);
        let ids = &ids[usize::from(doubled && !load::is_word_piece(&self.inner))..];
        ids.iter().map(|&id| sentence_piece::listed(&self.inner, id)).collect()
    }

    /// Encodes an encoder's input, marked with its `language` or the default one if the tokenizer has languages.
    pub fn encode_source(&self, text: &str, language: Option<&str>) -> Result<Vec<u32>, Error> {
        let trails = self.languages.as_ref().is_some_and(|languages| languages.trails);
        let Some(code) = language.or(self.languages.as_ref().map(|languages| languages.default.as_str())) else {
            return self.encode(text, true);
        };
        let (language, mut ids) = (self.language(code)?, self.encode(text, false)?);
        ids.extend(self.eos_token_id);
        ids.insert(if trails { ids.len() } else { 0 }, language);
        Ok(ids)
    }

    /// Whether it is NLLB's or M2M-100's, which have a token for each language.
    pub fn has_languages(&self) -> bool {
        self.languages.is_some()
    }

    /// The token of a code such as NLLB's `fra_Latn` or M2M-100's `fr`.
    pub fn language(&self, code: &str) -> Result<u32, Error> {
        let shown = || code.chars().take(40).collect();
        let languages = self.languages.as_ref().ok_or_else(|| Error::NoLanguages { code: shown() })?;
        languages.id(code).ok_or_else(|| Error::UnknownLanguage { code: shown(), examples: languages.examples() })
    }

    /// The highest token id plus one.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// The bytes that a token stands for in the middle of a text, which need not be valid UTF-8.
    ///
    /// A special token gives its text, and an id outside the vocabulary gives nothing.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        self.spell(id, Spelling::bytes)
    }

    /// The token that the tokenizer's configs call `eos_token`. The model's configs may name more.
    pub fn eos_token_id(&self) -> Option<u32> {
        self.eos_token_id
    }

    /// The length of the longest [`token_bytes`](Self::token_bytes).
    ///
    /// A token covers more input than this only where the tokenizer shortens text, as by collapsing spaces.
    pub fn max_token_bytes(&self) -> usize {
        self.max_token_bytes
    }

    /// The ids of those of `texts` that are special tokens.
    pub fn special_ids<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Vec<u32> {
        texts.into_iter().filter_map(|text| self.inner.token_to_id(text)).filter(|&id| self.is_special(id)).collect()
    }

    /// Whether a text's first word has a space before it, which decoding takes off.
    pub fn marks_first_word(&self) -> bool {
        self.opening() != Opening::Plain
    }

    pub(crate) fn is_special(&self, id: u32) -> bool {
        self.special.contains_key(&id)
    }

    pub(crate) fn contains(&self, id: u32) -> bool {
        self.inner.id_to_token(id).is_some()
    }

    pub(crate) fn opening(&self) -> Opening {
        self.spelling.opening
    }

    /// The bytes of a text's first token under [`Opening::BareFirstToken`].
    pub(crate) fn bare_token_bytes(&self, id: u32) -> Vec<u8> {
        self.spell(id, Spelling::bare_bytes)
    }

    fn spell(&self, id: u32, how: fn(&Spelling, String) -> Vec<u8>) -> Vec<u8> {
        match self.special.get(&id) {
            Some(text) => text.clone().into_bytes(),
            None => self.inner.id_to_token(id).map(|token| how(&self.spelling, token)).unwrap_or_default(),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("path", &self.path).finish_non_exhaustive()
    }
}
