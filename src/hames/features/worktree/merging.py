"""Bring a session's worktree back into the user's files: all of it, or on a conflict none."""

import shlex
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hames import workspace
from hames.agent import Hames, Session, recover
from hames.agent.hooks import Delivery
from hames.agent.operations import Trait
from hames.config import HamesError, UsageError
from hames.features.worktree.children import unmerged_children
from hames.features.worktree.lifetime import Place
from hames.journal import events as e
from hames.journal import new_id
from hames.wire.text import counted, encodable, first_few
from hames.workspace.folder import SafeFolder
from hames.workspace.snapshot import changed_at

_USAGE = "[resolve|keep PATH…|take PATH…]"


class Merged(Struct, frozen=True):
    """How a merge went. Paths start at the repository's top. With `conflicts`, nothing changed."""

    text: str  # all of it in words, with how to go on
    changed: list[str] = []
    conflicts: list[str] = []
    kept: str = ""  # the folder with the versions that the merge replaced or left out


def setup(hames: Hames) -> None:
    hames.operations.add("merge", Trait.STARTS_HOST | Trait.DURABLE)(_merge)
    hames.command(_command, "merge", _USAGE)
    hames.before_delivery.insert(0, _catch_up)  # before a checkpoint is taken


async def _catch_up(root: Session, delivery: Delivery) -> None:
    """A merged worktree that is still open gets the user's later changes with the next request."""
    worktree = root.state.worktree
    if root.parent or root.state.active or not (worktree and worktree.status == "merged"):
        return
    refresh = partial(workspace.refresh_worktree, root.tree.part(Place).path)
    try:
        changed = await root.tree.tasks.in_thread(refresh)
    except HamesError as error:
        root.notice(f"The worktree lacks your later changes. {error}", "warning")
        return
    if changed:
        note = f"Your folder now has the user's later changes to {first_few(changed, 20)}."
        delivery.ids.append(root.tell(note, "passive"))


async def _command(session: Session, text: str) -> str:
    """Bring this session's worktree into your files"""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{error}. Write /merge {_USAGE}") from None
    if words in ([], ["resolve"]):
        return (await _merge(session, resolve=bool(words))).text
    chosen: dict[str, list[str]] = {"keep": [], "take": []}
    if words[0] not in chosen:
        raise UsageError(f"Write /merge {_USAGE}")
    for word in words:
        if word in chosen:
            paths = chosen[word]
        else:
            paths.append(word)
    return (await _merge(session, chosen["keep"], chosen["take"])).text


async def _merge(
    session: Session,
    keep: list[str] | None = None,
    take: list[str] | None = None,
    resolve: bool = False,
) -> Merged:
    """At `keep` the user's file stays, and at `take` the session's replaces it.

    With `resolve`, the agent is set to work on any conflicts.
    """
    tree, root = session.tree, session.tree.root
    resting = [
        (each.id, each.name, each.parent.id)
        for each in tree.sessions.values()
        if each.parent and not each.runner.task
    ]
    children = await tree.tasks.in_thread(partial(unmerged_children, tree.folder, resting))
    left_out = [child.text for child in children]
    if not (worktree := root.state.worktree):
        why = f"Session {root.id} has no worktree: it works in {tree.cwd} itself."
        raise UsageError("\n".join([why, *left_out]))
    merged = await _merge_own(root, worktree, keep, take, resolve)
    return replace(merged, text="\n".join([*left_out, merged.text]))


