//! What is timed. `scripts/compare` gives other engines the same shapes under the same names.

use clap::{ValueEnum, builder::PossibleValue};
use lockstep::EngineInfo;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Workload {
    pub name: &'static str,
    pub streams: usize,
    /// Tokens in each stream's prompt.
    pub prompt: usize,
    /// Decode steps to time. With none, the prompt is timed.
    pub steps: usize,
}

const ALL: [Workload; 7] = [
    Workload { name: "pp512", streams: 1, prompt: 512, steps: 0 },
    Workload { name: "tg64", streams: 1, prompt: 8, steps: 64 },
    Workload { name: "tg32@2048", streams: 1, prompt: 2048, steps: 32 },
    Workload { name: "tg16x16", streams: 16, prompt: 8, steps: 16 },
    Workload { name: "pp64", streams: 1, prompt: 64, steps: 0 },
    Workload { name: "tg16", streams: 1, prompt: 8, steps: 16 },
    Workload { name: "pp2048", streams: 1, prompt: 2048, steps: 0 },
];

impl Workload {
    /// The others are for very slow or very fast devices.
    pub const USUAL: [Workload; 4] = [ALL[0], ALL[1], ALL[2], ALL[3]];

    /// Tokens to generate in each stream: the prompt yields one, and each step another.
    pub fn generated(self) -> usize {
        self.steps + 1
    }

    pub fn description(self) -> String {
        match self {
            Workload { steps: 0, prompt, .. } => format!("prefill {prompt} tokens"),
            Workload { streams: 1, prompt, steps, .. } => format!("decode {steps} tokens after {prompt}"),
            Workload { streams, steps, .. } => format!("decode {steps} tokens in {streams} streams"),
        }
    }

    /// Why an engine cannot run this, if it cannot.
    pub fn obstacle(self, info: &EngineInfo) -> Option<String> {
        let length = self.prompt + self.generated();
        let needs = [
            ("the context", length, info.max_model_len),
            ("--kv-cache-tokens", self.streams * length, info.kv_cache_tokens),
            ("--max-num-batched-tokens", self.streams, info.max_num_batched_tokens),
            ("--max-num-seqs", self.streams, info.max_num_seqs),
        ];
        let (what, needed, limit) = needs.into_iter().find(|(_, needed, limit)| limit < needed)?;
        Some(format!("{what} is {limit}, and this needs {needed}"))
    }
}

impl ValueEnum for Workload {
    fn value_variants<'a>() -> &'a [Self] {
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name))
    }
}
