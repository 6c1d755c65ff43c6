"""Prints the public names of the hames that this Python imports, as a JSON table of facts.

Each subject has a list of facts. A later version keeps every fact and may add more, except in a
subject that ends in "requires", where it may only drop some. It imports nothing but hames and
its dependencies, so that a release's own Python can run it.
"""

import argparse
import contextlib
import dataclasses
import importlib
import importlib.util
import inspect
import io
import json
import pkgutil
import typing

import msgspec

import hames

PROTOCOLS = ("__aenter__", "__aexit__", "__aiter__", "__await__", "__call__", "__getitem__")
PROTOCOLS += ("__iter__", "__len__")


def signature(subject, function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    parameters = [each for each in parameters if each.name not in ("self", "cls")]
    facts, required = ["async"] if inspect.iscoroutinefunction(function) else [], []
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append("*args" if each.kind == each.VAR_POSITIONAL else "**keywords")
        elif not each.name.startswith("_"):
            facts += [f"{each.name}="] if each.kind != each.POSITIONAL_ONLY else []
            facts += [f"{each.name} at {position}"] if each.kind != each.KEYWORD_ONLY else []
            required += [each.name] if each.default is each.empty else []
    return {subject: facts, f"{subject} requires": required}


def members(subject, thing):
    """The facts of a function, a class or an object, and of its public attributes."""
    if inspect.isroutine(thing):
        return signature(f"{subject}()", thing)
    kind = thing if inspect.isclass(thing) else type(thing)
    own = [base for base in kind.__mro__ if base.__module__.startswith("hames")]
    if not own:
        return {}
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= set(getattr(thing, "__dict__", ()))
    names = sorted(name for name in names if name[0] != "_" or name in PROTOCOLS)
    found = {subject: names}
    if inspect.isclass(thing) and (dataclasses.is_dataclass(kind) or "__init__" in vars(kind)):
        found |= signature(f"{subject}()", kind)
    if inspect.isclass(thing) and issubclass(kind, Exception):
        found[f"{subject} is a"] = [base.__name__ for base in kind.__mro__[1:]]
    for name in names:
        member = inspect.getattr_static(thing, name, None)
        if not inspect.isdatadescriptor(member) and member is not None:
            found |= members(f"{subject}.{name}", getattr(thing, name))
    return found


def python_api():
    found = {"hames": list(hames.__all__)}
    for name in hames.__all__:
        found |= members(f"hames.{name}", getattr(hames, name))
    return found


def kernel():
    from hames.guest import api

    found = {"names": list(api.__all__)}
    for name in api.__all__:
        found |= members(name, getattr(api, name))
    covered = {type(getattr(api, name)) for name in api.__all__} | {type(api.rlm.harness)}
    # What those functions return. Stored snapshots and skills name these modules.
    for each in pkgutil.iter_modules(api.__path__, f"{api.__name__}."):
        for name, kind in inspect.getmembers(importlib.import_module(each.name), inspect.isclass):
            if kind.__module__ == each.name and name[0] != "_" and kind not in covered:
                described = members(f"{each.name}.{name}", kind).items()
                found |= {key: facts for key, facts in described if f".{name}()" not in key}
    return found


def accepted(subject, kind):
    """The values that a type accepts. A bound is a requirement: it may be dropped."""
    info = msgspec.inspect
    found = {subject: [], f"{subject} requires": []}

    def add(more):
        for key, facts in more.items():
            found[key] = [*found.get(key, ()), *facts]

    if isinstance(kind, info.Metadata):
        return accepted(subject, kind.type)
    if isinstance(kind, info.UnionType):
        for each in kind.types:
            add(accepted(subject, each))
    elif isinstance(kind, info.LiteralType):
        found[subject] = [json.dumps(value) for value in kind.values]
    elif isinstance(kind, info.StructType):
        where = f"{subject}<{kind.tag}>" if kind.tag else subject
        found[where] = [f".{field.encode_name}" for field in kind.fields]
        found[f"{where} requires"] = [f".{f.encode_name}" for f in kind.fields if f.required]
        for field in kind.fields:
            add(accepted(f"{where}.{field.encode_name}", field.type))
    elif inner := getattr(kind, "item_type", None) or getattr(kind, "value_type", None):
        found[subject] = ["table" if isinstance(kind, info.DictType) else "list"]
        add(accepted(f"{subject}[]", inner))
    else:
        found[subject] = [type(kind).__name__.removesuffix("Type").lower()]
        bounds = {name: getattr(kind, name, None) for name in ("ge", "gt", "le", "lt")}
        found[f"{subject} requires"] = [f"{k} {v}" for k, v in bounds.items() if v is not None]
    return found


def settings():
    from hames.config import Settings

    return accepted("settings", msgspec.inspect.type_info(Settings))


def journal():
    from hames.journal import events

    return accepted("event", msgspec.inspect.type_info(events.Event | events.Delta))


def operations():
    importlib.import_module("hames.host.server")
    if importlib.util.find_spec("hames.host.commands"):  # as the first release has them
        tables = {"host": "hames.host.commands", "desk": "hames.host.desk_commands"}
        return {side: importlib.import_module(m).commands._operations for side, m in tables.items()}
    from hames.host import desk_operations, registry

    tables = {"host": registry.built_in().operations, "desk": desk_operations.operations}
    return {side: {name: op.function for name, op in t.items()} for side, t in tables.items()}


def protocol():
    found = {}
    for side, table in operations().items():
        for name, operation in table.items():
            found |= signature(f"{side} {name}", operation, skip=1)
            found[f"{side} {name}"] = [f for f in found[f"{side} {name}"] if f.endswith("=")]
            hints = typing.get_type_hints(operation, include_extras=True)
            for key in [*list(inspect.signature(operation).parameters)[1:], "return"]:
                described = accepted(f"{side} {name} {key}", msgspec.inspect.type_info(hints[key]))
                if key == "return":  # a result may gain fields, and one of no fixed type a type
                    described = {
                        subject: [fact for fact in facts if fact[0] == "."]
                        for subject, facts in described.items()
                        if not subject.endswith("requires") and name != "history"  # events
                    }
                found |= described
    return found


def parser_for(words):
    """The parser that answers `hames WORDS --help`."""
    from hames.ui import cli, flags

    if not words:
        return flags.parser()
    asked, original = [], argparse.ArgumentParser.print_help
    argparse.ArgumentParser.print_help = lambda parser, file=None: asked.append(parser)
    try:
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
            cli.run_command(words[0], [*words[1:], "--help"])
    finally:
        argparse.ArgumentParser.print_help = original
    return asked[0] if asked else argparse.ArgumentParser(add_help=False)


def options(subject, parser):
    found = {subject: [], f"{subject} requires": []}
    position = 0
    for action in parser._actions:
        names = action.option_strings
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                found |= options(f"{subject} {name}", inner)
            continue
        if not names:
            names = [f"argument {(position := position + 1)}"]
        for name in names:
            found[subject].append(f"{name} VALUE" if action.nargs != 0 else name)
            found[subject] += [f"{name} {choice}" for choice in action.choices or ()]
            if isinstance(action, argparse._AppendAction) or action.nargs in ("*", "+"):
                found[subject].append(f"{name} repeats")
            if action.required and action.nargs not in ("*", "?"):
                found[f"{subject} requires"].append(name)
    return found


def command_line():
    from hames.ui.cli import COMMANDS
    from hames.ui.commands.lab import SUBCOMMANDS

    commands = ["", *COMMANDS, *(f"lab {name}" for name in SUBCOMMANDS)]
    commands += ["lab tasks from-git", "lab tasks from-csv", "export --format chat"]
    found = {}
    for words in commands:
        found |= options(f"hames {words}".strip(), parser_for(words.split()))
    return found


def exit_statuses():
    from hames.host.result import EXIT_CODES

    codes = {**EXIT_CODES, "HamesError": hames.HamesError.exit_code}
    codes["UsageError"] = hames.UsageError.exit_code
    return {name: [str(code)] for name, code in codes.items()}


if __name__ == "__main__":
    parts = (python_api, kernel, settings, journal, protocol, command_line, exit_statuses)
    print(json.dumps({part.__name__: part() for part in parts}))
