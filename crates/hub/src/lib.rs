//! Internal to Lockstep: downloads into the Hugging Face cache.
