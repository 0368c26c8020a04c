//! How a byte-level tokenizer cuts text into words. A GGUF file gives only a name for that, so these are the patterns of
//! the tokenizers that the names stand for.

pub struct Splitter {
    pub names: &'static [&'static str],
    /// Each cuts what the one before left.
    pub patterns: &'static [&'static str],
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    pub whole_words: bool,
    /// Unless the file says.
    pub adds_bos: bool,
    /// Whether text is first put in Unicode's composed form, unless the file says.
    pub composes: bool,
}

macro_rules! pattern {
    (contraction) => {
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    };
    (spaces) => {
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    };
    (words $letters:literal, digits $digits:literal) => {
        concat!(
            pattern!(contraction),
            r"|[^\r\n\p{L}\p{N}]?[",
            $letters,
            r"]+|\p{N}",
            $digits,
            r"| ?[^\s\p{N}",
            $letters,
            r"]+[\r\n]*",
            pattern!(spaces)
        )
    };
    (cased words ending $ending:expr, digits $digits:literal) => {
        concat!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $ending,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $ending,
            r"|\p{N}",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*",
            pattern!(spaces)
        )
    };
}

const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA_3: &str = pattern!(words r"\p{L}", digits "{1,3}");
const QWEN_2: &str = pattern!(words r"\p{L}", digits "");
const DEEPSEEK_3: &str =
    concat!(r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*", pattern!(spaces));

const fn plain(names: &'static [&'static str], patterns: &'static [&'static str]) -> Splitter {
    Splitter { names, patterns, whole_words: false, adds_bos: false, composes: false }
}

const fn whole(names: &'static [&'static str], patterns: &'static [&'static str]) -> Splitter {
    Splitter { names, patterns, whole_words: true, adds_bos: true, composes: false }
}

const fn composed(names: &'static [&'static str], patterns: &'static [&'static str]) -> Splitter {
    Splitter { composes: true, ..plain(names, patterns) }
}

pub const SPLITTERS: [Splitter; 11] = [
    plain(&["gpt-2", "phi-2", "mpt", "olmo"], &[GPT_2]),
    plain(&["smollm", "starcoder", "refact", "command-r", "exaone", "minerva-7b"], &[r"\p{N}", GPT_2]),
    whole(&["llama3", "llama-v3", "llama-bpe", "falcon3"], &[LLAMA_3]),
    plain(&["dbrx", "smaug-bpe"], &[LLAMA_3]),
    plain(&["stablelm2", "megrez"], &[QWEN_2]),
    composed(&["qwen2", "deepseek-r1-qwen"], &[QWEN_2]),
    composed(&["qwen35"], &[pattern!(words r"\p{L}\p{M}", digits "")]),
    whole(&["tekken", "pixtral"], &[pattern!(cased words ending "", digits "")]),
    plain(&["gpt-4o", "llama4"], &[pattern!(cased words ending concat!(pattern!(contraction), "?"), digits "{1,3}")]),
    plain(&["deepseek-v3"], &[r"\p{N}{1,3}", r"[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+", DEEPSEEK_3]),
    plain(
        &["deepseek-coder"],
        &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+", r"\p{N}"],
    ),
];
