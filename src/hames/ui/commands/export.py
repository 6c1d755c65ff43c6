"""`hames export`: a session as a page to read, or as training data."""

import argparse
import os
import sys

from hames.config import Home
from hames.journal import catalog
from hames.ui.terminal import Parser, print_text


def export(argv: list[str]) -> int:
    first = Parser(prog="hames export", add_help=False, allow_abbrev=False)
    first.add_argument("--format", type=str.lower)
    if first.parse_known_args(argv)[0].format in ("atif", "chat"):
        from hames.ui.training import export as export_for_training

        return export_for_training(argv)
    from hames.ui.html import export_html, export_markdown, save, target_of

    args = _parser().parse_args(argv)
    home = Home.find(os.environ)
    found = catalog.find_or_latest(home, args.session, args.cwd)
    markdown = args.format and args.format != "html"
    if args.output == "-":
        text = (export_markdown if markdown else export_html)(home, found.root, found.id)
        sys.stdout.buffer.write(text.encode(errors="replace"))
    else:
        path = target_of(args.output or ".")
        print_text(str(save(home, found.root, found.id, path, markdown)))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="hames export",
        description="Write a session and its descendants as one self-contained file: the "
        "transcripts, the tree of agents, a timeline and the spend. Prints the file's path.",
        epilog="--format atif and --format chat write training data, and have options of their "
        "own: see `hames export --format atif --help`.",
        allow_abbrev=False,
    )
    parser.add_argument("session", nargs="?", help="default: this folder's last session")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("html", "markdown", "md", "atif", "chat"),
        help="default: markdown if FILE ends in .md, or else html",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="default hames-ID.html; - is stdout")
    parser.add_argument("--cwd", default=".", metavar="DIR", help="whose last session to take")
    return parser
