//! An LLM inference engine whose replies do not depend on how they were scheduled.
