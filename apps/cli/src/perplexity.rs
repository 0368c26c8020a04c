//! `lockstep perplexity`, by llama.cpp's method so that the figures can be compared: the text is cut into chunks, each is
//! read with nothing before it, and the second half of each is scored.

use std::{
    fs::File,
    io::{self, Read},
    num::NonZeroUsize,
    path::PathBuf,
};

use clap::Args;
use lockstep::{Request, Sampling};
use serde_json::json;

use crate::{Error, flags::EngineFlags, output, progress::Progress};

/// Rises when a field of the JSON goes or changes its meaning, and not when one is added.
const FORMAT_VERSION: u32 = 1;
const MOST_MIB: u64 = 16;

#[derive(Args)]
pub struct Perplexity {
    #[command(flatten)]
    engine: EngineFlags,
    /// A file of UTF-8 text
    #[arg(help_heading = None)]
    file: PathBuf,
    /// Tokens in each chunk, of which the second half is scored
    #[arg(long, value_name = "N", default_value_t = 512, help_heading = None)]
    chunk_tokens: usize,
    /// Stop after this many chunks [default: all]
    #[arg(long, value_name = "N", help_heading = None)]
    chunks: Option<NonZeroUsize>,
    /// Print JSON instead of a line
    #[arg(long, help_heading = None)]
    json: bool,
}

impl Perplexity {
    pub fn execute(self) -> Result<(), Error> {
        let text = self.read().map_err(|cause| Error::Text { path: self.file.clone(), cause })?;
        let (engine, chunk) = (self.engine.load(Sampling::default())?, self.chunk_tokens);
        if !(4..=engine.info().max_model_len).contains(&chunk) {
            return Err(Error::ChunkSize(chunk, engine.info().max_model_len));
        }
        // What the tokenizer puts before any text goes before each chunk, in the place of its first tokens.
        let (probe, bare) = (engine.prompt_tokens(Request::text("a"))?, engine.tokenize("a")?);
        let opening = &probe[..probe.iter().position(|token| Some(token) == bare.first()).unwrap_or(0).min(1)];
        let tokens = [opening, &engine.tokenize(&text)?].concat();
        let chunks = (tokens.len() / chunk).min(self.chunks.map_or(usize::MAX, NonZeroUsize::get));
        if chunks == 0 {
            return Err(Error::TextTooShort { tokens: tokens.len(), chunk });
        }

        let (mut losses, mut progress) = (Vec::new(), Progress::default());
        for (done, tokens) in (1..=chunks).zip(tokens.chunks(chunk)) {
            let request =
                Request::tokens([opening, &tokens[opening.len()..]].concat()).prompt_logprobs(0).max_tokens(0);
            let scored = engine.submit(request)?.complete()?.scored_prompt;
            losses.extend(
                scored.iter().skip(chunk / 2).filter_map(|token| token.logprob).map(|logprob| -f64::from(logprob)),
            );
            progress.chunks(done, chunks);
        }
        drop(progress);

        let count = losses.len() as f64;
        let mean = losses.iter().sum::<f64>() / count;
        let variance = losses.iter().map(|loss| (loss - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        let (perplexity, error) = (mean.exp(), mean.exp() * (variance / count).sqrt());
        let report = json!({
            "version": FORMAT_VERSION,
            "model": engine.info().model,
            "perplexity": perplexity,
            "standard_error": error,
            "scored_tokens": losses.len(),
            "chunks": chunks,
            "chunk_tokens": chunk,
        });
        output::print(&match self.json {
            true => format!("{report:#}\n"),
            false => {
                format!("perplexity {perplexity:.4} ± {error:.4}, over {count} tokens in {chunks} chunks of {chunk}\n")
            }
        })
    }

    fn read(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        if File::open(&self.file)?.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MOST_MIB << 20 {
            return Err(io::Error::other(format!("it is over {MOST_MIB} MiB")));
        }
        String::from_utf8(bytes).map_err(io::Error::other)
    }
}
