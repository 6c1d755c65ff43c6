"""Bring a project's task set up to date with its sessions."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hames.config import HamesError, UsageError, project_root, write_whole
from hames.harness.entries import slug
from hames.journal import Folder, catalog
from hames.lab.grader import Grader
from hames.lab.ledger import locked
from hames.lab.sessions.checking import GatesFail, PassesAtTheStart, check_task
from hames.lab.sessions.files import LeftOut
from hames.lab.sessions.installed import checkout_of
from hames.lab.sessions.repeats import clusters_of
from hames.lab.sessions.requests import Request, requests_of
from hames.lab.sessions.writing import TaskWriter, kept_settings, settings_of
from hames.lab.tasks import digest
from hames.lab.tasks.from_session import RECORD, SessionTask, read_record
from hames.lab.tasks.task import Checkout
from hames.lab.trials.folders import remove
from hames.lab.user import User
from hames.sandbox import find_repository
from hames.wire.text import first_few, one_line

VERSION = 1
_INDEX, _DRAFT = ".checked.json", ".draft"
_ID = re.compile(r"[0-9a-f]+-\d+")


class _Check(Struct):
    """A lasting result of checking a request: it makes a task, or its gates pass at the start."""

    work: str  # a digest of what the journal says
    setting: str  # a digest of all else that the result depends on
    valid: bool


class _Index(Struct):
    version: int
    project: str
    checks: dict[str, _Check]


@dataclass
class SessionSet:
    folder: Path
    tasks: dict[str, SessionTask] = field(default_factory=dict)  # newest first
    skipped: dict[str, str] = field(default_factory=dict)  # why, by the request's or session's id


def usual_folder(user: User) -> Path:
    name = f"{slug(user.cwd.name)[:40]}-{hashlib.sha256(bytes(user.cwd)).hexdigest()[:12]}"
    return user.home.data / "lab" / "sessions" / name


def project_requests(user: User) -> tuple[list[Request], dict[str, str]]:
    """Return the project's requests, newest first, and why some journals cannot be read."""
    repository = find_repository(user.cwd)
    tops = {user.cwd, *(repository.working_trees() if repository else ())}
    requests, unreadable = [], {}
    for row in catalog.sessions(user.home, children=False):
        if row.cwd and project_root(Path(row.cwd)) in tops:
            try:
                requests += requests_of(Folder.of(user.home, row.root))
            except HamesError as error:
                unreadable[row.root] = str(error)
    return sorted(requests, key=lambda each: -each.began), unreadable


