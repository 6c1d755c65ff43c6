"""Tell the user when a cell changes git's hooks or settings, which run outside the sandbox."""

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import FinishedCell
from hames.wire.text import clip, encodable
from hames.workspace import GitWatch


def setup(hames: Hames) -> None:
    @hames.on_open
    async def start_watching(tree: Tree) -> None:
        tree.part(_watch)

    @hames.after_cell
    async def report_changes(session: Session, cell: FinishedCell) -> str | None:
        if not (changed := session.tree.part(_watch).changes()):
            return None
        text = f"{', '.join(changed)} changed. Git runs what these name, outside the sandbox too."
        diffs = "".join(f"\n{name}:\n{diff}" for name, diff in changed.items() if diff)
        advice = f"{text} Review the change before you use git here.{clip(diffs, 2000)}"
        session.notice(encodable(advice), "git")
        return encodable(f"{text} The user has been told.")


def _watch(tree: Tree) -> GitWatch:
    return GitWatch(tree.cwd)
