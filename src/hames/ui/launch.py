"""From a command line to a run: which session, which prompt and input, and which front end."""

import argparse
import contextlib
import itertools
import os
import select
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hames.agent import Attachment, Opening
from hames.config import HamesError, Home, UsageError, load_settings, make_private, working_folder
from hames.host import Client, Result
from hames.journal import catalog, new_id
from hames.ui import flags
from hames.ui.cli import COMMANDS
from hames.ui.terminal import complain, print_json
from hames.wire.text import decode, did_you_mean, encodable, size, user_path

_PROMPT_LIMIT = 1_000_000


@dataclass
class Launch:
    """What the user asked for, whichever front end runs it."""

    home: Home
    opening: Opening
    session: str | None = None  # a child to address, in place of the root
    prompt: str = ""
    attachments: tuple[Attachment, ...] = ()
    goal: str | None = None
    goal_budget: int | None = None

    async def begin(self, client: Client) -> None:
        """Set the goal and send the prompt. Without either, take up unfinished work."""
        if self.goal is not None:
            await client.call("goal", text=self.goal, max_tokens=self.goal_budget)
        if text := self.prompt or (self.goal and "Work on the goal."):
            await client.call("send", self.session, text=text, attachments=self.attachments)
        else:
            await client.call("resume", self.session)


def launch(argv: list[str]) -> int:
    end = argv.index("--") if "--" in argv else len(argv)  # intermixed parsing mishandles it
    try:
        args = flags.parser().parse_intermixed_args(argv[:end])
        args.words += argv[end + 1 :]
        return _launch(args)
    except (HamesError, OSError, KeyboardInterrupt) as error:
        if "--mode=json" in argv or ("--mode", "json") in itertools.pairwise(argv):
            stopped = isinstance(error, KeyboardInterrupt)
            print_json(Result("", "interrupted" if stopped else "error", encodable(str(error))))
        raise


def _launch(args: argparse.Namespace) -> int:
    home, settings = Home.find(os.environ), flags.settings_of(args)
    if args.mode == "acp":
        from hames.ui.acp import serve

        return serve(home, settings)
    words, files = split_words(args.words)
    headless = args.print or args.mode == "json"
    _refuse_commands(words, asked_for=args.print)
    if args.goal_budget is not None and (args.goal is None or args.goal_budget < 1):
        raise UsageError("--goal-budget takes a number of tokens above 0, and needs --goal.")
    if not (headless or args.detach or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise UsageError('There is no terminal for the chat. For a headless run: hames -p "PROMPT"')

    order = Launch(home, *_opening(home, args, settings), encodable(" ".join(words)).strip())
    order.goal, order.goal_budget = args.goal and encodable(args.goal), args.goal_budget
    with contextlib.ExitStack() as spools:
        attachments = [spools.enter_context(attached_file(order, name)) for name in files]
        if piped := spools.enter_context(_piped(order)):
            if order.prompt or order.goal:
                attachments.insert(0, piped)
            else:
                order.prompt = _prompt_from(piped)
        order.attachments = tuple(attachments)
        idle = not (order.prompt or order.goal)
        if idle and (files or ((headless or args.detach) and not order.opening.resume)):
            raise UsageError('There is no prompt. Say what to do: hames -p "fix the failing test"')
        if args.detach:
            from hames.ui.detach import detach

            return detach(order, json=args.mode == "json")
        if headless:
            from hames.ui.headless import run

            return run(order, json=args.mode == "json", quiet=args.quiet)
        from hames.ui.tui import chat

        return chat(order)


def split_words(given: list[str]) -> tuple[list[str], list[str]]:
    """The prompt's words and the @files. A lone sentence that starts with @ is a prompt."""
    marked = [word for word in given if word.startswith("@") and len(word) > 1]
    if len(marked) == len(given):
        marked = [word for word in marked if " " not in word or os.path.exists(word[1:])]
    return [word for word in given if word not in marked], [word[1:] for word in marked]


def _refuse_commands(words: list[str], asked_for: bool) -> None:
    """A misplaced or mistyped subcommand must not become a paid prompt."""
    if words and not asked_for:
        if words[0].lower() in COMMANDS:
            raise UsageError(
                f"`{words[0].lower()}` is a command, and comes first: hames {words[0].lower()} …. "
                "To send it as a prompt, quote the whole prompt, or use -p."
            )
        if len(words[0]) > 2 and " " not in words[0] and len(words) == 1:
            from difflib import get_close_matches

            if get_close_matches(words[0].lower(), COMMANDS, cutoff=0.8):
                raise UsageError(
                    f"{words[0]!r} is no command.{did_you_mean(words[0], [*COMMANDS])}"
                )


def _opening(
    home: Home, args: argparse.Namespace, settings: dict[str, object]
) -> tuple[Opening, str | None]:
    here = working_folder(args.cwd or ".") if args.cwd or not (args.resume or args.fork) else None
    found = None
    if args.latest and here:
        found = catalog.latest(home, here)
    elif (name := args.resume if args.fork is None else args.fork) is not None:
        found = catalog.find(home, name)
    resumed = found if args.fork is None else None
    opening = Opening(
        cwd=str(here) if args.cwd or not found else None,
        settings=settings,
        resume=resumed and resumed.root,
        fork=(found.root, found.id) if found and not resumed else None,
        name=args.name,
    )
    return opening, resumed and resumed.id


@contextlib.contextmanager
def attached_file(order: Launch, name: str) -> Iterator[Attachment]:
    places = [user_path(name), Path(order.opening.cwd or ".", name)]
    path = next((place for place in places if place.exists()), None)
    if path is None:
        raise UsageError(f"@{name}: there is no such file.")
    if path.is_dir():
        raise UsageError(f"@{name} is a folder. Attach files, or name the folder in the prompt.")
    if path.is_file():
        yield Attachment(encodable(name), str(path.absolute()))
    else:  # as in @<(command)
        with path.open("rb") as stream, _spooled(order, name, stream) as attachment:
            yield attachment or Attachment(name, text="")


@contextlib.contextmanager
def _piped(order: Launch) -> Iterator[Attachment | None]:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(0).st_mode):  # a terminal, or /dev/null
        yield None
        return
    if not select.select([0], [], [], 3)[0]:
        complain("Waiting for piped input. If there is none, add </dev/null.")
    with _spooled(order, "stdin", sys.stdin.buffer) as attachment:
        yield attachment


@contextlib.contextmanager
def _spooled(order: Launch, name: str, stream: IO[bytes]) -> Iterator[Attachment | None]:
    """Copy a stream to a file that the host takes over; one that it does not take is removed."""
    if not (chunk := stream.read(1 << 20)):
        yield None
        return
    cwd = Path(order.opening.cwd or ".")
    limit = load_settings(order.home, cwd, order.opening.settings)[0].input_limit
    path = make_private(order.home.cache) / f"input-{new_id()}"
    try:
        with path.open("wb") as file:
            while chunk:
                if file.tell() + len(chunk) > limit:
                    raise UsageError(f"{name} is over input_limit ({size(limit)}). Raise it.")
                file.write(chunk)
                chunk = stream.read(1 << 20)
        yield Attachment(name, str(path), move=True)
    finally:
        path.unlink(missing_ok=True)


def _prompt_from(piped: Attachment) -> str:
    path = Path(piped.path or "")
    if path.stat().st_size > _PROMPT_LIMIT:
        raise UsageError('This input is too large to be the prompt. Add one: hames -p "PROMPT"')
    return decode(path.read_bytes()).strip()
