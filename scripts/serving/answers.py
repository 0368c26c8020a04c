"""Judges an answer that was read to its end."""

import json

from .bodies import CHAT, COMPLETIONS, MESSAGES, RESPONSES

LAST_EVENTS = {
    CHAT: ["[DONE]"],
    COMPLETIONS: ["[DONE]"],
    RESPONSES: ["response.completed", "response.incomplete"],
    MESSAGES: ["message_stop"],
}


def fault_in(route: str, answer: bytes) -> str | None:
    """What is wrong with the body of a 200, streamed or not."""
    streamed, last = not answer.startswith(b"{"), None
    for data in events(answer) if streamed else [answer]:
        try:
            event = {"type": "[DONE]"} if data == b"[DONE]" else json.loads(data)
        except ValueError:
            return f"not JSON: {data[:200]!r}"
        last = event.get("type")
        if event.get("error") or last in ("error", "response.failed"):
            return f"an error after status 200: {data[:400]!r}"
    return f"the stream ended with {last}" if streamed and last not in LAST_EVENTS[route] else None


def events(stream: bytes) -> list[bytes]:
    return [line.removeprefix(b"data: ") for line in stream.splitlines() if line.startswith(b"data: ")]
