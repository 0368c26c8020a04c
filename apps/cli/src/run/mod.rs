//! `lockstep run`: one reply, or a chat. Only the model's words go to standard output.

mod chat;
mod interrupt;
mod prompt;
mod reply;
mod shown;

use std::path::{Path, PathBuf};

use clap::Args;
use lockstep::{Engine, FinishReason, Request, Sampling};

use crate::{
    Error,
    flags::{BeamFlags, EngineFlags, ReplyFlags, SamplingFlags},
    output,
    receipt::{self, Receipt},
};
use interrupt::{Ends, Interrupt};
pub use shown::Shown;
use shown::ShownFlags;

/// For checkpoints that suggest nothing. Small models ramble when sampled from their whole distribution.
const TEMPERATURE: f32 = 0.7;
const TOP_P: f32 = 0.9;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    engine: EngineFlags,
    /// What to answer [default: standard input if it is piped, or else a chat]
    #[arg(help_heading = None)]
    prompt: Option<String>,
    /// What is left of a prompt that was not quoted.
    #[arg(hide = true)]
    stray: Vec<String>,
    /// Save what `lockstep verify` needs to check the reply on any device; implies --exact
    #[arg(long, value_name = "FILE", help_heading = None)]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    shown: ShownFlags,
    #[command(flatten)]
    reply: ReplyFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    beams: BeamFlags,
}

impl Run {
    pub fn execute(mut self) -> Result<(), Error> {
        if let (Some(first), [second, ..]) = (&self.prompt, &self.stray[..]) {
            let whole = format!("{first} {}", self.stray.join(" "));
            return Err(Error::Usage(format!("unexpected argument '{second}'; put the prompt in quotes: {whole:?}")));
        }
        let (prompt, shown) = (prompt::read(self.prompt)?, self.shown.read()?);
        if self.receipt.is_some() && prompt.is_none() {
            return Err(Error::Usage("--receipt is for one reply, and not for a chat; give a prompt".into()));
        }
        if self.receipt.is_some() && self.beams.is_search() {
            return Err(Error::Usage("--receipt does not go with --num-beams above 1".into()));
        }
        self.receipt.iter().try_for_each(|path| receipt::check_writable(path))?;
        self.engine.exact |= self.receipt.is_some();
        let engine = self.engine.load(self.sampling.sampling())?;
        if !shown.images.is_empty() && (engine.info().max_images == 0 || !engine.info().has_chat_template) {
            return Err(Error::NoImages);
        }
        if engine.info().embedding_size.is_some() {
            if self.reply != ReplyFlags::default()
                || self.sampling != SamplingFlags::default()
                || self.beams.is_search()
            {
                return Err(Error::Usage("an embedding model takes no flags for a reply, sampling or beams".into()));
            }
            return embed(&engine, prompt.filter(|_| self.receipt.is_none()));
        }
        let mut speaker = Speaker::new(engine, self.reply, shown, self.beams)?;
        if self.beams.is_search() {
            // Only a temperature that was asked for is at odds with a search.
            speaker.sampling.temperature = self.sampling.sampling().temperature.or(Some(0.0));
        }
        let Some(prompt) = prompt else {
            return chat::converse(&speaker, &Interrupt::listen(Ends::Reply)?);
        };
        let mut receipt = match self.receipt {
            Some(path) => Some((speaker.begin_receipt(&self.engine, &prompt)?, path)),
            None => None,
        };
        let record = receipt.as_mut().map(|(receipt, _)| receipt);
        let said =
            reply::stream(&speaker, &[speaker.shown.before(&prompt)], &Interrupt::listen(Ends::Process)?, record)?;
        if said.reason == FinishReason::Cancelled {
            receipt.iter().for_each(|_| output::note("note: no receipt was written"));
            return Err(Error::Interrupted);
        }
        Ok(receipt.map_or(Ok(()), |(receipt, path)| Receipt { text: said.text, ..receipt }.save(&path))?)
    }
}

fn embed(engine: &Engine, text: Option<String>) -> Result<(), Error> {
    let text =
        text.ok_or_else(|| Error::Usage("an embedding model takes one prompt, and has no chat and no receipt".into()))?;
    let numbers = engine.embed(Request::text(text))?.remove(0).complete()?.embedding;
    output::print(&format!("{numbers:?}\n"))
}

/// An engine, and how it is to reply.
struct Speaker {
    engine: Engine,
    flags: ReplyFlags,
    sampling: Sampling,
    shown: Shown,
    beams: BeamFlags,
}

impl Speaker {
    fn new(engine: Engine, mut flags: ReplyFlags, shown: Shown, beams: BeamFlags) -> Result<Self, Error> {
        if !flags.raw && !engine.info().has_chat_template {
            if flags.system.is_some() {
                return Err(Error::SystemWithoutTemplate);
            }
            if !engine.info().is_encoder_decoder {
                output::note("note: this model has no chat template, so it continues the prompt as plain text");
            }
            flags.raw = true;
        }
        let mut sampling = engine.info().default_sampling;
        if sampling.temperature.is_none() {
            sampling.temperature = Some(TEMPERATURE);
            sampling.top_p.get_or_insert(TOP_P);
        }
        Ok(Speaker { engine, flags, sampling, shown, beams })
    }

    /// Settles all that chance or the clock would decide, and makes a receipt that has no reply yet.
    fn begin_receipt(&mut self, flags: &EngineFlags, prompt: &str) -> Result<Receipt, Error> {
        self.flags.seed.get_or_insert_with(|| fastrand::u32(..).into());
        if !self.flags.raw {
            self.flags.now.get_or_insert_with(|| chrono::Local::now().format("%Y-%m-%dT%H:%M:%S").to_string());
        }
        let (info, options) = (self.engine.info(), self.flags.clone());
        let Shown { images, fps } = self.shown.clone();
        let request = receipt::Asked {
            prompt: prompt.into(),
            images,
            fps,
            options,
            sampling: SamplingFlags::all_of(self.sampling),
        };
        Ok(Receipt {
            version: receipt::VERSION,
            model: locatable(&flags.model),
            adapter: flags.adapters.only()?.map(|adapter| locatable(adapter)),
            quantization: flags.quantization.map(|format| format.to_string()),
            kv_cache_dtype: info.kv_cache_dtype.to_string(),
            max_images: flags.encoder.max_images,
            max_image_tokens: flags.encoder.max_image_tokens,
            positions: info.is_encoder_decoder.then_some(info.max_model_len),
            fingerprint: info.fingerprint.clone().unwrap_or_default(),
            device: info.device.name.clone(),
            prompt_tokens: self.engine.prompt_tokens(request.request())?,
            request,
            text: String::new(),
            tokens: Vec::new(),
            logit_hashes: Vec::new(),
        })
    }

    fn uses_seed(&self) -> bool {
        self.sampling.temperature != Some(0.0) && self.sampling.top_k != Some(1)
    }
}

/// A folder such as `models/tiny` would otherwise be looked for on the hub, wherever it is missing.
fn locatable(name: &Path) -> String {
    if name.exists() { Path::new(".").join(name) } else { name.into() }.display().to_string()
}