async def _merge_own(
    root: Session,
    worktree: e.Worktree,
    keep: list[str] | None,
    take: list[str] | None,
    resolve: bool,
) -> Merged:
    from hames.workspace.merge import Conflicted, listed

    tree = root.tree
    path = tree.part(Place).path
    if worktree.status == "removed":
        return Merged("Nothing is left to merge.")
    if any(each.runner.task for each in tree.sessions.values()):
        doing = "is asking you. Answer" if root.state.questions else "is at work. Wait"
        raise HamesError(f"Session {root.id} {doing}, or first run `hames stop {root.id}`.")
    if both := sorted({*(keep or ())} & {*(take or ())}):
        raise UsageError(f"Nothing was merged: choose either keep or take for {listed(both)}.")
    if not path.is_dir():
        raise HamesError(
            f"Nothing was merged: the worktree {path} has been removed. "
            f"`hames diff {root.id}` still gives the session's changes, for `git apply`."
        )
    kept = tree.home.data / "kept" / root.id / f"{time.strftime('%Y%m%d-%H%M%S')}-{new_id()[:6]}"
    try:
        changed = await tree.tasks.in_thread(partial(_apply, path, keep or (), take or (), kept))
    except Conflicted as error:
        conflicts = sorted(map(encodable, error.ours))
        how = await _hand_over(root, path) if resolve else _ways_on(root.id, conflicts)
        text = f"Nothing was merged: your files and the session's conflict in {listed(conflicts)}."
        return Merged(f"{text}\n{how}", conflicts=conflicts)
    unchecked = await tree.tasks.in_thread(partial(_newer_than_pass, root, path, changed))
    changed = [*map(encodable, changed)]
    lines = ["Its worktree has no change that your files lack."]
    if kept.exists() and not changed:
        lines = ["No file was merged: you kept your version of each that it changed."]
    elif changed:
        lines = [f"Merged {counted(len(changed), 'file')}, uncommitted: {listed(changed)}."]
    if kept.exists():
        lines.append(f"The versions that were replaced or left out are in {kept}.")
    if changed and root.state.status != "done":
        lines.append(
            f"The merged work may be unfinished: the session's status is {root.state.status}."
        )
    elif changed and root.state.requests.was_interrupted:
        lines.append("The merged work may be unfinished: its task was interrupted.")
    if unchecked:
        lines.append(f"Changed after the gates passed, so run them again: {listed(unchecked)}.")
    lines += [f"Check the gates: {each}" for each in root.state.gate_warnings if changed]
    text = "\n".join(lines)
    root.record(e.Worktree("merged", worktree.cwd, worktree.branch, worktree.left_out, text))
    return Merged(text, changed, kept=str(kept) if kept.exists() else "")


def _newer_than_pass(root: Session, worktree: Path, files: Sequence[str]) -> list[str]:
    """A server that the agent left running can write after its turn, and so can the user."""
    verdict = root.state.verdict
    if not (verdict and verdict.gates and verdict.passed):
        return []
    if any(line > verdict.seq for line, _ in root.state.branches):  # a rewind has put them back
        return []
    folder, passed = SafeFolder(worktree), (verdict.time + 0.001) * 1e9  # that time is rounded
    return [encodable(file) for file in files if changed_at(folder, file) > passed]


def _apply(path: Path, keep: Sequence[str], take: Sequence[str], kept: Path) -> list[str]:
    from hames.workspace.merge import listed

    if not (source := workspace.source_of(path)).is_dir():
        raise HamesError(f"Nothing was merged: {source} does not exist. Put it back first.")
    if keep or take:
        own = workspace.unmerged_paths(path)
        if unknown := [each for each in (*keep, *take) if each not in own]:
            raise UsageError(
                f"Nothing was merged: the session did not change {listed(unknown)}. From the "
                f"repository's top, it changed {listed(own) or 'nothing'}."
            )
    return workspace.merge_worktree(path, source, keep, take, kept)


def _ways_on(root: str, conflicts: list[str]) -> str:
    path = shlex.quote(conflicts[0]) if len(conflicts) == 1 else "PATH"
    return (
        f"  hames merge {root} --resolve    the agent combines both versions; then merge again\n"
        f"  hames merge {root} --keep {path}    yours stays, and the rest is merged\n"
        f"  hames merge {root} --take {path}    the session's replaces yours, which is kept"
    )


async def _hand_over(root: Session, path: Path) -> str:
    from hames.workspace.conflicts import USER

    async with root.tree.hooks.working(root, "cell"):  # so that a rewind undoes the markers
        told = await root.tree.tasks.in_thread(partial(workspace.hand_over_conflicts, path, USER))
    found = "\n".join(f"{file} {what}" for file, what in told.items())
    root.receive(
        "user",
        "Your changes conflict with mine. Resolve the conflicts.",
        wakes_stopped=True,
        attached=encodable(
            f"[{found or 'The files are those that you were told of before.'}\nEdit each so that "
            "it serves both, with no markers left. What you write replaces the user's version.]"
        ),
    )
    recover(root.tree)
    return f"The agent is resolving that. When it has ended: hames merge {root.id}"
