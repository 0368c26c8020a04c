"""The engines under comparison. Each turn is a process of its own, so that no engine holds a core in another's."""

import json
import statistics
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import Failure, run, run_module, say
from .workloads import WORKLOADS, Workload

BENCH_FORMAT = 1


@dataclass(frozen=True)
class Effort:
    threads: int
    repeats: int


class Engine(ABC):
    name: str

    def __init__(self, effort: Effort, program: Path, model: Path) -> None:
        self.effort, self.program, self.model = effort, program, model
        self.rates: dict[str, list[float]] = {}
        self.about = ""

    def runs(self, workload: Workload) -> bool:
        return True

    @abstractmethod
    def measure(self, names: list[str]) -> dict[str, float]:
        """Tokens a second on each workload: the median after a warm-up. It also sets `about`."""

    def take_turn(self, names: list[str]) -> None:
        for name, rate in self.measure(names).items():
            self.rates.setdefault(name, []).append(rate)

    def median(self, name: str) -> float | None:
        return statistics.median(self.rates[name]) if name in self.rates else None


class Lockstep(Engine):
    def __init__(self, effort: Effort, program: Path, model: Path, device: str, exact: bool = False) -> None:
        super().__init__(effort, program, model)
        self.device, self.exact = device, exact
        self.name = "Lockstep, exact" if exact else "Lockstep"
        self.reports: list[dict[str, Any]] = []

    def is_on_software_gpu(self) -> bool:
        for line in run(self.program, "devices").splitlines():
            if line.startswith("wgpu:0 "):
                return "(software" in line
        raise Failure("Lockstep finds no GPU; install a Vulkan driver")

    def measure(self, names: list[str]) -> dict[str, float]:
        flags = ["--device", self.device, "--threads", self.effort.threads, "--repeats", self.effort.repeats]
        # The peers keep no old prompts either, so memory is compared like for like.
        flags += ["--no-enable-prefix-caching", *(["--exact"] if self.exact else [])]
        report = json.loads(run(self.program, "bench", self.model, "--json", "--no-ceilings", *flags, "--only", *names))
        if report["version"] != BENCH_FORMAT:
            raise Failure(f"{self.program} reports in format {report['version']}; build it from this checkout")
        self.reports.append(report)
        self.about = f"{report['lockstep']}, on {report['device_name']}"
        results = report["workloads"]
        for name, result in results.items():
            if "skipped" in result:
                say(f"Lockstep skipped {name}: {result['skipped']}")
        return {name: result["tokens_per_second"] for name, result in results.items() if "skipped" not in result}


class InPython(Engine):
    module: str

    def measure(self, names: list[str]) -> dict[str, float]:
        output = run_module(self.program, self.module, self.model, self.effort.threads, self.effort.repeats, *names)
        report = json.loads(output.splitlines()[-1])
        self.about = report["about"]
        return dict(report["rates"])


class NativeLlama(InPython):
    name = "llama.cpp, native"
    module = "time_llama"


class Transformers(InPython):
    name = "transformers"
    module = "time_transformers"

    def runs(self, workload: Workload) -> bool:
        return workload.is_prefill


class LlamaBench(Engine):
    def bench(self, workload: Workload, flags: list[str], env: dict[str, str]) -> dict[str, Any]:
        """The result with the better of the two attention kernels, with its median as `rate`."""
        if workload.is_prefill:
            shape = ["-p", workload.prompt, "-n", 0]
        else:
            shape = ["-p", 0, "-n", workload.steps, "-d", workload.prompt]
        effort = ["-t", self.effort.threads, "-r", self.effort.repeats]
        output = run(self.program, "-m", self.model, "-o", "json", "-fa", "0,1", *shape, *effort, *flags, env=env)
        results = [{**result, "rate": statistics.median(result["samples_ts"])} for result in json.loads(output)]
        return max(results, key=lambda result: float(result["rate"]))

    def version(self, result: dict[str, Any]) -> str:
        """conda-forge's builds do not know their own number, but the package's record does."""
        records = self.program.parent.parent.glob("conda-meta/llama.cpp-*.json")
        return next((record.stem for record in records), f"commit {result['build_commit']}")


class BlasLlama(LlamaBench):
    name = "llama.cpp, BLAS"

    def runs(self, workload: Workload) -> bool:
        return workload.is_prefill

    def measure(self, names: list[str]) -> dict[str, float]:
        env = dict.fromkeys(["MKL_NUM_THREADS", "OMP_NUM_THREADS"], str(self.effort.threads))
        results = {name: self.bench(WORKLOADS[name], ["-dev", "none"], env) for name in names}
        self.about = f"{self.version(results[names[0]])}, on {results[names[0]]['cpu_info']}"
        return {name: result["rate"] for name, result in results.items()}


class VulkanLlama(LlamaBench):
    name = "llama.cpp, Vulkan"

    def __init__(self, effort: Effort, program: Path, model: Path, software: bool) -> None:
        super().__init__(effort, program, model)
        # llama.cpp passes over a software driver unless it is named, and needs its matrix extensions off there. On a
        # real GPU it keeps them.
        on_software = {"GGML_VK_VISIBLE_DEVICES": "0", "GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
        self.env = on_software if software else {}

    def runs(self, workload: Workload) -> bool:
        return workload.streams == 1

    def measure(self, names: list[str]) -> dict[str, float]:
        # Naming the device makes its absence an error, and not a quiet run on the CPU.
        results = {name: self.bench(WORKLOADS[name], ["-ngl", "99", "-dev", "Vulkan0"], self.env) for name in names}
        self.about = f"{self.version(results[names[0]])}, on {results[names[0]]['gpu_info']}"
        return {name: result["rate"] for name, result in results.items()}
