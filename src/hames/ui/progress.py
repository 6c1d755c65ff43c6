"""A run's progress as lines of text, with one live line on a terminal."""

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import Awaitable
from typing import TextIO

import msgspec

from hames.journal import Delta, Event
from hames.journal import events as e
from hames.journal.changes import summary
from hames.journal.tasks import progress_of
from hames.models import Usage
from hames.ui.questions import how_to_answer, question_text
from hames.ui.terminal import count, escape_controls, print_json, span, width
from hames.wire.text import dollars, one_line

_MOMENT = 0.02  # seconds


def notice_for(event: Event | Delta) -> str | None:
    """Return the short notice that every front end shows for this event, if any."""
    match event:
        case e.Notice():
            return event.text
        case e.Compacted():
            return f"Compacted the context ({count(event.tokens_before)} tokens)."
        case e.GateRan():
            end = "timed out" if event.exit_code is None else f"failed (exit {event.exit_code})"
            return f"Gate `{event.command}` {'passed' if event.passed else end}."
        case e.Tampered():
            kept = f" The changed versions are in {event.kept}." if event.kept else ""
            return f"Tampering with protected files was stopped: {listed(event.changes)}.{kept}"
        case e.Flagged():
            return f"Flagged: files behind the gates were changed: {listed(event.changes)}"
        case e.Reviewed():
            ended = "" if event.status == "done" else f" ended early ({event.status})"
            return f"Review{ended}:\n{event.text}"
        case e.Goal():
            return f"Goal {event.status}: {one_line(event.reason or event.text, 200)}"
    return None


def print_event(session: str, event: Event | Delta) -> None:
    """Print an event as a line of `--mode json`, which leaves out streaming deltas."""
    if not isinstance(event, Delta):
        print_json(msgspec.to_builtins(event) | {"session": session})


def listed(changes: dict[str, str]) -> str:
    return one_line(", ".join(f"{path} ({kind})" for path, kind in changes.items()), 500)


class Progress:
    """An event listener that prints progress. With `quiet` it prints only notices.

    If its command `waits` for the run, it prints questions even then, since they hold that up.
    """

    def __init__(
        self, *, quiet: bool = False, waits: bool = False, stream: TextIO | None = None
    ) -> None:
        self._shows_questions = waits or not quiet
        self._stream = stream or sys.stderr
        self._quiet = quiet
        self._live = self._stream.isatty() and not quiet and os.environ.get("TERM") != "dumb"
        self._dim = self._live and not os.environ.get("NO_COLOR")
        self._children: dict[str, str] = {}  # names by id
        self._working: set[str] = set()
        self._usage = Usage()
        self._began = time.monotonic()
        self._doing = "starting"
        self._drawn_at = 0.0
        self._due: deque[tuple[str, Event | Delta]] = deque()

    def soon(self, session: str, event: Event | Delta) -> None:
        """Show an event in a moment, so that printing holds up no cell or request."""
        if self._live or not isinstance(event, Delta):  # streamed text is only for the status line
            if not self._due:
                asyncio.get_running_loop().call_later(_MOMENT, self.catch_up)
            self._due.append((session, event))

    def catch_up(self) -> None:
        while self._due:
            self(*self._due.popleft())

    def __call__(self, session: str, event: Event | Delta) -> None:
        child = self._children.get(session)
        if isinstance(event, e.Question) and self._shows_questions:
            self._doing = "waiting for your answer"
            asked = question_text(event, self._children.get(event.asker, ""))
            self.line(f"{asked}\n{how_to_answer(event, session)}", dim=False)
        elif text := notice_for(event):
            self.line(f"{f'[{child}] ' if child else ''}{text}", dim=False)
            if isinstance(event, e.Notice) and event.kind == "retry" and not child:
                self._doing = "waiting for the provider"
            elif isinstance(event, e.GateRan):
                self._doing = "checking the work"
        elif not self._quiet:
            self._follow(session, child, event)
        if time.monotonic() - self._drawn_at > 0.1:
            self.draw()

    def _follow(self, session: str, child: str | None, event: Event | Delta) -> None:
        match event:
            case e.Started() if event.parent:
                self._children[session] = event.name
                self._working.add(session)
            case e.Replied() | e.Charged():
                self._usage += event.usage
                if isinstance(event, e.Replied) and event.message.calls and not child:
                    self.line(one_line(event.message.text, 300), dim=False)
                elif isinstance(event, e.Replied) and not child:
                    self._doing = "waiting"  # for gates, children or jobs
            case e.Delivered() if child:
                self._working.add(session)
            case e.Ended() if child:
                self._working.discard(session)
                self.line(f"[{child}] {event.status}: {one_line(event.text, 70)}")
            case _ if child:
                pass
            case e.CellStarted():
                self._doing = f"cell {event.cell}"
                self.line(f"› {one_line(event.code, 90)}")
            case e.CellEnded():
                self._doing = "thinking"
                last = event.text.rstrip().rpartition("\n")[2]
                if event.status == "died":  # news of the next kernel follows the cause
                    last = event.text[event.text.rfind("[The kernel died") :].partition("\n")[0]
                status = "failed" if event.failed and event.status == "ok" else event.status
                self.line(f"  {status} {span(event.seconds)}  {one_line(last, 70)}")
                for failed in event.failed[-3:]:
                    self.line(f"  exit {failed.exit_code}: {one_line(failed.command)}", dim=False)
            case e.Changed():
                self.line(summary(event), dim=False)
            case Delta(kind="output") if lines := event.text.strip().splitlines():
                self._doing = one_line(lines[-1], 50)
            case e.Tasks():
                self.line(progress_of(event.tasks))
            case e.Delivered() | e.QuestionClosed():
                self._doing = "thinking"
            case Delta(kind="progress"):
                self._doing = event.text

    def line(self, text: str, *, dim: bool = True) -> None:
        if text:
            text = escape_controls(text)
            if dim and self._dim:
                text = f"\x1b[2m{text}\x1b[0m"
            self._write(("\r\x1b[K" if self._live else "") + text + "\n")
            self._drawn_at = 0.0

    def draw(self) -> None:
        if not self._live:
            return
        self._drawn_at = time.monotonic()
        parts = [self._doing, span(self._drawn_at - self._began)]
        if self._usage.tokens:
            parts.append(f"{count(self._usage.tokens)} tokens")
        if self._usage.cost:
            parts.append(dollars(self._usage.cost))
        if self._working:
            parts.append(f"{len(self._working)} children at work")
        text = escape_controls(one_line(" · ".join(parts), 200))
        while width(text) >= (os.get_terminal_size(self._stream.fileno()).columns or 80):
            text = text[:-1]
        self._write(f"\r\x1b[K{text}")

    async def until_any(self, *waits: Awaitable[object]) -> object:
        """Keep the live line going until one of them is done, and cancel the others.

        Returns what the first in the list returned or raised.
        """
        tasks = [asyncio.ensure_future(each) for each in waits]
        try:
            while not (await asyncio.wait(tasks, timeout=1, return_when="FIRST_COMPLETED"))[0]:
                self.draw()
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        return outcomes[0]

    def clear(self) -> None:
        if self._live:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:  # the output was closed; the work continues
            self._live = False
