"""Read the MCP servers from the user's mcp.json and the project's .mcp.json."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from hames.base.parsing import regex
from hames.config import Home, UsageError, is_trusted, project_root, read_small
from hames.harness.entries import without_secrets
from hames.wire.encodings import decode
from hames.wire.text import syntax_advice

Origin = Literal["user", "project", "client"]
_VARIABLE = regex(r"\$\{(?:env:)?(\w+)(?::-([^}]{0,2000}+))?\}")
_FLAG = r"((?:--?[\w-]+=)?)"
_TILDE = regex(rf"\A{_FLAG}~(?=/|\Z)")
_RUNNER = regex(r"(^|/)(node|npx|pnpx|bunx?|deno|tsx|uvx|python[\d.]*)$")
_NAMES_CODE = ("run", "exec", "-y", "-C", "-e", "--directory", "--project", "--from", "--prefix")
_DOT = regex(rf"{_FLAG}\./?")
_SCRIPT = regex(r"\.(py|[cm]?[jt]s|sh|rb|php|pl|go)$")
_INSTALLED = ((".venv",), ("venv",), ("node_modules",))
_TABLE_KEYS = ("mcpservers", "mcp_servers", "servers")
_OTHER_NAMES = {"serverurl": "url", "httpurl": "url"}  # as other agents spell them
_KINDS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
# A string, or what editors allow beyond JSON: a comment, or a comma before a closing bracket.
# A string or comment that never ends is kept whole, so that it is read only once.
_LOOSE = regex(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?\*/|(/\*.*)|,(?=\s*[}\]])', re.S)


class OAuth(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Options for a sign-in. Most servers need none."""

    client_id: str = ""
    client_secret: str = ""
    callback_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    scopes: str | tuple[str, ...] = ""

    @property
    def scope_list(self) -> list[str]:
        return (self.scopes if isinstance(self.scopes, str) else " ".join(self.scopes)).split()


class Config(msgspec.Struct, frozen=True, omit_defaults=True):
    """One server's configuration. Keys that other programs use are ignored."""

    type: str = ""
    command: str = ""
    args: tuple[str | int | float | bool, ...] = ()
    env: dict[str, str | int | float | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    oauth: OAuth | bool = True
    roots: tuple[str, ...] | None = None

    @property
    def has_own_login(self) -> bool:
        """Whether it says how to authenticate, so that OAuth must stay out."""
        has_header = "authorization" in map(str.lower, self.headers)
        return has_header or self.oauth is False or bool(re.match(r"\w+://[^/?]*@", self.url))


class Server(msgspec.Struct, frozen=True):
    name: str
    config: Config
    origin: Origin
    trusted: bool = True

    @property
    def target(self) -> str:
        """The server's URL or command without credentials, for listings."""
        if self.config.url:
            return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.config.url)
        return without_secrets(" ".join([self.config.command, *map(str, self.config.args)]))

    def expanded(self, env: Mapping[str, str], root: Path, workspace: Path) -> Config:
        """Return the configuration with ${NAME}, ${NAME:-default} and ~ filled in."""
        home = env.get("HOME") or "/"
        values = {**env, "workspaceFolder": str(root), "PWD": str(root), "userHome": home}

        def variable(found: re.Match[str]) -> str:
            name, default = found.groups()
            value = values.get(name) if default is None else values.get(name) or default
            if value is None:
                remedy = "The user can set it, and start hames again"
                remedy = remedy if self.trusted else "Secrets are held back until `hames trust`"
                raise UsageError(f"it needs ${name}. {remedy}.")
            return value

        def text(value: object) -> str:
            written = json.dumps(value) if isinstance(value, bool) else str(value)
            return _VARIABLE.sub(variable, written)

        def path(value: object) -> str:
            return text(_TILDE.sub(r"\1${userHome}", value) if isinstance(value, str) else value)

        def argument(before: object, value: object) -> str:
            """The user's servers start in the home folder, which is not what they mean by `.`."""
            if self.origin != "project" and not config.cwd and (dot := _DOT.fullmatch(str(value))):
                is_code = (dot[1].rstrip("=") or before) in _NAMES_CODE
                if is_code or (before == config.command and _RUNNER.search(config.command)):
                    raise UsageError(
                        "its argument `.` would run code from the workspace, which agents write, "
                        "outside the sandbox. The user can give it a `cwd` or a full path."
                    )
                return f"{dot[1]}{workspace}"
            return path(value)

        config, oauth = self.config, self.config.oauth
        if isinstance(oauth, OAuth):
            oauth = replace(
                oauth, client_id=text(oauth.client_id), client_secret=text(oauth.client_secret)
            )
        return replace(
            config,
            command=path(config.command),
            args=tuple(map(argument, (config.command, *config.args), config.args)),
            env={name: path(value) for name, value in config.env.items()},
            cwd=path(config.cwd),
            url=text(config.url),
            headers={name: text(value).strip() for name, value in config.headers.items()},
            oauth=oauth,
            roots=config.roots and tuple(map(path, config.roots)),
        )


def user_file(home: Home) -> Path:
    return home.config / "mcp.json"


def project_file(cwd: Path) -> Path:
    return project_root(cwd) / ".mcp.json"


