"""Anthropic's `/v1/messages`. Every stream is checked for the order of its events."""

import json
import re
from collections.abc import Callable
from typing import Any, Literal

import pydantic
import pytest
from anthropic import Anthropic
from anthropic.types import Message
from openai import OpenAI
from support import (
    ASK,
    CONTEXT,
    SCHEMA,
    SCRIPTS,
    TOOLS,
    TWO_CALLS,
    Server,
    answers,
    assert_fits,
    briefly,
    keep_saying,
    repeat,
    say,
)

DECLARED = [{"name": name, "input_schema": schema} for name, schema in TOOLS.items()]
THINKING = {"type": "enabled", "budget_tokens": 4}
ORDER = "message_start (content_block_start (content_block_delta )+content_block_stop )*message_delta message_stop"
Send = Callable[..., Message]


@pytest.fixture(params=["whole", "streamed"])
def send(request: pytest.FixtureRequest, claude: Anthropic) -> Send:
    def ask(**fields: Any) -> Message:
        fields = {"model": "hermes", "messages": ASK, "max_tokens": 600, "timeout": 600} | fields
        if request.param == "whole":
            return claude.messages.create(**fields)
        with claude.messages.stream(**fields) as stream:
            # The helper adds events of its own.
            types = [event.type for event in stream if event.type.startswith(("message_", "content_block_"))]
            assert re.fullmatch(ORDER, " ".join(types))
            return stream.get_final_message()

    return ask


def prompt_tokens(message: Message) -> int:
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def calls(message: Message) -> list[tuple[str, Any]]:
    made = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    assert (message.stop_reason == "tool_use") == bool(made)
    return made


def test_a_message_is_transformers(send: Send, claude: Anthropic) -> None:
    case = answers("llama")["chat"]
    fields = {"model": "llama", "messages": case["messages"]}
    message = send(**fields, max_tokens=32, extra_body={"temperature": 0})
    assert ([block.text for block in message.content], message.stop_reason) == ([case["text"]], "max_tokens")
    assert prompt_tokens(message) == claude.messages.count_tokens(**fields).input_tokens == len(case["prompt_ids"])
    assert message.usage.output_tokens == 32


def test_a_stop_sequence_is_named(send: Send) -> None:
    message = send(stop_sequences=["elm", ". Then"], extra_body=keep_saying("text"))
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
        "An oak",
        "stop_sequence",
        ". Then",
    )


def test_a_huge_max_tokens_is_clamped_to_the_room_left(send: Send) -> None:
    turns = [{"role": "user", "content": "x" * (CONTEXT - 60)}]
    message = send(messages=turns, max_tokens=128_000, extra_body=repeat("a"))
    assert prompt_tokens(message) + message.usage.output_tokens == CONTEXT
    assert message.stop_reason == "model_context_window_exceeded"


def test_cache_control_is_accepted_and_reads_are_counted(send: Send, request: pytest.FixtureRequest) -> None:
    control = {"cache_control": {"type": "ephemeral"}}
    fields = {
        "system": [{"type": "text", "text": "Be brief"} | control],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"} | control]}],
        "tools": [DECLARED[0] | control, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "someone"},
        "extra_body": say("text") | {"cache_salt": request.node.name},
    }
    cold, warm = send(**fields), send(**fields)
    assert (warm.content[0].text, warm.stop_reason, warm.stop_sequence) == (SCRIPTS["text"], "end_turn", None)
    assert cold.usage.cache_read_input_tokens == 0 < warm.usage.cache_read_input_tokens
    assert prompt_tokens(cold) == prompt_tokens(warm)


@pytest.mark.parametrize("model", ["hermes", "qwen_xml"])
def test_a_late_system_message_is_read_even_if_the_template_refuses_one(send: Send, model: str) -> None:
    def tokens(reminder: str) -> int:
        turns = [*ASK, {"role": "assistant", "content": "No"}, *ASK, {"role": "system", "content": reminder}]
        return prompt_tokens(send(model=model, system="Be brief", messages=turns, max_tokens=1))

    assert tokens("Do it now") - tokens("Do it") == len(" now")


