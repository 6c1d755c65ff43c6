"""Read the MCP servers from the user's mcp.json and the project's .mcp.json."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from hames.config import Home, UsageError, is_trusted, project_root, read_small
from hames.harness.entries import without_secrets
from hames.wire.encodings import decode
from hames.wire.text import syntax_advice

Origin = Literal["user", "project", "client"]
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]{0,2000}+))?\}")
_SCRIPT = re.compile(r"\.(py|[cm]?[jt]s|sh|rb|php|pl|go)$")
_INSTALLED = ((".venv",), ("venv",), ("node_modules",))
_KINDS = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
# A string, or what editors allow beyond JSON: a comment, or a comma before a closing bracket.
# A string or comment that never ends is kept whole, so that it is read only once.
_LOOSE = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?\*/|(/\*.*)|,(?=\s*[}\]])', re.S)


class Config(msgspec.Struct, frozen=True, omit_defaults=True):
    """One server's configuration. Keys that other programs use are ignored."""

    type: str = ""
    command: str = ""
    args: tuple[str | int | float, ...] = ()
    env: dict[str, str | int | float] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False


@dataclass(frozen=True)
class Server:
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

    def expanded(self, env: Mapping[str, str]) -> Config:
        """Return the configuration with each ${NAME} and ${NAME:-default} filled in."""

        def fill(found: re.Match[str]) -> str:
            if (value := env.get(found[1]) or found[2]) is None:
                remedy = "The user can set it, and start hames again"
                remedy = remedy if self.trusted else "Secrets are held back until `hames trust`"
                raise UsageError(f"it needs ${found[1]}. {remedy}.")
            return value

        def walk(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: walk(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [walk(item) for item in value]
            return _VARIABLE.sub(fill, str(value))

        return msgspec.convert(walk(msgspec.to_builtins(self.config)), Config)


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
    if not (isinstance(value, dict) and isinstance(value.get(_key(value), None), dict)) and value:
        raise UsageError(f'{path} must have the form {{"mcpServers": {{"NAME": {{…}}}}}}.')
    return value or {}


def servers_in(document: dict[str, Any]) -> dict[str, Any]:
    """Return the document's table of servers, which the caller may change."""
    table: dict[str, Any] = document.setdefault(_key(document), {})
    return table


def _key(document: dict[str, Any]) -> str:
    return next((key for key in document if key.lower() in ("mcpservers", "servers")), "mcpServers")


def checked(name: str, raw: Any) -> Config:
    if not re.fullmatch(r"\w[\w .@/:-]{0,99}", name):
        raise UsageError(f"{name!r:.60} cannot name an MCP server. Use letters, digits and '-'.")
    try:
        given = isinstance(raw, dict) and {k.lower(): v for k, v in raw.items() if v is not None}
        config = msgspec.convert(given or raw, Config)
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
    return msgspec.structs.replace(config, type=kind)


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
    places = (os.path.join(root, config.cwd, word) for word in words)
    plain = (re.sub(r"\A.*\$\{(workspaceFolder|PWD)\}", lambda _: str(root), p) for p in places)
    paths = (Path(os.path.normpath(place)) for place in plain)
    inside = (path for path in paths if path.is_relative_to(root) and os.path.lexists(path))
    return [path for path in inside if path.relative_to(root).parts[:1] not in _INSTALLED]


def _is_server_trusted(home: Home, path: Path, content: bytes, config: Config) -> bool:
    try:
        run = scripts(path.parent, config)
        return is_trusted(home, path, content) and all(
            is_trusted(home, script, read_small(script)) for script in run
        )
    except UsageError:
        return False
