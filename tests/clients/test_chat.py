"""`/v1/chat/completions`: sampling, formats, tools and thinking."""

import json
import re
from collections.abc import Callable
from typing import Any

import openai
import pytest
from openai import OpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion
from support import (
    ASK,
    EOS,
    SCHEMA,
    SCRIPTS,
    TEMPLATES,
    TOOLS,
    TWO_CALLS,
    VOCABULARY,
    Server,
    Tree,
    answers,
    assert_fits,
    briefly,
    keep_saying,
    repeat,
    say,
)

CASE = answers("llama")["chat"]
GREEDY = {"model": "llama", "messages": CASE["messages"], "temperature": 0, "max_tokens": len(CASE["output_ids"])}
FUNCTIONS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in TOOLS.items()]
Chat = Callable[..., ChatCompletion]


@pytest.fixture(params=["whole", "streamed"])
def chat(request: pytest.FixtureRequest, client: OpenAI) -> Chat:
    """Asks for a whole reply, or for a stream that the package's own accumulator puts together."""

    def ask(**fields: Any) -> ChatCompletion:
        fields = {"model": "hermes", "messages": ASK, "max_tokens": 600} | fields
        if request.param == "whole":
            return client.chat.completions.create(**fields)
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**fields, stream=True, stream_options={"include_usage": True}):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    return ask


def calls(reply: ChatCompletion) -> list[tuple[str, Any]]:
    made = reply.choices[0].message.tool_calls or []
    assert len({call.id for call in made}) == len(made)
    assert (reply.choices[0].finish_reason == "tool_calls") == bool(made)
    return [(call.function.name, json.loads(call.function.arguments)) for call in made]


def thoughts(reply: ChatCompletion) -> str | None:
    extra = reply.choices[0].message.model_extra
    assert extra.get("reasoning") == extra.get("reasoning_content")
    return extra.get("reasoning")


def test_a_reply_and_its_log_probabilities_are_transformers(chat: Chat) -> None:
    reply = chat(**GREEDY, logprobs=True, top_logprobs=3)
    [choice] = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", CASE["text"], "length")
    tokens, prompt = choice.logprobs.content, len(CASE["prompt_ids"])
    assert [token.logprob for token in tokens] == pytest.approx(CASE["output_logprobs"], abs=0.05)
    assert bytes(byte for token in tokens for byte in token.bytes).decode(errors="replace") == CASE["text"]
    for token in tokens:
        best, second, third = token.top_logprobs
        assert token.bytes == best.bytes and token.logprob == best.logprob >= second.logprob >= third.logprob
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (prompt, 32, prompt + 32)


def test_choices_differ_and_a_seed_repeats_them(chat: Chat) -> None:
    first, again, other = (
        chat(model="llama", n=3, seed=seed, max_tokens=8, extra_body={"ignore_eos": True}) for seed in (1, 1, 50)
    )
    texts = [[choice.message.content for choice in reply.choices] for reply in (first, again, other)]
    assert texts[0] == texts[1] and len({*texts[0], *texts[2]}) == 6
    assert [choice.index for choice in first.choices] == [0, 1, 2]
    assert first.usage.completion_tokens == 24


def test_streamed_choices_begin_in_order(client: OpenAI) -> None:
    # The package's accumulator appends each new choice to a list, and then looks it up there by its index.
    for seed in range(0, 40, 8):
        chunks = client.chat.completions.create(model="llama", messages=ASK, n=8, seed=seed, max_tokens=8, stream=True)
        assert list(dict.fromkeys(chunk.choices[0].index for chunk in chunks)) == list(range(8))


@pytest.mark.parametrize("continuous", [False, True])
def test_the_shape_of_a_stream(client: OpenAI, continuous: bool) -> None:
    options = {"include_usage": True, "continuous_usage_stats": continuous}
    *chunks, last = client.chat.completions.create(
        model="llama",
        messages=ASK,
        max_completion_tokens=3,
        stream=True,
        stream_options=options,
        extra_body=repeat("a"),
    )
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert (deltas[0].role, deltas[0].content) == ("assistant", "a") and not any(delta.role for delta in deltas[1:])
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, None, "length"]
    assert [chunk.usage and chunk.usage.completion_tokens for chunk in chunks] == (
        [1, 2, 3, 3] if continuous else [None] * 4
    )
    assert (last.choices, last.usage.completion_tokens) == ([], 3)
    assert {chunk.id for chunk in chunks} == {last.id}


