"""The parts of scripts/interop and scripts/soak. They need only Python itself, and Linux for its /proc."""
