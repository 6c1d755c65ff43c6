"""`hames diff` and `hames review`: look at what a session has changed."""

import argparse
import asyncio
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from hames.agent import Opening
from hames.config import HamesError, Home, UsageError
from hames.features.changes.listing import LAST_TURN
from hames.features.changes.review import Reviewer
from hames.features.changes.showing import heading, listing_text, row_text
from hames.features.changes.work import Work, opened
from hames.journal import catalog
from hames.ui.paging import page
from hames.ui.story import diff_lines
from hames.ui.terminal import Parser, escape_controls, print_json, print_text, split_at_dashes, warn
from hames.wire.text import counted, encodable

if TYPE_CHECKING:
    from hames.host import Client, Result

_COLOURS = {"file": "1", "hunk": "36", "added": "32", "removed": "31"}


def diff(argv: list[str]) -> int:
    parser = _parser(
        "diff",
        "[SESSION] [--turn [N]] [--stat] [--json] [PATH …]",
        "Show what a session's agents have changed, without your own edits. Piped, it is a patch.",
    )
    parser.add_argument("words", nargs="*", metavar="SESSION", help=argparse.SUPPRESS)
    parser.add_argument("--stat", action="store_true", help="only the files, with their counts")
    before, after = split_at_dashes(argv)
    args = parser.parse_intermixed_args(_with_turn_number(before))
    home = Home.find(os.environ)
    found, not_a_session = _session_in(home, args.words, args.cwd)
    paths = [*args.words, *after]
    with opened(home, found.root, args.turn) as work:
        work.narrow([_inside(work, path) for path in paths])
        if not_a_session and not (work.changes or work.gaps):
            raise UsageError(f"{not_a_session} No changed file matches it either.")
        if args.json:
            _print_as_json(work, found.root, with_diffs=not args.stat)
        elif work.changes or args.stat:
            _show(work, stat=args.stat, narrowed=bool(paths))
        else:
            warn(heading(work.listing(), narrowed=bool(paths)))
    for note in () if args.json else work.gaps + work.remarks:
        warn(note)
    return 1 if work.gaps else 0


def _parser(name: str, usage: str, description: str) -> Parser:
    parser = Parser(
        prog=f"hames {name}",
        usage=f"hames {name} {usage}",
        description=f"{description} The default is this folder's last session, and all its work.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--turn", type=int, nargs="?", const=LAST_TURN, metavar="N", help="the last turn, or turn N"
    )
    add("--cwd", default=".", metavar="DIR", help="take this folder's last session")
    add("--json", action="store_true")
    return parser


def _with_turn_number(argv: list[str]) -> list[str]:
    """Keep --turn from taking a session or a path for its number."""
    return [
        f"--turn={LAST_TURN}" if word == "--turn" and not following.isdecimal() else word
        for word, following in zip(argv, [*argv[1:], ""], strict=False)
    ]


def _session_in(home: Home, words: list[str], cwd: str) -> tuple[catalog.Found, str]:
    """Take a session from the start of `words`. Also returns why the first word was not one."""
    problem = ""
    if words and not (os.path.lexists(words[0]) or {*"/*?"} & {*words[0]}):
        try:
            found = catalog.find(home, words[0])
        except UsageError as error:
            problem = str(error)
        else:
            del words[0]
            return found, ""
    try:
        return catalog.find_or_latest(home, None, cwd), problem
    except UsageError as error:
        raise UsageError(problem or str(error)) from None


def _inside(work: Work, path: str) -> str:
    """A path as the user's shell means it, if that lies in the session's folder."""
    absolute = os.path.join(os.path.realpath(os.path.dirname(path) or "."), os.path.basename(path))
    relative = os.path.relpath(absolute, work.cwd)
    return path if relative.partition("/")[0] == ".." else relative


def _print_as_json(work: Work, session: str, *, with_diffs: bool) -> None:
    listing = msgspec.to_builtins(work.listing(limit=0 if with_diffs else None))
    if with_diffs:
        listing["files"] = [
            msgspec.to_builtins(each.row()) | {"diff": each.readable()}
            for each in map(work.compare, work.changes)
        ]
    print_json({"type": "diff", "session": session, "cwd": encodable(str(work.cwd))} | listing)


