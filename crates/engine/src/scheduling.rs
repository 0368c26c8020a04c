//! How requests share the device. None of these settings changes a reply.

use std::{fmt, str::FromStr, time::Duration};

use lockstep_core::{
    Limits, Pools,
    scheduler::{Policy, Retention, Settings},
};

use crate::Error;

const DEFAULT_TBT_DEADLINE: Duration = Duration::from_millis(100);
const LONGEST_TBT_DEADLINE: Duration = Duration::from_secs(3600);
const LONGEST_ADMISSION_WINDOW: Duration = Duration::from_secs(10);

/// How prompts share a step with running streams. It parses from, and prints as, `fifo` or `slai`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheduler {
    /// The oldest prompt gets all that the streams leave. This gives the most tokens a second.
    Fifo,
    /// Prompts get only what keeps streams within the [`tbt_deadline`](crate::EngineBuilder::tbt_deadline). Short
    /// ones go first, but the oldest always moves forward.
    Slai,
}

impl FromStr for Scheduler {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "fifo" => Ok(Scheduler::Fifo),
            "slai" => Ok(Scheduler::Slai),
            _ => Err(Error::settings(format!("{text:?} is not a scheduler; use fifo or slai"))),
        }
    }
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Scheduler::Fifo => "fifo",
            Scheduler::Slai => "slai",
        })
    }
}

/// What the user asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scheduling {
    pub scheduler: Option<Scheduler>,
    pub tbt_deadline: Option<Duration>,
    pub admission_window: Duration,
    pub prefix_caching: bool,
    pub overlap: bool,
}

impl Default for Scheduling {
    fn default() -> Self {
        let admission_window = Duration::ZERO;
        Scheduling { scheduler: None, tbt_deadline: None, admission_window, prefix_caching: true, overlap: true }
    }
}

impl Scheduling {
    pub fn check(&self) -> Result<(), Error> {
        let ranges = [
            ("--tbt-deadline-ms", self.tbt_deadline(), Duration::from_millis(1), LONGEST_TBT_DEADLINE),
            ("--admission-window-ms", self.admission_window, Duration::ZERO, LONGEST_ADMISSION_WINDOW),
        ];
        let Some((flag, given, least, most)) = ranges.into_iter().find(|(_, given, a, b)| !(a..=b).contains(&given))
        else {
            return Ok(());
        };
        let [given, least, most] = [given, least, most].map(|time| time.as_millis());
        Err(Error::settings(format!("{flag} is {given}, and must be from {least} to {most}")))
    }

    /// A deadline given alone asks for the scheduler that keeps it.
    pub fn scheduler(&self) -> Scheduler {
        self.scheduler.unwrap_or(if self.tbt_deadline.is_some() { Scheduler::Slai } else { Scheduler::Fifo })
    }

    pub fn tbt_deadline(&self) -> Duration {
        self.tbt_deadline.unwrap_or(DEFAULT_TBT_DEADLINE)
    }

    pub fn settings(
        &self,
        limits: Limits,
        retentions: Pools<Option<Retention>>,
        sequences: usize,
        attention_parity: f64,
    ) -> Settings {
        let policy = match self.scheduler() {
            Scheduler::Fifo => Policy::Fifo,
            Scheduler::Slai => Policy::Slai { deadline: self.tbt_deadline(), attention_parity },
        };
        let Scheduling { admission_window, prefix_caching, overlap, .. } = *self;
        Settings {
            policy,
            admission_window,
            prefix_caching,
            overlap,
            ..Settings::with_pools(limits, retentions, sequences)
        }
    }
}

/// For a pool that takes memory only as it is used, and whose size nobody chose. Left alone, the prefix cache would in
/// time make all of it resident.
pub(crate) fn spare_memory(settings: &mut Settings) {
    for group in &mut settings.groups {
        group.idle_pages = (group.pages / 4).max(group.retention.peak(settings.context, settings.step_tokens));
    }
}