def test_a_last_turn_of_the_assistant_is_continued(send: Send, client: OpenAI) -> None:
    greedy = {"model": "llama", "max_tokens": 8, "extra_body": {"temperature": 0}}
    message = send(**greedy, messages=[*ASK, {"role": "assistant", "content": "An oak"}])
    raw = client.completions.create(**greedy, prompt="user: Plant a tree</s>assistant: An oak")
    assert (message.content[0].text, prompt_tokens(message)) == (raw.choices[0].text, raw.usage.prompt_tokens)


def test_blocks_go_back_in_as_one_turn(send: Send, claude: Anthropic, server: Server) -> None:
    fields = {"model": "hermes", "tools": DECLARED, "thinking": {"type": "adaptive"}}
    first = send(**fields, extra_body=say("everything"))
    thought, text, *made = first.content
    assert (thought.thinking, text.text, calls(first)) == ("Which one?", "An oak.", TWO_CALLS)
    assert made[0].id != made[1].id and all(re.fullmatch("[a-zA-Z0-9_-]+", call.id) for call in made)

    contents = ["Done", [{"type": "text", "text": "Done"}]]
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": content}
        for call, content in zip(made, contents, strict=True)
    ]
    turns = [*ASK, first.to_param(), {"role": "user", "content": results}]
    as_chat = [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in made]
    turn = {"role": "assistant", "reasoning": "Which one?", "content": "An oak.", "tool_calls": as_chat}
    answered = [{"role": "tool", "tool_call_id": call.id, "content": "Done"} for call in made]
    tools = [{"function": {"name": name, "parameters": schema}} for name, schema in TOOLS.items()]
    expected = server.prompt_tokens("hermes", [*ASK, turn, *answered], tools=tools)
    assert prompt_tokens(send(**fields, messages=turns, max_tokens=1)) == expected
    assert claude.messages.count_tokens(**fields, messages=turns).input_tokens == expected


@pytest.mark.parametrize("name", TOOLS)
def test_a_named_tool_is_used(send: Send, name: str) -> None:
    [(used, arguments)] = calls(
        send(model="qwen_xml", tools=DECLARED, tool_choice={"type": "tool", "name": name}, extra_body=briefly())
    )
    assert used == name
    assert_fits(json.dumps(arguments), TOOLS[name])


@pytest.mark.parametrize("single", [False, True])
def test_any_tool_is_used(send: Send, single: bool) -> None:
    made = calls(
        send(
            tools=DECLARED,
            tool_choice={"type": "any", "disable_parallel_tool_use": single},
            extra_body=briefly(min_tokens=200),
        )
    )
    assert len(made) == 1 if single else len(made) > 1


def test_tools_can_be_forbidden(send: Send) -> None:
    message = send(tools=DECLARED, tool_choice={"type": "none"}, extra_body=say("hermes"))
    assert (calls(message), message.content[0].text) == ([], SCRIPTS["hermes"])


@pytest.mark.parametrize(
    ("fields", "thoughts"),
    [({}, []), ({"thinking": {"type": "disabled"}}, []), ({"thinking": THINKING}, ["aaaa"])],
    ids=str,
)
def test_thinking_is_off_unless_given_a_budget(send: Send, fields: dict[str, Any], thoughts: list[str]) -> None:
    *before, text = send(model="qwen_xml", max_tokens=30, **fields, extra_body=repeat("a")).content
    assert [block.thinking for block in before] == thoughts and set(text.text) == {"a"}


def test_output_config_binds_after_thinking(send: Send) -> None:
    config = {"format": {"type": "json_schema", "schema": SCHEMA}}
    message = send(model="qwen_xml", thinking=THINKING, output_config=config, extra_body=repeat("a") | {"seed": 1})
    assert ([block.type for block in message.content], message.stop_reason) == (["thinking", "text"], "end_turn")
    assert_fits(message.content[1].text)


def test_the_helper_parses_an_answer(claude: Anthropic) -> None:
    class Kind(pydantic.BaseModel):
        kind: Literal["oak", "ash"]

    message = claude.messages.parse(
        model="hermes", messages=ASK, max_tokens=600, output_format=Kind, extra_body=briefly()
    )
    assert isinstance(message.parsed_output, Kind)


def test_a_timeout_pauses_the_turn(send: Send) -> None:
    assert send(extra_body={"timeout": 1e-9}).stop_reason == "pause_turn"
