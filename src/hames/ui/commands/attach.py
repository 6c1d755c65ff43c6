"""`hames attach`: follow a session, in the terminal UI or as lines."""

import asyncio
import os
import re
import sys

from msgspec.structs import replace

from hames.agent import Opening
from hames.config import HamesError, Home, UsageError
from hames.host import EXIT_CODES, Client, Remote, Result, join
from hames.host.accounts import account_of
from hames.host.discovery import will_restart
from hames.host.result import result_from
from hames.journal import Delta, Event, Folder, catalog, children_of, lines, load
from hames.journal import events as e
from hames.journal.reading import offset_of
from hames.ui.accounts import account_text
from hames.ui.launch import Launch
from hames.ui.progress import Progress, print_event
from hames.ui.questions import how_to_answer
from hames.ui.terminal import Parser, escape_controls, interactive, print_json, warn
from hames.wire.text import clip

_RECENT = 40  # lines of history to show without --from
_PAST_THE_END = 10**12


class _Deleted(HamesError):
    def __init__(self, session: str) -> None:
        super().__init__(f"Session {session} has been deleted.")


def attach(argv: list[str]) -> int:
    parser = Parser(
        prog="hames attach",
        description="Join a session: in the terminal UI, or else as lines until its work ends. "
        "Leaving does not stop it.",
    )
    parser.add_argument("session", nargs="?", help="default: this folder's last session")
    parser.add_argument("--plain", action="store_true", help="lines, on a terminal too")
    parser.add_argument("--json", action="store_true", help="one event a line")
    parser.add_argument("--summary", action="store_true", help="only say how it stands")
    parser.add_argument("-f", "--follow", action="store_true", help="stay when the work has ended")
    parser.add_argument(
        "--from",
        dest="cursor",
        metavar="CURSOR",
        help="0 for everything, a line of this session, or ID:LINE,ID:LINE…",
    )
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    found = catalog.find_or_latest(home, args.session)
    as_lines = args.plain or args.json or args.summary or args.follow or args.cursor is not None
    if not as_lines and interactive():
        from hames.ui.tui import chat

        return int(chat(Launch(home, Opening(resume=found.root), found.id)))
    _row(home, found)  # raises if the journal is unreadable
    if args.summary or not (args.json or args.cursor is not None):
        _print_account(home, found, json=args.json)
    if args.summary:
        return 0
    follower = _Follower(home, found, _cursors(home, found, args.cursor), json=args.json)
    try:
        result = asyncio.run(follower.run(stay=args.follow))
    except (KeyboardInterrupt, HamesError) as error:
        follower.progress.clear()
        if not isinstance(error, _Deleted):
            warn(f"To continue from here: hames attach {found.id} --from {follower.cursor}")
        raise
    follower.progress.clear()
    catalog.mark_seen(home, found.id)
    if args.json:
        print_json(result)
    elif result.status != "done":
        warn(f"{result.status.replace('_', ' ')}: {result.text}")
    return EXIT_CODES[result.status]


def _print_account(home: Home, found: catalog.Found, *, json: bool) -> None:
    account = account_of(home, found.root, found.id)
    catalog.mark_seen(home, found.id)
    if json:
        print_json(account)
    else:
        print(escape_controls(account_text(account)), end="\n\n", flush=True)


def _cursors(home: Home, found: catalog.Found, text: str | None) -> dict[str, int]:
    """Parse --from into a starting line for each session. One left out replays from its start."""
    ids = [path.stem for path in Folder.of(home, found.root).journals()]
    if text is not None and re.fullmatch(r"[^:,]+:[0-9]{1,13}(,[^:,]+:[0-9]{1,13})*", text):
        pairs = (part.split(":") for part in text.split(","))
        return {_member(home, found.root, ids, name): int(line) for name, line in pairs}
    if text is not None and not re.fullmatch(r"[0-9]{1,12}", text):
        raise UsageError(f"--from takes a line number, or ID:LINE,ID:LINE…; got {text[:80]!r}.")
    if text is not None and int(text) == 0:
        return {}
    ends = dict.fromkeys(ids, _PAST_THE_END)  # for deleted children, which have no row
    ends |= {row.id: row.lines for row in catalog.sessions(home, root=found.root)}
    return ends | {found.id: int(text) if text else max(ends[found.id] - _RECENT, 0)}


def _member(home: Home, root: str, ids: list[str], name: str) -> str:
    if name in ids:
        return name
    if (found := catalog.find(home, name)).root != root:
        raise UsageError(f"--from names {found.id}, which is not in the tree of {root}.")
    return found.id


