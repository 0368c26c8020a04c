//! Internal to Lockstep: the CPU backend and the reference for every op.
