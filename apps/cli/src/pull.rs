//! `lockstep pull`: brings a model in the cache up to date, and prints its folder or its GGUF file.

use clap::Args;

use crate::{Error, output, progress::Progress};

#[derive(Args)]
pub struct Pull {
    /// A Hugging Face id: owner/name or owner/name:QUANT, with @revision after it if need be
    model: String,
}

impl Pull {
    pub fn execute(self) -> Result<(), Error> {
        let mut progress = Progress::default();
        let folder = lockstep::pull(&self.model, move |download| progress.download(download))?;
        output::print(&format!("{}\n", folder.display()))
    }
}
