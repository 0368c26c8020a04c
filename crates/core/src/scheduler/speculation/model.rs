//! Guesses with a smaller model, which has an executor and a scheduler of its own.
//!
//! A draft is a short job there, and its prefix cache is all that it remembers of a stream. So the smaller model works
//! only while drafts are wanted, and catches up when they are again. It draws with the stream's own seed, which makes
//! it choose as the larger model will wherever their odds are alike.

use std::{collections::HashMap, fmt, time::Duration};

use super::{Ask, Drafter};
use crate::{
    DeviceError, Executor, SequenceId, TokenId,
    scheduler::{Job, Scheduler, Settings},
};

/// A model that is further behind a stream than this only catches up. All such streams share one step's tokens.
const MOST_BEHIND: usize = 48;

type Load = dyn Fn() -> Result<Box<dyn Executor>, DeviceError> + Send;

/// A second model with the same tokenizer.
pub struct DraftModel {
    settings: Settings,
    load: Box<Load>,
    /// Absent from a fault until the next draft.
    running: Option<(Scheduler, Box<dyn Executor>)>,
    /// Whether it failed to load again. The larger model then goes on without guesses.
    is_lost: bool,
    /// What both models can embed.
    vocabulary: usize,
    cost: f64,
    /// How many of each stream's tokens it has been given.
    seen: HashMap<SequenceId, usize>,
}

impl DraftModel {
    /// Calls `load` now, and again after any fault.
    pub fn new(
        settings: Settings,
        vocabulary: usize,
        cost: f64,
        load: impl Fn() -> Result<Box<dyn Executor>, DeviceError> + Send + 'static,
    ) -> Result<Self, DeviceError> {
        let running = Some((Scheduler::new(settings.clone()), load()?));
        Ok(DraftModel {
            settings,
            load: Box::new(load),
            running,
            is_lost: false,
            vocabulary,
            cost,
            seen: HashMap::new(),
        })
    }

    fn job(&mut self, Ask { sequence, count, .. }: &Ask<'_>, spare: &mut usize) -> Option<Job> {
        let seen = self.seen.entry(sequence.id).or_default();
        let behind = sequence.tokens.len() - *seen;
        let (taken, max_tokens) = if behind > MOST_BEHIND { (behind.min(*spare), 0) } else { (behind, *count) };
        if max_tokens == 0 {
            *spare = spare.checked_sub(taken).filter(|_| taken > 0)?;
        }
        *seen += taken;
        let is_known = |token: &TokenId| token.index() < self.vocabulary;
        let prompt = sequence.tokens[..*seen].iter().map(|token| if is_known(token) { *token } else { TokenId(0) });
        let mut sampling = sequence.sampling().clone();
        sampling.logit_bias.retain(|(token, _)| is_known(token));
        // Whoever may not share the larger model's pages may not share these.
        Some(Job { prompt: prompt.collect(), sampling, max_tokens, salt: sequence.holding.root(), ..Job::default() })
    }
}

impl Drafter for DraftModel {
    fn cost(&self) -> f64 {
        self.cost
    }

    fn streak(&mut self, _: SequenceId, tokens: &[TokenId], accepted: usize) -> Option<usize> {
        (tokens.len() < self.settings.context && !self.is_lost).then_some(accepted)
    }

    fn propose(&mut self, asks: &[Ask<'_>], _: &mut dyn Executor) -> Result<Vec<Vec<TokenId>>, DeviceError> {
        let mut spare = self.settings.step_tokens.max(MOST_BEHIND);
        let jobs: Vec<_> = asks.iter().map(|ask| self.job(ask, &mut spare)).collect();
        let (mut drafts, mut places, clock) = (vec![Vec::new(); asks.len()], HashMap::new(), &|| Duration::ZERO);
        if self.running.is_none() {
            self.running = (self.load)().ok().map(|executor| (Scheduler::new(self.settings.clone()), executor));
            self.is_lost = self.running.is_none();
        }
        let Some((scheduler, executor)) = &mut self.running else { return Ok(drafts) };
        for (index, job) in jobs.into_iter().enumerate().filter_map(|(index, job)| Some((index, job?))) {
            places.extend(scheduler.add(job, 1, clock()).into_iter().flatten().map(|id| (id, index)));
        }
        while scheduler.begin(&mut **executor, clock)? {
            for update in scheduler.finish(&mut **executor, clock)? {
                match update.generated {
                    Some(drawn) if drawn.token.index() < self.vocabulary => {
                        drafts[places[&update.sequence]].push(drawn.token)
                    }
                    Some(_) => drop(scheduler.cancel(update.sequence)),
                    None => {}
                }
            }
        }
        Ok(drafts)
    }

    fn forget(&mut self, id: SequenceId) {
        self.seen.remove(&id);
    }

    fn lose_device(&mut self) {
        (self.running, self.is_lost) = (None, false);
        self.seen.clear();
    }
}

impl fmt::Debug for DraftModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DraftModel").field("settings", &self.settings).finish_non_exhaustive()
    }
}
