"""The comparison as Markdown."""

import statistics

from . import machine
from .engines import Engine, Lockstep


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def speed(engine: Engine, name: str) -> str:
    median = engine.median(name)
    return "" if median is None else f"{median:.1f}"


def ratio(lockstep: Engine, peers: list[Engine], name: str) -> str:
    own, fastest = lockstep.median(name), max((peer.median(name) or 0 for peer in peers), default=0)
    return f"**{own / fastest:.2f}**" if own and fastest else ""


def costs(lockstep: Lockstep) -> str:
    def most(field: str) -> str:
        largest = max(report[field] or 0 for report in lockstep.reports)
        return f"{largest / 1e6:.0f} MB" if largest else "unknown"

    first_token = statistics.median(report["first_token_seconds"] for report in lockstep.reports)
    return (
        f"first token {first_token:.2f} s after starting; peak resident memory {most('peak_resident_bytes')}, "
        f"for {most('weight_bytes')} of weights and {most('peak_kv_bytes')} of KV"
    )


def markdown(model: str, names: list[str], lockstep: Lockstep, peers: list[Engine], rounds: int) -> str:
    everyone = [lockstep, *peers]
    lines = [
        row("Tokens/s", *names),
        row("---", *["---:"] * len(names)),
        *(row(engine.name, *(speed(engine, name) for name in names)) for engine in everyone),
        row("**Lockstep / fastest peer**", *(ratio(lockstep, peers, name) for name in names)),
        "",
        f"- Model: {model}",
        f"- Machine: {machine.description()}",
        f"- Threads: {lockstep.effort.threads}; rounds: {rounds}; timed runs in each: {lockstep.effort.repeats}",
        *(f"- {engine.name}: {engine.about}" for engine in everyone),
        f"- Lockstep's costs: {costs(lockstep)}",
    ]
    return "\n".join(lines)
