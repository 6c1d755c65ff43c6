"""`hames command`: what the terminal UI runs as /NAME TEXT, for any session."""

import asyncio
import os

from hames.agent import Opening
from hames.config import HamesError, Home
from hames.host import Client, connect
from hames.journal import Delta, Event, catalog
from hames.journal import events as e
from hames.ui.progress import Progress, notice_for
from hames.ui.terminal import Parser, print_json, print_text
from hames.wire.text import encodable


def command(argv: list[str]) -> int:
    parser = Parser(
        prog="hames command",
        description="Run a session's command, such as goal, heartbeat or an extension's. Without "
        "a name, list them.",
    )
    parser.add_argument("session")
    parser.add_argument("name", nargs="?")
    parser.add_argument("words", nargs="*", metavar="TEXT")
    parser.add_argument("--json", action="store_true")
    args, home = parser.parse_intermixed_args(argv), Home.find(os.environ)
    found = catalog.find(home, args.session)
    name = encodable(args.name or "").removeprefix("/")
    outcome = _Outcome(name, found.id)

    async def run() -> str:
        opening = Opening(resume=found.root, warm=False)
        async with await connect(home, os.environ, opening, outcome) as client:
            if not args.name:
                known = (await client.call("commands", found.id)).items()
                return "\n".join(f"{name} {usage}: {about}" for name, (usage, about) in known)
            response = await client.command(name, encodable(" ".join(args.words)), found.id)
            if response.prompt:
                await client.call("send", found.id, text=response.prompt)
            elif outcome.is_expected:
                return f"{response.text}\n{await outcome.wait(client)}".lstrip()
            return response.text

    text = asyncio.run(run())
    if args.json:
        print_json({"type": "command", "session": found.id, "text": text})
    elif text:
        print_text(text)
    return 0


class _Outcome:
    """Listens for the end of what `compact`, `refine` and `review` only start.

    It prints all other notices.
    """

    def __init__(self, command: str, session: str) -> None:
        self._command, self._session = command, session
        self._progress = Progress(quiet=True, waits=True)
        self._reviewer = ""
        self._end: Event | Delta | None = None
        self._has_ended = asyncio.Event()
        self.is_expected = command == "refine"  # the others record their start

    def __call__(self, session: str, event: Event | Delta) -> None:
        if self.is_expected and not self._end and self._is_end(session, event):
            self._end = event
            self._has_ended.set()
            return
        match self._command, event:
            case "compact", e.CompactionAsked() if session == self._session:
                self.is_expected = True
            case "review", e.Started(for_user=True) if not self._reviewer:
                self._reviewer, self.is_expected = session, True
        self._progress(session, event)

    def _is_end(self, session: str, event: Event | Delta) -> bool:
        match self._command, event:
            case ("compact", e.Compacted() | e.Ended()) | ("refine", e.Notice(kind="refine")):
                return session == self._session
            case "review", e.Reviewed(child=child):
                return child == self._reviewer
        return False

    async def wait(self, client: Client) -> str:
        """Return the outcome in words, or raise why there is none."""
        await self._progress.until_any(self._has_ended.wait(), client.wait())
        end = self._end
        if isinstance(end, e.Ended):
            why = "The run ended first. Ask again." if end.status == "done" else end.text
            raise HamesError(f"The context was not compacted. {why}")
        if not (end and (text := notice_for(end))):
            raise HamesError(
                f"`{self._command}` did not finish: the session was stopped, or its host ended. "
                "Run it again."
            )
        if isinstance(end, e.Reviewed) and end.status != "done":
            raise HamesError(text)
        return text
