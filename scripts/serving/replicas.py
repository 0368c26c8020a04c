"""Two workers behind vllm-router, of which one is killed."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from peers.process import Failure, say

from .answers import fault_in
from .bodies import CHAT, COMPLETIONS
from .checks import Finding
from .server import LOOPBACK, NAME, PATIENCE, Server, eventually, lockstep
from .tools import Tools

BEFORE, AFTER, AT_ONCE = 16, 48, 4


def free_ports() -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as first, socket.create_server((LOOPBACK, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def listening_hosts(server: Server) -> list[str]:
    """In the kernel's hexadecimal."""
    tables = [path.read_text() for path in Path(f"/proc/{server.process.pid}/net").glob("tcp*")]
    rows, own = [line.split() for table in tables for line in table.splitlines()[1:]], server.sockets()
    return [row[1].split(":")[0] for row in rows if row[3] == "0A" and row[9] in own]


@contextmanager
def router_for(tools: Tools, workers: list[Server]) -> Iterator[Server]:
    port, metrics_port = free_ports()
    flags = ["--host", LOOPBACK, "--port", port, "--prometheus-host", LOOPBACK, "--prometheus-port", metrics_port]
    # Taking turns sends requests to the dead worker, which a policy that follows prefixes might never do.
    flags += ["--policy", "round_robin", "--worker-urls", *(worker.url for worker in workers)]
    with tools.start("vllm-router", "vllm_router.launch_router", *flags) as process:
        router = Server(process, port)
        eventually(lambda: process.poll() is not None or listens_on_both(router), PATIENCE)
        if process.poll() is not None or not eventually(lambda: router.call("/health")[0] == 200, PATIENCE):
            raise Failure("the router did not start (see vllm-router.log)")
        yield router


def listens_on_both(router: Server) -> bool:
    return len(listening_hosts(router)) >= 2


def answered(router: Server, count: int) -> int:
    """Sends chats and completions, streamed and not, once each."""

    def ask(index: int) -> bool:
        route, prompt = [CHAT, COMPLETIONS][index % 2], f"Count up from {index}."
        body = {"messages": [{"role": "user", "content": prompt}]} if route == CHAT else {"prompt": prompt}
        status, answer = router.call(route, {"model": NAME, "max_tokens": 4, "stream": index % 4 < 2, **body})
        if fault := fault_in(route, answer) if status == 200 else f"status {status}: {answer[:200]!r}":
            say(f"{route}: {fault}")
        return not fault

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return sum(pool.map(ask, range(count)))


def check(tools: Tools, binary: Path, model: Path) -> Iterator[Finding]:
    say("Running vllm-router")
    with ExitStack() as stack:
        logs = [tools.scratch / f"worker-{index}.log" for index in range(2)]
        workers = [stack.enter_context(lockstep(binary, model, log, "--threads", 1)) for log in logs]
        router = stack.enter_context(router_for(tools, workers))
        hosts = [host for server in [router, *workers] for host in listening_hosts(server)]
        yield Finding(set(hosts) == {"0100007F"}, f"the {len(hosts)} ports of the router and workers are on loopback")

        count = answered(router, BEFORE)
        shares = [round(worker.metric("vllm:request_success_total")) for worker in workers]
        yield Finding(count == BEFORE and all(shares), f"vllm-router answered {count} of {BEFORE}, shared as {shares}")
        workers[0].process.kill()
        workers[0].process.wait()
        count = answered(router, AFTER)
        yield Finding(count == AFTER, f"after SIGKILL to one worker it answered {count} of {AFTER}")
