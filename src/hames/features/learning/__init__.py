"""The continual harness in a live tree: what agents are told, what they write, and refinement."""

from hames.agent import Hames, Session, Tree
from hames.features.contracts import Knowledge
from hames.features.learning.learning import Learning
from hames.features.learning.refining import Refining
from hames.features.learning.requests import requests
from hames.features.learning.review import decide_in_tree
from hames.features.learning.skills_in_use import carried_over
from hames.journal import Event
from hames.journal import events as e
from hames.wire.messages import Setup


def setup(hames: Hames) -> None:
    hames.parts[Knowledge] = Learning
    hames.requests |= requests
    hames.operations.add("refine")(_refine)
    hames.operations.add("harness.decide")(decide_in_tree)
    hames.command(_refine_command, "refine", "[WHAT TO LEARN]")
    hames.on_compaction(lambda session: session.tree.part(Learning).after_compaction(session))

    @hames.on_compaction
    def keep_skills(session: Session) -> str:
        return carried_over(session, session.tree.part(Learning).visible(session).skills)

    @hames.on_fork
    def inherit(tree: Tree, root: str, session: str) -> None:
        tree.part(Learning).store.inherit(root, session)

    @hames.before_kernel
    async def name_skills(session: Session, kernel: Setup) -> None:
        kernel.skills = session.tree.part(Learning).visible(session).callable

    @hames.before_step
    def between_turns(session: Session) -> None:
        if not session.view.open:
            session.tree.part(Refining).apply_planned(session)
            session.tree.part(Learning).tell_news(session)

    hames.on_event(lambda session, event: session.tree.part(Learning).observe(session, event))

    @hames.on_event.of(e.Received, e.Delivered, e.CellEnded, e.Verdict, e.Ended, e.Closed)
    def follow_outcomes(session: Session, event: Event) -> None:
        session.tree.part(Refining).observe(session, event)
        if not session.parent:
            session.tree.part(Learning).follow_run(session, event)


async def _refine(session: Session, instructions: str = "", preview: bool = False) -> None:
    """Start a refinement. Its outcome comes later, as a notice of the kind `refine`."""
    session.tree.part(Refining).request(session, "user", instructions, preview=preview)


async def _refine_command(session: Session, text: str) -> str:
    """Learn from this session"""
    await _refine(session, text)
    return "Looking for lessons in this session."