def test_a_stream_has_no_usage_unless_asked(client: OpenAI) -> None:
    chunks = client.chat.completions.create(**GREEDY, stream=True)
    assert {(len(chunk.choices), chunk.usage) for chunk in chunks} == {(1, None)}


def test_cached_tokens_are_counted_for_each_salt(chat: Chat, request: pytest.FixtureRequest) -> None:
    salts = [request.node.name, request.node.name, request.node.name + "!"]
    usages = [chat(**GREEDY, extra_body={"cache_salt": salt}).usage for salt in salts]
    cold, warm, apart = (usage.prompt_tokens_details.cached_tokens for usage in usages)
    assert cold == apart == 0 < warm < usages[1].prompt_tokens


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"min_p": 1.0}, {"top_p": 1e-6}], ids=str)
def test_a_filter_can_leave_only_the_best_token(client: OpenAI, narrowing: dict[str, Any]) -> None:
    reply = client.chat.completions.create(**GREEDY | {"temperature": 1}, extra_body=narrowing)
    assert reply.choices[0].message.content == CASE["text"]


@pytest.mark.parametrize("penalty", ["repetition_penalty", "presence_penalty", "frequency_penalty"])
def test_a_penalty_ends_a_repetition(client: OpenAI, penalty: str) -> None:
    text = client.chat.completions.create(**GREEDY, extra_body={penalty: 2}).choices[0].message.content
    assert "\a\a\a" in CASE["text"] and "\a\a\a" not in text


@pytest.mark.parametrize(
    ("fields", "tokens", "reason"),
    [
        ({"logit_bias": {EOS: 100}}, 1, "stop"),
        ({"logit_bias": {EOS: 100}, "min_tokens": 4}, 5, "stop"),
        ({"logit_bias": {EOS: 100}, "ignore_eos": True}, 32, "length"),
        ({"stop_token_ids": [CASE["output_ids"][2]]}, 3, "stop"),
        ({"stop": ["ick"]}, 9, "stop"),
    ],
    ids=str,
)
def test_where_a_reply_ends(chat: Chat, fields: dict[str, Any], tokens: int, reason: str) -> None:
    reply = chat(**GREEDY, extra_body=fields)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (tokens, reason)


def test_a_stop_string_is_cut_unless_asked_for(chat: Chat) -> None:
    for keep, text in [(False, "An oak"), (True, "An oak. Then")]:
        reply = chat(stop=". Then", extra_body=keep_saying("text") | {"include_stop_str_in_output": keep})
        assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (text, "stop")


def test_parts_and_the_developer_role_make_the_same_prompt(client: OpenAI) -> None:
    plain = [{"role": "system", "content": "Be brief"}, *ASK]
    parts = [
        {"role": role, "content": [{"type": "text", "text": turn["content"]}]}
        for role, turn in zip(["developer", "user"], plain, strict=True)
    ]
    first, second = (
        client.chat.completions.create(**GREEDY | {"messages": turns}, logprobs=True) for turns in (plain, parts)
    )
    assert first.choices == second.choices


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "tree", "strict": True, "schema": SCHEMA}}},
        {"structured_outputs": {"json": SCHEMA}},
        {"guided_json": json.dumps(SCHEMA)},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_schema_binds_every_choice(chat: Chat, fields: dict[str, Any]) -> None:
    reply = chat(model="llama", n=3, extra_body=briefly(**fields))
    assert [choice.finish_reason for choice in reply.choices] == ["stop"] * 3
    for choice in reply.choices:
        assert_fits(choice.message.content)


