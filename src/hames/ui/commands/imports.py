"""`hames import`: continue Prime Agent's sessions in hames."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hames.config import HamesError, Home, working_folder
from hames.ui.importing import Imported, Source, import_state, import_tree
from hames.ui.terminal import Parser, print_json, print_text, warn
from hames.wire.text import one_line, user_path


def import_(argv: list[str]) -> int:
    parser = Parser(
        prog="hames import",
        description="Copy Prime Agent's sessions, with their children and harness state. What is "
        "imported already is left as it is. Entries wider than a session become proposals.",
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="its folder (default), a session or a state file")
    add("--cwd", metavar="DIR", help="the sessions' working folder, if it has moved")
    add("--json", action="store_true", help="print one JSON list")
    args = parser.parse_intermixed_args(argv)
    env = os.environ
    home = Home.find(env)
    cwd = args.cwd and working_folder(args.cwd)
    paths = args.paths or [env.get("PRIME_AGENT_CODING_AGENT_DIR") or "~/.prime/agent"]
    work: list[tuple[Path, Callable[[], Imported]]] = []
    for source in [Source(user_path(path)) for path in paths]:
        work += [(p, partial(import_tree, home, env, source, p, cwd or None)) for p in source.roots]
        if source.state:
            work.append((source.state, partial(import_state, home, env, source.state)))

    reports = []
    code = 0
    for path, run_import in work:
        try:
            reports.append(report := run_import())
        except HamesError as error:  # one damaged file must not stop the rest
            reports.append(Imported(str(path), new=False, error=str(error)))
            warn(f"Not imported: {error}")
            code = error.exit_code
        else:
            if not args.json:
                print_text(_describe(report))
    if args.json:
        print_json(reports)
        return code
    if any(report.proposals for report in reports):
        print("Proposals take effect once you approve them: hames harness review")
    if last := next((report.session for report in reversed(reports) if report.session), None):
        print(f"To continue: hames -r {last}")
    return code


def _describe(report: Imported) -> str:
    counts = {"children": report.children, "entries": report.entries, "proposals": report.proposals}
    what = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
    parts = (report.session or report.source, one_line(report.title, 50), what and f"({what})")
    line = "  ".join(filter(None, parts)) + ("" if report.new else "  was imported before")
    return "\n".join([line, *(f"  {one_line(note, 400)}" for note in report.notes)])
