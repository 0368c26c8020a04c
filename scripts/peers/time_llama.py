"""Times llama.cpp on the CPU, and prints JSON: `time_llama GGUF THREADS REPEATS WORKLOAD...`.

It gets its best settings on each workload. Only its forward passes are timed: no Python, and no sampling. Its
memory is that of its leanest settings, less what Python and the library took before the model was loaded.
"""

import itertools
import json
import random
import statistics
import sys
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llama_cpp as llama

from .workloads import WORKLOADS, Workload

STATUS = Path("/proc/self/status")


def new_context(model: Any, workload: Workload, threads: int, flash_attention: bool, unified_cache: bool) -> Any:
    settings = llama.llama_context_default_params()
    settings.n_seq_max = workload.streams
    # Each stream's share of the cache is a multiple of 256 tokens.
    settings.n_ctx = workload.streams * ((workload.prompt + workload.steps) // 256 + 1) * 256
    settings.n_batch = max(settings.n_batch, workload.streams * workload.prompt)
    settings.n_threads = settings.n_threads_batch = threads
    settings.flash_attn_type = int(flash_attention)
    settings.kv_unified = unified_cache
    settings.offload_kqv = settings.op_offload = False
    return llama.llama_init_from_model(model, settings) or sys.exit("llama.cpp cannot make a context")


def new_batch(model: Any, streams: int, positions: range) -> Any:
    """Random tokens at these positions of every stream, with logits for the last."""
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    rows = [(stream, position) for stream in range(streams) for position in positions]
    batch = llama.llama_batch_init(len(rows), 0, 1)
    batch.n_tokens = len(rows)
    for row, (stream, position) in enumerate(rows):
        batch.token[row] = random.randrange(vocabulary)
        batch.pos[row] = position
        batch.n_seq_id[row] = 1
        batch.seq_id[row][0] = stream
        batch.logits[row] = position == positions[-1]
    return batch


def seconds(context: Any, batches: list[Any]) -> float:
    start = time.perf_counter()
    for batch in batches:
        if status := llama.llama_decode(context, batch):
            sys.exit(f"llama_decode returned {status}")
        llama.llama_synchronize(context)
    return time.perf_counter() - start


def rate(model: Any, context: Any, workload: Workload, repeats: int) -> float:
    with ExitStack() as cleanup:
        cleanup.callback(llama.llama_free, context)
        spans = [
            range(workload.prompt),
            *(range(workload.prompt + i, workload.prompt + i + 1) for i in range(workload.steps)),
        ]
        batches = [new_batch(model, workload.streams, span) for span in spans]
        for batch in batches:
            cleanup.callback(llama.llama_batch_free, batch)
        # This warms up, and leaves the prompt in the cache for the decode steps.
        seconds(context, batches)
        kept, timed = (0, batches) if workload.is_prefill else (workload.prompt, batches[1:])
        times = []
        for _ in range(repeats):
            llama.llama_memory_seq_rm(llama.llama_get_memory(context), -1, kept, -1)
            times.append(seconds(context, timed))
        return statistics.median(workload.timed_tokens / taken for taken in times)


def resident_bytes(field: str) -> int:
    """Zero except on Linux."""
    lines = STATUS.read_text().splitlines() if STATUS.exists() else []
    return next((int(line.split()[1]) << 10 for line in lines if line.startswith(field)), 0)


def best(model: Any, workload: Workload, threads: int, repeats: int) -> tuple[float, int]:
    """The highest rate and the lowest peak of memory."""
    rates, peaks = [], []
    for flash, unified in itertools.product((False, True), (False, True) if workload.streams > 1 else (False,)):
        if STATUS.exists():
            # This resets the peak.
            STATUS.with_name("clear_refs").write_text("5")
        rates.append(rate(model, new_context(model, workload, threads, flash, unified), workload, repeats))
        peaks.append(resident_bytes("VmHWM"))
    return max(rates), min(peaks)


def main(path: str, threads: str, repeats: str, *names: str) -> None:
    random.seed(1)
    llama.llama_backend_init()
    before = resident_bytes("VmRSS")
    settings = llama.llama_model_default_params()
    settings.n_gpu_layers = 0
    model = llama.llama_model_load_from_file(path.encode(), settings) or sys.exit(f"llama.cpp cannot load {path}")
    results = {name: best(model, WORKLOADS[name], int(threads), int(repeats)) for name in names}
    rates = {name: speed for name, (speed, _) in results.items()}
    peak = max(peak for _, peak in results.values()) - before
    features = llama.llama_print_system_info().decode().replace(" = 1 |", "").replace("CPU : ", "").strip()
    about = f"llama-cpp-python {version('llama-cpp-python')}, with {features}"
    print(
        json.dumps({"rates": rates, "about": about + (f"; peak resident memory {peak / 1e6:.0f} MB" if peak else "")})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
