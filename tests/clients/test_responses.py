"""`/v1/responses`. Every stream is checked for the order of its events, and against the response that ends it."""

import json
import re
from collections.abc import Callable
from typing import Any

import openai
import pytest
from openai import OpenAI
from openai.types.responses import Response
from support import (
    ASK,
    OAK,
    SCHEMA,
    SCRIPTS,
    TOOLS,
    TWO_CALLS,
    Server,
    Tree,
    answers,
    assert_fits,
    briefly,
    repeat,
    say,
)

FUNCTIONS = [
    {"type": "function", "name": name, "parameters": schema, "strict": False} for name, schema in TOOLS.items()
]
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
CODEX = {
    "instructions": "You are a coding agent",
    "tools": [
        FUNCTIONS[1],
        PATCH,
        {"type": "namespace", "name": "garden", "description": "Outdoors", "tools": FUNCTIONS[:1]},
        {"type": "web_search", "external_web_access": False},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"effort": "medium", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread",
    "text": {"verbosity": "low"},
}
# For each type of item: the events between its `added` and its `done`, and the text that they spell.
ITEMS = {
    "message": (
        "content_part.added (output_text.delta )+output_text.done content_part.done",
        lambda item: item.content[0].text,
    ),
    "reasoning": (
        "content_part.added (reasoning_text.delta )+reasoning_text.done content_part.done",
        lambda item: item.content[0].text,
    ),
    "function_call": ("(function_call_arguments.delta )+function_call_arguments.done", lambda item: item.arguments),
    "custom_tool_call": ("(custom_tool_call_input.delta )+custom_tool_call_input.done", lambda item: item.input),
}
Respond = Callable[..., Response]


def checked(events: list[Any]) -> Response:
    assert [event.sequence_number for event in events] == list(range(len(events)))
    created, started, *middle, last = events
    response = last.response
    assert [event.type for event in (created, started, last)] == [
        f"response.{stage}" for stage in ("created", "in_progress", response.status)
    ]
    assert (created.response.id, created.response.status, created.response.output) == (response.id, "in_progress", [])
    indices = [event.output_index for event in middle]
    assert indices == sorted(indices) and set(indices) == set(range(len(response.output)))
    for index, item in enumerate(response.output):
        added, *inner, done = (event for event in middle if event.output_index == index)
        order, text = ITEMS[item.type]
        assert (added.type, done.type) == ("response.output_item.added", "response.output_item.done")
        assert re.fullmatch(order, " ".join(event.type.removeprefix("response.") for event in inner))
        assert "".join(event.delta for event in inner if event.type.endswith(".delta")) == text(item)
        assert done.item == item and {added.item.id, *(event.item_id for event in inner)} == {item.id}
    return response


@pytest.fixture(params=["whole", "streamed"])
def respond(request: pytest.FixtureRequest, client: OpenAI) -> Respond:
    def ask(**fields: Any) -> Response:
        fields = {"model": "hermes", "input": ASK, "max_output_tokens": 600} | fields
        if request.param == "whole":
            return client.responses.create(**fields)
        return checked(list(client.responses.create(**fields, stream=True)))

    return ask


def calls(response: Response) -> list[tuple[str, Any]]:
    return [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]


def test_a_response_that_runs_out_of_tokens_is_transformers(respond: Respond) -> None:
    case = answers("llama")["chat"]
    response = respond(
        model="llama",
        input=case["messages"][0]["content"],
        temperature=0,
        max_output_tokens=32,
        top_logprobs=2,
        include=["message.output_text.logprobs"],
    )
    [message] = response.output
    assert (response.status, message.status, response.incomplete_details.reason) == (
        "incomplete",
        "incomplete",
        "max_output_tokens",
    )
    assert response.output_text == case["text"]
    assert [token.logprob for token in message.content[0].logprobs] == pytest.approx(case["output_logprobs"], abs=0.05)
    assert (response.usage.input_tokens, response.usage.output_tokens) == (len(case["prompt_ids"]), 32)


def test_a_response_repeats_its_settings(respond: Respond, server: Server) -> None:
    settings = {"instructions": "Be brief", "metadata": {"plot": "4"}, "temperature": 0.5, "top_p": 0.25}
    response = respond(**settings, extra_body=say("text"))
    assert (response.status, response.model, response.output_text) == ("completed", "hermes", SCRIPTS["text"])
    assert {name: getattr(response, name) for name in settings} == settings
    assert response.usage.input_tokens == server.prompt_tokens(
        "hermes", [{"role": "system", "content": "Be brief"}, *ASK]
    )


def test_output_items_go_back_in_as_one_turn(respond: Respond, server: Server) -> None:
    first = respond(tools=FUNCTIONS, extra_body=say("everything"))
    thought, _, *made = first.output
    assert (thought.content[0].text, first.output_text, calls(first)) == ("Which one?", "An oak.", TWO_CALLS)
    assert made[0].call_id != made[1].call_id

    outputs = [{"type": "function_call_output", "call_id": call.call_id, "output": "Done"} for call in made]
    second = respond(input=[*ASK, *first.output, *outputs], tools=FUNCTIONS, extra_body=say("text"))
    as_chat = [{"id": call.call_id, "function": {"name": call.name, "arguments": call.arguments}} for call in made]
    turn = {"role": "assistant", "reasoning": "Which one?", "content": "An oak.", "tool_calls": as_chat}
    results = [{"role": "tool", "tool_call_id": call.call_id, "content": "Done"} for call in made]
    tools = [{"function": function} for function in FUNCTIONS]
    assert second.usage.input_tokens == server.prompt_tokens("hermes", [*ASK, turn, *results], tools=tools)
    assert second.usage.input_tokens_details.cached_tokens > 0


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("custom", {"type": "custom_tool_call", "name": "apply_patch", "input": '*** Begin "Patch"\n'}),
        ("namespaced", {"type": "function_call", "namespace": "garden", "name": "plant", "arguments": json.dumps(OAK)}),
    ],
    ids=["custom", "namespaced"],
)
def test_a_turn_of_codex(respond: Respond, script: str, expected: dict[str, str]) -> None:
    turns = [
        {"type": "message", "role": role, "content": [{"type": "input_text", "text": "Go"}]}
        for role in ("developer", "user")
    ]
    first = respond(**CODEX, input=turns, extra_body=say(script))
    [call] = first.output
    assert {name: getattr(call, name) for name in expected} == expected

    output = {"type": f"{call.type}_output", "call_id": call.call_id, "output": "Done"}
    second = respond(**CODEX, input=[*turns, call, output], extra_body=say("text"))
    # The call is spelled as the model spelled it, so it is that script's one token again.
    assert second.usage.input_tokens - first.usage.input_tokens == len("assistant: ") + 2 + len("tool: Done") + 1


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", set(TOOLS)),
        *[({"type": "function", "name": name}, {name}) for name in TOOLS],
        *[
            ({"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": name}]}, {name})
            for name in TOOLS
        ],
    ],
)
def test_a_call_can_be_required(respond: Respond, choice: Any, names: set[str]) -> None:
    [(name, arguments)] = calls(
        respond(tools=FUNCTIONS, tool_choice=choice, parallel_tool_calls=False, extra_body=briefly(min_tokens=200))
    )
    assert name in names
    assert_fits(json.dumps(arguments), TOOLS[name])


