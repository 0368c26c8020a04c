"""What is timed: the same shapes, under the same names, as in `lockstep bench`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    streams: int
    prompt: int
    steps: int

    @property
    def is_prefill(self) -> bool:
        """With no decode steps, the prompt is timed."""
        return self.steps == 0

    @property
    def timed_tokens(self) -> int:
        return self.streams * (self.steps or self.prompt)


WORKLOADS = {
    "pp512": Workload(streams=1, prompt=512, steps=0),
    "tg64": Workload(streams=1, prompt=8, steps=64),
    "tg32@2048": Workload(streams=1, prompt=2048, steps=32),
    "tg16x16": Workload(streams=16, prompt=8, steps=16),
    "pp64": Workload(streams=1, prompt=64, steps=0),
    "tg16": Workload(streams=1, prompt=8, steps=16),
}
USUAL = {"cpu": ["pp512", "tg64", "tg32@2048", "tg16x16"], "wgpu": ["pp64", "tg16"]}
