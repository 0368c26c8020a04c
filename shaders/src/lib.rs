//! Internal to Lockstep: the WGSL sources.
//!
//! A kernel's text is the constants that its header lists, which the host writes, then [`Shader::parts`] in order.
//! Every kernel stays within WebGPU's default limits and needs neither f16 nor subgroups.

/// The sources of one kernel. Its entry point is `main`.
#[derive(Clone, Copy, Debug)]
pub struct Shader {
    /// The name of its file.
    pub name: &'static str,
    /// The shared files that it needs, and then its own.
    pub parts: &'static [&'static str],
}

macro_rules! shaders {
    ($($constant:ident = $name:literal $(with $($shared:literal),+)?;)*) => {$(
        #[doc = concat!("`", $name, ".wgsl`")]
        pub const $constant: Shader = Shader {
            name: $name,
            parts: &[
                include_str!("../shared/step.wgsl"),
                include_str!("../shared/arithmetic.wgsl"),
                $($(include_str!(concat!("../shared/", $shared, ".wgsl")),)+)?
                include_str!(concat!("../", $name, ".wgsl")),
            ],
        };
    )*};
}

shaders! {
    EMBED = "embed" with "panels", "tokens";
    EMBED_QUANTISED = "embed_quantised" with "quantised", "tokens";
    GIVEN = "given";
    SELECT = "select";
    NORM = "norm" with "row_sum";
    HEAD_NORM = "head_norm" with "head_sum";
    MAP = "map" with "gate";
    HADAMARD = "hadamard" with "groups";
    LINEAR_DECODE = "linear_decode" with "panels", "linear", "bins", "gate", "epilogue";
    LINEAR_TILED = "linear_tiled" with "panels", "linear", "bins", "gate", "epilogue";
    QUANTISE = "quantise";
    LINEAR_QUANTISED = "linear_quantised" with "quantised", "bins", "gate", "epilogue";
    ROUTE = "route" with "head_sum";
    SORT = "sort";
    COMBINE = "combine";
    ROPE = "rope" with "banks", "cache", "cache_f16", "rotary";
    ROPE_QUANTISED = "rope_quantised" with "banks", "cache", "cache_quantised", "rotary", "groups";
    ATTENTION = "attention" with "banks", "cache", "cache_f16", "window";
    ATTENTION_QUANTISED = "attention" with "banks", "cache", "cache_quantised", "window";
    ATTENTION_MERGE = "attention_merge" with "window";
    CONVOLVE = "convolve" with "banks", "gate";
    SCAN = "scan" with "banks";
    SHRINK = "shrink" with "adapters";
    EXPAND = "expand" with "adapters";
    TRACE = "trace" with "banks";
    SAMPLE = "sample" with "row_sum";
    PROBE = "probe";
}
