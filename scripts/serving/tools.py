"""The other projects' programs: pinned, and run with nothing to fetch and nobody to report to."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers.install import TOOLS
from peers.process import Failure, run, say

from .server import started

PACKAGES = [
    "guidellm==0.8.1",
    "lm-eval[api,hf]==0.4.13",
    "torch==2.16.0",
    "transformers==5.27.1",
    "vllm-router==0.1.17",
]
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
LONGEST_RUN = 900


def install() -> Path:
    say(f"Installing what is missing of {', '.join(PACKAGES)}")
    run("bash", "-ec", 'source scripts/lib.sh; python_tools interop "$@"', "bash", *PACKAGES, loud=True)
    return TOOLS / "interop" / "bin" / "python"


@dataclass
class Tools:
    python: Path
    scratch: Path

    @contextmanager
    def start(self, log: str, module: str, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
        # The caller's proxies, keys and tracing endpoints are left behind.
        env = {name: os.environ[name] for name in ["PATH", "LD_LIBRARY_PATH", "LANG"] if name in os.environ}
        env |= OFFLINE | {"HOME": str(self.scratch)}
        with started(self.scratch / f"{log}.log", self.python, "-m", module, *arguments, env=env) as process:
            yield process

    def run(self, log: str, module: str, *arguments: object) -> None:
        say(f"Running {log}")
        with self.start(log, module, *arguments) as process:
            try:
                status = process.wait(LONGEST_RUN)
            except subprocess.TimeoutExpired:
                raise Failure(f"{module} did not end in {LONGEST_RUN} s (see {log}.log)") from None
        if status != 0:
            raise Failure(f"{module} ended with status {status} (see {log}.log)")
