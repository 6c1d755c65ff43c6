"""`hames settings` and `hames trust`."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from hames import config
from hames.config import (
    Home,
    Settings,
    UsageError,
    load_settings,
    project_root,
    project_settings,
    read_small,
)
from hames.config.fitted import read_fits
from hames.config.load import project_extensions
from hames.ui.terminal import (
    Parser,
    confirmed,
    escape_controls,
    print_json,
    print_table,
    print_text,
    warn,
)
from hames.wire.encodings import decode
from hames.wire.text import size


def settings(argv: list[str]) -> int:
    parser = Parser(prog="hames settings", description="Every setting, with its value here.")
    parser.add_argument("--cwd", default=".", metavar="DIR")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--markdown", action="store_true", help="the defaults, as a table")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    if args.markdown:
        print(reference())
        return 0
    cwd = Path(args.cwd).resolve()
    values, warnings = load_settings(home, cwd, {})
    for warning in warnings:
        warn(warning)
    plain = msgspec.to_builtins(values)
    for provider in plain["providers"].values():
        provider["headers"] = dict.fromkeys(provider["headers"], "[redacted]")
    if args.json:
        print_json(plain)
    else:
        print_table(("SETTING", "VALUE", "MEANING"), _rows(plain))
        print(f"\nFiles: {home.settings}, {project_settings(cwd)}. For one run: --set KEY=VALUE.")
        for fit in read_fits(home):
            if fit.project == str(project_root(cwd)):
                names = ", ".join(fit.settings)
                print_text(f"Experiment {fit.experiment} set {names} for {fit.model} here.")
    return 0


def reference() -> str:
    rows = _rows(msgspec.to_builtins(Settings()))
    lines = (f"| `{name}` | {value} | {meaning} |" for name, value, meaning in rows)
    return "\n".join(["| setting | default | meaning |", "| --- | --- | --- |", *lines])


def _rows(values: dict[str, Any]) -> list[tuple[str, str, str]]:
    described = inspect.type_info(Settings)
    assert isinstance(described, inspect.StructType)
    rows = []
    for field in described.fields:
        assert isinstance(field.type, inspect.Metadata) and field.type.extra_json_schema
        value = values[field.name]
        about = field.type.extra_json_schema
        shown = _format_value(value, field.type.type, about.get("title"))
        choices = ", ".join(getattr(field.type.type, "values", ()))
        rows.append(
            (field.name, shown, about["description"] + (f" ({choices})" if choices else ""))
        )
    return rows


def _format_value(value: Any, kind: inspect.Type, unit: str | None) -> str:
    """`unit` is a title in the setting's type. An optional setting has it further in."""
    if value in (None, (), {}):
        return ""
    for each in kind.types if isinstance(kind, inspect.UnionType) else ():
        if isinstance(each, inspect.Metadata) and each.extra_json_schema:
            unit = each.extra_json_schema.get("title")
    if unit == "duration":
        return _format_duration(value)
    if unit == "size":
        return size(value).replace(".0", "")
    text = msgspec.json.encode(value).decode()
    return text[1:-1] if isinstance(value, str) else text


def _format_duration(seconds: float) -> str:
    """Format a duration in the largest unit that needs no rounding."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds > length and seconds % length == 0:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.10g}s"


def trustable(cwd: Path) -> list[Path]:
    """List the project files that need the user's trust."""
    from hames.harness import mcp_servers, skills

    code = [*project_extensions(cwd), *mcp_servers.trustable(cwd), *skills.trustable(cwd)]
    return [project_settings(cwd), *code]


def trust(argv: list[str]) -> int:
    parser = Parser(
        prog="hames trust",
        description="Trust this project's settings, extensions and MCP servers, as they are "
        "now. A repository or an agent can write these files, so a change needs your trust again.",
    )
    parser.add_argument("--cwd", default=".", metavar="DIR")
    parser.add_argument("files", nargs="*", metavar="FILE", help="these extensions instead")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--revoke", action="store_true")
    args = parser.parse_args(argv)
    home = Home.find(os.environ)
    named = [Path(file).resolve() for file in args.files]
    files = {path: read_small(path) for path in named or trustable(Path(args.cwd).resolve())}
    if not any(files.values()):
        print(f"There is nothing to trust: no {' or '.join(map(str, files))}.")
    for path, content in files.items():
        if args.revoke:
            config.distrust(home, path)
        elif content and not config.is_trusted(home, path, content):
            print(f"--- {path}\n{escape_controls(decode(content)).rstrip()}\n")
            if args.yes or _confirm_trust(path):
                from hames.features.extensions.vetting import Vetting

                config.trust(home, path, content)
                Vetting(home, Path(args.cwd).resolve()).forget_changes(path, content)
        if content:
            print(f"{path} is {'' if config.is_trusted(home, path, content) else 'not '}trusted.")
    return 0


def _confirm_trust(path: Path) -> bool:
    if not sys.stdin.isatty():
        raise UsageError("There is no terminal to ask on. Read the above, then pass --yes.")
    return confirmed(f"Trust {path.name}?")
