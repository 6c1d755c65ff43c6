"""What a scripted server can be told to do, and how each protocol streams it."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

from msgspec.json import encode

CHAT, RESPONSES, MESSAGES = PROTOCOLS = ("openai-chat", "openai-responses", "anthropic-messages")
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass(frozen=True)
class Step:
    text: str = ""
    reasoning: str = ""
    calls: tuple = ()  # of (name, arguments, id or None)
    stop: str = "end"
    delay: float = 0
    usage: object = None
    status: int = 200
    code: str | None = None
    headers: dict = field(default_factory=dict)
    parts: tuple | None = None  # bytes to send as they are
    ending: str = "whole"  # or cut, stall, keepalive, hang_up
    interval: float = 0


def say(text, *, reasoning="", stop="end", delay=0, usage=None):
    """`stop`: end, length or refusal. `usage`: a dict or Usage to report; False reports none."""
    return Step(text, reasoning, (), stop, delay, usage)


def cell(*codes, text="", reasoning="", delay=0, stop="end", usage=None):
    """One call of the ipython tool for each piece of code."""
    calls = tuple(("ipython", encode({"code": code}).decode(), None) for code in codes)
    return Step(text, reasoning, calls, stop, delay, usage)


def call(name, arguments, *, id=None, text=""):
    """A call of any tool, with arguments as a string that need not be JSON."""
    return Step(text, calls=((name, arguments, id),))


def fail(status, message="", *, headers=None, code=None, delay=0):
    text = message or f"scripted failure {status}"
    return Step(text, status=status, code=code, headers=headers or {}, delay=delay)


def raw(data, status=200, split=(), *, headers=None):
    """These bytes as the body, in separate writes that start at the `split` offsets."""
    edges = [0, *sorted(split), len(data)]
    parts = tuple(data[a:b] for a, b in pairwise(edges) if data[a:b])
    return Step(status=status, parts=parts, headers=headers or {})


def cut(step):
    """The connection closes in the middle of the reply's last text or call."""
    return replace(as_step(step), ending="cut")


def hang_up():
    """The connection closes with no response at all."""
    return Step(ending="hang_up")


def stall(step, keepalive=False):
    """The reply stops in the middle and stays open, silent or sending only keep-alives."""
    return replace(as_step(step), ending="keepalive" if keepalive else "stall")


def drip(step, interval):
    """The reply comes four characters at a time, `interval` seconds apart."""
    return replace(as_step(step), interval=interval)


def as_step(step):
    return say(step) if isinstance(step, str) else step


