"""What the protocols share: models, tokens, and failures that arrive as each package's own exceptions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anthropic
import openai
import pytest
from support import ASK, CONTEXT, TEMPLATES, Server, answers, checkpoint, serve

MODELS = ["llama", *TEMPLATES]
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
LONG = "x" * CONTEXT
IMAGE = "data:image/png;base64,AAAA"


def route(server: Server, name: str, **options: Any) -> Callable[..., Any]:
    """Sends a short request, whose fields can be replaced."""
    create, fields = {
        "chat": (lambda: server.openai(**options).chat.completions.create, {"messages": ASK, "max_tokens": 1}),
        "completions": (lambda: server.openai(**options).completions.create, {"prompt": "Hi", "max_tokens": 1}),
        "responses": (lambda: server.openai(**options).responses.create, {"input": "Hi", "max_output_tokens": 1}),
        "messages": (lambda: server.anthropic(**options).messages.create, {"messages": ASK, "max_tokens": 1}),
    }[name]
    return lambda stream=False, **body: create()(model="llama", **fields, stream=stream, extra_body=body)


each_route = pytest.mark.parametrize("name", ["chat", "completions", "responses", "messages"])


def test_models_are_listed_for_both_packages(client: openai.OpenAI, claude: anthropic.Anthropic) -> None:
    for models in client.models, claude.models:
        assert [model.id for model in models.list()] == MODELS
        assert models.retrieve("hermes").id == "hermes"
    assert claude.models.retrieve("llama").max_input_tokens == client.models.retrieve("llama").max_model_len == CONTEXT
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("elm")
    with pytest.raises(anthropic.NotFoundError):
        claude.models.retrieve("elm")


@each_route
def test_the_model_field_chooses_the_engine(server: Server, name: str) -> None:
    # Only the first of these has tokens longer than a byte.
    text = "the " * 1000
    turns = [{"role": "user", "content": text}]
    field = {"completions": {"prompt": text}, "responses": {"input": text}}.get(name, {"messages": turns})
    assert route(server, name)(model="llama", **field).model == "llama"
    assert route(server, name)(model="hermes").model == "hermes"
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)):
        route(server, name)(model="hermes", **field)


@each_route
def test_an_answer_carries_its_request_id(server: Server, name: str) -> None:
    reply = route(server, name)()
    assert reply._request_id and reply.id.endswith(reply._request_id)


def test_tokenize_and_detokenize(server: Server) -> None:
    raw, chat = answers("llama")["raw"], answers("llama")["chat"]
    assert server.post("/tokenize", model="llama", messages=chat["messages"])["tokens"] == chat["prompt_ids"]
    assert server.post("/tokenize", model="llama", prompt=raw["prompt"])["tokens"] == raw["prompt_ids"]
    bare = server.post("/tokenize", prompt=raw["prompt"], add_special_tokens=False, return_token_strs=True)
    assert (bare["tokens"], bare["count"], bare["max_model_len"]) == (raw["prompt_ids"][1:], 8, CONTEXT)
    assert "".join(bare["token_strs"]) == server.post("/detokenize", tokens=bare["tokens"])["prompt"] == raw["prompt"]
    with pytest.raises(openai.BadRequestError) as caught:
        server.post("/detokenize", tokens=[301])
    assert caught.value.param == "tokens"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "param", "value", "code"),
    [
        ("chat", "temperature", -1, "invalid_value"),
        ("chat", "temperature", "hot", "invalid_value"),
        ("chat", "n", 0, "invalid_value"),
        ("chat", "top_logprobs", 21, "invalid_value"),
        ("chat", "messages", [], "invalid_value"),
        ("chat", "messages", [{"role": "user", "content": LONG}], "context_length_exceeded"),
        (
            "chat",
            "messages",
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}]}],
            "unsupported_parameter",
        ),
        ("chat", "tool_choice", "required", "invalid_value"),
        ("chat", "guided_regex", "(", "invalid_value"),
        (
            "chat",
            "response_format",
            {"type": "json_schema", "json_schema": {"name": "a", "schema": {"not": {"type": "null"}}}},
            "invalid_value",
        ),
        ("chat", "chat_template", "{{ 1 }}", "unsupported_parameter"),
        ("completions", "prompt", [301], "invalid_value"),
        ("completions", "prompt", [], "invalid_value"),
        ("completions", "prompt", [2] * (CONTEXT + 1), "context_length_exceeded"),
        ("responses", "input", [{"role": "gardener", "content": "Hi"}], "invalid_value"),
        ("responses", "input", LONG, "context_length_exceeded"),
        ("responses", "previous_response_id", "resp_1", "unsupported_parameter"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_names_its_field(
    server: Server, stream: bool, name: str, param: str, value: Any, code: str
) -> None:
    with pytest.raises(openai.BadRequestError) as caught:
        route(server, name)(stream, **{param: value})
    assert (caught.value.type, caught.value.code) == ("invalid_request_error", code)
    assert caught.value.param.startswith(param)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": LONG}]}, "prompt is too long"),
        ({"messages": [{"role": "user", "content": [IMAGE_BLOCK]}]}, "reads no images"),
        ({"tool_choice": {"type": "tool", "name": "dig"}}, '"dig"'),
    ],
)
def test_a_bad_message_is_refused_in_anthropics_words(
    server: Server, stream: bool, fields: dict[str, Any], words: str
) -> None:
    with pytest.raises(anthropic.BadRequestError) as caught:
        route(server, "messages")(stream, **fields)
    body = caught.value.body
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    assert words in body["error"]["message"]


def assert_refused(name: str, send: Callable[[], Any], exception: str, openai_code: str, anthropic_type: str) -> Any:
    package = anthropic if name == "messages" else openai
    with pytest.raises(getattr(package, exception)) as caught:
        send()
    if package is openai:
        assert caught.value.code == openai_code
    else:
        assert caught.value.body["error"]["type"] == anthropic_type
    return caught.value.response


@each_route
def test_a_wrong_key_and_an_unknown_model(server: Server, name: str) -> None:
    assert_refused(
        name, route(server, name, key="sk-wrong"), "AuthenticationError", "invalid_api_key", "authentication_error"
    )
    assert_refused(
        name, lambda: route(server, name)(model="elm"), "NotFoundError", "model_not_found", "not_found_error"
    )


def test_a_full_queue_is_a_rate_limit(tmp_path: Path) -> None:
    # A reply that fills this context would take many minutes.
    context = 1 << 18
    flags = ["--served-model-name", "llama", "--threads", "1", "--max-num-seqs", "1", "--max-queued-requests", "0"]
    with (
        serve(tmp_path, checkpoint(tmp_path, "llama", context), *flags) as server,
        route(server, "chat")(True, max_tokens=context // 2, ignore_eos=True),
    ):
        for name in "chat", "completions", "responses", "messages":
            response = assert_refused(
                name, route(server, name), "RateLimitError", "rate_limit_exceeded", "rate_limit_error"
            )
            assert int(response.headers["retry-after"]) > 0