def configured(home: Home, cwd: Path) -> tuple[dict[str, Server], list[str]]:
    """Return the servers, and why any was skipped. An untrusted one never overrides the user's."""
    servers: dict[str, Server] = {}
    problems = []
    files: dict[Origin, Path] = {"user": user_file(home), "project": project_file(cwd)}
    for origin, path in files.items():
        try:
            if not (content := read_file(path)):
                continue
            listed = servers_in(document(path, content))
        except UsageError as error:
            problems.append(str(error))
            continue
        for name, raw in listed.items():
            try:
                config = checked(name, raw)
            except UsageError as error:
                problems.append(f"{path}: {error}")
                continue
            trusted = origin == "user" or _is_server_trusted(home, path, content, config)
            if not config.disabled and (trusted or name not in servers):
                servers[name] = Server(name, config, origin, trusted)
    return servers, problems


def read_file(path: Path) -> bytes:
    if path.name == ".mcp.json" and not Path(os.path.realpath(path)).is_relative_to(path.parent):
        raise UsageError(f"{path} is a link that leads out of the project. Remove it.")
    return read_small(path)


def document(path: Path, content: bytes) -> dict[str, Any]:
    text = decode(content, path)
    for _ in range(2):  # a comment may stand between a comma and its bracket
        text = _LOOSE.sub(lambda found: found[1] or found[2] or "\n" * found[0].count("\n"), text)
    try:
        value = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        advice = syntax_advice(text, "Use straight quotes.")
        raise UsageError(f"{path} is not valid JSON: {error}. {advice}") from None
    if (
        isinstance(value, dict)
        and _key(value) not in value
        and any(map(_is_server, value.values()))
    ):
        servers = {name: value.pop(name) for name in list(value) if isinstance(value[name], dict)}
        value["mcpServers"] = servers  # the file was a bare table of servers
    if not (isinstance(value, dict) and isinstance(value.get(_key(value)), dict)) and value:
        raise UsageError(f'{path} must have the form {{"mcpServers": {{"NAME": {{…}}}}}}.')
    return value or {}


def servers_in(document: dict[str, Any]) -> dict[str, Any]:
    """Return the document's table of servers, which the caller may change."""
    table: dict[str, Any] = document.setdefault(_key(document), {})
    return table


def _key(document: dict[str, Any]) -> str:
    return next((key for key in document if key.lower() in _TABLE_KEYS), "mcpServers")


def _is_server(value: Any) -> bool:
    return isinstance(value, dict) and bool(_normalized(value).keys() & {"command", "url"})


def _normalized(raw: dict[str, Any]) -> dict[str, Any]:
    given = {key.lower(): value for key, value in raw.items() if value is not None}
    given = {_OTHER_NAMES.get(key, key): value for key, value in given.items()}
    return given | {"disabled": True} if given.get("enabled") is False else given


def checked(name: str, raw: Any) -> Config:
    if not re.fullmatch(r"\w[\w .@/:-]{0,99}", name):
        raise UsageError(f"{name!r:.60} cannot name an MCP server. Use letters, digits and '-'.")
    try:
        config = msgspec.convert(_normalized(raw) if isinstance(raw, dict) else raw, Config)
    except msgspec.ValidationError as error:
        raise UsageError(f"MCP server {name!r} is not valid: {error}.") from None
    kind = _KINDS.get(
        re.sub("[-_]", "", config.type.lower()) or ("http" if config.url else "stdio")
    )
    if not kind:
        raise UsageError(f"MCP server {name!r} has type {config.type!r}. Use stdio, http or sse.")
    if kind == "stdio" and not config.command:
        raise UsageError(f"MCP server {name!r} needs a `command`, or a `url`.")
    if kind != "stdio" and not re.match(r"https?://.|\$\{", config.url):
        raise UsageError(f"MCP server {name!r} needs a `url` that starts with http:// or https://.")
    return replace(config, type=kind)


def trustable(cwd: Path) -> list[Path]:
    """List the files that need trust: the project's .mcp.json and the scripts that it runs."""
    found = [path := project_file(cwd)]
    with contextlib.suppress(UsageError):
        for name, raw in servers_in(document(path, read_small(path))).items():
            with contextlib.suppress(UsageError):  # one that is too large to read stays untrusted
                found += filter(read_small, scripts(path.parent, checked(name, raw)))
    return list(dict.fromkeys(found))


def scripts(root: Path, config: Config) -> list[Path]:
    """List the project's scripts that a server runs. The agent could rewrite them.

    They are chosen by name alone: a file's content must not decide whether it is checked.
    """
    words = [word for word in map(str, config.args) if _SCRIPT.search(word)]
    if "/" in config.command:
        words.append(config.command)
    folder = os.path.join(root, _in_home(config.cwd))
    places = (os.path.join(folder, _in_home(word)) for word in words)
    plain = (re.sub(r"\A.*\$\{(workspaceFolder|PWD)\}", lambda _: str(root), p) for p in places)
    paths = (Path(os.path.normpath(place)) for place in plain)
    inside = (path for path in paths if path.is_relative_to(root) and os.path.lexists(path))
    return [path for path in inside if path.relative_to(root).parts[:1] not in _INSTALLED]


def _in_home(path: str) -> str:
    return os.path.expanduser(re.sub(r"\A\$\{(env:)?(HOME|userHome)\}", "~", path))


def _is_server_trusted(home: Home, path: Path, content: bytes, config: Config) -> bool:
    try:
        run = scripts(path.parent, config)
        return is_trusted(home, path, content) and all(
            is_trusted(home, script, read_small(script)) for script in run
        )
    except UsageError:
        return False
