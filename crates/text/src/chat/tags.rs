//! The spellings that prompts, parsers and grammars must agree on.

pub mod deepseek {
    pub const CALLS: &str = "<｜tool▁calls▁begin｜>";
    pub const CALL: &str = "<｜tool▁call▁begin｜>";
    pub const SEPARATOR: &str = "<｜tool▁sep｜>";
    pub const END_OF_CALL: &str = "<｜tool▁call▁end｜>";
    pub const END_OF_CALLS: &str = "<｜tool▁calls▁end｜>";
}

pub mod gemma {
    pub const CHANNEL: &str = "<|channel>";
    pub const END_OF_CHANNEL: &str = "<channel|>";
    pub const CALL: &str = "<|tool_call>";
    pub const END_OF_CALL: &str = "<tool_call|>";
    /// On both sides of a string, which has no escapes.
    pub const QUOTE: &str = "<|\"|>";
}

pub mod harmony {
    pub const START: &str = "<|start|>";
    pub const CHANNEL: &str = "<|channel|>";
    pub const CONSTRAIN: &str = "<|constrain|>";
    pub const MESSAGE: &str = "<|message|>";
    /// Ends a message and not the reply. `<|return|>` and `<|call|>` do that, as end-of-sequence tokens.
    pub const END: &str = "<|end|>";
    pub const MARKERS: [&str; 5] = [START, CHANNEL, CONSTRAIN, MESSAGE, END];
    pub const ANALYSIS: &str = "<|channel|>analysis<|message|>";
}
