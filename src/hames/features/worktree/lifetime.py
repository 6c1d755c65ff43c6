"""Make the root's worktree as a tree opens, and remove it as it closes, if it holds nothing new."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path

from hames import workspace
from hames.agent import Hames, Session, Tree
from hames.config import HamesError, UsageError, project_root
from hames.journal import Folder
from hames.journal import events as e
from hames.wire.text import encodable, first_few


def setup(hames: Hames) -> None:
    hames.on_fork(lambda tree, root, _: tree.part(Place).note_fork(root))
    hames.before_open(lambda tree, modes: tree.part(Place).enter(modes))
    hames.on_open(_clear_abandoned)
    hames.after_open(lambda tree, _: tree.part(Place).announce())
    hames.on_close(lambda tree: tree.part(Place).leave())
    hames.preface(_preface)


async def _clear_abandoned(tree: Tree) -> list[str]:
    """Remove the worktrees of children that a killed host was starting or deleting."""
    abandoned = [
        path
        for path in tree.folder.path.glob("worktrees/*")
        if "." not in path.name and path.name not in tree.sessions and not path.is_symlink()
    ]
    if not (abandoned and tree.needs_model):
        return []
    return await tree.tasks.in_thread(lambda: [encodable(_clear(path)) for path in abandoned])


def _clear(path: Path) -> str:
    """Return what the user should know, if anything."""
    from hames.workspace.worktrees import clear_abandoned_worktree

    what = f"The worktree {path} belongs to no child"
    try:
        cleared = clear_abandoned_worktree(path)
    except HamesError as error:
        return f"{what}, and was not removed. {error}"
    if not cleared:
        return f"{what}, but may hold work, so it stays. Take what you need, and delete it."
    if cleared.kept:
        return f"{what}, and is removed. Files that exist nowhere else are kept in {cleared.kept}."
    return ""


def _preface(session: Session) -> str | None:
    tree = session.tree
    if session.parent or not (worktree := session.state.worktree):
        return None
    branch = f", on the branch {worktree.branch}" if worktree.branch else ""
    text = (
        f"This folder is your own git worktree of {tree.project}{branch}. Work here. The user "
        "merges your changes, committed or not, but not those to files that git ignores."
    )
    if worktree.left_out:
        text += f" Too large to copy, so read them there: {first_few([*worktree.left_out], 10)}."
    return text


class Place:
    """Where a tree's root works."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.path = tree.folder.worktree(tree.folder.root)
        self._original: Path | None = None  # of a fork: where its original's worktree would be
        self._made: e.Worktree | None = None  # by this host, and not journaled yet
        self._has_entered = False

    def note_fork(self, root: str) -> None:
        self._original = Folder.of(self._tree.home, root).worktree(root)

    async def enter(self, modes: Collection[str]) -> None:
        tree, state = self._tree, self._tree.root.state
        is_inherited = self._original and self._original.exists()
        if not (state.worktree or is_inherited or "worktree" in modes):
            return
        if not state.worktree and state.title and not self._original:
            raise UsageError(
                f"Session {tree.root.id} works in {state.cwd}, and cannot move to a worktree. "
                f"Go on in a copy: hames --fork {tree.root.id} --worktree"
            )
        known = None if self._original else state.worktree
        is_there = known and known.status != "removed" and not workspace.is_cleared(self.path)
        if is_there and state.cwd != str(tree.project):
            raise UsageError(
                f"Session {tree.root.id} works in {self.path}, a worktree of {state.cwd}. To move "
                f"it, first bring its work back: hames merge {tree.root.id}"
            )
        if not known or (tree.needs_model and not is_there):
            known = self._made = await tree.tasks.in_thread(self._make)
        tree.cwd = Path(known.cwd)
        self._has_entered = True
        self._import_own_code()

    def _make(self) -> e.Worktree:
        tree, path = self._tree, self.path
        top = project_root(tree.project)
        if not (top / ".git").exists():
            raise UsageError(
                f"--worktree needs a git repository, and {tree.project} is not in one. Run "
                "`git init` there, or leave out the flag."
            )
        original = self._original
        if original and (workspace.is_cleared(original) or workspace.source_of(original) != top):
            original = None
        source = original / tree.project.relative_to(top) if original else tree.project
        workspace.remove_worktree(path, with_kept=False)
        cwd = workspace.create_worktree(source, path, tree.hidden, tree.home)
        if original:
            workspace.inherit_base(path, original)
        branch = workspace.start_branch(path, f"hames-{tree.folder.root}")
        left_out = tuple(encodable(str(each)) for each in workspace.bulky_paths(path))
        return e.Worktree("made", str(cwd), branch, left_out)

    def _import_own_code(self) -> None:
        """An environment outside the project is not copied, and would import the user's code."""
        from hames.workspace.editable import editable_folders

        tree = self._tree
        top = project_root(tree.project)
        if folders := editable_folders(top, tree.cwd, tree.env, tree.settings.gates):
            paths = [*(str(self.path / each) for each in folders), tree.env.get("PYTHONPATH", "")]
            tree.workspace_env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    async def announce(self) -> None:
        root = self._tree.root
        if not (made := self._made):
            return
        if root.state.worktree and root.state.begun and not self._original:
            root.tell("Your folder is a new copy of the user's present files.", "passive")
        root.record(made)
        self._made = None
        branch = f"on the branch {made.branch}" if made.branch else "with a detached HEAD"
        root.notice(f"Working in {made.cwd}, {branch}. To bring it back: hames merge {root.id}")

    async def leave(self) -> None:
        if self._made:  # the opening was refused
            await asyncio.to_thread(workspace.remove_worktree, self.path, with_kept=False)
        elif self._has_entered and self._is_finished():
            root = self._tree.root
            worktree = root.state.worktree
            assert worktree
            try:
                cleared = await asyncio.to_thread(workspace.clear_worktree, self.path)
            except HamesError as error:
                root.notice(str(error), "warning")
                return
            if cleared:
                text = _what_is_left(cleared)
                root.record(e.Worktree("removed", worktree.cwd, worktree.branch, text=text))

    def _is_finished(self) -> bool:
        """Whether it was merged or never used, and no agent is to go on in it."""
        state = self._tree.root.state
        if not state.worktree or state.worktree.status == "removed":
            return False
        is_spare = state.worktree.status == "merged" or state.last_cell_line < state.worktree.seq
        return is_spare and not any(each.state.has_work for each in self._tree.sessions.values())


def _what_is_left(cleared: "workspace.Cleared") -> str:
    notes = ["The worktree is removed; more work gets a new one."]
    if cleared.commit:
        where = f"on the branch {cleared.branch}" if cleared.branch else "on no branch"
        notes.append(f"Its commits, up to {cleared.commit[:12]}, stay {where}.")
    if cleared.kept:
        tops = first_few(sorted({name.partition("/")[0] for name in cleared.names}), 10)
        notes.append(f"What it wrote in ignored paths ({tops}) is kept in {cleared.kept}.")
    return encodable(" ".join(notes))
