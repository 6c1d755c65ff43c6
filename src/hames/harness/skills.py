"""Skills that people keep as folders with a SKILL.md. The host only ever reads them as text."""

import ast
import contextlib
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from hames.config import Home, UsageError, write_whole
from hames.harness.arguments import fill, shell_note
from hames.harness.entries import Entry, Scope, module_name, slug
from hames.harness.places import Places
from hames.harness.skill_file import front_matter, items_of, read_text
from hames.harness.store import Store
from hames.wire.text import one_line

_IN_PROJECT = [f".{name}/skills" for name in ("hames", "agents", "claude", "prime/agent", "codex")]
# How a skill's text may name the folder that holds its own.
_PLACE = (
    r"(?<![\w./~$-])(?:(?:~/|\$HOME/|\$\{HOME\}/|\./)?"
    r"\.(?:hames|config/hames|agents|claude|codex|prime/agent)|\$CODEX_HOME|\$\{CODEX_HOME\})/skills/"
)
_MOST_FOLDERS = 2000
_COPY_LIMIT = 100_000_000


class Skill(Struct, frozen=True):
    entry: Entry
    file: Path | None = None  # its SKILL.md; None for a learned one
    module: Path | None = None  # the file that imports its code
    listed: bool = True  # whether the model is told of it; otherwise only the user invokes it
    fields: Mapping[str, str] = {}  # its front matter

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def description(self) -> str:
        return self.entry.description or one_line(self.entry.content, 200)

    @property
    def packaged(self) -> bool:
        """Whether it is laid out like Prime Agent's skills, which are always awaited."""
        return bool(self.file and self.module and (self.file.parent / "pyproject.toml").exists())

    @property
    def has_code(self) -> bool:
        return bool(self.module or self.entry.code)

    @property
    def usage(self) -> str:
        """An example call, derived from the source text.

        It is qualified, as a builtin could hide it.
        """
        if not self.has_code:
            return ""
        name = self.entry.module
        path = f"skills[{name!r}]" if name in ("list", "read") else f"skills.{name}"
        if not (main := self._main()):
            return f"help({path})"
        waits = "await " if self.packaged or isinstance(main, ast.AsyncFunctionDef) else ""
        return f"{waits}{path}({one_line(ast.unparse(main.args), 200)})"

    def _main(self) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        if self.module and os.path.realpath(self.module) != str(self.module):
            return None  # the kernel may follow a link; the host does not
        with contextlib.suppress(OSError, ValueError, SyntaxError, RecursionError, MemoryError):
            body = ast.parse(read_text(self.module) if self.module else self.entry.code).body
            defined = (n for n in body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
            named = {function.name: function for function in defined}
            assigned = (ast.unparse(node) for node in body if isinstance(node, ast.Assign))
            alias = next((line[6:] for line in assigned if line.startswith("run = ")), "")
            return named.get("run") or named.get(alias) or named.get(self.entry.module)
        return None

    def instructions(self, folder: Path | None = None) -> str:
        """Its description and text, for a kernel that has its files in `folder`."""
        about, text = self.entry.description, self._located(folder)
        parts = ["" if text.startswith(about) else about, text, shell_note(text)]
        return "\n\n".join(filter(None, parts))

    def prompt(self, request: str = "") -> str:
        """The message that a user sends with /NAME."""
        head = f"Use the skill {self.name}."
        if self.file or self.entry.code:
            head += f" `skills.read({self.name!r})` tells where its files and code are."
        names = items_of(self.fields.get("arguments", ""))
        # Unless it says that it takes arguments, a $1 is more likely a script's.
        numbered = bool(names or self.fields.get("argument-hint"))
        text = self._located(self.file and self.file.parent)
        return f"{head}\n\n{fill(text, request, names, numbered=numbered)}".strip()

    def _located(self, folder: Path | None) -> str:
        """Its text, with `folder` wherever it names its own folder.

        It may have been written for another place, or be a copy now.
        """
        if not (self.file and folder):
            return self.entry.content
        own = self.file.parent
        spellings = [r"\$\{CLAUDE_SKILL_DIR\}", r"\$CLAUDE_SKILL_DIR", r"\{baseDir\}"]
        spellings += [re.escape(str(own)), _PLACE + re.escape(own.name)]
        pattern = rf"(?:{'|'.join(spellings)})(?![\w-]|\.\w)"
        return re.sub(pattern, lambda _: str(folder), self.entry.content)


def visible_skills(home: Home, cwd: Path, env: Mapping[str, str]) -> list[Skill]:
    """List the skills of a new session in `cwd`."""
    return all_skills(Places(home, cwd, env))


def all_skills(places: Places) -> list[Skill]:
    """List learned skills and skill folders. A folder hides a learned skill of the same name."""
    entries = Store(places.home, places.project).state()
    learned = [Skill(entry) for entry in entries if entry.kind == "skill"]
    named = {skill.name: skill for skill in (*learned, *find_skills(places))}
    return [named[name] for name in sorted(named)]


def discover(home: Home, cwd: Path, env: Mapping[str, str]) -> tuple[list[Skill], list[str]]:
    places = Places(home, cwd, env)
    return find_skills(places), places.problems


def find_skills(places: Places) -> list[Skill]:
    """Find the skill folders. The nearest wins a name."""
    others = (places.user / ".agents", places.claude, places.user / ".prime/agent", places.codex)
    folders = places.in_project(*_IN_PROJECT)
    folders[places.home.config / "skills"] = "user"
    folders |= places.of_other_agents(*(each / "skills" for each in others))
    skills: dict[str, Skill] = {}
    for place, scope in folders.items():
        for file in _skill_files(place):
            with places.skipping(f"the skill {file}"):
                folder = Path(os.path.realpath(file.parent))  # so that a later link has no effect
                if scope == "project" or place.parent.resolve() / "skills" not in folder.parents:
                    places.check(file.parent, scope)  # a kernel may be given a copy of it
                skill = _read_skill(places.read(file, scope), file, folder, scope)
                places.note_hidden(file, skills.setdefault(skill.name, skill).file or file)
                places.note_ignored(
                    file, skill.fields, "allowed-tools", "model", "context", "hooks"
                )
    return list(skills.values())


def _read_skill(text: str, file: Path, folder: Path, scope: Scope) -> Skill:
    fields, body = front_matter(text)
    name = slug(fields.get("name", "")) or slug(file.parent.name)
    prose = next((line for line in body.splitlines() if line.strip(" #-")), "").strip("# ")
    if not (description := fields.get("description") or prose):
        raise ValueError("it is empty")
    if not name:
        raise ValueError("it needs a name with letters or digits")
    description += f" {fields.get('when-to-use', '')}"
    entry = Entry("skill", name, body, name, scope, description=one_line(description, 1024))
    names = dict.fromkeys([module_name(name), module_name(file.parent.name)])
    shapes = ("src/{}/__init__.py", "{}/__init__.py", "{}.py")
    candidates = (folder / shape.format(each) for each in names for shape in shapes)
    module = next((path for path in candidates if path.is_file()), None)
    hidden = fields.get("disable-model-invocation", "").lower() in ("true", "yes")
    return Skill(entry, folder / file.name, module, listed=not hidden, fields=fields)


def code_files(skill: Skill) -> list[Path]:
    """The Python files that importing a skill folder's module may run."""
    if not skill.module:
        return []
    if skill.module.name != "__init__.py":
        return [skill.module]
    return sorted(path for path in skill.module.parent.rglob("*.py") if path.is_file())


def trustable(cwd: Path) -> list[Path]:
    """List the code files of the project's skills, which need trust to run without a sandbox."""
    return [file for skill in _of_project(cwd) for file in code_files(skill)]


def steering_files(cwd: Path) -> list[Path]:
    """List the files of the project's skills that later sessions load, unreviewed."""
    return [path for s in _of_project(cwd) for path in (s.file, *code_files(s)) if path]


def _of_project(cwd: Path) -> list[Skill]:
    nobody = Home(Path(os.devnull), Path(os.devnull))
    return discover(nobody, cwd, {"HOME": os.devnull})[0]


def write_module(entry: Entry, under: Path) -> Path:
    """Write a learned skill's code to a file whose path depends on the code."""
    path = under / _digest(entry.code.encode()) / f"{entry.module}.py"
    if not path.exists():
        write_whole(path, entry.code.encode())
    return path


def copy_skill(folder: Path, under: Path) -> Path:
    """Copy a skill for a kernel that cannot read its folder, without links that lead outside it."""
    files = {}
    room = _COPY_LIMIT
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if path.is_file() and path.resolve().is_relative_to(folder):
                stat = path.stat()
                files[path] = stat.st_mtime_ns
                if (room := room - stat.st_size - 4096) < 0:
                    raise UsageError(f"The skill {folder} is over the limit of 100 MB.")
    copy = under / _digest(repr(files).encode()) / folder.name
    for path in files:
        if not (target := copy / path.relative_to(folder)).exists():
            write_whole(target, path.read_bytes())
            target.chmod(path.stat().st_mode & 0o700 | 0o400)
    return copy


def copy_of(folder: Path, under: Path) -> Path | None:
    """The latest copy that `copy_skill` made of a folder."""
    copies = (each / folder.name for each in under.glob("*"))
    return max(filter(os.path.isdir, copies), key=os.path.getmtime, default=None)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _skill_files(place: Path) -> Iterator[Path]:
    """Find SKILL.md files. Skills may be grouped in folders, but not nested in each other."""
    todo = [(place, 0)]
    left = _MOST_FOLDERS
    while todo and (left := left - 1):
        folder, depth = todo.pop()
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        if depth and (own := next((name for name in names if name.lower() == "skill.md"), None)):
            yield folder / own
        elif depth < 3:
            kept = (name for name in reversed(names) if name[0] != "." and name != "node_modules")
            todo += [(folder / name, depth + 1) for name in kept]
