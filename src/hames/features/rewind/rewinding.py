"""Checkpoints of the workspace, and going back: in the files, in the conversation, or both."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from hames import workspace
from hames.agent import Session
from hames.config import HamesError, UsageError
from hames.features.contracts import FileOwners, files_now
from hames.features.rewind.recording import Recorder
from hames.journal import events as e
from hames.journal import read
from hames.wire.text import encodable, first_few, one_line
from hames.workspace import Reach

Scope = Literal["files", "conversation", "both"]

_NOT_TAKEN = "No checkpoint of the files was taken there: checkpoints were off, or had failed."


class Report(msgspec.Struct):
    """What a rewind did, or would do."""

    changed: list[str] = []
    removed: list[str] = []  # those of `changed` that are gone
    skipped: dict[str, str] = {}  # what differs from the checkpoint and stays, with the reason
    notes: list[str] = []
    refusal: str = ""  # why the files were not rewound at all
    kept: str | None = None  # the folder with all that was replaced or removed
    undo: int = 0  # the checkpoint that undoes it
    diff: str = ""  # of a preview


def checkpoint_soon(root: Session, label: str) -> None:
    """Take a checkpoint while the model thinks. The next cell waits for it."""
    if root.settings.checkpoints and root.settings.sandbox != "read-only":
        taking = _checkpoint(root, one_line(label), root.state.lines - 1, root.state.verdict)
        root.tree.part(Recorder).checkpointing = root.tree.tasks.start(taking)


async def _checkpoint(root: Session, label: str, leaf: int, verdict: e.Verdict | None) -> None:
    async with root.tree.part(Recorder).lock:
        if id := await _take(root, label):
            unchecked = False
            if verdict and verdict.gates and verdict.passed:
                unchecked = not verdict.fingerprint or verdict.fingerprint != await files_now(root)
            root.record(e.Checkpointed(id, leaf, label, unchecked=unchecked))


async def _take(root: Session, label: str) -> str:
    """Take a checkpoint, and return its id. On failure, warn once and return an empty id."""
    if not root.settings.checkpoints:
        return ""
    recorder = root.tree.part(Recorder)
    warned = recorder.warned
    try:
        id = await recorder.take_checkpoint(label)
    except (HamesError, OSError) as error:
        id = ""
        if not warned:
            root.notice(str(error), "warning")
    recorder.warned = not id
    return id


def checkpoints(journal: Path) -> list[e.Checkpointed]:
    """List the checkpoints, oldest first. Users name one by its place in this list, from 1.

    A turn that has no checkpoint of the files is listed too, with an empty id.
    """
    taken, turns = [], {}
    requests: dict[str, e.Received] = {}
    preface = None
    continuations = 0
    for event in read(journal):
        if isinstance(event, e.Checkpointed):
            taken.append(event)
        elif isinstance(event, e.Received) and event.source == "user":
            requests[event.id] = event
        elif isinstance(event, e.Prefaced):
            preface = event.seq
        elif isinstance(event, e.Continued):
            continuations += 1
            turns[event.seq] = f"continuation {continuations}", event.time, event.seq
        elif isinstance(event, e.Delivered) and not requests.keys().isdisjoint(event.ids):
            first, *_ = [requests.pop(id) for id in event.ids if id in requests]
            leaf = event.seq - (2 if preface == event.seq - 1 else 1)
            turns[leaf] = one_line(first.text), event.time, first.seq
            continuations = 0
    leaves = {each.leaf for each in taken if not each.undoes}
    for leaf, (text, time, asked_at) in turns.items():
        if leaves.isdisjoint(range(asked_at, leaf + 1)):  # a hook may record after the checkpoint
            taken.append(e.Checkpointed("", leaf, text, time=time))
    return sorted(taken, key=lambda each: each.leaf)


def numbered(root: Session, taken: list[e.Checkpointed], number: int) -> e.Checkpointed:
    if not 1 <= number <= len(taken):
        raise UsageError(f"There is no checkpoint {number}. `hames rewind {root.id}` lists them.")
    return taken[number - 1]


async def diff(root: Session, number: int, stat: bool) -> str:
    """What anyone has changed in the files since a checkpoint."""
    target = numbered(root, await asyncio.to_thread(checkpoints, root.journal.path), number)
    if not target.id:
        raise HamesError(_NOT_TAKEN)
    return await asyncio.to_thread(root.tree.part(Recorder).store.diff, target.id, stat=stat)


async def preview(root: Session, number: int, reach: Reach) -> Report:
    """What a rewind of the files would do."""
    target = numbered(root, await asyncio.to_thread(checkpoints, root.journal.path), number)
    if obstacle := _obstacle(root, target):
        return Report(refusal=obstacle)
    async with root.tree.part(Recorder).lock:
        past = await _past(root, target)
        try:
            plan, patch = await asyncio.to_thread(
                root.tree.part(Recorder).store.preview, target.id, past, reach
            )
        except workspace.NoCheckpoint as error:
            return Report(refusal=str(error))
    report = _report(plan)
    report.diff = patch
    report.refusal = plan.refusal and _refusal(root, plan)
    return report


async def rewind(root: Session, number: int, scope: Scope, reach: Reach = "own") -> Report:
    """Go back to a checkpoint. Where it has no files, `both` rewinds the conversation alone."""
    recorder = root.tree.part(Recorder)
    async with recorder.lock:  # a cell that starts meanwhile waits for this
        taken = await asyncio.to_thread(checkpoints, root.journal.path)
        target = numbered(root, taken, number)
        report = Report()
        _require_rest(root)
        report.refusal = _obstacle(root, target) if scope != "conversation" else ""
        if scope != "conversation" and not report.refusal:
            past = await _past(root, target)
            report.refusal = await _check(root, target, past, reach)
        if report.refusal and scope == "files":
            raise HamesError(f"Nothing was rewound. {report.refusal}")

        leaf = root.state.lines - 1
        label = f"the rewind to {number}"
        undo = await _take(root, label)
        _require_rest(root)
        if scope != "conversation" and not report.refusal:
            report = await _restore(root, target, past, reach)
            if report.changed and not undo:
                report.notes.append(
                    "No checkpoint could be taken first, so undo cannot restore files."
                )
        left = set(report.skipped.values()) - {"ignored", "unchecked"}
        partial = scope != "both" or bool(report.refusal or left) or target.unchecked
        restored = len(report.changed)
        root.record(
            e.Checkpointed(undo, leaf, label, undoes=True, restored=restored, partial=partial)
        )
        report.undo = len(taken) + 1
    if scope != "files":
        branch(root, target.leaf, _files_news(report) if scope == "both" else "")
    elif report.changed:
        listed = _listed(report.changed)
        root.tell(f"The user put these files back as they were earlier: {listed}", "passive")
    return report


def _obstacle(root: Session, target: e.Checkpointed) -> str:
    if (worktree := root.state.worktree) and worktree.status == "removed":
        return (
            "Its worktree has been removed, and a rewind does not change your own files. "
            f"Read `hames diff {root.id}`: `git apply -R` would take all of that back, with any "
            "edits of yours that it holds. Add --turn N for one turn's."
        )
    return "" if target.id else _NOT_TAKEN


async def _check(root: Session, target: e.Checkpointed, past: workspace.Past, reach: Reach) -> str:
    """Why the files cannot be rewound, if so. Raises where the user has to decide."""
    try:
        plan = await asyncio.to_thread(root.tree.part(Recorder).store.plan, target.id, past, reach)
    except HamesError as error:
        return str(error)
    if plan.refusal:
        raise HamesError(f"Nothing was rewound. {_refusal(root, plan)}")
    return ""


async def _restore(
    root: Session, target: e.Checkpointed, past: workspace.Past, reach: Reach
) -> Report:
    recorder = root.tree.part(Recorder)
    store, tracker = recorder.store, recorder.tracker
    plan, kept = await asyncio.to_thread(store.rewind, target.id, past, reach)
    if plan.refusal:
        raise HamesError(f"Nothing was rewound. {_refusal(root, plan)}")
    with suppress(HamesError, OSError):  # then a later rewind takes this for someone else's work
        await asyncio.to_thread(tracker.note_rewind, store, plan, kept)
    await root.tree.part(FileOwners).after_rewind(plan.files)
    report = _report(plan)
    report.kept = encodable(str(kept)) if kept else None
    if any(each.state.jobs for each in root.tree.loaded):
        report.notes.append(
            f"Background jobs still run, and may write again. `hames stop {root.id}` ends them."
        )
    return report


async def _past(root: Session, target: e.Checkpointed) -> workspace.Past:
    """Record the latest changes, and read from the journal whose they are."""
    recorder = root.tree.part(Recorder)
    recorder.failed = False
    await recorder.look()
    origins, runs = await asyncio.to_thread(_origins_and_runs, root.journal.path, target)
    users = await root.tree.part(FileOwners).before_rewind()
    # The lock file is made with the session, and never written.
    copied = (root.tree.folder.path / "lock").stat().st_ctime > target.time
    return workspace.Past(root.id, origins, recorder.behind, runs, users, copied)


def _origins_and_runs(
    journal: Path, target: e.Checkpointed
) -> tuple[dict[str, float], list[tuple[float, float]]]:
    """The sessions that this one was forked from, and when it was at work since `target`."""
    origins, runs = {}, list[tuple[float, float]]()
    at_work = False
    for event in read(journal):
        if isinstance(event, e.Forked):
            origins[event.origin] = event.time
        if event.seq < target.leaf + target.undoes:
            continue
        if isinstance(event, e.Opened | e.Forked):
            at_work = False
        elif at_work:
            runs[-1] = runs[-1][0], event.time
            at_work = not isinstance(event, e.Ended | e.Branched | e.Closed)
        elif isinstance(event, e.Delivered | e.Checkpointed | e.CellStarted | e.Replied):
            at_work = not isinstance(event, e.Checkpointed) or event.undoes or not runs
            runs.append((event.time, event.time))
    return origins, runs


def _report(plan: workspace.Plan) -> Report:
    gone = plan.clones | {path for path, (_, goal) in plan.changes.items() if goal is None}
    return Report(
        changed=[encodable(path) for path in plan.files],
        removed=[encodable(path) for path in plan.files if path in gone],
        skipped={encodable(path): plan.skipped[path] for path in sorted(plan.skipped)},
        notes=[encodable(note) for note in plan.notes],
    )


def _refusal(root: Session, plan: workspace.Plan) -> str:
    return encodable(
        f"{plan.refusal} `hames rewind {root.id} NUMBER` with --force, or /rewind force, undoes "
        "this session's changes in the files as they are now, and leaves HEAD there. With "
        "--conversation, or c in the chat's list, it changes no file."
    )


def _files_news(report: Report) -> str:
    if report.refusal:
        return ""
    if report.skipped:
        return f"The files were put back to that point, except for {_listed(report.skipped)}."
    return "The files were put back to that point."


def _listed(paths: Iterable[str]) -> str:
    return one_line(", ".join(paths), 1000)


def branch(session: Session, leaf: int, files: str = "") -> None:
    """Go on from an earlier line of the journal. `files` tells the model what became of them."""
    _require_rest(session)
    if not 0 <= leaf < session.state.lines:
        raise UsageError(f"The journal has no line {leaf}.")
    session.record(e.Branched(leaf))
    if session.state.cells:
        session.tell(
            "The user has moved the conversation to this point from another. The kernel was not "
            "moved: it is as the last cell left it, which you may not see above. "
            + (files or "So are the files."),
            "passive",
        )


def _require_rest(session: Session) -> None:
    if session.runner.task:
        raise UsageError(f"{session.name} is at work. Interrupt or stop it first.")
    if busy := [each.name for each in session.subtree() if each.runner.task]:
        raise UsageError(
            f"Sub-agents are at work: {first_few(busy, 5)}. Wait, or end them with /stop or "
            f"`hames stop {session.id}`."
        )
