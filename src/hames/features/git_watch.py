"""Tell the user when a cell changes git's hooks or settings, which run outside the sandbox."""

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import FinishedCell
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
        session.notice(f"{text} Review the change before you use git here.", "git")
        return f"{text} The user has been told."


def _watch(tree: Tree) -> GitWatch:
    return GitWatch(tree.cwd)
