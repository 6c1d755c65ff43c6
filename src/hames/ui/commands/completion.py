"""`hames completion`: scripts for bash, zsh and fish, which ask hames itself what may come next.

Flags and subcommands are read from each command's own --help, so they cannot go stale.
"""

import contextlib
import io
import os
import re
from typing import get_args

from hames.config import HamesError, Home, Settings, Thinking
from hames.ui.cli import COMMANDS, run_command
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
_VALUES = {"LEVEL": get_args(Thinking), "MODE": ("workspace", "read-only", "strict", "off")}


def completion(argv: list[str]) -> int:
    if argv[:1] == ["--next"]:
        *before, current = argv[1:] or [""]
        try:
            found = [word for word in _candidates(before, current) if word.startswith(current)]
        except (HamesError, OSError):
            return 1
        found = [word for word in dict.fromkeys(found) if word.isprintable()]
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


def _candidates(before: list[str], current: str) -> list[str]:
    if not before and not current.startswith("-"):
        return list(COMMANDS)
    path = before[:1] if before and before[0] in COMMANDS else []
    text = _help(path)
    if path and before[1:2] and before[1] in _choices(text):
        text = _help(before[:2])
    # "  -m, --model NAME" or "  -m NAME, --model NAME", by the version of Python
    options: dict[str, str] = {}
    for line in re.findall(r"^  (-\S+(?: \S+)*)", text, re.M):
        spelt = [part.partition(" ") for part in line.split(", ")]
        options |= {flag: spelt[-1][2] for flag, _, _ in spelt}
    if before and (value := options.get(before[-1])):
        return _values(value)
    if current.startswith("-"):
        return [*options, "--help"]
    if not path:
        return []
    named = re.search(r"^  \[?session\b", text, re.M | re.I)
    return (_choices(text) if len(before) == 1 else []) or (_values("SESSION") if named else [])


def _help(path: list[str]) -> str:
    if not path:
        from hames.ui import flags

        return flags.parser().format_help().partition("\ncommands:")[0]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        run_command(path[0], [*path[1:], "--help"])
    return text.getvalue()


def _choices(text: str) -> list[str]:
    """Subcommands, or the values of a first argument."""
    section = text.partition("\n\n")[2]
    if section.startswith("commands:"):
        return re.findall(r"^  ([a-z][\w-]*)", section.partition("\n\n")[0], re.M)
    braces = re.search(r"^  \{([\w,-]+)\}", section, re.M)
    return braces[1].split(",") if braces else re.findall(r"^    ([a-z][\w-]*)\b", section, re.M)


def _values(placeholder: str) -> list[str]:
    if placeholder == "SESSION":
        from hames.journal import catalog

        rows = catalog.sessions(Home.find(os.environ), children=False)[:200]
        return [word for row in rows for word in (row.name, row.id) if word]
    if placeholder == "KEY=VALUE":
        return [f"{name}=" for name in Settings.__struct_fields__]
    if placeholder == "PROVIDER/NAME":
        from hames.models import providers

        known = providers(Settings()).items()
        return [f"{name}/{preset.default_model}" for name, preset in known]
    if re.fullmatch(r"\{.*\}|[a-z-]+(\|[a-z-]+)+", placeholder):
        return re.split("[,|]", placeholder.strip("{}"))
    return list(_VALUES.get(placeholder, ()))
