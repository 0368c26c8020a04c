"""guidellm, which streams its requests and asks for an exact number of tokens."""

import json
from collections.abc import Iterator
from pathlib import Path

from .bodies import CHAT, COMPLETIONS
from .checks import Finding
from .server import NAME, lockstep
from .tools import Tools

REQUESTS, STREAMS, PROMPT_TOKENS, OUTPUT_TOKENS = 16, 4, 32, 16


def check(tools: Tools, binary: Path, model: Path) -> Iterator[Finding]:
    with lockstep(binary, model, tools.scratch / "guidellm-server.log") as server:
        for name, route in [("guidellm-chat", CHAT), ("guidellm-completions", COMPLETIONS)]:
            report = tools.scratch / f"{name}.json"
            options = {
                "backend": {"kind": "openai_http", "target": server.url, "model": NAME, "request_format": route},
                "tokenizer": {"kind": "huggingface_auto", "model": str(model)},
                "data": {"kind": "synthetic_text", "prompt_tokens": PROMPT_TOKENS, "output_tokens": OUTPUT_TOKENS},
                "profile": {"kind": "concurrent", "streams": STREAMS},
                "constraint": {"kind": "max_requests", "count": REQUESTS},
                "output": {"kind": "json", "path": str(report)},
            }
            flags = [f"--{option}={json.dumps(value)}" for option, value in options.items()]
            tools.run(name, "guidellm", "run", "--disable-progress", *flags)
            requests = json.loads(report.read_text())["benchmarks"][0]["requests"]
            whole = sum(request["output_tokens"] == OUTPUT_TOKENS for request in requests["successful"])
            errors = len(requests["errored"])
            text = f"guidellm on {route}: {whole} of {REQUESTS} replies have the length asked for, {errors} errored"
            yield Finding(whole == REQUESTS and not errors, text)
