"""lm-evaluation-harness through the server, against its own transformers backend in f32.

The tasks' questions are model-written and model-labelled. They compare two backends, and say little about a model.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .bodies import COMPLETIONS
from .checks import Finding
from .server import NAME, lockstep
from .tools import Tools

CHOICE, UNTIL = "lockstep_choice", "lockstep_until"
METRICS = {CHOICE: ["acc", "acc_norm"], UNTIL: ["exact_match"]}
# In nats, for a whole continuation.
TOLERANCE = 0.05


class Outcome(NamedTuple):
    scores: dict[str, float]
    likelihoods: list[float]
    greedy: list[bool]
    texts: list[str]


def evaluate(tools: Tools, backend: str, **settings: object) -> Outcome:
    output = tools.scratch / backend
    model = ["--model", backend, "--model_args", json.dumps(settings), "--device", "cpu", "--batch_size", 8]
    tasks = ["--include_path", tools.scratch / "tasks", "--tasks", ",".join(METRICS)]
    tools.run(f"lm-eval-{backend}", "lm_eval", "run", *model, *tasks, "--log_samples", "--output_path", output)

    def responses(task: str) -> list[Any]:
        samples = map(json.loads, next(output.rglob(f"samples_{task}_*.jsonl")).read_text().splitlines())
        return [response for sample in sorted(samples, key=lambda s: s["doc_id"]) for [response] in sample["resps"]]

    results = json.loads(next(output.rglob("results_*.json")).read_text())["results"]
    return Outcome(
        scores={metric: results[task][f"{metric},none"] for task, metrics in METRICS.items() for metric in metrics},
        likelihoods=[float(likelihood) for likelihood, _ in responses(CHOICE)],
        greedy=[str(greedy) == "True" for _, greedy in responses(CHOICE)],
        texts=responses(UNTIL),
    )


def check(tools: Tools, binary: Path, model: Path) -> Iterator[Finding]:
    # The harness looks for a task's data from its working directory.
    shutil.copytree(Path(__file__).with_name("tasks"), tools.scratch / "tasks")
    with lockstep(binary, model, tools.scratch / "lm-eval-server.log") as server:
        tokenizer = {"tokenizer": str(model), "tokenizer_backend": "huggingface"}
        # One attempt, so that no failure is hidden by a second.
        url = server.url + COMPLETIONS
        ours = evaluate(tools, "local-completions", model=NAME, base_url=url, max_retries=1, **tokenizer)
    theirs = evaluate(tools, "hf", pretrained=str(model), dtype="float32")

    for metric, score in ours.scores.items():
        expected = theirs.scores[metric]
        yield Finding(score == expected, f"lm-eval's {metric} is {score:.4f}, and {expected:.4f} with transformers")
    gaps = [abs(a - b) for a, b in zip(ours.likelihoods, theirs.likelihoods, strict=True)]
    yield Finding(all(gap <= TOLERANCE for gap in gaps), f"{len(gaps)} log-likelihoods are within {max(gaps):.2g}")
    yield alike("verdicts on whether a choice is greedy", ours.greedy, theirs.greedy)
    yield alike("generated texts", ours.texts, theirs.texts)


def alike(what: str, ours: list[Any], theirs: list[Any]) -> Finding:
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    return Finding(ours == theirs, f"{same} of {len(ours)} {what} are the same")
