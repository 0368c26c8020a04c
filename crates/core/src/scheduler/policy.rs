//! Policies only order prompts and set budgets. Streams, which need one token each, always go first.

use std::time::Duration;

/// Steps aim for this share of the deadline, which leaves the rest for noise.
const AIM: f64 = 0.8;

/// How prompts share a step.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    /// Oldest first, with all that the streams leave.
    Fifo,
    /// Shortest first, though the oldest always gets a share. While any stream runs, steps are kept short.
    Slai {
        /// The longest that a stream should wait between tokens.
        deadline: Duration,
        /// The position at which attention costs a token as much as everything else does.
        attention_parity: f64,
    },
}

/// What prompts may still take of a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub tokens: usize,
    pub draws: usize,
    /// In tokens at position zero.
    pub work: f64,
}

/// Learns how much work fits in the deadline.
///
/// A step's time is a fixed part and a part that grows with its work. Scaling the last step by the time that it had to
/// spare counts the fixed part too often, so the estimate closes in from below, and neither part need be known.
#[derive(Debug)]
pub(super) struct Pace {
    aim: Option<Duration>,
    attention_parity: f64,
    affordable: f64,
}

impl Pace {
    pub fn new(policy: Policy) -> Self {
        match policy {
            Policy::Fifo => Pace { aim: None, attention_parity: f64::INFINITY, affordable: f64::INFINITY },
            Policy::Slai { deadline, attention_parity } => {
                Pace { aim: Some(deadline.mul_f64(AIM)), attention_parity, affordable: 0.0 }
            }
        }
    }

    /// The work that a step with streams in it may have.
    pub fn affordable(&self) -> f64 {
        self.affordable
    }

    /// The work of `tokens` tokens from `position` on.
    pub fn work(&self, position: usize, tokens: usize) -> f64 {
        tokens as f64 * (1.0 + (position + tokens / 2) as f64 / self.attention_parity)
    }

    /// The tokens from `position` on that `budget` pays for.
    pub fn tokens(&self, position: usize, budget: &Budget) -> usize {
        let within = |position| ((budget.work / self.work(position, 1)) as usize).min(budget.tokens);
        within(position + within(position) / 2)
    }

    /// A late step corrects the estimate at once. One that was early raises it by half of what it suggests.
    pub fn observe(&mut self, work: f64, took: Duration) {
        if let Some(aim) = self.aim.filter(|_| work > 0.0 && !took.is_zero()) {
            let fitting = work * aim.div_duration_f64(took);
            self.affordable = if took > aim { fitting } else { self.affordable.max(self.affordable.midpoint(fitting)) };
        }
    }
}
