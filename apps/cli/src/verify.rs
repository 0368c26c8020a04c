//! `lockstep verify`: checks that a receipt's request gets its reply, bit for bit, on this machine.

use std::path::PathBuf;

use clap::Args;
use lockstep::{Device, Engine, EngineBuilder, ErrorKind};

use crate::{
    Error,
    flags::{self, Given},
    output,
    progress::Progress,
    receipt::{Receipt, logit_hash},
};

/// A receipt may have been made with any `--max-lora-rank`.
const MOST_RANK: usize = 512;

#[derive(Args)]
pub struct Verify {
    /// A receipt from `lockstep run --receipt`
    file: PathBuf,
    /// Where the model is on this machine [default: as the receipt names it]
    #[arg(long)]
    model: Option<PathBuf>,
    /// Where its adapter is, if it has one [default: likewise]
    #[arg(long)]
    adapter: Option<PathBuf>,
    /// Where to run: auto, cpu, wgpu[:N] or cuda[:N]
    #[arg(long, default_value_t)]
    device: Device,
    /// Threads on the CPU [default: one for each physical core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The most tokens in one step
    #[arg(long, value_name = "N")]
    max_num_batched_tokens: Option<usize>,
}

/// The first thing that is not as a receipt says. Tokens count from 1.
#[derive(Debug, thiserror::Error)]
pub enum Difference {
    #[error("the receipt's fingerprint is {saved}, and this model's is {found}, so {}", blame(.saved, .found))]
    Fingerprint { saved: String, found: String },
    #[error("token {0} of the prompt differs: the request, the chat template or the tokenizer is not the receipt's")]
    Prompt(usize),
    #[error("token {place} of the reply differs: the receipt has {saved}, and the request gets {found}")]
    Token { place: usize, saved: String, found: String },
    #[error("token {place} of the reply differs: it is {token} in both, but its logits hash to {found}, not {saved}")]
    Logits { place: usize, token: String, saved: String, found: String },
    #[error("the tokens are right, but the receipt's text is not theirs, from byte {0}")]
    Text(usize),
    #[error("all {0} tokens and their logits are right, but the reply is cut short: the request would have gone on")]
    CutShort(usize),
}

/// A fingerprint is the arithmetic, the model and any adapter, in that order.
fn blame(saved: &str, found: &str) -> &'static str {
    match saved.split('_').zip(found.split('_')).take_while(|(saved, found)| saved == found).count() {
        0 => "the arithmetic differs; verify it with the Lockstep that made it",
        1 => "the weights differ; give the model that made it with --model",
        _ => "the adapter differs; give the one that made it with --adapter",
    }
}

impl Verify {
    pub fn execute(self) -> Result<(), Error> {
        let receipt = Receipt::open(&self.file)?;
        let mut progress = Progress::default();
        let is_named = self.model.is_some();
        let adapter = self.adapter.or_else(|| receipt.adapter.clone().map(PathBuf::from));
        let builder = Engine::builder(self.model.unwrap_or_else(|| receipt.model.clone().into()))
            .exact(true)
            .device(self.device)
            .max_loras(adapter.iter().count())
            .max_lora_rank(MOST_RANK)
            .max_model_len(receipt.positions.unwrap_or(receipt.prompt_tokens.len() + receipt.tokens.len()))
            .given(receipt.max_images, EngineBuilder::max_images)
            .given(receipt.max_image_tokens, EngineBuilder::max_image_tokens)
            .on_download(move |download| progress.download(download))
            .kv_cache_dtype(receipt.kv_cache_dtype.parse()?)
            .given(receipt.quantization.as_deref().map(str::parse).transpose()?, EngineBuilder::quantization)
            .given(self.threads, EngineBuilder::threads)
            .given(self.max_num_batched_tokens, EngineBuilder::max_num_batched_tokens);
        let engine = flags::load(builder).map_err(|error| match error {
            Error::Engine(cause) if !is_named && matches!(cause.kind(), ErrorKind::Model | ErrorKind::Download) => {
                Error::ReceiptsModel(cause)
            }
            other => other,
        })?;
        check(&flags::adapted(engine, adapter.as_ref())?, &receipt).map_err(|error| match error {
            Error::Engine(cause) if cause.field().is_some() => Error::ReceiptsRequest(cause),
            other => other,
        })?;
        let (tokens, fingerprint) = (receipt.tokens.len(), &receipt.fingerprint);
        let (model, prompt) = (&receipt.model, receipt.request.prompt.chars().take(60).collect::<String>());
        output::print(&format!(
            "Verified: all {tokens} tokens and their logits, of {model:?} ({fingerprint}) for a prompt that begins {prompt:?}\n"
        ))
    }
}

fn check(engine: &Engine, receipt: &Receipt) -> Result<(), Error> {
    let found = engine.info().fingerprint.clone().unwrap_or_default();
    if found != receipt.fingerprint {
        return Err(Difference::Fingerprint { saved: receipt.fingerprint.clone(), found }.into());
    }
    let request = receipt.request.request().logits(true);
    if let Some(index) = first_difference(&engine.prompt_tokens(request.clone())?, &receipt.prompt_tokens) {
        return Err(Difference::Prompt(index + 1).into());
    }

    let describe = |id: u32| format!("{id} {:?}", engine.detokenize(&[id]));
    let mut replay = engine.replay(request, &receipt.tokens)?;
    for (place, (&id, hash)) in (1..).zip(receipt.tokens.iter().zip(&receipt.logit_hashes)) {
        let difference = match replay.next().transpose()? {
            None => Difference::Token { place, saved: describe(id), found: "no more".into() },
            Some(token) if token.id != id => {
                Difference::Token { place, saved: describe(id), found: describe(token.id) }
            }
            Some(token) => match logit_hash(&token) {
                found if found == *hash => continue,
                found => Difference::Logits { place, token: describe(id), saved: hash.clone(), found },
            },
        };
        return Err(difference.into());
    }
    match first_difference(replay.text().as_bytes(), receipt.text.as_bytes()) {
        Some(index) => Err(Difference::Text(index + 1).into()),
        None if replay.is_whole() => Ok(()),
        None => Err(Difference::CutShort(receipt.tokens.len()).into()),
    }
}

fn first_difference<T: PartialEq>(a: &[T], b: &[T]) -> Option<usize> {
    (0..a.len().max(b.len())).find(|&index| a.get(index) != b.get(index))
}
