"""The folder of a task that was made from a past session.

session.json    a `SessionTask`
workspace/      the files at the start
context.txt     the piped input and @files, if there were any
solution/       the files that the session changed, if it passed
"""

import shlex
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hames.config import Settings, UsageError, check, write_whole
from hames.lab.tasks.task import OVERLAY, Checkout, Task, files_in

VERSION = 1
RECORD, WORKSPACE, CONTEXT, SOLUTION = "session.json", "workspace", "context.txt", "solution"
# The session's settings that its task keeps.
OF_THE_GATES = ("gates", "protect", "may_change", "evidence", "held_out", "gate_timeout")
OF_THE_SANDBOX = ("deny_read", "network", "allow_hosts", "allow_ports")


class SessionTask(Struct, kw_only=True):
    version: int = VERSION
    project: str
    session: str
    prompt: str
    settings: dict[str, Any]
    checkout: Checkout
    passed: bool
    tests: list[str]  # the files that are put back before grading
    changed: list[str] = []  # by the solution. One that `solution/` lacks is deleted
    withheld: list[str] = []  # files that were left out, as they hold secrets
    request: str  # a digest of the user's words and input
    start: str  # a digest of the files and the gates
    cluster: str = ""

    def write(self, folder: Path) -> None:
        write_whole(folder / RECORD, msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def read_record(folder: Path) -> SessionTask:
    path = folder / RECORD
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if stored.get("version", 0) > VERSION:
            raise UsageError(f"{path} has format version {stored['version']}. Upgrade hames.")
        return msgspec.convert(stored, SessionTask)
    except (OSError, TypeError, msgspec.DecodeError) as error:
        raise UsageError(
            f"{path} cannot be read: {error}. Remove its folder, and run "
            "`hames lab tasks from-sessions` again."
        ) from None


def session_task(folder: Path) -> Task:
    record = read_record(folder)
    kept = {k: v for k, v in record.settings.items() if k in (*OF_THE_GATES, *OF_THE_SANDBOX)}
    settings = msgspec.convert(check(kept, str(folder / RECORD)), Settings)
    files = files_in(folder / WORKSPACE)
    context = folder / CONTEXT
    return Task(
        id=folder.name,
        prompt=record.prompt,
        grader="command",
        cluster=record.cluster,
        context=context.read_bytes().decode() if context.exists() else "",
        files=files,
        checks={OVERLAY + name: files[name] for name in record.tests if name in files},
        command='reward="$HAMES_REWARD"; unset HAMES_REWARD\n'
        f'{all_of(settings.gates)}\necho $(($? == 0)) > "$reward"',
        rewarded=True,
        timeout=settings.gate_timeout * len(settings.gates),
        repository=record.project,
        checkout=record.checkout,
        settings=kept,
    )


def all_of(gates: tuple[str, ...]) -> str:
    return " && ".join(shlex.join(["bash", "-c", gate]) for gate in gates)
