//! The tokenizer and the chat template in a GGUF file, rebuilt as the pipeline that they were converted from.

mod splitters;

use std::path::Path;

use lockstep_gguf::Gguf;
use serde_json::{Map, json};
use splitters::SPLITTERS;
use tokenizers::{
    AddedToken, DecoderWrapper, SplitDelimiterBehavior,
    decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip},
    models::bpe::{BPE, BpeBuilder, Merges, Vocab},
    normalizers::{self, NFC, Prepend, Replace},
    pre_tokenizers::{
        self,
        byte_level::ByteLevel,
        split::{Split, SplitPattern},
    },
    processors::template::{SpecialToken, TemplateProcessing},
};

use crate::{
    ChatTemplate, Error, Tokenizer,
    config::Config,
    tokenizer::{CACHED_WORDS, merges_by_score},
};

const TOKENS: &str = "tokenizer.ggml.tokens";
const MERGES: &str = "tokenizer.ggml.merges";
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const LONGEST_TOKEN: usize = 1024;
/// For all the tokens that are looked for in a text before it is split.
const MOST_ADDED_BYTES: usize = 1 << 20;
const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";

struct Vocabulary<'a> {
    file: &'a Gguf,
    tokens: Vec<String>,
    kinds: Vec<u64>,
    /// The roles of the first tokens, unless keys say otherwise.
    first_roles: &'static [&'static str],
}

/// A pipeline, and whether it should add BOS unless the file says.
type Built = (tokenizers::Tokenizer, bool);

pub(crate) fn open(path: &Path) -> Result<(Tokenizer, Option<ChatTemplate>), Error> {
    let file = &Gguf::open(path)?;
    let (build, first_roles): (fn(&_) -> _, &[_]) = match file.require::<String>("tokenizer.ggml.model")?.as_str() {
        "gpt2" => (Vocabulary::byte_level, &[]),
        "llama" => (Vocabulary::sentence_piece, &["unknown", "bos", "eos"]),
        "gemma4" => (Vocabulary::gemma, &[]),
        other => {
            return Err(file
                .unsupported(format!("{other:?} for key \"tokenizer.ggml.model\""), "gpt2, llama and gemma4")
                .into());
        }
    };
    let vocabulary = Vocabulary::read(file, first_roles)?;
    let (mut pipeline, adds_bos) = build(&vocabulary)?;
    let adds_bos = file.get("tokenizer.ggml.add_bos_token")?.unwrap_or(adds_bos);
    let bos = vocabulary.named("bos")?.filter(|_| adds_bos);
    if adds_bos && bos.is_none() {
        return Err(file
            .damaged("texts begin with a token, and key \"tokenizer.ggml.bos_token_id\" names none".into())
            .into());
    }
    vocabulary.add_special_tokens(&mut pipeline, bos).map_err(|cause| Error::invalid(path, cause))?;
    let tokenizer = Tokenizer::new(path.into(), pipeline, vocabulary.named("eos")?)?;
    Ok((tokenizer, ChatTemplate::from_file_or_config(path.with_extension("jinja"), &vocabulary.config()?)?))
}

impl<'a> Vocabulary<'a> {
    fn read(file: &'a Gguf, first_roles: &'static [&'static str]) -> Result<Self, Error> {
        let mut vocabulary = Vocabulary { file, tokens: file.require(TOKENS)?, kinds: Vec::new(), first_roles };
        if let Some(id) = vocabulary.tokens.iter().position(|token| token.len() > LONGEST_TOKEN) {
            return Err(file
                .damaged(format!("token {id} of key {TOKENS:?} is over {LONGEST_TOKEN} bytes long"))
                .into());
        }
        vocabulary.kinds = vocabulary.for_each_token("tokenizer.ggml.token_type", NORMAL)?;
        if vocabulary.added().map(|(token, _)| token.len()).sum::<usize>() > MOST_ADDED_BYTES {
            return Err(file
                .unsupported(format!("the size of the special tokens in key {TOKENS:?}"), "1 MiB of them")
                .into());
        }
        Ok(vocabulary)
    }

    fn added(&self) -> impl Iterator<Item = (&String, &u64)> {
        self.tokens.iter().zip(&self.kinds).filter(|(_, kind)| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind))
    }

