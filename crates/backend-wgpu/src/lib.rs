//! Internal to Lockstep: the wgpu backend.
