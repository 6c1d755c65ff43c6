"""`hames news`: what has happened in all sessions since the user last looked."""

import os

from hames.config import Home, working_folder
from hames.host import accounts
from hames.ui.accounts import news_text
from hames.ui.terminal import Parser, print_json, print_text


def news(argv: list[str]) -> int:
    parser = Parser(
        prog="hames news",
        description="List the sessions that ask, those that have ended or failed since you last "
        "looked, and the proposals that wait for review.",
    )
    parser.add_argument("--keep", action="store_true", help="show the same again next time")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    found = accounts.news(
        Home.find(os.environ), os.environ, working_folder("."), mark=not args.keep
    )
    if args.json:
        print_json(found)
    else:
        print_text(news_text(found) or "Nothing has happened since you last looked.")
    return 0
