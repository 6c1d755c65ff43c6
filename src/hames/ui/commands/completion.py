"""`hames completion`: scripts for bash, zsh and fish, which ask hames itself what may come next.

Flags and subcommands are read from each command's own --help, so they cannot go stale.
"""

import contextlib
import io
import os
import re
from itertools import pairwise
from typing import Literal, get_args, get_origin, get_type_hints

from hames.config import HamesError, Home, Settings
from hames.ui.subcommands import COMMANDS, run_command
from hames.ui.terminal import Parser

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
    """For the last word. bash splits words at "=", and replaces only what follows it."""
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
    path, text = _command(before)
    options = _options(text)
    if current.startswith("--") and "=" in current:
        flag = current.partition("=")[0]
        return [f"{flag}={value}" for value in _values(options.get(flag, ""), "")]
    if before and (placeholder := options.get(before[-1])):
        return _values(placeholder, current)
    if current.startswith("-"):
        return [*options, "--help"]
    if not path:
        return []
    after = pairwise(before[len(path) - 1 :])
    is_first = all(word.startswith("-") or options.get(flag) for flag, word in after)
    usage = text.partition("\n\n")[0]
    if not is_first:
        return _values("SESSION", current) if "[SESSION ...]" in usage else []
    # The usage without its flags: "usage: hames send session TEXT …"
    arguments = re.sub(r"\[-[^]]*\]|--\S+ \S+|[][]", "", usage).split()[2 + len(path) :]
    return _subcommands(path, text) or _values("".join(arguments[:1]).upper(), current)


def _command(words: list[str]) -> tuple[list[str], str]:
    """The command and subcommand that the words start with, and its help."""
    if not (words and words[0] in COMMANDS):
        return [], _help([])
    if words[0] == "export":  # its options depend on the format
        chosen = [word for word in words if word.removeprefix("--format=") in ("chat", "atif")]
        return words[:1], _help(["export", *(["--format", "chat"] if chosen else [])])
    text = _help(words[:1])
    if words[1:2] and words[1] in _subcommands(words[:1], text):
        return words[:2], _help(words[:2])
    return words[:1], text


def _help(path: list[str]) -> str:
    if not path:
        from hames.ui import flags

        return flags.parser().format_help().partition("\ncommands:")[0]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        run_command(path[0], [*path[1:], "--help"])
    return text.getvalue()


def _options(text: str) -> dict[str, str]:
    """Each flag in a help text, with the placeholder of its value if it takes one."""
    options: dict[str, str] = {}
    # "  -m, --model NAME" or "  -m NAME, --model NAME", by the version of Python
    for line in re.findall(r"^  (-\S+(?: \S+)*)", text, re.M):
        spelt = [part.partition(" ") for part in line.split(", ")]
        options |= {flag: spelt[-1][2] for flag, _, _ in spelt}
    return options


def _subcommands(path: list[str], text: str) -> list[str]:
    """Or the choices for a first argument."""
    usage, _, rest = text.partition("\n\n")
    if rest.startswith("commands:"):
        return re.findall(r"^  ([a-z][\w-]*)", rest.partition("\n\n")[0], re.M)
    if "[-h]" not in usage:  # written out, as in "hames mcp list | remove NAME"
        forms = re.findall(rf"hames {' '.join(path)} (.*)", usage)
        return re.findall(r"(?:^|\| )\[?([a-z][a-z-]*)", "\n".join(forms), re.M)
    braces = re.search(r"^  \{([\w,-]+)\}", rest, re.M) if len(path) == 1 else None
    return braces[1].split(",") if braces else re.findall(r"^    ([a-z][\w-]*)\b", rest, re.M)


def _values(placeholder: str, current: str) -> list[str]:
    if placeholder == "SESSION":
        from hames.journal import catalog

        rows = catalog.sessions(Home.find(os.environ), children=False)[:200]
        return [word for row in rows for word in (row.name, row.id) if word]
    if placeholder == "KEY=VALUE":
        name, equals, _ = current.partition("=")
        if equals:
            return [f"{name}={value}" for value in _setting_values(name)]
        return [f"{name}=" for name in Settings.__struct_fields__]
    if placeholder in ("PROVIDER", "PROVIDER/NAME"):
        from hames.models import providers

        known = providers(Settings())
        if placeholder == "PROVIDER":
            return list(known)
        return [f"{name}/{preset.default_model}" for name, preset in known.items()]
    if re.fullmatch(r"\{.*\}|[a-z-]+(\|[a-z-]+)+", placeholder):
        return re.split("[,|]", placeholder.strip("{}"))
    return _setting_values(_SETTINGS.get(placeholder, ""))


def _setting_values(name: str) -> list[str]:
    """Those of a switch, or of a setting with a fixed choice."""

    def of(kind: object) -> list[str]:
        if kind is bool:
            return ["true", "false"]
        if get_origin(kind) is Literal:
            return list(map(str, get_args(kind)))
        return [value for part in get_args(kind) for value in of(part)]

    return of(get_type_hints(Settings).get(name))
