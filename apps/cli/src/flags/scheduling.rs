//! How requests share the device.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use lockstep::{EngineBuilder, Scheduler};

use super::Given;

#[derive(Args)]
#[command(next_help_heading = "Scheduling (none of these changes a reply's tokens)")]
pub struct SchedulingFlags {
    /// fifo gives the oldest prompt all that it can take; slai keeps streams smooth [default: fifo, or slai if a
    /// deadline is given]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<Scheduler>,
    /// The longest gap between a stream's tokens under slai [default: 100]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    tbt_deadline_ms: Option<u64>,
    /// How long an idle engine may wait for the rest of a burst, to start it in one step
    #[arg(long, value_name = "N", default_value_t, allow_negative_numbers = true)]
    admission_window_ms: u64,
    /// End a reply this long after its request came, and keep its text; 0 is no limit [default: 600 for serve, or else
    /// 0]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, allow_negative_numbers = true)]
    pub request_timeout: Option<Duration>,
    /// Never reuse the keys and values of one request for another
    #[arg(long)]
    no_enable_prefix_caching: bool,
    /// The default, as vLLM spells it.
    #[arg(long, hide = true, overrides_with = "no_enable_prefix_caching")]
    enable_prefix_caching: bool,
    /// Host memory for preempted requests and evicted prefixes
    #[arg(long, value_name = "GIB", default_value_t, allow_negative_numbers = true)]
    swap_space: f64,
    /// A folder for those that host memory has no room for
    #[arg(long, value_name = "DIR")]
    swap_dir: Option<PathBuf>,
    /// The most to keep in that folder [default: --swap-space, or 4 if that is 0]
    #[arg(long, value_name = "GIB", allow_negative_numbers = true)]
    swap_dir_space: Option<f64>,
    /// Wait for each step to end before planning the next
    #[arg(long)]
    no_overlap: bool,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("write a number of seconds, or 0 for no limit")
}

impl SchedulingFlags {
    pub fn apply(&self, builder: EngineBuilder) -> EngineBuilder {
        builder
            .given(self.scheduler, EngineBuilder::scheduler)
            .given(self.tbt_deadline_ms.map(Duration::from_millis), EngineBuilder::tbt_deadline)
            .admission_window(Duration::from_millis(self.admission_window_ms))
            .given(self.request_timeout.filter(|timeout| !timeout.is_zero()), EngineBuilder::request_timeout)
            .enable_prefix_caching(self.enable_prefix_caching || !self.no_enable_prefix_caching)
            .swap_space(self.swap_space)
            .given(self.swap_dir.as_ref(), EngineBuilder::swap_dir)
            .given(self.swap_dir_space, EngineBuilder::swap_dir_space)
            .overlap(!self.no_overlap)
    }
}
