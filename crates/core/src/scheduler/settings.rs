//! What a scheduler plans within, and how.

use std::time::Duration;

use super::{Group, Policy, Retention};
use crate::{Limits, Pools};

/// None of these changes any reply.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Tokens in one step.
    pub step_tokens: usize,
    /// Draws in one step.
    pub step_draws: usize,
    /// Tokens in one sequence.
    pub context: usize,
    /// The model's state. Each pool must hold one sequence of a whole context.
    pub groups: Vec<Group>,
    /// Sequences that may hold pages at once. No more run than a step has room for.
    pub max_running: usize,
    /// Which prompts go first, and how much of a step they get.
    pub policy: Policy,
    /// How long an idle scheduler may wait for more of a burst.
    pub admission_window: Duration,
    /// Whether one job may use another's pages. Without it, a job shares only with its forks.
    pub prefix_caching: bool,
    /// Whether evicted pages go to a store.
    pub swap: bool,
    /// Whether a step is started before the one before it has finished.
    pub overlap: bool,
    /// The most adapters that running sequences can have among them. A job may have one only if this is not zero.
    pub adapter_slots: usize,
}

impl Settings {
    /// For a model whose layers all see the whole context: first in, first out, with the cache and overlap on.
    pub fn new(limits: Limits, max_running: usize) -> Self {
        Settings::with_pools(limits, Pools([Some(Retention::All), None, None]), max_running)
    }

    /// The same for any model. `limits` has pages in the pools that have a rule, and in no others.
    pub fn with_pools(limits: Limits, retentions: Pools<Option<Retention>>, max_running: usize) -> Self {
        let Limits { step_tokens, step_draws, context, pages } = limits;
        let group =
            |(retention, pages): (Option<_>, _)| Some(Group { retention: retention?, pages, idle_pages: pages });
        Settings {
            step_tokens,
            step_draws,
            context,
            groups: retentions.0.into_iter().zip(pages.0).filter_map(group).collect(),
            max_running,
            policy: Policy::Fifo,
            admission_window: Duration::ZERO,
            prefix_caching: true,
            swap: false,
            overlap: true,
            adapter_slots: 0,
        }
    }
}
