"""A model that was trained to call tools, left to decide for itself."""

import json
from collections.abc import Iterator

import pytest
from support import Server, serve

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_current_weather",
        "description": "Get the current weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "The name of the city"}},
            "required": ["city"],
        },
    },
}


@pytest.fixture(scope="module")
def granite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with serve(tmp_path_factory.mktemp("granite"), MODEL, "--kv-cache-tokens", "1024", "--temperature", "0") as server:
        yield server


def test_a_call_is_made_and_its_result_is_used(granite: Server) -> None:
    chat = granite.openai().chat.completions
    turns = [{"role": "user", "content": "What is the weather in Boston right now?"}]
    first = chat.create(model=MODEL, messages=turns, tools=[WEATHER], max_tokens=80).choices[0]
    [call] = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "get_current_weather")
    assert json.loads(call.function.arguments) == {"city": "Boston"}

    result = {"role": "tool", "tool_call_id": call.id, "content": '{"temperature_celsius": 17, "sky": "overcast"}'}
    with chat.stream(model=MODEL, messages=[*turns, first.message, result], tools=[WEATHER], max_tokens=80) as stream:
        second = stream.get_final_completion().choices[0]
    assert (second.finish_reason, second.message.tool_calls) == ("stop", None)
    assert "17" in second.message.content
