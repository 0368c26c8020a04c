"""Running other programs. Standard output is kept for the final table."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Failure(Exception):
    """Ends the comparison. A peer that fails is never dropped from it quietly."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: object, env: Mapping[str, str] | None = None, loud: bool = False) -> str:
    """Returns the program's output. Its standard error is shown as it comes if `loud`, and otherwise on failure."""
    words = [str(word) for word in command]
    try:
        ended = subprocess.run(
            words,
            cwd=ROOT,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=None if loud else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as cause:
        raise Failure(f"cannot run {words[0]}: {cause.strerror}") from cause
    if ended.returncode != 0:
        say("\n".join((ended.stderr or ended.stdout).splitlines()[-20:]))
        raise Failure(f"`{' '.join(words)}` ended with status {ended.returncode}")
    return ended.stdout


def run_module(python: Path, module: str, *arguments: object) -> str:
    """Runs a module of this package in the Python that has the peers."""
    return run(python, "-m", f"peers.{module}", *arguments, env={"PYTHONPATH": str(ROOT / "scripts")})
