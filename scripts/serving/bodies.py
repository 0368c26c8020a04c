"""Random requests for the four generating routes, and ways to spoil them. The sizes suit the tiny model."""

import json
from random import Random
from typing import Any

from .server import NAME

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
ROUTES = [CHAT, COMPLETIONS, RESPONSES, MESSAGES]
WORDS = ["the", "river", "runs", "north", "of", "town", "42", "naïve", "東京", "🙂", "\n"]
SHARED_START = "Answer briefly, and say so when you do not know. "
ODD_VALUES: list[Any] = [None, True, -1, 0, 2**64, 1e308, "", "\ud800", "x" * 5000, [], [[]], [-1], {}, {"type": 7}]

Body = dict[str, Any]


def text(random: Random) -> str:
    return random.choice(["", SHARED_START]) + " ".join(random.choices(WORDS, k=random.randint(1, 30)))


def schema(random: Random) -> Body:
    """Hardly ever the same twice, so that a cache of grammars with no bound would show."""
    kinds = [{"type": "boolean"}, {"type": "integer"}, {"type": "string", "maxLength": 8}, {"enum": ["a", "é"]}]
    fields = {f"k{random.randrange(10**6)}": kind for kind in random.sample(kinds, 2)}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def with_schema(route: str, random: Random) -> Body:
    named = {"name": "answer", "schema": schema(random)}
    if route == RESPONSES:
        return {"text": {"format": {"type": "json_schema", **named}}}
    if route == MESSAGES:
        return {"output_config": {"format": {"type": "json_schema", "schema": named["schema"]}}}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def with_tools(route: str, random: Random) -> Body:
    if route == COMPLETIONS:
        return {}
    if route == MESSAGES:
        choice = random.choice([{"type": "auto"}, {"type": "any"}, {"type": "tool", "name": "look"}])
        return {"tools": [{"name": "look", "input_schema": schema(random)}], "tool_choice": choice}

    def function(**fields: object) -> Body:
        return {"type": "function", **({"function": fields} if route == CHAT else fields)}

    return {
        "tools": [function(name="look", parameters=schema(random))],
        "tool_choice": random.choice(["auto", "none", "required", function(name="look")]),
        "parallel_tool_calls": random.random() < 0.5,
    }


def with_sampling(route: str, random: Random) -> Body:
    if route == CHAT:
        thinking = {"enable_thinking": random.random() < 0.5}
        return {"n": 2, "logprobs": True, "top_logprobs": 3, "stop": ["th"], "chat_template_kwargs": thinking}
    if route == COMPLETIONS:
        return {"prompt": [text(random), text(random)], "echo": True, "logprobs": 1}
    return {"top_p": 0.8}


def valid(route: str, random: Random) -> Body:
    prompt, most = text(random), random.randint(1, 150)
    body: Body = {"model": NAME, "stream": random.random() < 0.7, "temperature": random.choice([0, 1])}
    if route == RESPONSES:
        body |= {"input": prompt, "max_output_tokens": most}
    elif route == COMPLETIONS:
        body |= {"prompt": prompt, "max_tokens": most}
    else:
        body |= {"messages": [{"role": "user", "content": prompt}], "max_tokens": most}
    return body | random.choice([with_schema, with_tools, with_sampling])(route, random)


def long_winded(random: Random) -> Body:
    """A chat whose answer is more than the sockets' buffers hold."""
    scores = {"logprobs": True, "top_logprobs": 20, "max_tokens": 400, "ignore_eos": True}
    return {"model": NAME, "messages": [{"role": "user", "content": text(random)}], "stream": True, **scores}


def encode(body: Body) -> bytes:
    return json.dumps(body).encode()


def broken(body: Body, random: Random) -> bytes:
    """Bytes that must be refused."""
    if random.random() < 0.005:
        return encode(body) + b" " * (8 << 20)
    whole, too_long = encode(body), "far " * 2000
    return random.choice(
        [
            whole[: random.randrange(len(whole))],
            b"\xff" + random.randbytes(200),
            b'{"a":' * 1000,
            encode(body | {"model": "absent"}),
            encode(body | {"temperature": "warm"}),
            encode(body | {"prompt": too_long, "input": too_long, "messages": [{"role": "user", "content": too_long}]}),
        ]
    )


def mutated(body: Body, random: Random) -> bytes:
    """One value, at any depth, is replaced. The result may still be a valid request."""
    parent: Any = body
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key]) or random.random() < 0.3:
            parent[key] = random.choice(ODD_VALUES)
            return encode(body)
        parent = parent[key]
