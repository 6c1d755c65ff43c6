"""`hames mcp`: the MCP servers that agents may use."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from hames import config
from hames.config import Home, UsageError, write_whole
from hames.harness import mcp_servers
from hames.ui.terminal import Parser, complain, inert, print_json, print_table
from hames.wire.text import one_line


def mcp(argv: list[str]) -> int:
    cut = argv.index("--") if "--" in argv else len(argv)
    action, *rest = argv[:cut] if argv[:cut] and argv[0] != "--json" else ["list", *argv[:cut]]
    args, home = _parser(action).parse_intermixed_args(rest), Home.find(os.environ)
    cwd = Path(args.cwd).resolve()
    files = {"user": mcp_servers.user_file(home), "project": mcp_servers.project_file(cwd)}
    if action == "list":
        _list(home, cwd, args.json)
    elif action == "add":
        server = _server(args, args.target + argv[cut + 1 :], cwd)
        mcp_servers.checked(args.name, server)
        _change(home, files[args.scope or "user"], args.name, server)
        known = mcp_servers.configured(home, cwd)[0].get(args.name)
        if args.scope == "project" and not (known and known.trusted and known.origin == "project"):
            print("It is not trusted yet. Run `hames trust`.")
        elif known and args.scope != "project":
            for script in mcp_servers.scripts(files["project"].parent, known.config):
                complain(f"Agents here can edit {script}, and it will run with no sandbox.")
    else:
        paths = [files[args.scope]] if args.scope else list(files.values())
        holders = [path for path in paths if args.name in mcp_servers.servers_in(_read(path)[1])]
        if len(holders) != 1:
            why = "is in both scopes: give --scope" if holders else "is not in `hames mcp list`"
            raise UsageError(f"{args.name!r} {why}.")
        _change(home, holders[0], args.name, None)
    return 0


def _parser(action: str) -> Parser:
    usage = (
        "hames mcp add NAME [-e KEY=VALUE] -- COMMAND [ARG …]\n"
        "       hames mcp add NAME [-H 'Name: value'] URL\n"
        "       hames mcp list | remove NAME"
    )
    about = "Write ${VARIABLE}, in single quotes, to have a value read when the server starts."
    parser = Parser(prog="hames mcp", usage=usage, description=about)
    add = parser.add_argument
    add("--cwd", default=".", metavar="DIR")
    if action == "list":
        add("--json", action="store_true")
        return parser
    add("name")
    add("-s", "--scope", choices=("user", "project"), help="default: user; project is .mcp.json")
    if action != "remove":
        add("target", nargs="*", help=argparse.SUPPRESS)
        add("--url", help=argparse.SUPPRESS)
        add("-e", "--env", action="append", default=[], metavar="KEY=VALUE")
        add("-H", "--header", action="append", default=[], metavar="'Name: value'")
        add("-t", "--transport", choices=("stdio", "http", "sse"))
    if action in ("-h", "--help"):
        parser.parse_args([action])
    if action not in ("add", "remove"):
        parser.error(f"{action!r} is not add, list or remove")
    return parser


def _server(args: argparse.Namespace, target: list[str], cwd: Path) -> dict[str, Any]:
    if not (target := [args.url] if args.url else target):
        raise UsageError("Give the server's URL, or its command after --.")
    if args.transport in ("http", "sse") or target[0].startswith(("http://", "https://")):
        if args.env or target[1:]:
            raise UsageError("A server with a URL takes --header, but no --env or arguments.")
        headers = _pairs(args.header, ":", "--header 'Name: value'")
        return {"type": args.transport or "http", "url": target[0], "headers": headers}
    if args.header:
        raise UsageError("--header is for a server with a URL. Give this one --env.")
    if args.scope != "project":  # it will not start in this folder
        target = [_anchored(word, cwd, first=not index) for index, word in enumerate(target)]
    env = _pairs(args.env, "=", "--env KEY=VALUE")
    return {"type": "stdio", "command": target[0], "args": target[1:], "env": env}


def _anchored(word: str, cwd: Path, *, first: bool) -> str:
    looks_like_path = "/" in word or ("." in word and not first)
    exists = looks_like_path and os.path.exists(cwd / word)
    return os.path.abspath(cwd / word) if exists else word


def _pairs(given: list[str], mark: str, form: str) -> dict[str, str]:
    parts = [pair.partition(mark) for pair in given]
    if not all(key.strip() and found for key, found, _ in parts):
        raise UsageError(f"Write it as {form}.")
    return {key.strip(): value.strip() for key, _, value in parts}


def _read(path: Path) -> tuple[bytes, dict[str, Any]]:
    content = mcp_servers.read_file(path)
    return content, mcp_servers.document(path, content)


def _change(home: Home, path: Path, name: str, server: dict[str, Any] | None) -> None:
    """A project's file stays trusted only if all else in it was."""
    old, document = _read(path)
    servers = mcp_servers.servers_in(document)
    vouched = not servers or config.is_trusted(home, path, old)
    verb = "Removed" if server is None else "Replaced" if name in servers else "Added"
    if server is None:
        del servers[name]
    else:
        servers[name] = {key: value for key, value in server.items() if value}
    content = json.dumps(document, indent=2, ensure_ascii=False).encode(errors="replace") + b"\n"
    write_whole(path, content)
    if path != mcp_servers.user_file(home):
        path.chmod(0o644)
        if vouched:
            config.trust(home, path, content)
    print(inert(f"{verb} {name}: {path}"))


def _list(home: Home, cwd: Path, as_json: bool) -> None:
    servers, problems = mcp_servers.configured(home, cwd)
    for problem in problems:
        complain(problem)
    rows = [(s.name, s.origin, s.config.type, s.trusted, s.target) for s in servers.values()]
    header = ("name", "scope", "transport", "trusted", "target")
    if as_json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif rows:
        shown = [(*row[:3], "yes" if row[3] else "no", one_line(row[4], 100)) for row in rows]
        print_table([name.upper() for name in header], shown)
    else:
        print("No MCP servers. Add one with `hames mcp add`.")
