"""Sub-agents: starting them, their worktrees, their answers, and messages between relatives."""

from hames.agent import Hames, Session, Tree
from hames.features.contracts import Children
from hames.features.family import answers, messages, worktrees
from hames.features.family.children import UsersChildren
from hames.features.family.requests import requests
from hames.journal import Event
from hames.journal import events as e


def setup(hames: Hames) -> None:
    hames.requests |= requests
    hames.parts[Children] = UsersChildren
    hames.before_kernel(lambda session, _: worktrees.ensure(session))
    hames.preface(_role)

    @hames.on_event.of(e.Delivered, e.Withdrawn, e.Ended, e.Removed)
    def follow(session: Session, event: Event) -> None:
        session.part(messages.inbox_signal).set()
        if isinstance(event, e.Ended):
            answers.report(session)

    @hames.on_recover
    def report_answers(tree: Tree) -> None:
        for session in list(tree.sessions.values()):
            answers.report(session)


def _role(session: Session) -> str | None:
    if not session.parent:
        return None
    lines = [
        f"You are the sub-agent {session.name!r}. Your final text goes to your parent as your "
        "answer. To answer with a variable instead, call `await rlm.answer(value)`; your "
        "final text is then only a note."
    ]
    if session.state.start.workspace == "worktree":
        lines.append(
            "This folder is your own git worktree. Your parent reviews and merges your "
            "changes, committed or not, but not those to files that git ignores."
        )
    if session.depth >= session.settings.max_depth:
        lines.append("You cannot start sub-agents of your own.")
    return " ".join(lines)
