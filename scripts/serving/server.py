"""Servers on loopback, none of which outlives the block that started it."""

import http.client
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers.process import Failure

LOOPBACK = "127.0.0.1"
NAME = "served"
# Only turns a hang into a failure.
PATIENCE = 180


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def call(self, path: str, body: object = None) -> tuple[int, bytes]:
        """The status is 0 if no whole answer came."""
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE)) as connection:
            try:
                if body is None:
                    connection.request("GET", path)
                else:
                    connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
                answer = connection.getresponse()
                return answer.status, answer.read()
            except (OSError, http.client.HTTPException) as cause:
                return 0, repr(cause).encode()

    def metric(self, name: str) -> float:
        """Summed over its labels."""
        status, text = self.call("/metrics")
        samples = re.findall(rf"^{name}{{.*}} (\S+)$", text.decode(), re.MULTILINE)
        if not samples:
            raise Failure(f"/metrics answered {status} without {name}")
        return sum(map(float, samples))

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def sockets(self) -> set[str]:
        """Their inode numbers."""
        links = (os.path.realpath(entry) for entry in Path(f"/proc/{self.process.pid}/fd").iterdir())
        return {found[1] for link in links if (found := re.search(r"socket:\[(\d+)]", link))}


def eventually(holds: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@contextmanager
def started(log: Path, *command: object, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as file:
        try:
            process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, cwd=log.parent, env=env)
        except OSError as cause:
            raise Failure(f"cannot run {command[0]}: {cause.strerror}") from cause
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def lockstep(binary: Path, model: Path, log: Path, *flags: object) -> Iterator[Server]:
    def ports() -> list[str]:
        return re.findall(r'Listening on http://[\d.]+:(\d+)"', log.read_text(errors="replace"))

    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    serve = [binary, "serve", model, "--host", LOOPBACK, "--port", 0, "--served-model-name", NAME]
    with started(log, *serve, "--device", "cpu", "--log-format", "json", *flags, env=env) as process:
        eventually(lambda: ports() or process.poll() is not None, PATIENCE)
        if not ports():
            raise Failure(f"the server did not start (see {log.name})")
        yield Server(process, int(ports()[0]))
