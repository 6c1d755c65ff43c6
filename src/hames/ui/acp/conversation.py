"""One ACP session: an embedded host, and the updates on their way to the client."""

import asyncio
import contextlib
import re
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
from acp import Client as Editor
from acp import RequestError, schema

from hames.config import Home, Thinking, UsageError, make_private
from hames.host import Client, Result, SessionStatus
from hames.host.ending import interrupt_all, run_to_completion
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.models import Usage
from hames.ui.acp import links
from hames.ui.acp.content import read_prompt
from hames.ui.acp.updates import Update, Updates, merge

_PAUSE = 0.02  # seconds between batches, so that a fast stream's chunks merge
_CANCEL_SECONDS = 3.0
_DEFAULT_EFFORT = "default"


class _Response(schema.PromptResponse):
    """Keeps `usage`, which the SDK dropped in 1.2, for the editors that read it there."""

    usage: schema.Usage | None = None


class Conversation:
    """Forwards a tree's events to the client.

    Nothing is sent before `release`, since the client must first learn the session's id.
    """

    client: Client  # set once the tree is open; events arrive before that

    def __init__(
        self, editor: Editor, home: Home, id: str, cwd: str, models: list[str], *, notices: bool
    ) -> None:
        self._editor, self._home, self._id, self._models = editor, home, id, models
        self._updates = Updates(self._queue, id, cwd, notices=notices)
        self._links = links.Links()
        self._unsent: deque[Update] = deque()
        self._commands: dict[str, tuple[str, str]] = {}
        self._sending = asyncio.Lock()
        self._waiting = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None
        self._one_command = asyncio.Lock()  # a cancel ends the prompts before it, and no later one
        self._cancels = 0
        self._endings = 0
        self._refused = False

    def __call__(self, session: str, event: Event | Delta) -> None:
        self._updates(session, event)
        self._links(session, event)
        if session == self._id and isinstance(event, e.Ended):
            self._endings += 1
        elif session == self._id and isinstance(event, e.Replied):
            self._refused = event.stop == "refusal"

    async def attach(self, client: Client) -> None:
        self.client = client
        self._commands = await client.get(dict[str, tuple[str, str]], "commands")
        self._unsent.appendleft(_offered(self._commands))

    def release(self) -> None:
        self._sender = self._sender or asyncio.create_task(self._keep_sending())

    async def replay(self) -> None:
        news = self._unsent
        self._unsent = deque()
        history = await self.client.get(list[Event], "history", limit=sys.maxsize)
        for event in history:
            self._updates.replay(event)
        self._unsent += news
        await self._report_usage()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        """Run a prompt until the tree is idle. A second prompt meanwhile steers the first."""
        cancels = self._cancels
        try:
            async with self._one_command:
                endings = self._endings
                self._refused = False
                worked = await self._submit(blocks)
            result = await self.client.wait()
        except asyncio.CancelledError:
            await run_to_completion(interrupt_all(self.client))
            raise
        if not worked and self._endings == endings:  # the result is an earlier prompt's
            result = msgspec.structs.replace(result, status="done", text="")
        if result.status in ("limit", "gate_failed", "blocked"):
            self._updates.notice(f"Not done ({result.status}): {result.text}", "warning")
        await self._report_usage()
        reason = "cancelled" if self._cancels != cancels else self._stop_reason(result)
        usage = schema.Usage.model_validate(_counts(result.usage))
        meta = {"hames": msgspec.to_builtins(result), **self.take_links()}
        return _Response(stop_reason=reason, usage=usage, field_meta=meta)

    def take_links(self) -> dict[str, Any]:
        return {links.KEY: self._links.take()}

    async def cancel(self) -> None:
        self._cancels += 1
        async with self._one_command:
            await interrupt_all(self.client)
            # The cancelled prompt must see the tree quiet before the next one starts. A schedule
            # may wake it first, and then a further cancel has to get through.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.client.wait(), _CANCEL_SECONDS)

    async def options(self) -> list[Any]:
        status = await self._status()
        self._models = list(dict.fromkeys([*self._models, status.model]))
        levels = [_DEFAULT_EFFORT, *get_args(Thinking)]
        return [
            _select("model", "model", status.model, self._models),
            _select("thinking", "thought_level", status.thinking or _DEFAULT_EFFORT, levels),
        ]

    async def choose(self, option: str, value: object) -> None:
        if option not in ("model", "thinking"):
            raise UsageError(f"There is no option {option!r}. Choose model or thinking.")
        await self.client.call(
            "configure", settings={option: None if value == _DEFAULT_EFFORT else value}
        )

    async def close(self) -> None:
        try:
            await self.cancel()
        finally:
            await self.client.close()
            if self._sender:
                self._sender.cancel()

    async def _submit(self, blocks: Sequence[Any]) -> bool:
        """Send the prompt or run its slash command. Return whether a run started."""
        with tempfile.TemporaryDirectory(dir=make_private(self._home.cache)) as spool:
            text, attachments = await asyncio.to_thread(read_prompt, blocks, Path(spool))
            command = re.fullmatch(r"/(\S+)(?:\s+(.*))?", text, re.S)
            if command and command[1] in self._commands:
                response = await self.client.command(command[1], command[2] or "")
                if response.text:
                    self._updates.notice(response.text, "info")
                if not (text := response.prompt):
                    return False
            await self.client.call("send", text=text, attachments=attachments)
        return True

    def _stop_reason(self, result: Result) -> schema.StopReason:
        match result.status:
            case "error" if self._refused:
                return "refusal"
            case "error":
                raise RequestError(-32603, result.text, {"hames": msgspec.to_builtins(result)})
            case "limit":
                spend = re.search("tokens|cost|context", result.text.partition("\n")[0])
                return "max_tokens" if spend else "max_turn_requests"
            case "interrupted":
                return "cancelled"
        return "end_turn"

    async def _status(self) -> SessionStatus:
        return (await self.client.get(list[SessionStatus], "status", descendants=False))[0]

    async def _report_usage(self) -> None:
        """Send a usage update, and flush all updates ahead of the response."""
        status = await self._status()
        used, window = status.context or (0, 0)
        spent = status.total.cost
        cost = None if spent is None else schema.Cost(amount=spent, currency="USD")
        update: dict[str, Any] = {"used": used, "size": window, "cost": cost}
        update["cumulativeUsage"] = _counts(status.total)  # an SDK before 1.2 leaves this out
        self._queue(schema.UsageUpdate.model_validate(update))
        await self._flush()

    def _queue(self, update: Update) -> None:
        if not (self._unsent and merge(self._unsent[-1], update)):
            self._unsent.append(update)
        self._waiting.set()

    async def _keep_sending(self) -> None:
        while True:
            self._waiting.clear()
            await self._flush()
            await asyncio.sleep(_PAUSE)
            await self._waiting.wait()

    async def _flush(self) -> None:
        async with self._sending:
            while self._unsent:
                with contextlib.suppress(ConnectionError):
                    await self._editor.session_update(self._id, self._unsent.popleft())


def _counts(usage: Usage) -> dict[str, int]:
    return {
        "totalTokens": usage.tokens,
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cachedReadTokens": usage.cache_read_tokens,
        "cachedWriteTokens": usage.cache_write_tokens,
    }


def _offered(commands: dict[str, tuple[str, str]]) -> Update:
    offered = [
        {"name": name, "description": text, "input": {"hint": usage.strip("[]").lower()}}
        for name, (usage, text) in commands.items()
    ]
    return schema.AvailableCommandsUpdate.model_validate({"availableCommands": offered})


def _select(id: str, category: str, current: str, values: list[str]) -> Any:
    options = [schema.SessionConfigSelectOption(value=value, name=value) for value in values]
    return schema.SessionConfigOptionSelect(
        id=id, name=id.title(), category=category, current_value=current, options=options
    )
