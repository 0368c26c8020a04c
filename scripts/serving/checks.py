"""What the two scripts share as commands: their arguments, their findings and their exit status."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from peers.process import Failure


class Finding(NamedTuple):
    holds: bool
    text: str


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    # Not resolved: a virtual environment's python is a link that must be run by its own name.
    return Path(text).absolute()


def conclude(check: Callable[[Path], Iterable[Finding]]) -> None:
    """Prints what `check` finds. It is given a folder for its logs, which is kept only if something fails."""
    scratch, failed = Path(tempfile.mkdtemp(prefix="lockstep-")), 0
    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for holds, text in check(scratch):
            print(f"{'ok    ' if holds else 'FAILED'} {text}", flush=True)
            failed += not holds
        if failed:
            raise Failure(f"{failed} of the checks failed")
    except Failure as failure:
        sys.exit(f"error: {failure}; the logs are in {scratch}")
    except KeyboardInterrupt:
        shutil.rmtree(scratch)
        sys.exit(130)
    shutil.rmtree(scratch)
