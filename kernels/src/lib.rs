//! Internal to Lockstep: the CUDA C++ sources.
//!
//! They include no headers, so NVRTC alone compiles them. A kernel's text is the definitions that its header lists,
//! which the host writes, then [`Source::parts`] in order. Every kernel takes the step and one struct of arguments.

/// The sources of one file of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// The name of its file.
    pub name: &'static str,
    /// The name and text of each shared file that it needs, and then its own.
    pub parts: &'static [(&'static str, &'static str)],
}

macro_rules! part {
    ($($path:literal),+) => {
        (concat!($($path),+), include_str!(concat!("../", $($path),+)))
    };
}

macro_rules! sources {
    ($($constant:ident = $name:literal $(with $($shared:literal),+)?;)*) => {$(
        #[doc = concat!("`", $name, ".cu`")]
        pub const $constant: Source = Source {
            name: $name,
            parts: &[
                part!("shared/step.cuh"),
                part!("shared/arithmetic.cuh"),
                part!("shared/numbers.cuh"),
                $($(part!("shared/", $shared, ".cuh"),)+)?
                part!($name, ".cu"),
            ],
        };
    )*};
}

sources! {
    EMBED = "embed";
    EMBED_QUANTISED = "embed" with "quantised";
    GIVEN = "given";
    SELECT = "select";
    NORM = "norm";
    HEAD_NORM = "head_norm";
    MAP = "map" with "groups";
    LINEAR_DECODE = "linear_decode" with "tensor", "linear";
    LINEAR_TILED = "linear_tiled" with "tensor", "linear";
    LINEAR_EXACT = "linear_exact" with "tensor", "linear";
    LINEAR_QUANTISED = "linear_quantised" with "tensor", "linear", "quantised";
    ROUTE = "route";
    SORT = "sort";
    COMBINE = "combine";
    ROPE = "rope" with "pages", "cache", "groups";
    ATTENTION = "attention" with "tensor", "pages", "cache", "attention", "flash";
    ATTENTION_WIDE = "attention_wide" with "tensor", "pages", "cache", "attention", "flash";
    ATTENTION_EXACT = "attention_exact" with "tensor", "pages", "cache", "attention";
    ATTENTION_MERGE = "attention_merge" with "pages", "cache";
    CONVOLVE = "convolve" with "pages";
    SCAN = "scan" with "pages";
    SHRINK = "shrink" with "adapters";
    EXPAND = "expand" with "adapters";
    TRACE = "trace" with "pages";
    SAMPLE = "sample";
    PROBE = "probe" with "tensor";
}
