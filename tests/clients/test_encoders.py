"""Images and embeddings, as the packages send and read them."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import pytest
from support import FIXTURES, Server, answers, serve

WIDE = base64.b64encode((FIXTURES / "images/wide.png").read_bytes()).decode()
QUESTION = "What is it?"


@pytest.fixture(scope="module")
def encoders(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    models = [FIXTURES / "encoders/qwen3_5", FIXTURES / "encoders/bert"]
    flags = ["--served-model-name", "reader", "bert", "--threads", "1", "--kv-cache-tokens", "1024"]
    with serve(tmp_path_factory.mktemp("encoders"), *models, *flags) as server:
        yield server


def test_an_image_gets_transformers_reply_in_each_protocol(encoders: Server) -> None:
    case, client, url = answers("encoders/qwen3_5")["wide"], encoders.openai(), f"data:image/png;base64,{WIDE}"
    expected = encoders.post("/detokenize", tokens=case["output_ids"])["prompt"]

    def turn(*parts: Any) -> Any:
        return [{"role": "user", "content": list(parts)}]

    asked, greedy = {"type": "text", "text": QUESTION}, {"model": "reader", "extra_body": {"temperature": 0}}
    messages = turn({"type": "image_url", "image_url": {"url": url, "detail": "auto"}}, asked)
    assert (
        client.chat.completions.create(messages=messages, max_tokens=8, **greedy).choices[0].message.content == expected
    )
    items = turn({"type": "input_image", "image_url": url, "detail": "auto"}, asked | {"type": "input_text"})
    assert client.responses.create(input=items, max_output_tokens=8, **greedy).output_text == expected
    blocks = turn({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": WIDE}}, asked)
    claude = encoders.anthropic().messages
    assert claude.create(messages=blocks, max_tokens=8, **greedy).content[0].text == expected
    assert claude.count_tokens(model="reader", messages=blocks).input_tokens == len(case["prompt_ids"])


def test_embeddings_are_those_of_sentence_transformers(encoders: Server) -> None:
    cases = json.loads((FIXTURES / "encoders/bert.json").read_bytes())["cases"][:3]
    texts = [case["text"] for case in cases]
    # The package asks for base64 unless told otherwise, which its own types do not describe.
    for client, options in [(encoders.openai(strict=False), {}), (encoders.openai(), {"encoding_format": "float"})]:
        found = client.embeddings.create(model="bert", input=texts, **options).data
        assert [entry.embedding for entry in found] == [pytest.approx(case["embedding"], abs=2e-3) for case in cases]
