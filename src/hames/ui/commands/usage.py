"""`hames usage`: what a tree has spent, read from its journals."""

import os
from typing import Any

from hames.config import Home
from hames.journal import Folder, catalog, children_of, load, totals_of
from hames.ui.terminal import Parser, count, print_json, print_table, span
from hames.wire.text import dollars

_HEADER = ("AGENT", "TURNS", "OWN TOKENS", "TOTAL", "CACHE HITS", "OWN COST", "TOTAL", "TIME")


def usage(argv: list[str]) -> int:
    parser = Parser(prog="hames usage", description="Tokens, cost and time of a tree of agents.")
    parser.add_argument("session", nargs="?", help="default: this folder's last session")
    parser.add_argument("--cwd", default=".", metavar="DIR")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    found = catalog.find_or_latest(home, args.session, args.cwd)
    states = {path.stem: load(path).state for path in Folder.of(home, found.root).journals()}
    family, totals = children_of(states, found.root), totals_of(states, found.root)

    def node(id: str) -> dict[str, Any]:
        state = states[id]
        return {
            "session": id,
            "name": state.name,
            "model": state.model,
            "deleted": state.removed,
            "turns": state.turns,
            "seconds": round(state.seconds, 3),
            "own": state.usage,
            "total": totals[id],
            "children": [node(child) for child in family.get(id, [])],
        }

    tree = node(found.id)
    if args.json:
        print_json(tree)
    else:
        print_table(_HEADER, _rows(tree, 0))
    return 0


def _rows(node: dict[str, Any], depth: int) -> list[tuple[object, ...]]:
    own, total = node["own"], node["total"]
    name = (
        "  " * depth + (node["name"] or node["session"]) + (" (deleted)" if node["deleted"] else "")
    )
    hits = f"{total.cache_read_tokens / max(total.input_tokens, 1):.0%}"
    tokens, costs = map(count, (own.tokens, total.tokens)), map(dollars, (own.cost, total.cost))
    row = (name, node["turns"], *tokens, hits, *costs, span(node["seconds"]))
    return [row, *(line for child in node["children"] for line in _rows(child, depth + 1))]