def error_body(protocol, step):
    if protocol == MESSAGES:
        kinds = {401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
        kind = kinds.get(step.status, "api" if step.status >= 500 else "invalid_request")
        error = {"type": step.code or f"{kind}_error", "message": step.text}
        return encode({"type": "error", "error": error})
    kind = "server_error" if step.status >= 500 else "invalid_request_error"
    return encode({"error": {"message": step.text, "type": kind, "param": None, "code": step.code}})


def events(protocol, step, ids, signature, usage):
    """The reply's events, and how many of them a broken reply sends."""
    sent, middle = [], 1
    writer = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages}[protocol]

    def pieces(text):
        nonlocal middle
        width = 4 if step.interval else max(1, (len(text) + 1) // 2)
        starts = range(0, len(text), width)
        if text:
            middle = len(sent) + (len(starts) + 1) // 2
        return [text[start : start + width] for start in starts]

    calls = [(id or next(ids), name, arguments) for name, arguments, id in step.calls]
    for event in writer(step, calls, next(ids), signature, usage, pieces):
        name = f"event: {event['type']}\n".encode() if "type" in event else b""
        sent.append(name + b"data: " + encode(event) + b"\n\n")
    if protocol == CHAT:
        sent.append(b"data: [DONE]\n\n")
    return sent, middle


def _chat(step, calls, id, signature, usage, pieces):
    head = {"id": id, "object": "chat.completion.chunk", "created": 0, "model": "scripted"}

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(step.reasoning):
        detail = {"type": "reasoning.text", "index": 0, "text": piece}
        yield chunk({"reasoning_content": piece, "reasoning_details": [detail]})
    if step.reasoning:
        detail = {"type": "reasoning.text", "index": 0, "signature": signature}
        yield chunk({"reasoning_details": [detail]})
    for piece in pieces(step.text):
        yield chunk({"content": piece})
    for index, (call_id, name, arguments) in enumerate(calls):
        start = {"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
        yield chunk({"tool_calls": [{"index": index, **start}]})
        for piece in pieces(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    stops = {"end": "tool_calls" if calls else "stop", "refusal": "content_filter"}
    yield chunk({}, stops.get(step.stop, step.stop))
    if usage:
        used = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "total_tokens": usage["input_tokens"] + usage["output_tokens"],
            "prompt_tokens_details": _cached(usage),
        }
        cost = {"cost": usage["cost"]} if "cost" in usage else {}
        yield head | {"choices": [], "usage": used | cost}


def _cached(usage):
    return {
        "cached_tokens": usage["cache_read_tokens"],
        "cache_write_tokens": usage["cache_write_tokens"],
    }


def _responses(step, calls, id, signature, usage, pieces):
    output = []

    def item(start, kind, text, rest):
        at = {"output_index": len(output)}
        yield {"type": "response.output_item.added", "item": start, **at}
        for piece in pieces(text):
            yield {"type": f"response.{kind}.delta", "item_id": start["id"], "delta": piece, **at}
        output.append(start | rest)
        yield {"type": "response.output_item.done", "item": output[-1], **at}

    yield {"type": "response.created", "response": {"id": id, "status": "in_progress"}}
    if step.reasoning:
        start = {"type": "reasoning", "id": f"rs_{id}", "summary": []}
        summary = [{"type": "summary_text", "text": step.reasoning}]
        rest = {"summary": summary, "encrypted_content": signature}
        yield from item(start, "reasoning_summary_text", step.reasoning, rest)
    if step.text:
        start = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": []}
        rest = {
            "status": "completed",
            "phase": "commentary" if calls else "final_answer",
            "content": [{"type": "output_text", "text": step.text, "annotations": []}],
        }
        yield from item(start, "output_text", step.text, rest)
    for call_id, name, arguments in calls:
        start = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        rest = {"arguments": arguments, "status": "completed"}
        yield from item(start | {"arguments": ""}, "function_call_arguments", arguments, rest)
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(step.stop, step.stop)
    status = "completed" if step.stop == "end" else "incomplete"
    response = {"id": id, "status": status, "output": output}
    if status == "incomplete":
        response["incomplete_details"] = {"reason": reason}
    if usage:
        counts = {key: usage[key] for key in ("input_tokens", "output_tokens")}
        counts["total_tokens"] = sum(counts.values())
        response["usage"] = counts | {"input_tokens_details": _cached(usage)}
    yield {"type": f"response.{status}", "response": response}


def _messages(step, calls, id, signature, usage, pieces):
    message = {"id": id, "type": "message", "role": "assistant", "content": []}
    if usage:
        read, written = usage["cache_read_tokens"], usage["cache_write_tokens"]
        message["usage"] = {
            "input_tokens": usage["input_tokens"] - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": 0,
        }
    yield {"type": "message_start", "message": message}
    blocks = [
        ({"type": kind, kind: ""}, f"{kind}_delta", kind, text)
        for kind, text in (("thinking", step.reasoning), ("text", step.text))
        if text
    ]
    for call_id, name, arguments in calls:
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        blocks.append((start, "input_json_delta", "partial_json", arguments))
    for index, (start, kind, key, text) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        deltas = [{"type": kind, key: piece} for piece in pieces(text)]
        if key == "thinking":
            deltas.append({"type": "signature_delta", "signature": signature})
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stops = {"end": "tool_use" if calls else "end_turn", "length": "max_tokens"}
    used = {"usage": {"output_tokens": usage["output_tokens"]}} if usage else {}
    delta = {"stop_reason": stops.get(step.stop, step.stop)}
    yield {"type": "message_delta", "delta": delta, **used}
    yield {"type": "message_stop"}
