//! Fits the engine's sizes to the model and the device, so that any one of them can be given alone.

use lockstep_core::{Capacity, Limits, PAGE_TOKENS, Pools, StateKind, scheduler::Retention};

use crate::{Error, ErrorKind, pools::Sizer};

const DEFAULT_SEQUENCES: usize = 256;
/// Scoring a prompt needs a row of logits for every token, so a step has room for some even with few sequences.
const FEWEST_DRAWS: usize = 64;
/// No cache bounds the context of a model that has only windows, but its tables grow with it.
const LONGEST_DEFAULT_CONTEXT: usize = 1 << 20;

/// What the user asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub max_model_len: Option<usize>,
    pub max_num_seqs: Option<usize>,
    pub max_num_batched_tokens: Option<usize>,
    pub kv_cache_tokens: Option<usize>,
    pub recurrent_states: Option<usize>,
}

/// What the model takes.
pub(crate) struct Needs<'a> {
    pub context: usize,
    pub retentions: Pools<Option<Retention>>,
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
    let step_draws = sequences.max(FEWEST_DRAWS).min(step_tokens).min(ceiling.step_draws);
    let sequences = sequences.min(step_draws);
    let states = recurrent_states(wanted.recurrent_states, needs, &ceiling)?;
    let sizer =
        Sizer { retentions: needs.retentions, capacity, step_tokens, sequences, states, context: needs.context };
    let device_context = ceiling.context.min(sizer.longest_in(&ceiling.pages));
    let context = within("--max-model-len", wanted.max_model_len, device_context, "this device")?;
    let device_tokens = sizer.most_pages().saturating_mul(PAGE_TOKENS);
    let cache_tokens = within("--kv-cache-tokens", wanted.kv_cache_tokens, device_tokens, "this device")?;

    let sizer = Sizer { context: context.unwrap_or(device_context.min(LONGEST_DEFAULT_CONTEXT)), ..sizer };
    let limits = |pages| Limits { step_tokens, step_draws, context: sizer.longest_in(&pages), pages };
    let pages = cache_tokens.map(|tokens| sizer.holding(tokens)).unwrap_or_else(|| {
        let budget = capacity.default_cache_bytes.min(capacity.free_memory.unwrap_or(u64::MAX));
        let taken = capacity.weight_bytes + (needs.scratch_bytes)(&limits(sizer.within(budget, 1)));
        let left = capacity.free_memory.map_or(u64::MAX, |free| free.saturating_sub(taken));
        sizer.within(budget.min(left), context.unwrap_or(1))
    });
    let limits = limits(pages);
    if let Some(context) = context.filter(|&context| context > limits.context) {
        let held = limits.context;
        return Err(Error::settings(format!("--max-model-len is {context}, but --kv-cache-tokens holds only {held}")));
    }
    capacity.free_memory.map_or(Ok(()), |free| check_memory(&limits, needs, capacity, free))?;
    Ok((limits, sequences))
}

/// The same for a model that is only an encoder, whose limits follow from its longest input.
pub(crate) fn fit_encoder(
    wanted: Wanted,
    needs: &Needs<'_>,
    capacity: &Capacity,
    limits: impl FnOnce(usize) -> Result<Limits, Error>,
) -> Result<(Limits, usize), Error> {
    let limits =
        limits(within("--max-model-len", wanted.max_model_len, needs.context, "the model")?.unwrap_or(needs.context))?;
    let sequences = within("--max-num-seqs", wanted.max_num_seqs, usize::MAX, "")?.unwrap_or(DEFAULT_SEQUENCES);
    capacity.free_memory.map_or(Ok(()), |free| check_memory(&limits, needs, capacity, free))?;
    Ok((limits, sequences.min(limits.step_draws)))
}

/// A sequence needs two, as a span reads one and writes another.
fn recurrent_states(given: Option<usize>, needs: &Needs<'_>, ceiling: &Limits) -> Result<Option<usize>, Error> {
    let most = ceiling.pages[StateKind::Recurrent];
    match given {
        Some(count @ ..2) => Err(Error::settings(format!("--recurrent-states is {count}, and must be at least 2"))),
        _ if needs.retentions[StateKind::Recurrent].is_none() => Ok(None),
        _ if most < 2 => Err(Error::settings("this device's buffers are too small for the model's recurrent state")),
        _ => within("--recurrent-states", given, most, "this device"),
    }
}

