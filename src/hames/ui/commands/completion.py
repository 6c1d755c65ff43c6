"""`hames completion`: scripts for bash, zsh and fish, which ask hames itself what may come next.

Flags and subcommands are read from each command's own parser, so they cannot go stale.
"""

import argparse
import contextlib
import io
import os
import re
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from hames.config import HamesError, Home, Settings, load_settings
from hames.ui.subcommands import COMMANDS, run_command
from hames.ui.terminal import HelpShown, Parser

# Each passes the words up to the cursor. Given no candidate, the shell completes a file name.
_SCRIPTS = {
    "bash": """\
_hames() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <(hames completion --next "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    case ${COMPREPLY[0]-} in *[=/]) compopt -o nospace 2>/dev/null ;; esac
    return 0
}
complete -o default -F _hames hames""",
    "zsh": """\
#compdef hames
_hames() {
    local -a found
    found=(${(f)"$(hames completion --next "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
    (( $#found )) || { _files; return }
    compadd -S '' -- ${(M)found:#*[=/]}
    compadd -- ${found:#*[=/]}
}
if [[ $funcstack[1] == _hames ]]; then _hames "$@"; else compdef _hames hames; fi""",
    "fish": """\
function __hames_next
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    hames completion --next $words[2..] "$current" 2>/dev/null
    or __fish_complete_path "$current"
end
complete -c hames -f -a '(__hames_next)'""",
}
_SETTINGS = {"LEVEL": "thinking", "MODE": "sandbox"}  # by the placeholder of their flag


def completion(argv: list[str]) -> int:
    if argv[:1] == ["--next"]:
        found = _completions(argv[1:] or [""])
        print(*found, sep="\n", end="\n" if found else "")
        return 0 if found else 1
    parser = Parser(
        prog="hames completion",
        description="Print a shell's completion script. In ~/.bashrc or ~/.zshrc: "
        'eval "$(hames completion bash)", or zsh. For fish: hames completion fish | source',
    )
    parser.add_argument("shell", type=str.lower, choices=tuple(_SCRIPTS))
    print(_SCRIPTS[parser.parse_args(argv).shell])
    return 0


def _completions(words: list[str]) -> list[str]:
    """Complete the last word. bash splits words at "=", and replaces only what follows it."""
    joined: list[str] = []
    for previous, word in pairwise(["", *words]):
        if joined and "=" in (previous, word):
            joined[-1] += word
        else:
            joined.append(word)
    *before, current = joined
    kept = len(current) - len(words[-1].removeprefix("="))
    try:
        found = dict.fromkeys(_candidates(before, current))
    except (HamesError, OSError):
        return []
    return [word[kept:] for word in found if word.startswith(current) and word.isprintable()]


def _candidates(before: list[str], current: str) -> list[str]:
    if not before and not current.startswith("-"):
        return list(COMMANDS)
    parser, arguments = _find_parser(before)
    options = {flag: action for action in parser._actions for flag in action.option_strings}
    with_value = {flag: action for flag, action in options.items() if action.nargs != 0}
    flag, equals, _ = current.partition("=")
    if equals and flag in with_value:
        return [f"{flag}={value}" for value in _values(with_value[flag], "")]
    if before and before[-1] in with_value:
        return _values(with_value[before[-1]], current)
    if current.startswith("-"):
        return [flag for flag, action in options.items() if action.help != argparse.SUPPRESS]
    position = sum(
        not word.startswith("-") and previous not in with_value
        for previous, word in pairwise(["", *arguments])
    )
    if position == 0 and parser.subcommands:
        return list(parser.subcommands)
    for index, action in enumerate(parser._get_positional_actions()):
        if index == position or action.dest == "sessions":
            return _values(action, current)
    return []


def _find_parser(words: list[str]) -> tuple[Parser, list[str]]:
    """Return the parser of the command that `words` start with, and the words after the command."""
    if not (words and words[0] in COMMANDS):
        from hames.ui import flags

        return flags.parser(), words
    formats = {word.removeprefix("--format=") for word in words}
    if words[0] == "export" and formats & {"chat", "atif"}:  # these have a parser of their own
        return _parser_of(["export", "--format", "chat"]), words[1:]
    length = 1
    parser = _parser_of(words[:length])
    while length < len(words) and words[length] in _subcommands(parser):
        inner = _parser_of(words[: length + 1])
        if inner.prog == parser.prog:  # an optional word, as in `lab tasks check`
            inner.subcommands = ()
        parser = inner
        length += 1
    return parser, words[length:]


def _parser_of(command: list[str]) -> Parser:
    """Run a command with --help, which stops it as soon as it has built its parser."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            run_command(command[0], [*command[1:], "--help"])
    except HelpShown as shown:
        return shown.parser
    raise HamesError(f"`hames {' '.join(command)}` has no parser.")


def _subcommands(parser: Parser) -> list[str]:
    groups = (action for action in parser._actions if action.nargs == argparse.PARSER)
    return [*parser.subcommands, *(name for group in groups for name in group.choices or ())]


def _values(action: argparse.Action, current: str) -> list[str]:
    if action.choices:
        return list(map(str, action.choices))
    placeholder = str(action.metavar or action.dest.upper())
    if placeholder == "SESSION":
        from hames.journal import catalog

        rows = catalog.sessions(Home.find(os.environ), children=False)[:200]
        return [word for row in rows for word in (row.name, row.id) if word]
    if action.dest == "set":
        name, equals, _ = current.partition("=")
        if equals:
            return [f"{name}={value}" for value in _setting_values(name)]
        return [f"{name}=" for name in Settings.__struct_fields__]
    if placeholder in ("PROVIDER", "PROVIDER/NAME"):
        return _providers(with_models=placeholder != "PROVIDER")
    if re.fullmatch(r"[a-z-]+(\|[a-z-]+)+", placeholder):
        return placeholder.split("|")
    return _setting_values(_SETTINGS.get(placeholder, ""))


def _providers(*, with_models: bool) -> list[str]:
    """Those of extensions come only with models, since they have no key to log in with."""
    from hames.host.extensions import named_models, try_extensions, without_models
    from hames.models import providers

    home, settings = Home.find(os.environ), Settings()
    with contextlib.suppress(HamesError):
        settings = load_settings(home, Path.cwd(), {})[0]
    known = providers(settings)
    if not with_models:
        return list(known)
    models = [f"{name}/{preset.default_model}" for name, preset in known.items()]
    named = named_models(settings)
    unnamed = without_models(try_extensions(home, settings)[0], named)
    return list(dict.fromkeys([*models, *named, *(f"{name}/" for name in unnamed)]))


def _setting_values(name: str) -> list[str]:
    def of(kind: object) -> list[str]:
        if kind is bool:
            return ["true", "false"]
        if get_origin(kind) is Literal:
            return list(map(str, get_args(kind)))
        return [value for part in get_args(kind) for value in of(part)]

    return of(get_type_hints(Settings).get(name))