def _show(work: Work, *, stat: bool, narrowed: bool) -> None:
    if stat:
        text = escape_controls(listing_text(work.listing(), narrowed=narrowed)) + "\n"
        (page if sys.stdout.isatty() else sys.stdout.writelines)([text])
    elif sys.stdout.isatty():
        page(_for_a_terminal(work))
    else:
        _write_patch(work)


def _for_a_terminal(work: Work) -> Iterator[str]:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    for change in work.changes:
        comparison = work.compare(change)
        lines = diff_lines(escape_controls(comparison.readable()))
        if change.doubt in ("both", "unsure"):
            lines.insert(1, ("file", row_text(comparison.row())))
        yield "".join(
            f"\x1b[{_COLOURS[role]}m{line}\x1b[m\n"
            if role in _COLOURS and not plain
            else f"{line}\n"
            for role, line in lines
        )


def _write_patch(work: Work) -> None:
    """Write the exact bytes. What a patch cannot say goes to standard error."""
    for change in work.changes:
        comparison = work.compare(change)
        if (patch := comparison.patch()) is None:
            work.gaps.append(f"Left out of the patch: {row_text(comparison.row())}")
        else:
            sys.stdout.buffer.write(patch)
    if doubtful := sum(change.doubt in ("both", "unsure") for change in work.changes):
        files = counted(doubtful, "file")
        work.remarks.append(f"{files} may hold someone else's edits. --stat says which.")
    sys.stdout.buffer.flush()


def review(argv: list[str]) -> int:
    from hames.host import EXIT_CODES, connect
    from hames.ui.progress import Progress

    parser = _parser(
        "review",
        "[SESSION] [--turn [N]] [--focus TEXT] [-m MODEL] [--json]",
        "Have a read-only agent review what a session has changed, and print its findings. The "
        "session's own agent reads them with your next message.",
    )
    parser.add_argument("session", nargs="?", help=argparse.SUPPRESS)
    parser.add_argument("--focus", default="", metavar="TEXT", help="what to look for")
    parser.add_argument("-m", "--model", metavar="PROVIDER/NAME", help="default: the session's")
    args = parser.parse_args(_with_turn_number(argv))
    home = Home.find(os.environ)
    found = catalog.find_or_latest(home, args.session, args.cwd)
    asked = {"focus": encodable(args.focus), "turn": args.turn, "model": args.model}
    progress = Progress(quiet=args.json)

    async def run() -> "Result":
        async with await connect(
            home, os.environ, Opening(resume=found.root, warm=False)
        ) as client:
            reviewer = await client.get(Reviewer, "review", **asked)
            client.listen(lambda id, event: progress(id, event) if id == reviewer.id else None)
            waiting = asyncio.create_task(_wait_for_review(client, reviewer.id))
            try:
                await progress.until_any(waiting)
                return waiting.result()
            except asyncio.CancelledError:
                await client.call("stop", reviewer.id)
                raise
            finally:
                progress.clear()

    result = asyncio.run(run())
    if args.json:
        fields = {"status": result.status, "text": result.text, "usage": result.usage}
        print_json({"type": "review", "session": found.root, "child": result.session} | fields)
    elif result.status == "done":
        print_text(result.text)
    else:
        warn(f"The review ended early ({result.status}): {result.text}")
    return EXIT_CODES[result.status]


async def _wait_for_review(client: "Client", reviewer: str) -> "Result":
    died = "The session's host died during the review, or was shut down. Run the review again."
    try:
        result = await client.wait(reviewer)
    except HamesError as error:
        raise HamesError(f"{error}\n{died}") from None
    if result.status == "interrupted":
        # A host that this client started in place of a dead one takes up no work.
        status = await client.status(reviewer)
        if status.status in ("new", "unfinished"):
            await client.call("stop", reviewer)
            raise HamesError(died)
    return result