@dataclass
class Builder:
    user: User  # at the top of the project
    folder: Path
    settings: Mapping[str, Any]  # of the sandbox in which gates are checked
    limit: int
    copy: Sequence[Path] = ()
    say: Callable[[str], None] = lambda _: None
    _checkouts: dict[Path, tuple[Checkout, list[str]]] = field(default_factory=dict)

    async def refresh(self, requests: Sequence[Request]) -> SessionSet:
        """Make the tasks that are missing, and remove those that no longer hold."""
        made = SessionSet(self.folder)
        with self._locked() as index:
            grader = Grader(self.user, self.settings)
            try:
                for request in requests:
                    try:
                        self._require_usable(request, len(made.tasks))
                        made.tasks[request.id] = await self._task(request, index, grader)
                    except (HamesError, OSError) as error:
                        made.skipped[request.id] = str(error)
            finally:
                await grader.aclose()
                write_whole(self.folder / _INDEX, msgspec.json.encode(index))
            for id, cluster in clusters_of(made.tasks).items():
                if made.tasks[id].cluster != cluster:
                    made.tasks[id].cluster = cluster
                    made.tasks[id].write(self.folder / id)
            for path in self.folder.glob(f"*/{RECORD}"):
                if _ID.fullmatch(path.parent.name) and path.parent.name not in made.tasks:
                    remove(path.parent)
        return made

    def _require_usable(self, request: Request, count: int) -> None:
        if not request.gates:
            raise LeftOut("it had no gate")
        if request.ended == math.inf:
            raise LeftOut("it has not ended")
        if "[redacted" in "".join(request.gates):
            raise LeftOut("its gate holds a secret, which journals do not keep")
        if not request.cwd.is_dir():
            raise LeftOut(f"its folder {request.cwd} is gone")
        if count >= self.limit:
            raise LeftOut(f"{self.limit} newer tasks are the --limit")

    async def _task(self, request: Request, index: _Index, grader: Grader) -> SessionTask:
        settings = settings_of(request, self.user)
        checkout = self._checkout(request)
        folder = self.folder / request.id
        work = digest([request.ended, kept_settings(settings)])
        setting = digest([checkout, self.settings.get("sandbox")])
        known = index.checks.get(request.id)
        stored = None
        if known and known.work == work and known.valid:
            with suppress(UsageError):
                stored = read_record(folder)
        if known and (known.work, known.setting) == (work, setting):
            if not known.valid:
                raise PassesAtTheStart
            if stored and stored.checkout == checkout:
                return stored
        self.say(f"Checking {request.id}: {one_line(request.text, 50)}")
        writer = TaskWriter(request, self.user, settings, checkout, self.folder / _DRAFT)
        try:
            if stored:  # its checkpoint may be gone by now
                record = replace(stored, checkout=checkout)
                index.checks[request.id] = _Check(work, "", valid=True)
                record.write(folder)
                await check_task(grader, folder)
            else:
                record = await self._first_valid(writer, grader)
                remove(folder)
                writer.folder.rename(folder)
        except PassesAtTheStart:
            index.checks[request.id] = _Check(work, setting, valid=False)
            raise
        except GatesFail as error:
            raise LeftOut(f"{error}{self._what_it_lacks(writer)}") from None
        finally:
            remove(writer.folder)
        index.checks[request.id] = _Check(work, setting, valid=True)
        return record

    async def _first_valid(self, writer: TaskWriter, grader: Grader) -> SessionTask:
        failure = LeftOut("its end state was not recorded")
        remove(writer.folder)
        with closing(writer.drafts()) as drafts:
            for record in drafts:
                record.write(writer.folder)
                try:
                    await check_task(grader, writer.folder)
                except GatesFail as error:
                    failure = error
                else:
                    return record
        raise failure

    def _what_it_lacks(self, writer: TaskWriter) -> str:
        ignored = self._checkouts[writer.request.cwd][1]
        lacking = [*dict.fromkeys([*writer.lacking, *ignored])]
        return f". Trials lack {first_few(lacking, 5)}; see --copy" if lacking else ""

    def _checkout(self, request: Request) -> Checkout:
        if request.cwd not in self._checkouts:
            self._checkouts[request.cwd] = checkout_of(request.cwd, self.user.env, self.copy)
        worktree = "" if request.workspace == request.cwd else str(request.workspace)
        return replace(self._checkouts[request.cwd][0], worktree=worktree)

    @contextmanager
    def _locked(self) -> Iterator[_Index]:
        path = self.folder / _INDEX
        is_taken = os.listdir(self.folder) if self.folder.is_dir() else self.folder.exists()
        if is_taken and not path.exists():
            raise UsageError(f"{self.folder} holds other files. Name a new or empty folder.")
        if_taken = f"Another command is making tasks in {self.folder}. Wait for it."
        with locked(self.folder, if_taken):
            index = _Index(VERSION, str(self.user.cwd), {})
            with suppress(OSError, msgspec.DecodeError):  # then every request is checked again
                index = msgspec.json.decode(path.read_bytes(), type=_Index)
            if index.version > VERSION:
                raise UsageError(f"{path} has format version {index.version}. Upgrade hames.")
            if index.project != str(self.user.cwd):
                raise UsageError(f"{self.folder} has the tasks of {index.project}. Name another.")
            write_whole(path, msgspec.json.encode(index))
            yield index
