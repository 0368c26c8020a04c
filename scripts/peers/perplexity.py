"""The perplexity of one GGUF file under llama.cpp, and under Lockstep with each type of KV cache."""

import json
import re
from pathlib import Path

from .process import Failure, run, say
from .report import row

CHUNKS = 16


def markdown(lockstep: Path, peer: Path, model: Path, text: Path, device: str) -> str:
    say("llama.cpp")
    printed = run(
        peer, "-m", model, "-f", text, "-c", 512, "-b", 512, "--chunks", CHUNKS, "-dev", "none", "--no-escape"
    )
    # It prints the figure so far after each chunk.
    running = re.findall(r"\[\d+\]([\d.]+),", printed)
    if not running:
        raise Failure("llama-perplexity printed no figure; the text needs at least 1,024 tokens")
    figures = {"llama.cpp": float(running[-1])}
    for cache in ("f16", "q8", "q4"):
        say(f"Lockstep, {cache} cache")
        flags = ["--device", device, "--kv-cache-dtype", cache, "--chunks", len(running), "--json"]
        figures[f"Lockstep, {cache} cache"] = json.loads(run(lockstep, "perplexity", model, text, *flags))["perplexity"]
    rows = (row(name, f"{figure:.3f}", f"{figure / figures['llama.cpp'] - 1:+.2%}") for name, figure in figures.items())
    return "\n".join(
        [row(f"{len(running)} chunks", "Perplexity", "Against llama.cpp"), row("---", "---:", "---:"), *rows]
    )