def test_a_json_object(chat: Chat) -> None:
    # Quotes and braces are favoured, or a random model would never close what it opens.
    bias = {VOCABULARY['"']: 6, VOCABULARY["}"]: 5, EOS: 100}
    reply = chat(model="llama", n=4, seed=1, logit_bias=bias, response_format={"type": "json_object"})
    assert [type(json.loads(choice.message.content)) for choice in reply.choices] == [dict] * 4


@pytest.mark.parametrize("older", [False, True], ids=["structured_outputs", "guided"])
@pytest.mark.parametrize(
    ("kind", "form", "pattern"),
    [
        ("regex", r"[A-Z]{2}-[0-9]{3}é", r"[A-Z]{2}-[0-9]{3}é"),
        ("choice", ["oak", "a.h", "東京"], r"oak|a\.h|東京"),
        ("grammar", 'start: N "+" N\nN: /[0-9]{2}/', r"\d\d\+\d\d"),
        ("grammar", 'root ::= n "+" n\nn ::= [0-9] [0-9]', r"\d\d\+\d\d"),
    ],
    ids=["regex", "choice", "lark", "gbnf"],
)
def test_other_formats(chat: Chat, older: bool, kind: str, form: Any, pattern: str) -> None:
    fields = {f"guided_{kind}": form} if older else {"structured_outputs": {kind: form}}
    reply = chat(model="llama", n=3, seed=1, extra_body=fields)
    assert [bool(re.fullmatch(pattern, choice.message.content)) for choice in reply.choices] == [True] * 3


def test_the_helpers_parse_an_answer(client: OpenAI) -> None:
    fields = {
        "model": "qwen_xml",
        "messages": ASK,
        "response_format": Tree,
        "extra_body": briefly(thinking_token_budget=5),
    }
    parsed = client.chat.completions.parse(**fields).choices[0].message.parsed
    with client.chat.completions.stream(**fields) as stream:
        assert [event.parsed for event in stream if event.type == "content.done"] == [parsed]
    assert isinstance(parsed, Tree)
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**fields, max_tokens=3)


def test_the_helpers_parse_a_call(client: OpenAI) -> None:
    tools = [openai.pydantic_function_tool(Tree)]
    fields = {"model": "hermes", "messages": ASK, "tools": tools, "tool_choice": "required", "extra_body": briefly()}
    [call] = client.chat.completions.parse(**fields).choices[0].message.tool_calls
    with client.chat.completions.stream(**fields) as stream:
        done = [event.parsed_arguments for event in stream if event.type == "tool_calls.function.arguments.done"]
    assert done == [call.function.parsed_arguments] and isinstance(done[0], Tree)


@pytest.mark.parametrize("model", TEMPLATES)
def test_calls_are_read_in_each_format_and_can_be_answered(chat: Chat, server: Server, model: str) -> None:
    reply = chat(model=model, tools=FUNCTIONS, tool_choice="auto", extra_body=say(model))
    message = reply.choices[0].message
    assert calls(reply) == (TWO_CALLS[:1] if model == "llama3" else TWO_CALLS) and not message.content

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Done"} for call in message.tool_calls]
    turns = [*ASK, message.to_dict(), *results]
    tokens = server.post("/tokenize", model=model, messages=turns, tools=FUNCTIONS)["tokens"]
    history = server.post("/detokenize", model=model, tokens=tokens)["prompt"].partition("Plant a tree")[2]
    assert history.count("Done") == len(results) and "oak" in history
    assert chat(
        model=model, messages=[*ASK, message, *results], tools=FUNCTIONS, max_tokens=1
    ).usage.prompt_tokens == len(tokens)


def test_each_streamed_call_is_named_once(client: OpenAI) -> None:
    chunks = client.chat.completions.create(
        model="hermes", messages=ASK, tools=FUNCTIONS, stream=True, extra_body=say("hermes")
    )
    deltas = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    heads = [(call.index, call.type, call.function.name) for call in deltas if call.id or call.function.name]
    assert heads == [(0, "function", "plant"), (1, "function", "rest")]
    assert "".join(call.function.arguments or "" for call in deltas if call.index == 1) == "{}"


