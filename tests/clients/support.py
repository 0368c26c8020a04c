"""Servers, and ways to make a random model say what a test needs.

The model `llama` is the tiny checkpoint as it is, so transformers' answers hold for it. Each of `TEMPLATES` is the same
weights under another chat template. Those have a token for each byte, and one for each of `SCRIPTS`, so a bias on that
one token makes the model say a whole script.
"""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anthropic
import jsonschema
import openai
import pydantic

FIXTURES = Path(__file__).parent.parent / "fixtures"
KEY = "sk-test"
EOS = 1
CONTEXT = 2048
TEMPLATES = ["hermes", "qwen_xml", "llama3", "mistral", "mistral_list", "granite"]

ASK = [{"role": "user", "content": "Plant a tree"}]
OAK = {"size": 7, "kind": "oak"}
SCHEMA = {
    "type": "object",
    "properties": {"size": {"type": "integer", "minimum": 1, "maximum": 500}, "kind": {"enum": ["oak", "ash"]}},
    "required": ["size", "kind"],
    "additionalProperties": False,
}
NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
TOOLS = {"plant": SCHEMA, "rest": NOTHING}
TWO_CALLS = [("plant", OAK), ("rest", {})]


class Tree(pydantic.BaseModel):
    size: int = pydantic.Field(ge=1, le=500)
    kind: Literal["oak", "ash"]


def hermes_call(name: str, arguments: dict[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


LISTED = json.dumps([{"name": name, "arguments": arguments} for name, arguments in TWO_CALLS])
SCRIPTS = {
    "text": "An oak. Then an ash.",
    "thought": "<think>Which one?</think>An oak.",
    "everything": "<think>Which one?</think>An oak." + hermes_call("plant", OAK) + "\n" + hermes_call("rest", {}),
    "custom": hermes_call("apply_patch", {"input": '*** Begin "Patch"\n'}),
    "namespaced": hermes_call("garden.plant", OAK),
    # `TWO_CALLS` in each template's format. Llama 3 makes one call a turn.
    "hermes": hermes_call("plant", OAK) + "\n" + hermes_call("rest", {}),
    "qwen_xml": "Which one?</think><tool_call>\n<function=plant>\n<parameter=size>\n7\n</parameter>\n"
    "<parameter=kind>\noak\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=rest>\n</function>\n</tool_call>",
    "llama3": json.dumps({"name": "plant", "parameters": OAK}),
    "mistral": f"[TOOL_CALLS]plant[ARGS]{json.dumps(OAK)}[TOOL_CALLS]rest[ARGS]{{}}",
    "mistral_list": "[TOOL_CALLS]" + LISTED,
    "granite": "<|tool_call|>" + LISTED,
}
BYTE_TOKENS_END = 258
SCRIPT_IDS = {name: token for token, name in enumerate(SCRIPTS, BYTE_TOKENS_END)}
VOCABULARY = json.loads((FIXTURES / "llama/tokenizer.json").read_bytes())["model"]["vocab"]


def say(script: str) -> dict[str, Any]:
    """The fields that make a reply be this script and no more."""
    return {"logit_bias": {SCRIPT_IDS[script]: 50, EOS: 100}, "min_tokens": 1}


def keep_saying(script: str) -> dict[str, Any]:
    """The fields that make a reply be this script, over and over."""
    return {"logit_bias": {SCRIPT_IDS[script]: 100}}


def repeat(letter: str) -> dict[str, Any]:
    """The fields that make a reply be this letter, wherever the model has the choice."""
    return {"logit_bias": {VOCABULARY[letter]: 100}}


def briefly(**fields: Any) -> dict[str, Any]:
    """The fields that end a reply as soon as its grammar allows, with no thinking and no script."""
    bias = dict.fromkeys(SCRIPT_IDS.values(), -100) | {EOS: 100}
    return {"logit_bias": bias, "seed": 1, "thinking_token_budget": 0} | fields


def answers(model: str) -> dict[str, Any]:
    """What transformers answered, by the name of the case."""
    return {case["name"]: case for case in json.loads((FIXTURES / f"{model}.json").read_bytes())["cases"]}


def assert_fits(text: str, schema: dict[str, Any] = SCHEMA) -> None:
    value = json.loads(text)
    jsonschema.validate(value, schema)
    assert list(value) == list(schema["properties"])


@contextmanager
def edited(path: Path) -> Iterator[Any]:
    value = json.loads(path.read_bytes())
    yield value
    path.write_text(json.dumps(value))


def checkpoint(parent: Path, name: str, context: int = CONTEXT) -> Path:
    folder = shutil.copytree(FIXTURES / "llama", parent / name)
    with edited(folder / "config.json") as config:
        config["max_position_embeddings"] = context
    if name in TEMPLATES:
        shutil.copy(FIXTURES / f"templates/{name}.jinja", folder / "chat_template.jinja")
        with edited(folder / "tokenizer.json") as tokenizer:
            vocabulary = {text: token for text, token in VOCABULARY.items() if token < BYTE_TOKENS_END}
            tokenizer["model"] |= {"vocab": vocabulary, "merges": []}
            plain = tokenizer["added_tokens"][0] | {"special": False}
            tokenizer["added_tokens"] += [plain | {"id": SCRIPT_IDS[key], "content": SCRIPTS[key]} for key in SCRIPTS]
    return folder


@dataclass
class Server:
    url: str

    def openai(self, *, strict: bool = True, key: str = KEY) -> openai.OpenAI:
        http = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=http, _strict_response_validation=strict
        )

    def anthropic(self, *, key: str = KEY) -> anthropic.Anthropic:
        http = anthropic.DefaultHttpxClient(trust_env=False)
        return anthropic.Anthropic(
            base_url=self.url, api_key=key, max_retries=0, http_client=http, _strict_response_validation=True
        )

    def post(self, path: str, **body: Any) -> Any:
        """For the routes that neither package has a method for."""
        with self.openai() as client:
            return client.post(self.url + path, body=body, cast_to=object)

    def prompt_tokens(self, model: str, messages: list[Any], **fields: Any) -> int:
        return self.post("/tokenize", model=model, messages=messages, **fields)["count"]


@contextmanager
def serve(folder: Path, *arguments: str | Path) -> Iterator[Server]:
    binary = os.environ.get("LOCKSTEP")
    assert binary, "set LOCKSTEP to the path of the lockstep binary, or run scripts/test"
    flags = ["--port", "0", "--device", "cpu", "--log-format", "json", "--api-key", KEY]
    log = folder / "log"
    with log.open("wb") as sink, subprocess.Popen([binary, "serve", *arguments, *flags], stderr=sink) as process:
        try:
            yield Server(address(process, log))
        finally:
            process.kill()


def address(process: subprocess.Popen[bytes], log: Path) -> str:
    # Long enough to download a model.
    deadline = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < deadline:
        for line in log.read_bytes().split(b"\n")[:-1]:
            if b"Listening on " in line:
                return json.loads(line)["message"].removeprefix("Listening on ")
        time.sleep(0.05)
    raise AssertionError(f"the server did not start:\n{log.read_text()}")
