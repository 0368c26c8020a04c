"""A trained model under its Hugging Face id, with a real tokenizer and template."""

from collections.abc import Iterator

import pytest
from support import TOOLS, Server, Tree, answers, serve

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = answers("smollm2-135m")


@pytest.fixture(scope="module")
def smol(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with serve(tmp_path_factory.mktemp("smol"), MODEL, "--kv-cache-tokens", "2048", "--temperature", "0") as server:
        yield server


def test_every_protocol_streams_transformers_answer(smol: Server) -> None:
    client, claude, turns = smol.openai(), smol.anthropic(), CASES["turns"]["messages"]
    chunks = client.chat.completions.create(model=MODEL, messages=turns, max_tokens=30, stream=True)
    texts = ["".join(chunk.choices[0].delta.content or "" for chunk in chunks)]
    with client.responses.stream(model=MODEL, input=turns, max_output_tokens=30) as stream:
        texts.append(stream.get_final_response().output_text)
    with claude.messages.stream(model=MODEL, messages=turns, max_tokens=30) as stream:
        texts.append("".join(stream.text_stream))
    texts.append(client.completions.create(model=MODEL, prompt=CASES["turns"]["prompt_ids"]).choices[0].text)
    assert texts == [CASES["turns"]["text"]] * 4
    assert client.models.retrieve(MODEL).id == claude.models.retrieve(MODEL).id == MODEL


def test_an_answer_is_parsed(smol: Server) -> None:
    turns = [{"role": "user", "content": "The tree is an oak of size 12. Describe it in JSON."}]
    reply = smol.openai().chat.completions.parse(model=MODEL, messages=turns, response_format=Tree, max_tokens=60)
    assert reply.choices[0].message.parsed == Tree(size=12, kind="oak")


def test_a_template_without_tools_still_makes_a_call(smol: Server) -> None:
    message = smol.anthropic().messages.create(
        model=MODEL,
        messages=[{"role": "user", "content": "Plant an oak of size 12."}],
        tools=[{"name": "plant", "input_schema": TOOLS["plant"]}],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        max_tokens=80,
    )
    [call] = message.content
    assert (message.stop_reason, call.name) == ("tool_use", "plant")
    Tree.model_validate(call.input)
