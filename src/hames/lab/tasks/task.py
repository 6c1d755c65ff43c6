"""A task, the files that go with it, and a set of tasks with its version."""

import hashlib
import math
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.config import UsageError
from hames.wire.text import encodable, size, user_path

FILES_LIMIT = 1_000_000_000  # of one task, which travels to its worker in one message
OVERLAY = "files/"  # checks under this name are laid over the workspace before grading
# A task's fields that the agent never meets. Any other field makes another trial when it changes.
_LABELS = {"id", "group", "cluster", "public", "owner", "repository"}
_OF_GRADING = {"answer", "grader", "checks", "command", "tolerance", "timeout", "rewarded"}
_OF_GRADING |= {"rubric", "unbounded", "options", "asks_judge"}


class File(Struct, frozen=True, omit_defaults=True):
    """A file's bytes, or its path until a trial needs them. A link's bytes are its target."""

    data: bytes = b""
    path: str = ""
    executable: bool = False
    link: bool = False

    def loaded(self) -> "File":
        return replace(self, data=Path(self.path).read_bytes(), path="") if self.path else self


class Checkout(Struct, frozen=True, omit_defaults=True):
    """The user's folder that a task's workspace stands in for, and what is installed for it."""

    folder: str
    worktree: str = ""  # where the session worked, if not there
    copied: tuple[str, ...] = ()  # paths in the folder that each trial gets a copy of
    readable: tuple[str, ...] = ()  # installed packages, inside the hidden project
    hidden: tuple[str, ...] = ()  # what may hold a later version of the project among them
    venv: str = ""  # its virtual environment, if that lies outside the folder
    imports: tuple[str, ...] = ()  # what such an environment imports from the folder
    version: str = ""  # of what is installed


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    prompt: str
    answer: str = ""
    grader: str = "exact"  # "command", "model", "environment", or a scorer's or benchmark's name
    group: str = ""
    cluster: str = ""  # tasks that share one are not independent
    context: str = ""
    public: str = ""  # the name of the public set that it is from
    files: dict[str, File] = {}  # the workspace at the start
    checks: dict[str, File] = {}  # what only the grader or the environment gets
    command: str = ""
    tolerance: float = 0.0
    timeout: float = 120.0  # of the command
    time_limit: float | None = None  # of the agent, unless the experiment sets max_time
    protect: tuple[str, ...] = ()
    rewarded: bool = False  # the command must write its score to a file
    container_paths: dict[str, str] = {}  # such as /app, and the folder that stands in for it
    repository: str = ""  # where it was cut from, which holds the answer
    environment: str = ""
    options: dict[str, Any] = {}  # the environment's
    rubric: str = ""  # what the judge is to look for
    unbounded: bool = False  # its score is any number from 0 up
    owner: str = ""  # who answers for the task set
    asks_judge: bool = False  # its command has questions for the judge
    checkout: Checkout | None = None  # of a task from a session
    settings: dict[str, Any] = {}  # that session's gates, and what its sandbox had closed

    @property
    def needs_judge(self) -> bool:
        return self.grader == "model" or self.asks_judge

    def allows(self, score: float) -> bool:
        return 0 <= score < math.inf if self.unbounded else 0 <= score <= 1

    @property
    def score_range(self) -> str:
        return "from 0 up" if self.unbounded else "from 0 to 1"

    def loaded(self) -> "Task":
        """Return a copy that needs nothing from this machine's disk."""
        if not (self.files or self.checks):
            return self
        files = {name: file.loaded() for name, file in self.files.items()}
        checks = {name: file.loaded() for name, file in self.checks.items()}
        return replace(self, files=files, checks=checks)

    @property
    def digest(self) -> str:
        return digest(replace(self.loaded(), repository=""))

    def digests(self) -> tuple[str, str]:
        """Return digests of what the agent meets, and of what only grading reads.

        Fields at their defaults are left out, so a new field changes neither.
        """
        stated = msgspec.to_builtins(self.loaded(), builtin_types=(bytes,))
        hidden = set() if self.grader == "environment" else _OF_GRADING
        met = {key: value for key, value in stated.items() if key not in _LABELS | hidden}
        return digest(met), digest({key: stated[key] for key in stated.keys() & hidden})


class TaskSet(Struct, frozen=True):
    tasks: tuple[Task, ...]
    sources: tuple[str, ...]  # as they are shown
    hidden: tuple[str, ...]  # every path that could give an answer away
    digests: dict[str, str]  # by id
    part_of: str = ""  # the version of the set that it was split from
    notes: tuple[str, ...] = ()  # such as what was left out

    @property
    def version(self) -> str:
        """A digest of the tasks' contents, independent of their order and of the file's format."""
        return digest(self.digests)

    @property
    def clusters(self) -> int:
        return len({task.cluster or (task.id,) for task in self.tasks})

    @property
    def owners(self) -> tuple[str, ...]:
        return tuple(sorted({task.owner for task in self.tasks} - {""}))

    def only(self, ids: set[str]) -> "TaskSet":
        tasks = tuple(task for task in self.tasks if task.id in ids)
        digests = {task.id: self.digests[task.id] for task in tasks}
        return replace(self, tasks=tasks, digests=digests, part_of=self.part_of or self.version)


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:16]


def path_text(path: Path) -> str:
    """Return a path as text, for storage and for workers. Raises if it is not UTF-8."""
    if (text := str(path)) != encodable(text):
        raise UsageError(f"The path {text!a} is not UTF-8. Rename it.")
    return text


def typed_path(base: Path, text: str) -> Path:
    """Return the path that a person wrote, from `base`. No path can hold a NUL."""
    return base / user_path(text.replace("\0", ""))


def text_files(texts: Mapping[str, str]) -> dict[str, File]:
    return {name: File(text.encode()) for name, text in texts.items()}


def files_in(folder: Path) -> dict[str, File]:
    """Collect every file beneath `folder`, except git's and Python's own."""
    found = {}
    total = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for name in sorted([*names, *folders]):
            facts = (path := Path(parent, name)).lstat()
            text = path_text(path)
            key = path.relative_to(folder).as_posix()
            if stat.S_ISLNK(facts.st_mode):
                found[key] = File(os.fsencode(os.readlink(path)), link=True)
            elif stat.S_ISREG(facts.st_mode) and name not in (".DS_Store", ".git"):
                found[key] = File(path=text, executable=bool(facts.st_mode & 0o100))
                total += facts.st_size
        if total > FILES_LIMIT:
            raise UsageError(f"{folder} is over the limit of {size(FILES_LIMIT)} for one task.")
    return found
