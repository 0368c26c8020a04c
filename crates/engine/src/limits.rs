//! Fits the engine's sizes to the model and the device, so that any one of them can be given alone.

use lockstep_core::{Capacity, Limits, PAGE_TOKENS};

use crate::{Error, ErrorKind};

const DEFAULT_SEQUENCES: usize = 256;
/// Scoring a prompt needs a row of logits for every token, so a step has room for some even with few sequences.
const FEWEST_DRAWS: usize = 64;

/// What the user asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub max_model_len: Option<usize>,
    pub max_num_seqs: Option<usize>,
    pub max_num_batched_tokens: Option<usize>,
    pub kv_cache_tokens: Option<usize>,
}

/// What the model takes.
pub(crate) struct Needs<'a> {
    pub context: usize,
    pub scratch_bytes: &'a dyn Fn(&Limits) -> u64,
}

fn within(flag: &str, given: Option<usize>, most: usize, whose: &str) -> Result<Option<usize>, Error> {
    match given {
        Some(0) => Err(Error::settings(format!("{flag} must be at least 1"))),
        Some(value) if value > most => {
            Err(Error::settings(format!("{flag} is {value}, but {whose} allows at most {most}")))
        }
        _ => Ok(given),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    if mib < 1024.0 { format!("{mib:.1} MiB") } else { format!("{:.2} GiB", mib / 1024.0) }
}

/// The executor's limits, and how many sequences may run at once.
pub(crate) fn fit(wanted: Wanted, needs: &Needs<'_>, capacity: &Capacity) -> Result<(Limits, usize), Error> {
    let ceiling = capacity.ceiling;
    within("--max-model-len", wanted.max_model_len, needs.context, "the model")?;
    let device_context = ceiling.context.min(ceiling.cache_tokens());
    let context = within("--max-model-len", wanted.max_model_len, device_context, "this device")?;
    let cache_tokens = within("--kv-cache-tokens", wanted.kv_cache_tokens, ceiling.cache_tokens(), "this device")?;
    let step_tokens =
        within("--max-num-batched-tokens", wanted.max_num_batched_tokens, ceiling.step_tokens, "this device")?;
    let sequences = within("--max-num-seqs", wanted.max_num_seqs, usize::MAX, "")?.unwrap_or(DEFAULT_SEQUENCES);

    if let Some((sequences, tokens)) =
        wanted.max_num_seqs.zip(step_tokens).filter(|(sequences, tokens)| sequences > tokens)
    {
        let message =
            format!("--max-num-seqs is {sequences}, but --max-num-batched-tokens has room for only {tokens} in a step");
        return Err(Error::settings(message));
    }

    let step_tokens = step_tokens.unwrap_or(capacity.default_step_tokens.max(sequences).min(ceiling.step_tokens));
    let longest = context.unwrap_or(needs.context.min(device_context));
    let step_draws = sequences.max(FEWEST_DRAWS).min(step_tokens).min(ceiling.step_draws);
    let pages = cache_tokens.map(|tokens| tokens.div_ceil(PAGE_TOKENS)).unwrap_or_else(|| {
        let pages_in = |bytes: u64| (bytes / capacity.page_bytes.max(1)) as usize;
        let useful = longest.div_ceil(PAGE_TOKENS).saturating_mul(sequences).min(ceiling.pages);
        let most =
            useful.min(pages_in(capacity.default_cache_bytes)).min(capacity.free_memory.map_or(usize::MAX, pages_in));
        let taken = capacity.weight_bytes
            + (needs.scratch_bytes)(&Limits { step_tokens, step_draws, context: longest, pages: most });
        let affordable = capacity.free_memory.map_or(most, |free| most.min(pages_in(free.saturating_sub(taken))));
        affordable.max(context.unwrap_or(1).div_ceil(PAGE_TOKENS))
    });
    let limits =
        Limits { step_tokens, step_draws, context: context.unwrap_or(longest.min(pages * PAGE_TOKENS)), pages };
    if limits.context > limits.cache_tokens() {
        let (context, cache) = (limits.context, limits.cache_tokens());
        return Err(Error::settings(format!("--max-model-len is {context}, but --kv-cache-tokens holds only {cache}")));
    }
    capacity.free_memory.map_or(Ok(()), |free| check_memory(&limits, needs, capacity, free))?;
    Ok((limits, sequences.min(step_draws)))
}

fn check_memory(limits: &Limits, needs: &Needs<'_>, capacity: &Capacity, free: u64) -> Result<(), Error> {
    let (weights, scratch) = (capacity.weight_bytes, (needs.scratch_bytes)(limits));
    let cache = capacity.page_bytes.saturating_mul(limits.pages as u64);
    let message = if weights > free {
        format!(
            "the model's weights take {}, but only {} is available; choose a smaller model, free some memory, \
             or on CUDA raise --gpu-memory-utilization",
            size(weights),
            size(free)
        )
    } else if (weights + scratch).saturating_add(cache) > free {
        let [weights, cache, scratch, free] = [weights, cache, scratch, free].map(size);
        format!(
            "the weights ({weights}), KV cache ({cache}) and scratch ({scratch}) do not fit the {free} available; \
             lower --kv-cache-tokens, --max-model-len, --max-num-seqs or --max-num-batched-tokens"
        )
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::OutOfMemory, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// A model of 8,192 tokens whose pages take 1 MiB each, with 256 MiB for the default cache.
    fn fitted(wanted: Wanted, free: u64) -> Result<Limits, Error> {
        let needs = Needs { context: 8192, scratch_bytes: &|_| 0 };
        let ceiling = Limits { step_tokens: 4096, step_draws: 128, context: 1 << 20, pages: 1 << 20 };
        let capacity = Capacity {
            free_memory: Some(free),
            weight_bytes: GIB,
            page_bytes: 1 << 20,
            default_step_tokens: 512,
            default_cache_bytes: 256 << 20,
            ceiling,
        };
        fit(wanted, &needs, &capacity).map(|(limits, _)| limits)
    }

    #[test]
    fn any_one_setting_can_be_given_alone() {
        let none = Wanted::default();
        let sizes = |wanted| fitted(wanted, 4 * GIB).map(|limits| (limits.context, limits.cache_tokens())).unwrap();
        assert_eq!(sizes(none), (4096, 4096));
        assert_eq!(sizes(Wanted { max_model_len: Some(8192), ..none }), (8192, 8192));
        assert_eq!(sizes(Wanted { max_model_len: Some(10), ..none }), (10, 4096));
        assert_eq!(sizes(Wanted { kv_cache_tokens: Some(100), ..none }), (112, 112));
        assert_eq!(sizes(Wanted { kv_cache_tokens: Some(16_000), ..none }), (8192, 16_000));
        assert_eq!(sizes(Wanted { max_num_seqs: Some(usize::MAX), ..none }), (4096, 4096));
    }

    #[test]
    fn the_default_cache_takes_only_what_the_weights_leave() {
        assert_eq!(fitted(Wanted::default(), GIB + (10 << 20)).unwrap().pages, 10);
    }

    #[test]
    fn impossible_settings_name_their_limit() {
        let none = Wanted::default();
        let cases = [
            (Wanted { max_model_len: Some(9000), ..none }, 4, "the model allows at most 8192"),
            (Wanted { max_num_seqs: Some(0), ..none }, 4, "--max-num-seqs must be at least 1"),
            (Wanted { max_num_batched_tokens: Some(5000), ..none }, 4, "this device allows at most 4096"),
            (Wanted { max_num_seqs: Some(9), max_num_batched_tokens: Some(8), ..none }, 4, "room for only 8"),
            (Wanted { max_model_len: Some(64), kv_cache_tokens: Some(32), ..none }, 4, "holds only 32"),
            (Wanted { kv_cache_tokens: Some(1 << 20), ..none }, 4, "KV cache (64.00 GiB)"),
            (none, 0, "the model's weights take 1.00 GiB"),
        ];
        for (wanted, free, expected) in cases {
            let message = fitted(wanted, free * GIB).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
