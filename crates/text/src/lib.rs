//! Internal to Lockstep: tokenizers, chat templates and stop strings.
