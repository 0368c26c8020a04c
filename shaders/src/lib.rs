//! Internal to Lockstep: the WGSL sources.
