"""Skills that people keep as folders with a SKILL.md. The host only ever reads them as text."""

import ast
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hames.config import Home, UsageError, project_root, write_whole
from hames.harness.entries import Entry, Scope, module_name, slug
from hames.harness.skill_file import front_matter, read_text
from hames.harness.store import Store
from hames.wire.text import one_line

MayShow = Callable[[Path, Path], bool]  # whether a path may be read, as a part of a folder

_TOP = Path("/")
_IN_PROJECT = (".hames/skills", ".agents/skills", ".claude/skills", ".prime/agent/skills")
_MOST_FOLDERS = 2000
_COPY_LIMIT = 100_000_000


@dataclass(frozen=True)
class Skill:
    entry: Entry
    file: Path | None = None  # its SKILL.md; None for a learned one
    module: Path | None = None  # the file that imports its code
    listed: bool = True  # whether the model is told of it; otherwise only the user invokes it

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

    def prompt(self, request: str = "") -> str:
        """The message that a user sends with /NAME."""
        text = self.entry.content
        rest = "" if "$ARGUMENTS" in text else request
        head = f"Use the skill {self.name}."
        if self.file or self.entry.code:
            head += f" `skills.read({self.name!r})` tells where its files and code are."
        return f"{head}\n\n{text.replace('$ARGUMENTS', request)}\n\n{rest}".strip()


def _within(path: Path, bound: Path) -> bool:
    return path.resolve().is_relative_to(bound)


def visible_skills(home: Home, cwd: Path, env: Mapping[str, str]) -> list[Skill]:
    """List the skills of a new session in `cwd`.

    A folder hides a learned skill of the same name.
    """
    learned = [Skill(entry) for entry in Store(home, cwd).state() if entry.kind == "skill"]
    named = {skill.name: skill for skill in (*learned, *discover(home, cwd, env)[0])}
    return [named[name] for name in sorted(named)]


def discover(
    home: Home, cwd: Path, env: Mapping[str, str], may_show: MayShow = _within
) -> tuple[list[Skill], list[str]]:
    """Find the skill folders, nearest first, and say why any was skipped."""
    root = project_root(cwd)
    user = Path(env.get("HOME") or Path.home()).resolve()
    folders = _up_to_root(cwd)
    places: dict[Path, Scope] = {f / name: "project" for f in folders for name in _IN_PROJECT}
    places |= dict.fromkeys([home.config / "skills", *(user / n for n in _IN_PROJECT[1:])], "user")
    skills: dict[str, Skill] = {}
    problems = []
    for place, scope in places.items():
        for file in _skill_files(place):
            try:
                # The user's links may lead anywhere that a cell could read, as dotfiles' do.
                bounds = [root] if scope == "project" else [place.parent.resolve() / "skills", _TOP]
                if not any(may_show(file, b) and may_show(file.parent, b) for b in bounds):
                    where = "out of the project" if scope == "project" else "to a hidden path"
                    raise ValueError(f"a link leads {where}")
                skill = _read_skill(file, scope)
                skills.setdefault(skill.name, skill)
            except (ValueError, OSError, RuntimeError) as error:
                why = error.strerror if isinstance(error, OSError) else error
                problems.append(f"Skipping the skill {file}: {why}.")
    return list(skills.values()), problems


def _read_skill(file: Path, scope: Scope) -> Skill:
    fields, body = front_matter(read_text(file))
    name = slug(fields.get("name", "")) or slug(file.parent.name)
    prose = next((line for line in body.splitlines() if line.strip(" #-")), "").strip("# ")
    if not (description := fields.get("description") or prose):
        raise ValueError("it is empty")
    if not name:
        raise ValueError("it needs a name with letters or digits")
    entry = Entry("skill", name, body, name, scope, description=one_line(description, 1024))
    names = dict.fromkeys([module_name(name), module_name(file.parent.name)])
    shapes = ("src/{}/__init__.py", "{}/__init__.py", "{}.py")
    folder = file.parent.resolve()  # resolved now, so that a later link has no effect
    candidates = (folder / shape.format(each) for each in names for shape in shapes)
    module = next((path for path in candidates if path.is_file()), None)
    hidden = fields.get("disable-model-invocation", "").lower() in ("true", "yes")
    return Skill(entry, folder / file.name, module, listed=not hidden)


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
    """List the project's files that later sessions load, unreviewed, as instructions or skills."""
    rules = (
        path
        for folder in _up_to_root(cwd)
        for path in folder.glob("*.[mM][dD]")
        if path.name.lower() in ("agents.md", "claude.md")
    )
    of_skills = (path for s in _of_project(cwd) for path in (s.file, *code_files(s)) if path)
    return [*rules, *of_skills]


def _of_project(cwd: Path) -> list[Skill]:
    nobody = Home(Path(os.devnull), Path(os.devnull))
    return discover(nobody, cwd, {"HOME": os.devnull})[0]


def _up_to_root(cwd: Path) -> list[Path]:
    root = project_root(cwd)
    return [folder for folder in (cwd, *cwd.parents) if folder.is_relative_to(root)]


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
