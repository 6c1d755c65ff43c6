"""One ACP session: an embedded host, and the updates on their way to the client."""

import asyncio
import contextlib
import re
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from acp import Client as Editor
from acp import RequestError, schema

from hames.agent import Attachment
from hames.config import Home, Settings, make_private
from hames.host import Client, Result
from hames.host.ending import interrupt_all, run_to_completion
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.models import Usage
from hames.ui.acp import links
from hames.ui.acp.audience import Audience
from hames.ui.acp.changes import Changes
from hames.ui.acp.content import read_prompt
from hames.ui.acp.options import Options
from hames.ui.acp.questions import Questions
from hames.ui.acp.updates import Update, Updates, merge
from hames.wire.text import fenced

_PAUSE = 0.02  # seconds between batches, so that a fast stream's chunks merge
_CANCEL_SECONDS = 3.0
_HOW_TO_DECIDE = "/plan accept starts the work. Any other message has the plan revised."


class _Response(schema.PromptResponse):
    """Keeps `usage`, which the SDK dropped in 1.2, for the editors that read it there."""

    usage: schema.Usage | None = None


class Conversation:
    """Forwards a tree's events to the client.

    Nothing is sent before `release`, since the client must first learn the session's id.
    """

    # These are set once the tree is open; events arrive before that.
    client: Client
    options: Options
    _questions: Questions
    _changes: Changes

    def __init__(self, editor: Editor, audience: Audience, home: Home, id: str, cwd: str) -> None:
        self._editor, self._audience, self._home, self._id = editor, audience, home, id
        self.is_closing = False
        self._updates = Updates(self._queue, id, cwd, notices=audience.shows_notices)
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

    async def attach(self, client: Client, settings: Settings, models: list[str]) -> None:
        self.client = client
        sessions = await client.statuses()
        self._updates.adopt(sessions)
        self.options = Options(client, self._queue, models, sessions[0])
        self._changes = Changes(client, self._updates)
        forms = self._audience.shows_forms
        self._questions = Questions(self._editor, client, self._updates, self._flush, forms=forms)
        for listener in (self.options, self._changes, self._questions):
            client.listen(listener)
        self._commands = await client.get(dict[str, tuple[str, str]], "commands")
        if self._audience.can_answer(settings):
            self._questions.adopt(sessions[0].questions)
        else:
            self._commands.pop("allow", None)  # a benchmark's prompt is not the user's word
        self._unsent.appendleft(_offered(self._commands))

    def release(self) -> None:
        """Begin to send and to ask, now that the client has opened or loaded the session."""
        self._sender = self._sender or asyncio.create_task(self._keep_sending())
        self._questions.start()

    async def replay(self) -> None:
        news = self._unsent
        self._unsent = deque()
        history = await self.client.get(list[Event], "history", limit=sys.maxsize)
        changes = [event for event in history if isinstance(event, e.Changed) and event.files]
        for event in history:
            if isinstance(event, e.Changed) and event.files:
                self._changes.show_turn(event, with_diffs=event is changes[-1])
            else:
                self._updates.replay(event)
        self._unsent += news
        await self._changes.wait()
        await self._report_usage()

    async def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        """Run a prompt until the tree is idle, or only the next prompt can answer a question.

        A second prompt meanwhile steers the first.
        """
        cancels = self._cancels
        try:
            async with self._one_command:
                endings = self._endings
                self._refused = False
                asked = self._questions.in_chat
                worked = await self._submit(blocks)
            result = await self._wait()
        except asyncio.CancelledError:
            if not self._keeps_questions:
                await run_to_completion(interrupt_all(self.client))
            raise
        if question := self._questions.in_chat:
            if question is asked:
                self._questions.remind(question)
        elif not worked and self._endings == endings:  # the result is an earlier prompt's
            result = msgspec.structs.replace(result, status="done", text="")
        else:
            self._explain(result)
        await self._changes.wait()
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

    async def choose(self, option: str, value: object) -> None:
        await self.options.choose(option, value)
        await self._flush()

    async def close(self) -> None:
        self.is_closing = True
        self._questions.stop()
        try:
            if self._keeps_questions:
                self._cancels += 1
            else:
                await self.cancel()
        finally:
            await self.client.close()
            self._changes.stop()
            if self._sender:
                self._sender.cancel()

    @property
    def _keeps_questions(self) -> bool:
        """Whether the run is left unfinished, so that whoever loads the session is asked again."""
        return self.is_closing and bool(self._questions.open)

    async def _submit(self, blocks: Sequence[Any]) -> bool:
        """Send the prompt, or take it as an answer or a command. Return whether agents work."""
        with tempfile.TemporaryDirectory(dir=make_private(self._home.cache)) as spool:
            text, attachments = await asyncio.to_thread(read_prompt, blocks, Path(spool))
            command = re.fullmatch(r"/(\S+)(?:\s+(.*))?", text, re.S)
            if command and command[1] in self._commands:
                if not (text := await self._run_command(command[1], command[2] or "")):
                    return False
            elif question := self._questions.in_chat:
                await self._answer(question, text, attachments)
                return True
            await self.client.call("send", text=text, attachments=attachments)
        return True

    async def _run_command(self, name: str, text: str) -> str:
        """Show what the command says, and return its prompt, if it has one."""
        if name == "diff":
            await self._changes.run_command(text)
            return ""
        response = await self.client.command(name, text)
        if "\n" in response.text.strip():
            self._updates.say(fenced(response.text))
        elif response.text:
            self._updates.notice(response.text, "info")
        return response.prompt

    async def _answer(self, question: e.Question, text: str, attachments: list[Attachment]) -> None:
        await self.client.call("answer", id=question.id, text=text)
        if attachments:
            text = "This belongs to my answer."
            await self.client.call("send", question.asker, text=text, attachments=attachments)

    async def _wait(self) -> Result:
        """Wait for the tree's result. A question in the chat ends the wait as `blocked`."""
        while not (question := self._questions.in_chat):
            quiet = asyncio.create_task(self.client.wait())
            asking = asyncio.create_task(self._questions.needs_prompt.wait())
            try:
                await asyncio.wait([quiet, asking], return_when=asyncio.FIRST_COMPLETED)
                if quiet.done():
                    return quiet.result()
            finally:
                quiet.cancel()
                asking.cancel()
        status = await self.client.status()
        plan = status.plan.status if status.plan else ""
        return Result(self._id, "blocked", question.text, status.total, status.turns, plan=plan)

    def _explain(self, result: Result) -> None:
        """Say what the stop reason cannot."""
        if result.status in ("limit", "gate_failed", "blocked"):
            self._updates.notice(f"Not done ({result.status}): {result.text}", "warning")
        elif (result.status, result.plan) == ("interrupted", "rejected"):
            self._updates.notice(result.text)
        elif (result.status, result.plan) == ("done", "proposed"):
            self._updates.notice(_HOW_TO_DECIDE)

    def _stop_reason(self, result: Result) -> schema.StopReason:
        match result.status:
            case "error" if self._refused:
                return "refusal"
            case "error":
                raise RequestError(-32603, result.text, {"hames": msgspec.to_builtins(result)})
            case "limit":
                spend = re.search("tokens|cost|context", result.text.partition("\n")[0])
                return "max_tokens" if spend else "max_turn_requests"
            case "interrupted" if result.plan != "rejected":
                return "cancelled"
        return "end_turn"

    async def _report_usage(self) -> None:
        """Send a usage update, and flush all updates ahead of the response."""
        status = await self.client.status()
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
        {"name": name, "description": text, "input": {"hint": _hint(usage)} if usage else None}
        for name, (usage, text) in commands.items()
    ]
    return schema.AvailableCommandsUpdate.model_validate({"availableCommands": offered})


def _hint(usage: str) -> str:
    return (usage.strip("[]") if usage.count("[") == 1 else usage).lower()
