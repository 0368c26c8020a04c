"""The parts of scripts/compare. Only time_llama, time_transformers and write_gguf need more than Python itself."""
