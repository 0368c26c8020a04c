"""Finds or makes what the comparison needs, under .tools/. A step that was interrupted is done again."""

import json
import shutil
import sys
from pathlib import Path

from .process import ROOT, Failure, run, run_module, say

TOOLS = ROOT / ".tools"
LLAMA = "llama-cpp-python"
PACKAGES = ["torch", "torchvision", "pillow", "transformers", "gguf", LLAMA]


def lockstep() -> Path:
    build = ["cargo", "build", "--release", "--locked", "-p", "lockstep-cli"]
    messages = map(json.loads, run(*build, "--message-format=json-render-diagnostics", loud=True).splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def model_folder(lockstep: Path, model: str) -> Path:
    return Path(model).resolve() if Path(model).is_dir() else Path(run(lockstep, "pull", model, loud=True).strip())


def python(with_llama: bool) -> Path:
    venv = TOOLS / "peers"
    python = venv / "bin" / "python"
    if not (venv / "bin" / "pip").exists():
        run(sys.executable, "-m", "venv", venv)
    packages = [package for package in PACKAGES if with_llama or package != LLAMA]
    say(f"Installing what is missing of {', '.join(packages)} in {venv}")
    # Built from source, llama.cpp uses all that this CPU has.
    run(python, "-m", "pip", "install", "--no-binary", LLAMA, *packages, loud=True)
    return python


def llama_bench() -> Path | None:
    prefix = TOOLS / "llama.cpp"
    finished = prefix / ".installed"
    if not finished.exists():
        if not shutil.which("micromamba"):
            say("micromamba is not on PATH, so conda-forge's llama.cpp is left out")
            return None
        say(f"Installing conda-forge's llama.cpp in {prefix}")
        shutil.rmtree(prefix, ignore_errors=True)
        # Told of no CUDA driver, the solver takes the build with BLAS and Vulkan.
        create = ["micromamba", "create", "--yes", "--prefix", str(prefix), "--override-channels", "-c", "conda-forge"]
        run(*create, "llama.cpp", env={"CONDA_OVERRIDE_CUDA": ""}, loud=True)
        finished.touch()
    return prefix / "bin" / "llama-bench"


def llama_program(name: str, bench: Path | None) -> Path:
    """Another of the programs that come with llama-bench."""
    if found := bench or llama_bench():
        return found.with_name(name)
    raise Failure(f"this needs {name}; install micromamba, or give a --llama-bench that lies beside it")


def quantised(quantize: Path, source: Path, kind: str) -> Path:
    target = TOOLS / "model-quantised.gguf"
    say(f"Writing {target} in {kind}")
    run(quantize, source, target, kind)
    return target


def gguf(python: Path, folder: Path) -> Path:
    """Written on every run, so that it cannot fall behind the checkpoint."""
    target = TOOLS / "model-f16.gguf"
    say(f"Writing {target}")
    TOOLS.mkdir(exist_ok=True)
    run_module(python, "write_gguf", folder, target)
    return target
