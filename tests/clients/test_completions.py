"""`/v1/completions`.

The package's types allow neither the null finish reason of a chunk nor the null that starts echoed log-probabilities,
though OpenAI sends both. Tests of those use the lenient client.
"""

import re
from typing import Any

import pytest
from openai import OpenAI
from support import SCHEMA, answers, assert_fits, briefly

CASES = answers("llama")
RAW, CHAT = CASES["raw"], CASES["chat"]


@pytest.mark.parametrize("prompt", [RAW["prompt"], [RAW["prompt"]], RAW["prompt_ids"], [RAW["prompt_ids"]]], ids=str)
def test_each_form_of_prompt(client: OpenAI, prompt: Any) -> None:
    reply = client.completions.create(model="llama", prompt=prompt, temperature=0, logprobs=2)
    [choice] = reply.choices
    assert choice.text.startswith(RAW["text"][:8]) and choice.finish_reason == "length"
    assert choice.logprobs.token_logprobs == pytest.approx(RAW["output_logprobs"][:16], abs=0.05)
    assert [len(top) for top in choice.logprobs.top_logprobs] == [2] * 16
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(RAW["prompt_ids"]), 16)


def test_a_batch_is_ordered_by_prompt_and_then_choice(client: OpenAI, lenient: OpenAI) -> None:
    fields = {
        "model": "llama",
        "prompt": [CHAT["prompt_ids"], RAW["prompt_ids"]],
        "n": 2,
        "temperature": 0,
        "max_tokens": 8,
    }
    alone = [client.completions.create(**fields | {"prompt": ids, "n": 1}).choices[0].text for ids in fields["prompt"]]
    expected = [alone[0], alone[0], alone[1], alone[1]]
    reply = client.completions.create(**fields)
    assert [(choice.index, choice.text) for choice in reply.choices] == list(enumerate(expected))
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (sum(map(len, fields["prompt"])), 32)

    *chunks, last = lenient.completions.create(**fields, stream=True, stream_options={"include_usage": True})
    pieces = [choice for chunk in chunks for choice in chunk.choices]
    assert ["".join(piece.text for piece in pieces if piece.index == index) for index in range(4)] == expected
    assert sorted(piece.index for piece in pieces if piece.finish_reason) == [0, 1, 2, 3]
    assert (last.choices, last.usage.total_tokens) == ([], reply.usage.total_tokens)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_scoring_as_lm_evaluation_harness_asks(lenient: OpenAI, max_tokens: int) -> None:
    cases = [CHAT, RAW]
    fields = {
        "model": "llama",
        "prompt": [case["prompt_ids"] + case["output_ids"][:2] for case in cases],
        "temperature": 0,
        "seed": 1234,
        "max_tokens": max_tokens,
    }
    # The second time, the prompts are in the cache.
    first, again = (lenient.completions.create(**fields, echo=True, logprobs=1).choices for _ in range(2))
    assert first == again
    for case, choice in zip(cases, first, strict=True):
        scores, tops, context = choice.logprobs.token_logprobs, choice.logprobs.top_logprobs, len(case["prompt_ids"])
        assert scores == pytest.approx(case["prompt_logprobs"] + case["output_logprobs"][: 2 + max_tokens], abs=0.05)
        greedy = [score == max(top.values()) for score, top in zip(scores[1:], tops[1:], strict=True)]
        assert tops[0] is None and all(greedy[context - 1 :]) and not all(greedy[: context - 1])


def test_offsets_point_into_the_echoed_text(lenient: OpenAI) -> None:
    fields = {"model": "llama", "prompt": RAW["prompt"], "temperature": 0, "max_tokens": 3, "echo": True, "logprobs": 0}
    [choice] = lenient.completions.create(**fields).choices
    assert choice.text == RAW["prompt"] + RAW["text"][:5]
    # The first token is the tokenizer's own, and is not in the text.
    tokens, offsets = choice.logprobs.tokens[1:], choice.logprobs.text_offset[1:]
    assert [choice.text[start:end] for start, end in zip(offsets, [*offsets[1:], None], strict=True)] == tokens
    pieces = [chunk.choices[0] for chunk in lenient.completions.create(**fields, stream=True)]
    assert "".join(piece.text for piece in pieces) == choice.text
    assert [offset for piece in pieces for offset in piece.logprobs.text_offset] == choice.logprobs.text_offset


def test_a_stream_as_guidellm_asks(lenient: OpenAI) -> None:
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = lenient.completions.create(
        model="llama",
        prompt="Hi",
        max_tokens=20,
        stream=True,
        stream_options=options,
        extra_body=briefly(ignore_eos=True),
    )
    assert [chunk.usage.completion_tokens for chunk in chunks][-2:] == [20, 20]


def test_formats(client: OpenAI) -> None:
    def complete(**form: Any) -> str:
        return (
            client.completions.create(
                model="llama", prompt="Hi", max_tokens=300, extra_body=briefly(structured_outputs=form)
            )
            .choices[0]
            .text
        )

    assert_fits(complete(json=SCHEMA))
    assert re.fullmatch("[a-f]{5}", complete(regex="[a-f]{5}"))


def test_a_timeout_is_a_finish_reason(lenient: OpenAI) -> None:
    reply = lenient.completions.create(model="llama", prompt=["a", "b"], extra_body={"timeout": 1e-9})
    assert [choice.finish_reason for choice in reply.choices] == ["timeout"] * 2
