//! Internal to Lockstep: checkpoint readers and model architectures.
