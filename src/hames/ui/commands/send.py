"""`hames send`: send a message to a session."""

import asyncio
import contextlib
import os

from hames.agent import Attachment, Opening
from hames.config import Home, UsageError
from hames.host import Result, connect
from hames.host.result import ChangedFiles
from hames.journal import catalog
from hames.ui.attaching import attached_file, split_words
from hames.ui.headless import report, warn_if_asking
from hames.ui.progress import Progress
from hames.ui.returning import read_schema, with_value
from hames.ui.terminal import Parser, print_json, warn
from hames.wire.text import encodable, one_line


def send(argv: list[str]) -> int:
    parser = Parser(
        prog="hames send",
        description="Send a session a message, loading it if need be. Once this returns, the "
        "message is in its journal.",
    )
    parser.add_argument("session")
    parser.add_argument("words", nargs="+", metavar="TEXT|@FILE")
    parser.add_argument("--wait", action="store_true", help="print the answer, as -p does")
    parser.add_argument("--returns", metavar="SCHEMA.json", help="with --wait: JSON that fits this")
    parser.add_argument("--follow-up", action="store_true", help="only when its turn has ended")
    parser.add_argument("--id", default="", help="a repeat with the same id adds nothing")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_intermixed_args(argv)
    home = Home.find(os.environ)
    words, files = split_words(args.words)
    if not (text := encodable(" ".join(words)).strip()):
        about = f" with @{files[0]}" if files else ""
        raise UsageError(f"The message has no text. Say what to do{about}.")
    if args.returns is not None and not args.wait:
        raise UsageError("--returns is for an answer that is printed: add --wait.")
    returns = None if args.returns is None else read_schema(args.returns)
    found = catalog.find(home, args.session)
    opening = Opening(resume=found.root)
    before = [] if args.wait else catalog.sessions(home, root=found.root)

    async def deliver(attachments: list[Attachment]) -> tuple[str, Result | None]:
        progress = Progress(quiet=True, waits=args.wait)
        async with await connect(home, os.environ, opening, progress) as client:
            client.listen(changed := ChangedFiles())
            id = await client.call(
                "send",
                found.id,
                text=text,
                id=args.id and f"user-{encodable(args.id)}",
                delivery="follow_up" if args.follow_up else "steer",
                attachments=attachments,
                returns=returns,
            )
            await warn_if_asking(client, found.id)
            return id, changed.added_to(await client.wait(found.id)) if args.wait else None

    with contextlib.ExitStack() as spools:
        attachments = [spools.enter_context(attached_file(home, opening, name)) for name in files]
        id, result = asyncio.run(deliver(attachments))
    if result:
        return report(with_value(result, returns, home, found.root), json=args.json, quiet=True)
    for row in before:
        if row.id == found.id and row.status == "limit":
            warn(f"The message waits if this limit still holds. {one_line(row.detail, 200)}")
    if args.json:
        print_json({"type": "sent", "session": found.id, "id": id})
    return 0
