"""What the comparison ran on."""

import os
import platform
import sys
from pathlib import Path

from .process import run


def physical_cores() -> int:
    """The cores that this process may use. Threads that share a core slow every engine down."""
    if sys.platform == "darwin":
        return int(run("sysctl", "-n", "hw.physicalcpu"))
    if sys.platform == "linux":
        lists = [Path(f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") for n in os.sched_getaffinity(0)]
        return len({siblings.read_text() if siblings.exists() else siblings for siblings in lists})
    return os.cpu_count() or 1


def processor() -> str:
    if sys.platform == "darwin":
        return run("sysctl", "-n", "machdep.cpu.brand_string").strip()
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def description() -> str:
    return f"{processor()}, {physical_cores()} physical cores, {platform.system()} {platform.machine()}"
