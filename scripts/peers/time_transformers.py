"""Times prefill in transformers on the CPU, and prints JSON: `time_transformers FOLDER THREADS REPEATS WORKLOAD...`.

It gets the faster of float32 and bfloat16, and computes logits for the last position only, as the others do.
"""

import json
import statistics
import sys
import time
from typing import Any

import torch
import transformers

from .workloads import WORKLOADS

PROBE_TOKENS = 32
# Where the CPU lacks bfloat16, a full run in it takes minutes. A type this much slower on a short prompt cannot win.
HOPELESS = 4


def rate(model: Any, tokens: int, repeats: int) -> float:
    rates = []
    for _ in range(1 + repeats):
        prompt = torch.randint(model.config.vocab_size, (1, tokens))
        start = time.perf_counter()
        model(prompt, use_cache=True, logits_to_keep=1)
        rates.append(tokens / (time.perf_counter() - start))
    # The first run is the warm-up.
    return statistics.median(rates[1:])


def main(folder: str, threads: str, repeats: str, *names: str) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(int(threads))
    best = dict.fromkeys(names, (0.0, ""))
    best_probe = 0.0
    for dtype in ("float32", "bfloat16"):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
        with torch.inference_mode():
            probe = rate(model, PROBE_TOKENS, 3)
            best_probe = max(best_probe, probe)
            if probe * HOPELESS >= best_probe:
                for name in names:
                    best[name] = max(best[name], (rate(model, WORKLOADS[name].prompt, int(repeats)), dtype))
        del model
    types = " and ".join(sorted({dtype for _, dtype in best.values()}))
    about = f"{transformers.__version__} on PyTorch {torch.__version__}, fastest in {types}"
    print(json.dumps({"rates": {name: fastest for name, (fastest, _) in best.items()}, "about": about}))


if __name__ == "__main__":
    main(*sys.argv[1:])
