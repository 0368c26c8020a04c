//! The model that plans are replayed on, and the text that its prompts are cut from.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use lockstep::Download;
use lockstep_core::{
    Graph, KvFormat, StateKind, TokenId,
    arithmetic::{BLOCK, SPLITS},
};
use lockstep_hub::{Hub, is_repo_id};
use lockstep_models::Model;

use crate::{Error, built_in, hybrid};

/// Promise 1 is about text, and a trained model is far less steady on random tokens.
const PASSAGE: &str = "The ferry left the harbour at six, an hour before sunrise, with 41 passengers and a van full of \
    bread. Nobody spoke until the lighthouse was behind them. Then the mate came round with tea, and explained that the \
    tide would turn at noon: anyone who missed the boat back would have to sleep on the island. \"Is there an inn?\" \
    asked a woman with a telescope. There had been one, he said, but it was now a museum of knots. She wrote that down, \
    and went outside to count the birds. ";

/// A model to replay plans on.
pub struct Subject {
    /// For the report.
    pub name: String,
    /// From tokens to logits, unless it is an encoder.
    pub graph: Graph,
    /// Any encoder before it.
    pub encoder: Option<Graph>,
    /// The longest sequence that it allows.
    pub context: usize,
    /// The length of the longest sequence, unless another is asked for.
    pub default_tokens: usize,
    /// Repeated as often as a prompt needs.
    pub text: Vec<TokenId>,
}

impl Subject {
    /// A small random model. By default its longest sequence comes round to attention's first split again.
    pub fn built_in() -> Result<Self, Error> {
        let mut random = fastrand::Rng::with_seed(0);
        Ok(Subject {
            name: "built-in".into(),
            graph: built_in::graph()?,
            encoder: None,
            context: 1 << 16,
            default_tokens: (SPLITS + 1) * BLOCK + 23,
            text: (0..1009).map(|_| TokenId(random.u32(..built_in::VOCABULARY as u32))).collect(),
        })
    }

    /// A smaller random model with experts, and with two layers for each of these kinds of state.
    pub fn hybrid(kinds: &[StateKind], cache: KvFormat) -> Result<Self, Error> {
        let mut random = fastrand::Rng::with_seed(0);
        Ok(Subject {
            name: format!("hybrid of {kinds:?}"),
            graph: hybrid::graph(kinds, cache)?,
            encoder: None,
            context: 1 << 16,
            default_tokens: 2 * BLOCK + 7,
            text: (0..1009).map(|_| TokenId(random.u32(1..hybrid::LOGITS))).collect(),
        })
    }

    /// A folder, a GGUF file or a Hugging Face id, which is downloaded only if it is not in the cache.
    pub fn open(model: &Path, on_download: impl FnMut(Download<'_>) -> ControlFlow<()> + Send) -> Result<Self, Error> {
        let path: PathBuf = match model.to_str().filter(|id| is_repo_id(id)) {
            _ if model.exists() => model.into(),
            Some(id) => Hub::from_env()?.cached(id).map_or_else(|| lockstep::pull(id, on_download), Ok)?,
            None => return Err(Error::NoModel(model.into())),
        };
        let Model { graph, encoder, context, .. } = Model::open(&path)?;
        let text: Vec<_> = lockstep_text::open(&path)?.0.encode(PASSAGE, true)?.into_iter().map(TokenId).collect();
        if text.len() < 2 {
            return Err(Error::NoPrompt);
        }
        Ok(Subject { name: model.display().to_string(), graph, encoder, context, default_tokens: 50, text })
    }
}
