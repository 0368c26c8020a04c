//! Shows a download on standard error: a bar on a terminal, and elsewhere a line for each tenth.

use std::{mem, ops::ControlFlow};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use lockstep::Download;

use crate::output;

const BAR: &str = "{msg} [{wide_bar}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";

/// Shows nothing until a download starts, and clears its bar when dropped.
#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    file: String,
    tenths_shown: Option<u64>,
}

impl Progress {
    pub fn show(&mut self, Download { file, done, total, .. }: Download<'_>) -> ControlFlow<()> {
        let bar = self.bar.get_or_insert_with(new_bar);
        if bar.is_hidden() {
            let tenths = Some(done.saturating_mul(10) / total.max(1));
            if mem::replace(&mut self.tenths_shown, tenths) != tenths {
                output::note(format_args!("Downloading {file}: {} of {}", HumanBytes(done), HumanBytes(total)));
            }
            return ControlFlow::Continue(());
        }
        bar.set_length(total);
        bar.set_position(done);
        if self.file != file {
            self.file = file.into();
            bar.set_message(output::printable(file));
            // A resumed file starts with a jump, which says nothing about the speed.
            bar.reset_eta();
        }
        ControlFlow::Continue(())
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template(BAR).expect("the template is valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
