//! Shows long work on standard error: a bar on a terminal, and elsewhere a line for each tenth.

use std::{fmt::Display, ops::ControlFlow};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use lockstep::{Download, Prefill};

use crate::output;

const DOWNLOAD_BAR: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
const CHUNKS_BAR: &str = "Scoring [{wide_bar}] {pos} of {len} chunks, {eta} left";
const PREFILL_BAR: &str = "Reading the prompt [{wide_bar}] {pos} of {len} tokens";

/// Shows nothing until it has something to show, and clears its bar when dropped.
#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    file: String,
    tenths_shown: Option<u64>,
}

impl Progress {
    pub fn download(&mut self, Download { file, done, total, .. }: Download<'_>) -> ControlFlow<()> {
        let line = format_args!("Downloading {file}: {} of {}", HumanBytes(done), HumanBytes(total));
        let bar = self.advance(DOWNLOAD_BAR, done, total, line);
        if self.file != file {
            self.file = file.into();
            bar.set_message(output::printable(file));
            // A resumed file starts with a jump, which says nothing about the speed.
            bar.reset_eta();
        }
        ControlFlow::Continue(())
    }

    /// A prompt that takes one step is never shown.
    pub fn prefill(&mut self, Prefill { done, total, .. }: Prefill) {
        if done < total {
            let line = format_args!("Reading the prompt: {done} of {total} tokens");
            self.advance(PREFILL_BAR, done as u64, total as u64, line);
        } else {
            self.bar = None;
        }
    }

    pub fn chunks(&mut self, done: usize, total: usize) {
        self.advance(CHUNKS_BAR, done as u64, total as u64, format_args!("Scored {done} of {total} chunks"));
    }

    fn advance(&mut self, template: &str, done: u64, total: u64, line: impl Display) -> ProgressBar {
        let (bar, tenths) = (self.bar.get_or_insert_with(|| new_bar(template)), done.saturating_mul(10) / total.max(1));
        if bar.is_hidden() && self.tenths_shown.replace(tenths) != Some(tenths) {
            output::note(line);
        }
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        bar.clone()
    }
}

fn new_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