@pytest.mark.parametrize("model", [*TEMPLATES, "llama"])
@pytest.mark.parametrize("name", TOOLS)
def test_a_named_call_is_made_and_fits_its_schema(chat: Chat, model: str, name: str) -> None:
    reply = chat(
        model=model, tools=FUNCTIONS, tool_choice={"type": "function", "function": {"name": name}}, extra_body=briefly()
    )
    [(called, arguments)] = calls(reply)
    assert called == name
    assert_fits(json.dumps(arguments), TOOLS[name])


@pytest.mark.parametrize("parallel", [True, False])
def test_only_parallel_calls_can_go_on_after_the_first(chat: Chat, parallel: bool) -> None:
    made = calls(
        chat(tools=FUNCTIONS, tool_choice="required", parallel_tool_calls=parallel, extra_body=briefly(min_tokens=200))
    )
    assert len(made) > 1 if parallel else len(made) == 1
    for name, arguments in made:
        assert_fits(json.dumps(arguments), TOOLS[name])


def test_a_model_that_would_make_two_calls_can_be_kept_from_it(chat: Chat) -> None:
    fields = say("hermes") | {"seed": 1}
    assert len(calls(chat(tools=FUNCTIONS, parallel_tool_calls=False, extra_body=fields))) <= 1


def test_allowed_tools_narrow_the_choice(chat: Chat) -> None:
    for name in TOOLS:
        allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        [(called, _)] = calls(
            chat(tools=FUNCTIONS, tool_choice={"type": "allowed_tools", "allowed_tools": allowed}, extra_body=briefly())
        )
        assert called == name


@pytest.mark.parametrize(("choice", "script"), [("none", "hermes"), ("auto", "text")])
def test_text_stays_text(chat: Chat, choice: str, script: str) -> None:
    reply = chat(tools=FUNCTIONS, tool_choice=choice, extra_body=say(script))
    assert (calls(reply), reply.choices[0].message.content) == ([], SCRIPTS[script])


def test_thoughts_text_and_calls_are_kept_apart(chat: Chat) -> None:
    reply = chat(tools=FUNCTIONS, extra_body=say("everything"))
    assert (thoughts(reply), reply.choices[0].message.content, calls(reply)) == ("Which one?", "An oak.", TWO_CALLS)


@pytest.mark.parametrize(
    ("fields", "thought", "text"),
    [
        ({}, "a+", ""),
        ({"thinking_token_budget": 3}, "aaa", "a+"),
        ({"thinking_token_budget": 3, "include_reasoning": False}, "", "a+"),
        ({"thinking_token_budget": 3, "guided_choice": ["oak"]}, "aaa", "oak"),
        ({"reasoning_effort": "high"}, "a+", ""),
        ({"reasoning_effort": "none"}, "", "a+"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "", "a+"),
    ],
    ids=str,
)
def test_thinking_that_the_template_opens(chat: Chat, fields: dict[str, Any], thought: str, text: str) -> None:
    reply = chat(model="qwen_xml", max_tokens=30, extra_body=repeat("a") | fields)
    assert re.fullmatch(thought, thoughts(reply) or "") and re.fullmatch(text, reply.choices[0].message.content or "")
    assert reply.usage.completion_tokens_details.reasoning_tokens >= len(thoughts(reply) or "")


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_earlier_thoughts_reach_the_template(chat: Chat, field: str) -> None:
    without, given = (
        chat(messages=[*ASK, {"role": "assistant", "content": "No"} | extra, *ASK], max_tokens=1).usage.prompt_tokens
        for extra in ({}, {field: "Hm"})
    )
    assert given - without == len("<think>Hm</think>")


def test_a_timeout_is_a_finish_reason(lenient: OpenAI) -> None:
    fields = GREEDY | {"extra_body": {"timeout": 1e-9}}
    *_, last = lenient.chat.completions.create(**fields, stream=True)
    assert (
        lenient.chat.completions.create(**fields).choices[0].finish_reason == last.choices[0].finish_reason == "timeout"
    )
