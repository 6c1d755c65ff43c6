"""`!` and the magics that differ from IPython's: the project's shell, and safe installs."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from types import ModuleType
from typing import Any

from IPython.core.error import UsageError

from hames.guest import packages
from hames.guest.api.jobs import Job, start, to_background
from hames.guest.environment import pip_command, uv_has_an_index
from hames.guest.link import HostError, link
from hames.wire.packages import USUAL

_FIELD = re.compile(
    r"""
    \{\{ | \}\} | \$\$ | \\\$
    | (?<!\$) \{ (?P<expression> [^{}]+ ) \}
    | \$ (?P<brace>\{)? (?P<name> [^\W\d]\w* (?:\.\w+)* ) (?(brace)\})
    """,
    re.VERBOSE,
)
_SHELL_VARIABLE = re.compile(
    r"""
    \bfor\s+(\w+)
    | \bread\s+([-\w ]+)
    | (?: ^ | [;&|(] | \b(?:do|then|export)\b ) \s* (\w+)= (?! "?\$\{?\3\b )
    """,
    re.VERBOSE,
)
_IN_SINGLE_QUOTES = re.compile(r"""(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*'[^']*""")
_HEREDOC = re.compile(r"""(?:[^'"(<\n]|'[^']*'|"[^"]*"|<(?!<))*<<(?!<).*$""")
_left_folder: list[str] = []


def expand(command: str, names: dict[str, Any]) -> str:
    """Fill in `{expression}` and `$name`, and leave what belongs to the shell, awk or a regex.

    IPython evaluates whatever parses, so `[0-9]{3}` becomes `[0-9]3` and a shell loop's `$f`
    becomes an old Python `f`; and if one field fails, it fills in none.
    """
    own = {name for found in _SHELL_VARIABLE.findall(command) for name in " ".join(found).split()}

    def fill(field: re.Match[str]) -> str:
        if field["expression"]:
            return _evaluated(field["expression"], names, field[0])
        name, dot, rest = (field["name"] or "").partition(".")
        is_quoted = _IN_SINGLE_QUOTES.fullmatch(command, 0, field.start())
        if name not in names or name in own or is_quoted:
            return field[0]
        as_suffix = _evaluated(name, names, f"${name}") + dot + rest  # $stem.txt
        return _evaluated(field["name"], names, as_suffix)

    filled = [(field, fill(field)) for field in _FIELD.finditer(command)]
    # As in an f-string, but only among fields: alone, {{.Name}} is a Go template.
    is_template = any(field["expression"] and text != field[0] for field, text in filled)
    single = {"{{": "{", "}}": "}"} if is_template else {}
    texts = (single.get(field[0], text) for field, text in filled)
    return _FIELD.sub(lambda _: next(texts), command)


def _evaluated(code: str, names: dict[str, Any], otherwise: str) -> str:
    with contextlib.suppress(Exception):
        compiled = compile(code.strip(), "<field>", "eval")
        if not compiled.co_names or compiled.co_names[0] in ("print", "exit"):  # [0-9]{3}, awk
            return otherwise
        value = eval(compiled, names)
        is_bash_list = isinstance(value, tuple) and "," in code  # {a,b}.txt
        if not (is_bash_list or callable(value) or isinstance(value, ModuleType)):
            return str(value)
    return otherwise


def run_line(command: str) -> None:
    if _HEREDOC.match(command):  # it would empty its file, and its text would run as Python
        raise UsageError("`!` takes one line, so this did not run. Use %%bash for a heredoc.")
    _run_visibly(command)


def _run_visibly(command: str, env: dict[str, str] | None = None) -> None:
    sys.stdout.flush()
    if code := start(command, echo=True, env=env).exit_code:
        print(f"[exit code {code}]")


def _bash(line: str, cell: str) -> Job | None:
    """Run the cell in bash, like `await bash(...)`.

    --bg makes it a job, `-s a b` sets $1 and $2, and options such as -e are those of `set`.
    """
    given = shlex.split(line, comments=True)
    words = [word for word in given if word not in ("--bg", "--no-raise-error", "-l")]
    if words[:1] == ["-s"]:
        words = ["--", *words[2 if words[1:2] == ["--"] else 1 :]]
    elif words and not re.fullmatch(r"-[a-zA-Z]+", words[0]):
        raise UsageError(
            f"%%bash does not take {words[0]}, so nothing ran. Commands go below its line. "
            "To keep their output, use r = await bash(...)."
        )
    if words:
        cell = f"set {shlex.join(words)}; {cell}"
    if "--bg" in given:
        return to_background(start(cell, background=True))
    _run_visibly(cell)
    return None


def _cd(line: str) -> None:
    """%cd FOLDER, or %cd - to go back. If it fails, the rest of the cell does not run."""
    folder = line.removeprefix("-q ").strip().strip("'\"").replace("\\ ", " ") or "~"
    if folder == "-":
        folder = _left_folder[0] if _left_folder else link.setup.cwd
    here = []
    with contextlib.suppress(OSError):  # it may have been deleted
        here.append(os.getcwd())
    os.chdir(os.path.expanduser(folder))
    _left_folder[:] = here
    print(os.getcwd())


def _pip(line: str) -> None:
    """%pip install NAME is for this kernel and its children; not for hames or the project."""
    words = shlex.split(line, comments=True)
    if words[:1] != ["install"]:
        raise UsageError(
            "%pip only installs, and only for this kernel. For the project's own packages, "
            'use await bash("pip ...").'
        )
    if _from_the_store([word for word in words[1:] if word not in ("-q", "--quiet")]):
        print("[Ready to import.]")
        return
    folder = packages.own_folder()
    target = ["install", "--quiet", "--upgrade", "--target", folder, *words[1:]]
    _run_visibly(shlex.join(_installer(target)), {"PIP_ROOT_USER_ACTION": "ignore"})
    sys.path_importer_cache.pop(folder, None)
    print("[%pip installs for this kernel and its children, not for shell commands.]")


def _from_the_store(names: list[str]) -> bool:
    """Take common packages from the shared store, if given with no version or option."""
    modules = {name: module for module, name in reversed(USUAL.items())}
    if not (names and link.setup.package_store and {*map(str.lower, names)} <= modules.keys()):
        return False
    try:
        for name in names:
            packages.provide(modules[name.lower()])
    except HostError:  # the session's own pip may have other settings, and shows more
        return False
    return True


def _installer(arguments: list[str]) -> list[str]:
    pip = pip_command()
    uv = shutil.which("uv")
    if uv and (not (pip and "-m" in pip) or uv_has_an_index(os.environ)):
        return [uv, "pip", *arguments, "--python", sys.executable]
    if pip:
        return [*pip, *arguments]
    raise UsageError("Neither pip nor uv is at hand. Run code with the project's Python instead.")


def _matplotlib(line: str) -> None:
    """Does nothing: plt.show() shows you a figure as it is."""


def _uv(line: str) -> None:
    _pip(line.strip().removeprefix("pip"))


def _conda(line: str) -> None:
    raise UsageError("Use %pip install for this kernel, or await bash(...) for the project.")


CELL_MAGICS = {"bash": _bash, "sh": _bash}
LINE_MAGICS = {
    "cd": _cd,
    "pip": _pip,
    "uv": _uv,
    "conda": _conda,
    "mamba": _conda,
    "matplotlib": _matplotlib,
}
