"""`hames mcp`: the MCP servers that agents may use."""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from hames import config
from hames.config import Home, UsageError, working_folder, write_whole
from hames.harness import mcp_servers
from hames.harness.entries import without_secrets
from hames.harness.mcp_servers import Config, Server
from hames.ui.commands.argument_order import command_first
from hames.ui.terminal import (
    Parser,
    print_json,
    print_table,
    print_text,
    split_at_dashes,
    warn,
)
from hames.wire.text import did_you_mean, one_line

Args = argparse.Namespace


def mcp(argv: list[str]) -> int:
    before, after = split_at_dashes(command_first(argv))
    args = _parse(before)
    args.after_dashes = after
    args.run(Home.find(os.environ), working_folder(args.cwd), args)
    return 0


def _parse(words: list[str]) -> Args:
    parser = Parser(prog="hames mcp", description="The MCP servers that agents may use.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    listing = commands.add_parser("list", help="your servers and the project's")
    adding = commands.add_parser(
        "add",
        help="add a server, or replace one",
        usage="hames mcp add NAME [-e KEY=VALUE] -- COMMAND [ARG …]\n"
        "       hames mcp add NAME [-H 'Name: value'] URL",
        description="Write ${VARIABLE}, in single quotes, to have it read when the server starts.",
    )
    removing = commands.add_parser("remove", help="forget a server")
    login = commands.add_parser("login", help="sign in to a server with OAuth")
    logout = commands.add_parser("logout", help="revoke and forget a server's tokens")
    runs = {listing: _list, adding: _add, removing: _remove, login: _login, logout: _logout}
    for each, run in runs.items():
        each.set_defaults(run=run)
        each.add_argument("--cwd", default=".", metavar="DIR", help="the project")
    for each in (adding, removing):
        each.add_argument("name")
        each.add_argument(
            "-s", "--scope", choices=("user", "project"), help="project is its .mcp.json"
        )
    login.add_argument("name")
    login.add_argument(
        "--no-browser", action="store_true", help="sign in on any device, and paste the result"
    )
    login.add_argument("--scopes", default="", metavar="'A B'", help="rights to ask for as well")
    logout.add_argument("name", help="a server's name, or its URL")
    listing.add_argument("--json", action="store_true")
    add = adding.add_argument
    add("target", nargs="*", default=[], help=argparse.SUPPRESS)
    add("--url", help=argparse.SUPPRESS)
    add("-e", "--env", action="append", default=[], metavar="KEY=VALUE")
    add("-H", "--header", action="append", default=[], metavar="'Name: value'")
    add("-t", "--transport", choices=("stdio", "http", "sse"))
    add("--client-id", metavar="ID", help="an OAuth client that you registered yourself")
    add("--client-secret", metavar="'${VARIABLE}'")
    add("--callback-port", type=int, metavar="PORT", help="the port of its redirect URI")
    if words[:1] != ["add"]:
        return parser.parse_args(words)
    try:  # options may stand between the name and the target, which a subparser cannot take
        return adding.parse_intermixed_args(words[1:])
    except UsageError as error:
        raise UsageError(f"{error} A server's command and its flags go after --.") from None


def _add(home: Home, cwd: Path, args: Args) -> None:
    server = _server(args, cwd)
    path = _files(home, cwd)[args.scope or "user"]
    mcp_servers.checked(args.name, server)
    _change(home, path, args.name, server)
    program, known = server.get("command"), mcp_servers.configured(home, cwd)[0].get(args.name)
    if program and not re.search("[/$]", program) and not shutil.which(program):
        warn(f"{program} is not on PATH. Install it before an agent needs this server.")
    if args.scope == "project":
        if without_secrets(text := json.dumps(server)) != text:
            warn(f"{path} now holds what looks like a secret. Write '${{VARIABLE}}' instead.")
        if not (known and known.trusted and known.origin == "project"):
            print("It is not trusted yet. Run `hames trust`.")
    elif known:
        for script in mcp_servers.scripts(config.project_root(cwd), known.config):
            warn(f"Agents here can edit {script}, and it will run with no sandbox.")


def _remove(home: Home, cwd: Path, args: Args) -> None:
    paths = [path for scope, path in _files(home, cwd).items() if args.scope in (None, scope)]
    names = {path: mcp_servers.servers_in(_read(path)[1]) for path in paths}
    holders = [path for path in paths if args.name in names[path]]
    if not holders:
        hint = did_you_mean(args.name, [name for each in names.values() for name in each])
        where = f" in the {args.scope} scope" if args.scope else ""
        raise UsageError(f"There is no server {args.name!r}{where}.{hint} See `hames mcp list`.")
    if len(holders) > 1:
        raise UsageError(f"{args.name!r} is in both scopes: give --scope.")
    removed = mcp_servers.configured(home, cwd)[0].get(args.name)
    _change(home, holders[0], args.name, None)
    if removed and (url := _url(removed, cwd)) in _signed_in(home):
        print_text(f"Its tokens are kept. Revoke them: hames mcp logout {shlex.quote(url)}")


def _login(home: Home, cwd: Path, args: Args) -> None:
    server = _find(home, cwd, args.name)
    if not server.config.url:
        raise UsageError(
            f"{args.name!r} is a command, and has no sign-in. Give it keys with --env."
        )
    if not server.trusted:
        raise UsageError(
            f"{args.name!r} comes from the project's .mcp.json, which you have not trusted. Read "
            "the file, and run `hames trust`."
        )
    if server.config.has_own_login:
        raise UsageError(
            f'{args.name!r} has credentials of its own, or "oauth": false. Add it again without.'
        )
    from hames.features.mcp import sdk_version

    sdk_version.require_oauth()
    from hames.ui.commands import mcp_login  # it imports the SDK, which is slow

    mcp_login.login(home, args.name, _expanded(server, cwd), args.scopes.split(), args.no_browser)


def _logout(home: Home, cwd: Path, args: Args) -> None:
    from hames.features.mcp import sdk_version
    from hames.features.mcp.logins import Logins

    by_url = "://" in args.name
    given = Config(url=args.name) if by_url else _expanded(_find(home, cwd, args.name), cwd)
    if given.url not in Logins(home).urls():
        print_text(f"You are not signed in to {args.name}.")
        return
    sdk_version.require_oauth()
    from hames.ui.commands import mcp_login

    mcp_login.logout(home, args.name, given)


def _find(home: Home, cwd: Path, name: str) -> Server:
    servers, problems = mcp_servers.configured(home, cwd)
    if name not in servers:
        for problem in problems:
            warn(problem)
        hint = did_you_mean(name, list(servers))
        raise UsageError(f"There is no server {name!r}.{hint} See `hames mcp list`.")
    return servers[name]


def _expanded(server: Server, cwd: Path) -> Config:
    try:
        return server.expanded(os.environ, config.project_root(cwd), cwd)
    except UsageError as error:
        raise UsageError(f"MCP server {server.name!r}: {error}") from None


def _url(server: Server, cwd: Path) -> str:
    with contextlib.suppress(UsageError):
        return _expanded(server, cwd).url
    return server.config.url


def _signed_in(home: Home) -> set[str]:
    from hames.features.mcp.logins import Logins

    try:
        return Logins(home).urls()
    except UsageError as error:
        warn(str(error))
        return set()


def _files(home: Home, cwd: Path) -> dict[str, Path]:
    return {"user": mcp_servers.user_file(home), "project": mcp_servers.project_file(cwd)}


def _server(args: Args, cwd: Path) -> dict[str, Any]:
    target: list[str] = [args.url] if args.url else args.target + args.after_dashes
    if not "".join(target).strip():
        raise UsageError("Give the server's URL, or its command after --.")
    is_address = re.match(r"\w+://|[\w.-]+:\d+(/|$)", target[0])
    oauth = {
        "clientId": args.client_id,
        "clientSecret": args.client_secret,
        "callbackPort": args.callback_port,
    }
    oauth = {key: value for key, value in oauth.items() if value}
    if is_address and args.transport == "stdio":
        raise UsageError("A server with a URL has the transport http or sse.")
    if is_address or args.transport in ("http", "sse"):
        if args.env or target[1:]:
            raise UsageError("A server with a URL takes --header, but no --env or arguments.")
        headers = _pairs(args.header, ":", "--header 'Name: value'")
        usual = "sse" if re.search(r"/sse/?(\?|$)", target[0]) else "http"
        kind = args.transport or usual
        return {"type": kind, "url": target[0], "headers": headers, "oauth": oauth}
    if args.header or oauth:
        raise UsageError("--header and OAuth are for a server with a URL. Give this one --env.")
    if len(target) == 1 and not os.path.exists(cwd / target[0]):  # a whole command line, quoted
        with contextlib.suppress(ValueError):
            target = shlex.split(target[0])
    if args.scope != "project":  # it will not start in this folder
        target = [
            _absolute_if_path(word, cwd, first=not index) for index, word in enumerate(target)
        ]
    env = _pairs(args.env, "=", "--env KEY=VALUE")
    return {"type": "stdio", "command": target[0], "args": target[1:], "env": env}


def _absolute_if_path(word: str, cwd: Path, *, first: bool) -> str:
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
    """Add, replace or remove a server. A project's file stays trusted only if it already was."""
    old, document = _read(path)
    servers = mcp_servers.servers_in(document)
    was_trusted = not servers or config.is_trusted(home, path, old)
    verb = "Removed" if server is None else "Replaced" if name in servers else "Added"
    if server is None:
        del servers[name]
    else:
        servers[name] = {key: value for key, value in server.items() if value}
    content = json.dumps(document, indent=2, ensure_ascii=False).encode(errors="replace") + b"\n"
    write_whole(path.resolve(), content)  # it may be a link into the user's dotfiles
    if path != mcp_servers.user_file(home):
        path.chmod(0o644)
        if was_trusted:
            config.trust(home, path, content)
    print_text(f"{verb} {name}: {path}")


def _list(home: Home, cwd: Path, args: Args) -> None:
    servers, problems = mcp_servers.configured(home, cwd)
    for problem in problems:
        warn(problem)
    urls = _signed_in(home) if any(each.config.url for each in servers.values()) else set()
    rows = [
        (s.name, s.origin, s.config.type, s.trusted, _url(s, cwd) in urls, s.target)
        for s in servers.values()
    ]
    header = ("name", "scope", "transport", "trusted", "signed_in", "target")
    if args.json:
        print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif rows:
        shown = [
            (*row[:3], "yes" if row[3] else "no", "yes" if row[4] else "", one_line(row[5], 100))
            for row in rows
        ]
        print_table([name.upper().replace("_", " ") for name in header], shown)
    else:
        print("No MCP servers. Add one with `hames mcp add`.")