fn check_memory(limits: &Limits, needs: &Needs<'_>, capacity: &Capacity, free: u64) -> Result<(), Error> {
    let (weights, scratch) = (capacity.weight_bytes, (needs.scratch_bytes)(limits));
    let cache = limits.pages.bytes(&capacity.page_bytes);
    let message = if weights > free {
        format!(
            "the model's weights take {}, but only {} is available; choose a smaller model, free some memory, \
             or on CUDA raise --gpu-memory-utilization",
            size(weights),
            size(free)
        )
    } else if (weights + scratch).saturating_add(cache) > free {
        let [weights, cache, scratch, free] = [weights, cache, scratch, free].map(size);
        let states = if limits.pages[StateKind::Recurrent] > 0 { " --recurrent-states," } else { "" };
        format!(
            "the weights ({weights}), KV cache ({cache}) and scratch ({scratch}) do not fit the {free} available; \
             lower --kv-cache-tokens,{states} --max-model-len, --max-num-seqs or --max-num-batched-tokens"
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
        fitted_with([Some(Retention::All), None, None], wanted, free)
    }

    /// A page of a window takes 2 MiB, and a recurrent state 8.
    fn fitted_with(retentions: [Option<Retention>; 3], wanted: Wanted, free: u64) -> Result<Limits, Error> {
        let needs = Needs { context: 8192, retentions: Pools(retentions), scratch_bytes: &|_| 0 };
        let ceiling = Limits { step_tokens: 4096, step_draws: 128, context: 1 << 20, pages: Pools([1 << 20; 3]) };
        let capacity = Capacity {
            free_memory: Some(free),
            weight_bytes: GIB,
            page_bytes: Pools([1 << 20, 2 << 20, 8 << 20]),
            default_step_tokens: 512,
            default_cache_bytes: 256 << 20,
            ceiling,
        };
        fit(wanted, &needs, &capacity).map(|(limits, _)| limits)
    }

    #[test]
    fn any_one_setting_can_be_given_alone() {
        let none = Wanted::default();
        let sizes =
            |wanted| fitted(wanted, 4 * GIB).map(|limits| (limits.context, limits.pages.0[0] * PAGE_TOKENS)).unwrap();
        assert_eq!(sizes(none), (4096, 4096));
        assert_eq!(sizes(Wanted { max_model_len: Some(8192), ..none }), (8192, 8192));
        // A page for each of the 128 sequences that a step can draw for.
        assert_eq!(sizes(Wanted { max_model_len: Some(10), ..none }), (10, 2048));
        assert_eq!(sizes(Wanted { kv_cache_tokens: Some(100), ..none }), (112, 112));
        assert_eq!(sizes(Wanted { kv_cache_tokens: Some(16_000), ..none }), (8192, 16_000));
        assert_eq!(sizes(Wanted { max_num_seqs: Some(usize::MAX), ..none }), (4096, 4096));
    }

    #[test]
    fn the_default_cache_takes_only_what_the_weights_leave() {
        assert_eq!(fitted(Wanted::default(), GIB + (10 << 20)).unwrap().pages, Pools::full(10));
    }

    #[test]
    fn other_pools_take_no_more_memory_than_the_first_unless_asked() {
        let (all, window, state) = (Some(Retention::All), Some(Retention::Window(128)), Some(Retention::Checkpoint));
        let sizes = |retentions, wanted| fitted_with(retentions, wanted, 4 * GIB).map(|fit| (fit.context, fit.pages.0));
        let none = Wanted::default();
        assert_eq!(sizes([all, window, None], none).unwrap(), (2048, [128, 64, 0]));
        assert_eq!(sizes([all, None, state], none).unwrap(), (2048, [128, 0, 16]));
        assert_eq!(sizes([None, window, None], none).unwrap(), (8192, [0, 128, 0]));
        let given = Wanted { kv_cache_tokens: Some(4096), recurrent_states: Some(5), ..none };
        assert_eq!(sizes([all, window, state], given).unwrap(), (4096, [256, 256, 5]));
        assert_eq!(
            sizes([all, window, None], Wanted { max_num_seqs: Some(1), ..given }).unwrap(),
            (4096, [256, 82, 0])
        );
        assert!(sizes([all, None, state], Wanted { recurrent_states: Some(1), ..none }).is_err());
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
