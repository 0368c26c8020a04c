//! The languages of translation models. A code is looked up only among them, and never in the vocabulary.

use std::collections::BTreeMap;

use tokenizers::{AddedToken, Tokenizer};

use crate::{Error, config::Config};

pub(super) const NLLB: &str = "NllbTokenizer";
pub(super) const M2M_100: &str = "M2M100Tokenizer";

/// No file lists them. Their ids follow those of `vocab.json`, in this order.
const M2M_100_CODES: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl \
    gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc \
    or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT_21_CODES: &str = "en ha is ja cs ru zh de";

pub(super) struct Languages {
    ids: BTreeMap<String, u32>,
    /// The code of a source text that has none.
    pub default: String,
    /// Whether the language comes after the text's end token, and not before the text.
    pub trails: bool,
}

/// Gives the config what these two classes assume where it is silent.
pub(super) fn fill_defaults(config: &mut Config, class: &str) {
    let language = match class {
        NLLB => "eng_Latn",
        M2M_100 => "en",
        _ => return,
    };
    let tokens = [("bos_token", "<s>"), ("pad_token", "<pad>"), ("eos_token", "</s>"), ("unk_token", "<unk>")];
    for (name, default) in tokens.into_iter().chain([("src_lang", language)]) {
        if config.text(name).is_none() {
            config.fields.insert(name.into(), default.into());
        }
    }
}

/// Each of M2M-100's codes with its token, in the order of their ids.
pub(super) fn m2m_100(config: &Config) -> Result<Vec<(String, String)>, Error> {
    let codes = match config.text("language_codes") {
        None | Some("m2m100") => M2M_100_CODES,
        Some("wmt21") => WMT_21_CODES,
        Some(_) => return Err(Error::invalid(&config.path, "language_codes is neither m2m100 nor wmt21")),
    };
    Ok(codes.split(' ').map(|code| (code.into(), format!("__{code}__"))).collect())
}

/// Whether an added token is written like `fra_Latn`. Fine-tuned models add their own, so no list would do.
fn is_nllb_code(token: &str) -> bool {
    let is_word = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphabetic());
    token.split_once('_').is_some_and(|(language, script)| {
        language.len() <= 3 && is_word(language) && is_word(script) && script.starts_with(char::is_uppercase)
    })
}

impl Languages {
    /// Finds the languages, if the class has any, and makes their tokens special.
    pub fn of(tokenizer: &mut Tokenizer, config: &Config, class: &str) -> Result<Option<Self>, Error> {
        let added = tokenizer.get_added_vocabulary();
        let tokens = match class {
            NLLB => added
                .get_vocab()
                .keys()
                .filter(|token| is_nllb_code(token))
                .map(|code| (code.clone(), code.clone()))
                .collect(),
            M2M_100 => m2m_100(config)?,
            _ => return Ok(None),
        };
        let (mut ids, mut plain) = (BTreeMap::new(), Vec::new());
        for (code, token) in tokens {
            let Some(id) = tokenizer.token_to_id(&token) else { continue };
            ids.insert(code, id);
            if !added.get_added_tokens_decoder().get(&id).is_some_and(|token| token.special) {
                plain.push(AddedToken::from(token, true));
            }
        }
        if ids.is_empty() {
            return Err(Error::invalid(&config.path, format!("this {class} has no language tokens")));
        }
        tokenizer.add_tokens(plain).map_err(|cause| Error::invalid(&config.path, cause))?;
        let trails = class == NLLB && config.flag("legacy_behaviour") == Some(true);
        Ok(Some(Self { ids, default: config.text("src_lang").unwrap_or_default().into(), trails }))
    }

    pub fn id(&self, code: &str) -> Option<u32> {
        self.ids.get(code).copied()
    }

    /// A few codes, the familiar ones first.
    pub fn examples(&self) -> String {
        let familiar = ["en", "fr", "de", "zh", "eng_Latn", "fra_Latn", "deu_Latn", "zho_Hans"];
        let mut codes = Vec::from_iter(self.ids.keys().map(String::as_str));
        codes.sort_by_key(|code| !familiar.contains(code));
        codes[..codes.len().min(4)].join(", ")
    }
}
