"""Streams written for these tests, in the shapes that the SDKs' types describe.

They owe nothing to the scripted server, so a mistake in that cannot hide one in a reader.
"""

import json
from typing import NamedTuple

from support.server import CHAT, MESSAGES, RESPONSES

CODE = 'print("größe: 😀\\n")'
ARGUMENTS = json.dumps({"code": CODE})


class Stream(NamedTuple):
    """Events, and their right reading. `usage`: input, output, cache reads, cache writes."""

    protocol: str
    events: list
    text: str = ""
    reasoning: str = ""
    codes: tuple = ()
    usage: tuple | None = None
    stop: str = "end"

    def encode(self):
        lines = [": connected\n\n"]
        for number, event in enumerate(self.events):
            lines.append(f"event: {event['type']}\n" if "type" in event else "")
            lines.append(f"data: {json.dumps(self.numbered(number), ensure_ascii=False)}\n\n")
        return "".join([*lines, "data: [DONE]\n\n" if self.protocol == CHAT else ""]).encode()

    def numbered(self, number):
        more = {"sequence_number": number} if self.protocol == RESPONSES else {}
        return self.events[number] | more


def thirds(text):
    return [text[len(text) * n // 3 : len(text) * (n + 1) // 3] for n in range(3)]


def chunk(finish=None, *, usage=None, **delta):
    choices = [] if usage else [{"index": 0, "delta": delta, "finish_reason": finish}]
    head = {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return head | {"choices": choices, "usage": usage}


def chat_usage(read, written, **more):
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return chunk(usage=counts | more)


def piece(arguments, index=0, id=None):
    function = {"arguments": arguments} | ({"name": "ipython"} if id else {})
    opening = {"id": id, "type": "function"} if id else {}
    return chunk(tool_calls=[{"index": index, "function": function} | opening])


def message(*blocks, stop="end_turn", usage=None, written=9):
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    start["usage"] = {"input_tokens": 40, "output_tokens": 1} | (usage or {})
    events = [{"type": "message_start", "message": start}]
    for index, (block, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": written}}
    return [*events, {"type": "message_delta", **end}, {"type": "message_stop"}]


def text_block(text):
    return {"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in thirds(text))


def thinking_block(text):
    deltas = [{"type": "thinking_delta", "thinking": part} for part in thirds(text)]
    signature = {"type": "signature_delta", "signature": "c2lnbmVk"}
    return {"type": "thinking", "thinking": "", "signature": ""}, *deltas, signature


def tool_block(id, *parts):
    deltas = [{"type": "input_json_delta", "partial_json": part} for part in ("", *parts)]
    return {"type": "tool_use", "id": id, "name": "ipython", "input": {}}, *deltas


def response(*items, incomplete=None):
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [{"type": "response.created", "response": body | {"status": "in_progress"}}]
    for index, (item, kind, text, more) in enumerate(items):
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": item} | place)
        for part in thirds(text):
            delta = {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": part}
            events.append(delta | place | more)
        events.append({"type": "response.output_item.done", "item": item} | place)
    status = "incomplete" if incomplete else "completed"
    usage = {"input_tokens": 90, "output_tokens": 30, "total_tokens": 120}
    usage["input_tokens_details"] = {"cached_tokens": 64, "cache_write_tokens": 8}
    usage["output_tokens_details"] = {"reasoning_tokens": 12}
    body = body | {"status": status, "output": [item for item, *_ in items], "usage": usage}
    body["incomplete_details"] = incomplete and {"reason": incomplete}
    return [*events, {"type": f"response.{status}", "response": body}]


def said(text):
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    return item, "output_text", text, {"content_index": 0, "logprobs": []}


def reasoned(text):
    item = {"type": "reasoning", "id": "rs_1", "encrypted_content": "c2VhbGVk"}
    item["summary"] = [{"type": "summary_text", "text": text}]
    return item, "reasoning_summary_text", text, {"summary_index": 0}


def called(id):
    item = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": "ipython"}
    return item | {"arguments": ARGUMENTS}, "function_call_arguments", ARGUMENTS, {}


CALLING = chunk("tool_calls")
STREAMS = {
    "chat: text, then usage without choices": Stream(
        CHAT,
        [
            chunk(role="assistant", content=""),
            *(chunk(content=part) for part in thirds("Zwölf 😀 Boxen")),
            chunk("stop"),
            chat_usage(70, 6, prompt_tokens_details={"cached_tokens": 64}),
        ],
        "Zwölf 😀 Boxen",
        usage=(70, 6, 64, 0),
    ),
    "chat: two calls, interleaved": Stream(
        CHAT,
        [
            *(piece("", 0, "a"), piece("", 1, "b"), piece(ARGUMENTS[:20]), piece('{"code"', 1)),
            *(piece(ARGUMENTS[20:]), piece(':"2"}', 1), CALLING),
        ],
        codes=(CODE, "2"),
    ),
    "chat: reasoning_content, and DeepSeek's cache count": Stream(
        CHAT,
        [
            *(chunk(reasoning_content=part, content=None) for part in thirds("Add them up.")),
            chunk("stop", content="7", reasoning_content=None),
            chat_usage(200, 11, prompt_cache_hit_tokens=128),
        ],
        "7",
        "Add them up.",
        usage=(200, 11, 128, 0),
    ),
    "chat: reasoning in two fields at once": Stream(
        CHAT,
        [
            *(
                chunk(reasoning=part, reasoning_details=[{"type": "reasoning.text", "text": part}])
                for part in thirds("Add them up.")
            ),
            chunk("stop", content="7"),
        ],
        "7",
        "Add them up.",
    ),
    "chat: usage under x_groq": Stream(
        CHAT,
        [piece(ARGUMENTS, id="a"), CALLING | {"x_groq": {"usage": chat_usage(33, 5)["usage"]}}],
        codes=(CODE,),
        usage=(33, 5, 0, 0),
    ),
    "chat: no finish reason": Stream(CHAT, [chunk(content="Done.")], "Done."),
    "chat: cut in a call": Stream(
        CHAT, [piece(ARGUMENTS[:15], id="a"), chunk("length")], stop="length"
    ),
    "chat: a refusal": Stream(CHAT, [chunk(refusal="No."), chunk("stop")], "No.", stop="refusal"),
    "chat: a call sent twice": Stream(
        CHAT, [piece(ARGUMENTS, id="a"), piece(ARGUMENTS, id="a"), CALLING], codes=(CODE,)
    ),
    "chat: a call sent again under another index": Stream(
        CHAT, [piece(ARGUMENTS, 0, "a"), piece(ARGUMENTS, 1, "a"), CALLING], codes=(CODE,)
    ),
    "chat: the same code in two calls": Stream(
        CHAT, [piece(ARGUMENTS, 0, "a"), piece(ARGUMENTS, 1, "b"), CALLING], codes=(CODE, CODE)
    ),
    "chat: arguments in pieces, then whole": Stream(
        CHAT,
        [piece("", id="a"), *map(piece, thirds(ARGUMENTS)), piece(ARGUMENTS), CALLING],
        codes=(CODE,),
    ),
    "chat: each piece repeats the earlier ones": Stream(
        CHAT,
        [piece(ARGUMENTS[:5], id="a"), piece(ARGUMENTS[:17]), piece(ARGUMENTS), CALLING],
        codes=(CODE,),
    ),
    "chat: empty arguments first": Stream(
        CHAT, [piece("{}", id="a"), piece(ARGUMENTS), CALLING], codes=(CODE,)
    ),
    "messages: thinking, text and two calls": Stream(
        MESSAGES,
        message(
            thinking_block("Look first."),
            text_block("Ich schaue."),
            tool_block("a", *thirds(ARGUMENTS)),
            tool_block("b", '{"code": "2"}'),
            stop="tool_use",
            usage={"cache_read_input_tokens": 500, "cache_creation_input_tokens": 60},
        ),
        "Ich schaue.",
        "Look first.",
        (CODE, "2"),
        (600, 9, 500, 60),
    ),
    "messages: redacted thinking": Stream(
        MESSAGES, message([{"type": "redacted_thinking", "data": "eA"}], text_block("Yes")), "Yes"
    ),
    "messages: cut in a call": Stream(
        MESSAGES, message(tool_block("a", ARGUMENTS[:15]), stop="max_tokens"), stop="length"
    ),
    "messages: arguments sent twice": Stream(
        MESSAGES, message(tool_block("a", ARGUMENTS, ARGUMENTS), stop="tool_use"), codes=(CODE,)
    ),
    "responses: reasoning, text and a call": Stream(
        RESPONSES,
        response(reasoned("Look first."), said("Ich schaue."), called("a")),
        "Ich schaue.",
        "Look first.",
        (CODE,),
        (90, 30, 64, 8),
    ),
    "responses: cut by the cap": Stream(
        RESPONSES, response(said("Hal"), incomplete="max_output_tokens"), "Hal", stop="length"
    ),
    "responses: a call sent twice": Stream(
        RESPONSES, response(called("a"), called("a")), codes=(CODE,)
    ),
}