def test_calls_can_be_forbidden(respond: Respond) -> None:
    assert respond(tools=FUNCTIONS, tool_choice="none", extra_body=say("hermes")).output_text == SCRIPTS["hermes"]


@pytest.mark.parametrize(("effort", "types"), [("low", ["reasoning", "message"]), ("none", ["message"])])
def test_a_schema_binds_after_thinking(respond: Respond, effort: str, types: list[str]) -> None:
    text = {"format": {"type": "json_schema", "name": "tree", "schema": SCHEMA}}
    response = respond(
        model="qwen_xml",
        text=text,
        reasoning={"effort": effort},
        extra_body=repeat("a") | {"thinking_token_budget": 4, "seed": 1},
    )
    assert [item.type for item in response.output] == types
    assert (response.usage.output_tokens_details.reasoning_tokens >= 4) == (effort == "low")
    assert_fits(response.output_text)


def test_the_helpers_parse_an_answer_and_a_call(client: OpenAI) -> None:
    fields = {"model": "qwen_xml", "input": "Hi", "extra_body": briefly(thinking_token_budget=5)}
    parsed = client.responses.parse(**fields, text_format=Tree).output_parsed
    with client.responses.stream(**fields, text_format=Tree) as stream:
        assert stream.get_final_response().output_parsed == parsed and isinstance(parsed, Tree)
    with client.responses.stream(
        **fields, tools=[openai.pydantic_function_tool(Tree)], tool_choice="required"
    ) as stream:
        *_, last = (event for event in stream if event.type == "response.function_call_arguments.delta")
        assert stream.get_final_response().output[-1].parsed_arguments == Tree.model_validate_json(last.snapshot)


def test_a_timeout_leaves_a_response_incomplete(lenient: OpenAI) -> None:
    fields = {"model": "llama", "input": "Hi", "extra_body": {"timeout": 1e-9}}
    for response in lenient.responses.create(**fields), checked(list(lenient.responses.create(**fields, stream=True))):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "timeout")