def _row(home: Home, found: catalog.Found) -> catalog.Row:
    for row in catalog.sessions(home, root=found.root):
        if row.id == found.id and row.status == "unreadable":
            raise HamesError(row.detail)
        if row.id == found.id:
            return row
    raise _Deleted(found.id)


class _Follower:
    def __init__(
        self, home: Home, found: catalog.Found, cursors: dict[str, int], *, json: bool
    ) -> None:
        self.home, self.found, self.cursors, self.json = home, found, cursors, json
        self.progress = Progress(stream=sys.stdout, quiet=json)
        self.unread = asyncio.Event()  # set when the reader closes our output
        for row in () if json else catalog.sessions(home, root=found.root):
            if row.id != found.id:  # so that their lines carry their names
                self.progress(
                    row.id,
                    e.Started(e.VERSION, row.id, "", name=row.name or row.id, parent=found.root),
                )

    @property
    def cursor(self) -> str:
        return ",".join(f"{id}:{line}" for id, line in self.cursors.items()) or "0"

    def __call__(self, session: str, event: Event | Delta) -> None:
        if event.seq >= 0:
            self.cursors[session] = event.seq + 1
        try:
            if self.json:
                print_event(session, event)
            else:
                self._as_text(session, event)
        except BrokenPipeError:
            self.unread.set()

    def _as_text(self, session: str, event: Event | Delta) -> None:
        self.progress(session, event)
        text = ""
        if session == self.found.id and isinstance(event, e.Received):
            text = f"> {clip(event.text, 2000)}" if event.wakes_stopped else ""
        elif session == self.found.id and isinstance(event, e.Replied):
            text = "" if event.message.calls else event.message.text
        elif session == self.found.id and isinstance(event, e.Branched):
            text = f"The conversation was moved: it goes on from line {event.leaf} of the journal."
        if text:
            self.progress.clear()
            print(escape_controls(text), flush=True)

    async def run(self, *, stay: bool) -> Result:
        """Follow the session until it ends. An inactive one is replayed without starting a host."""
        while True:
            if client := await self._join():
                async with client:
                    result = await self._until(client, stay)
                if result:
                    return result
            self._replay()
            if not stay:
                return self._result()
            await self._until_open()

    async def _until_open(self) -> None:
        journal = Folder.of(self.home, self.found.root).journal(self.found.id)
        while not catalog.is_open(self.home, self.found.root):
            self._check_reader()
            if not journal.exists():
                raise _Deleted(self.found.id)
            await asyncio.sleep(0.5)

    def _check_reader(self) -> None:
        if self.unread.is_set():
            raise BrokenPipeError

    async def _join(self) -> Client | None:
        for _ in range(400):
            client = await join(self.home, self.found.root, self, self.cursors)
            if client or not will_restart(self.home, self.found.root):
                return client
            await asyncio.sleep(0.1)
        return None

    async def _until(self, client: Client, stay: bool) -> Result | None:
        """Wait for the session's result. Return None if the host ends first."""
        assert isinstance(client.transport, Remote)
        client.transport.focus()
        ending = client.transport.ended.wait() if stay else client.wait(self.found.id)
        outcome = await self.progress.until_any(ending, self.unread.wait())
        self._check_reader()
        return outcome if isinstance(outcome, Result) else None

    def _replay(self) -> None:
        folder = Folder.of(self.home, self.found.root)
        for row in catalog.sessions(self.home, root=self.found.root):
            path = folder.journal(row.id)
            seq = self.cursors.get(row.id, 0)
            if seq >= row.lines:
                continue
            now = load(path)
            offset = seq and offset_of(path, now.size, now.state.lines - seq)
            for _, event, _ in lines(path, offset, seq):
                self._check_reader()
                if event:
                    self(row.id, event)

    def _result(self) -> Result:
        row = _row(self.home, self.found)
        folder = Folder.of(self.home, self.found.root)
        states = {path.stem: load(path).state for path in folder.journals()}
        children = children_of(states, row.root)
        subtree = [row.id]
        for id in subtree:
            subtree += children.get(id, [])
        result = result_from(states[row.id], row.total, sum(states[id].turns for id in subtree))
        if row.status == "failed":
            return replace(result, status="error", text=row.detail, answer=None)
        if asked := [q for q in states[row.root].questions.values() if q.asker in subtree]:
            text = f"It waits for your answer: {how_to_answer(asked[0], row.root)}"
            return replace(result, status="blocked", text=text, answer=None)
        if row.status == "unfinished":
            text = (
                f"Its work has not ended, and it has no host. To continue: hames revive {row.root}"
            )
            return replace(result, status="interrupted", text=text, answer=None)
        return result
