"""Export one JSON line for each model call: its input, then its reply.

The messages are written by the same code that writes requests, so they cannot drift apart.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from hames.journal import events as e
from hames.models import Assistant, Endpoint, Message, Request, User
from hames.models.openai_chat import ChatAdapter
from hames.models.quirks import SentParts
from hames.models.text_mode import TextHistories
from hames.ui.training.episodes import Episode, ReplayStep

VERSION = 1


class _Body(msgspec.Struct):
    messages: list[msgspec.Raw]
    tools: list[msgspec.Raw] = []


class _Writer(ChatAdapter):
    """Writes messages in plain Chat Completions form, whichever protocol the call really used."""

    def __init__(self, model: str) -> None:
        super().__init__(Endpoint("openai-chat", "", "openai-chat", ""))
        self.model = model
        self.histories = TextHistories()

    def _replayable(self, message: Assistant, transcript: Any) -> Assistant:
        """Keep earlier reasoning only where the real request would have included it."""
        shown = message.replay and self.model in (message.origin, message.origin.rpartition("@")[0])
        kept = super()._replayable(message, transcript)
        return replace(kept, reasoning=message.reasoning if shown else "", replay=())

    def assistant(self, message: Assistant, sent: SentParts) -> list[dict[str, Any]]:
        (item,) = super().assistant(message, sent)
        return [item | ({"reasoning_content": message.reasoning} if message.reasoning else {})]

    def exchange(self, request: Request, said: Assistant, *, as_text: bool = False) -> _Body:
        if as_text:
            request = self.histories.plain(request)
            said = replace(said, calls=())
        body = msgspec.json.decode(self.body(request, None).data, type=_Body)
        (reply,) = self.assistant(replace(said, replay=()), SentParts())
        reply["content"] = said.text or (None if said.calls else "")
        body.messages.append(msgspec.Raw(msgspec.json.encode(reply)))
        return body


def lines(episode: Episode, *, merge: bool) -> Iterator[bytes]:
    """Yield an episode's lines. With `merge`, skip a turn that the next one extends."""
    for id in episode.subtree(episode.top):
        held: dict[str, Any] | None = None
        for row in _rows(episode, id):
            if not merge or row["purpose"] != "turn":
                yield _line(row)
                continue
            if held and _extends(row, held):
                row["said"] = held["said"] + row["said"]
            elif held:
                yield _line(held)
            held = row
        if held:
            yield _line(held)


def _rows(episode: Episode, id: str) -> Iterator[dict[str, Any]]:
    writer_for = cache(_Writer)
    outcome = episode.outcome
    for moment in episode.replay(id):
        event, start = moment.event, moment.state.start
        if moment.copied or not isinstance(event, e.Replied | e.Charged):
            continue
        if body := _exchange(episode, moment, writer_for(event.model)):
            yield {
                "version": VERSION,
                "root": episode.folder.root,
                "session": id,
                "parent": start.parent,
                "seq": event.seq,
                "request": event.request,
                "purpose": event.purpose if isinstance(event, e.Charged) else "turn",
                "model": event.model,
                "stop": event.stop if isinstance(event, e.Replied) else None,
                "usage": event.usage,
                "hames": start.hames,
                "harness_version": moment.state.harness_version or None,
                **outcome,
                "tools": body.tools,
                "messages": body.messages,
                "said": [len(body.messages) - 1],
            }


def _exchange(episode: Episode, moment: ReplayStep, writer: _Writer) -> _Body | None:
    event, id = moment.event, moment.state.start.id
    if isinstance(event, e.Charged) and event.prompt:
        asked: list[Message] = [User(event.prompt)]
        request = Request(session=id, purpose="llm", system=event.system, messages=asked)
        return writer.exchange(request, Assistant(event.reply))
    if isinstance(event, e.Replied) and (given := episode.prompt_and_tools(moment)):
        seen = moment.view.messages
        request = Request(
            session=id, purpose="turn", system=given.system, messages=seen, tools=given.tools
        )
        return writer.exchange(request, event.message, as_text=given.tool_mode == "text")
    return None


def _extends(row: dict[str, Any], earlier: dict[str, Any]) -> bool:
    same = all(row[key] == earlier[key] for key in ("model", "tools", "harness_version"))
    return same and bool(row["messages"][: len(earlier["messages"])] == earlier["messages"])


def _line(row: dict[str, Any]) -> bytes:
    return msgspec.json.encode(row) + b"\n"