    fn for_each_token<T: lockstep_gguf::Value + Clone>(&self, key: &str, default: T) -> Result<Vec<T>, Error> {
        let (count, values): (_, Option<Vec<T>>) = (self.tokens.len(), self.file.get(key)?);
        match values.unwrap_or_else(|| vec![default; count]) {
            values if values.len() == count => Ok(values),
            values => {
                Err(self.file.damaged(format!("key {key:?} has {} values for {count} tokens", values.len())).into())
            }
        }
    }

    /// The token for a role such as `bos`. Writers put the greatest number for none.
    fn named(&self, role: &str) -> Result<Option<u32>, Error> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        let usual = self.first_roles.iter().position(|&first| first == role).map(|id| id as u64);
        match self.file.get::<u64>(&key)?.or(usual).filter(|&id| id < u32::MAX.into()) {
            Some(id) if id >= self.tokens.len() as u64 => {
                Err(self.file.damaged(format!("key {key:?} is {id}, and there is no such token")).into())
            }
            id => Ok(id.map(|id| id as u32)),
        }
    }

    fn ids(&self) -> Vocab {
        self.tokens.iter().cloned().zip(0..).collect()
    }

    fn merges(&self, ids: &Vocab) -> Result<Merges, Error> {
        let pair = |merge: String| match merge.split_once(' ') {
            Some((a, b)) if [a, b, &format!("{a}{b}")].iter().all(|&part| ids.contains_key(part)) => {
                Ok((a.into(), b.into()))
            }
            _ => Err(self.file.damaged(format!(
                "key {MERGES:?} has \"{:.80}\", which joins no two tokens",
                merge.escape_debug().to_string()
            ))),
        };
        Ok(self.file.require::<Vec<String>>(MERGES)?.into_iter().map(pair).collect::<Result<_, _>>()?)
    }

    fn pipeline(
        &self,
        model: BpeBuilder,
        stages: impl FnOnce(&mut tokenizers::Tokenizer) -> tokenizers::Result<()>,
    ) -> Result<tokenizers::Tokenizer, Error> {
        let built = model.cache_capacity(CACHED_WORDS).build().map(tokenizers::Tokenizer::new);
        built
            .and_then(|mut pipeline| stages(&mut pipeline).map(|()| pipeline))
            .map_err(|cause| Error::invalid(self.file.path(), cause))
    }

    fn byte_level(&self) -> Result<Built, Error> {
        // llama.cpp takes a missing one for `default`, and warns that the model will be worse for it.
        let name = self.file.get(PRE_TOKENIZER)?.unwrap_or_else(|| String::from("default"));
        let Some(splitter) = SPLITTERS.iter().find(|splitter| splitter.names.contains(&name.as_str())) else {
            let (what, known) = match name.as_str() {
                "default" => ("a file with no pre-tokenizer".into(), "those that a newer llama.cpp converted".into()),
                _ => (format!("pre-tokenizer {name:?}"), SPLITTERS.map(|splitter| splitter.names).concat().join(", ")),
            };
            return Err(self.file.unsupported(format!("{what} (key {PRE_TOKENIZER:?})"), known).into());
        };
        let ids = self.ids();
        let merges = self.merges(&ids)?;
        let composes = self.file.get("tokenizer.ggml.normalizer.nfc")?.unwrap_or(splitter.composes);
        let model = BPE::builder().vocab_and_merges(ids, merges).ignore_merges(splitter.whole_words);
        let pipeline = self.pipeline(model, |pipeline| {
            let split = |&pattern: &&str| {
                Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)
            };
            let mut steps = splitter
                .patterns
                .iter()
                .map(|pattern| Ok(split(pattern)?.into()))
                .collect::<tokenizers::Result<Vec<_>>>()?;
            steps.push(ByteLevel::new(false, false, false).into());
            pipeline.with_normalizer(composes.then_some(NFC))?;
            pipeline.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
            pipeline.with_decoder(Some(ByteLevel::default()));
            Ok(())
        })?;
        Ok((pipeline, splitter.adds_bos))
    }

    /// The file has scores and no merges.
    fn sentence_piece(&self) -> Result<Built, Error> {
        let (ids, scores) = (self.ids(), self.for_each_token("tokenizer.ggml.scores", 0.0)?);
        let normal = (0..self.tokens.len()).filter(|&id| self.kinds[id] == NORMAL);
        let pieces = normal.map(|id| (self.tokens[id].as_str(), scores[id])).collect();
        let merges = merges_by_score(pieces, |text| ids.contains_key(text)).ok_or_else(|| {
            let what = format!("the length of the tokens in key {TOKENS:?}");
            self.file.unsupported(what, "lengths whose squares sum to 64 million")
        })?;
        self.with_marked_spaces(ids, merges, true)
    }

    /// As SentencePiece, but with its merges listed.
    fn gemma(&self) -> Result<Built, Error> {
        let ids = self.ids();
        let merges = self.merges(&ids)?;
        self.with_marked_spaces(ids, merges, false)
    }

    /// A text is `prefixed` with a space or not, unless the file says.
    fn with_marked_spaces(&self, ids: Vocab, merges: Merges, prefixed: bool) -> Result<Built, Error> {
        let mut model = BPE::builder().vocab_and_merges(ids, merges).byte_fallback(true).fuse_unk(true);
        if let Some(unknown) = self.kinds.iter().position(|&kind| kind == UNKNOWN) {
            model = model.unk_token(self.tokens[unknown].clone());
        }
        let prefixed = self.file.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(prefixed);
        let pipeline = self.pipeline(model, |pipeline| {
            let prefix = prefixed.then(|| Prepend::new("▁".into()).into());
            let marking = prefix.into_iter().chain([Replace::new(" ", "▁")?.into()]).collect();
            pipeline.with_normalizer(Some(normalizers::Sequence::new(marking)))?;
            let (spaces, strip) =
                (DecoderWrapper::Replace(Replace::new("▁", " ")?), Strip::new(' ', prefixed.into(), 0));
            let steps = vec![spaces, ByteFallback::new().into(), Fuse::new().into(), strip.into()];
            pipeline.with_decoder(Some(decoders::sequence::Sequence::new(steps)));
            Ok(())
        })?;
        Ok((pipeline, true))
    }

    fn add_special_tokens(&self, pipeline: &mut tokenizers::Tokenizer, bos: Option<u32>) -> tokenizers::Result<()> {
        pipeline.add_tokens(
            self.added().map(|(token, &kind)| AddedToken::from(token, kind != USER_DEFINED).normalized(false)),
        )?;
        if let Some(id) = bos {
            let token = SpecialToken::new("BOS".into(), vec![id], vec![self.tokens[id as usize].clone()])?;
            pipeline.with_post_processor(Some(
                TemplateProcessing::builder().try_single("BOS $A")?.special_tokens(vec![token]).build()?,
            ));
        }
        Ok(())
    }

    /// As much of a `tokenizer_config.json` as a template needs.
    fn config(&self) -> Result<Config, Error> {
        let (mut fields, mut templates) = (Map::new(), Vec::new());
        for (field, role) in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")] {
            // Many files have a padding token that is not in their vocabulary, and only a template could want it.
            fields.extend(
                self.named(role).ok().flatten().map(|id| (format!("{field}_token"), json!(self.tokens[id as usize]))),
            );
        }
        for (name, key) in [("default", "tokenizer.chat_template"), ("tool_use", "tokenizer.chat_template.tool_use")] {
            // A bare name, such as `chatml`, would be rendered in place of the conversation.
            let template = self.file.get::<String>(key)?.filter(|template| template.contains('{'));
            templates.extend(template.map(|template| json!({"name": name, "template": template})));
        }
        fields.extend((!templates.is_empty()).then(|| ("chat_template".into(), templates.into())));
        Ok(Config { path: self.file.path().into(), fields })
    }
}
