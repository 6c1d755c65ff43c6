"""Move stale variables out of a large kernel. A model picks them; nothing is deleted."""

from hames.agent import Hames, Session, calls
from hames.agent.hooks import FinishedCell
from hames.agent.prompt import template
from hames.agent.transcript import transcript
from hames.config import HamesError
from hames.journal import Event
from hames.journal.events import CellEnded, Compacted
from hames.wire.schema import parse_answer
from hames.wire.text import size

_WORTH_MOVING = 1_000_000


class _KernelSize:
    def __init__(self, session: Session) -> None:
        self.now = 0
        self.when_tidied = 0


def setup(hames: Hames) -> None:
    @hames.after_cell
    async def measure(session: Session, cell: FinishedCell) -> None:
        session.part(_KernelSize).now = cell.memory

    @hames.on_event.of(CellEnded, Compacted)
    def consider(session: Session, event: Event) -> None:
        """Tidy in the background past the threshold, or at a quarter of it when compacting."""
        if not session.runner.halting:
            memory = session.part(_KernelSize)
            threshold = session.settings.tidy_above // (4 if isinstance(event, Compacted) else 1)
            if memory.now > max(threshold, memory.when_tidied * 1.25):
                memory.when_tidied = memory.now
                session.spawn(_tidy(session))


async def _tidy(session: Session) -> None:
    if not (kernel := session.kernel.current):
        return
    large = {v.name: v for v in await kernel.variables() or [] if v.size >= _WORTH_MOVING}
    if not large:
        return
    prompt = template("tidy", __file__).format(
        record=transcript(session.view.messages[-12:], session.text_limit),
        cell=session.state.cells,
        variables="\n".join(
            f"{v.name}: {v.type}, {size(v.size)}, last used in cell {v.used}"
            for v in large.values()
        ),
    )
    try:
        reply = await calls.side_call(session, "tidy", prompt)
        names = parse_answer(reply.message.text, {"type": "array", "items": {"type": "string"}})
    except (HamesError, ValueError) as error:
        session.notice(f"The kernel's memory was not tidied: {error}", "warning")
        return
    # The kernel waits for a gap between cells, and keeps what has been used meanwhile.
    chosen = {name: large[name].used for name in names if name in large}
    moved = await kernel.ask("store", timeout=86400, names=chosen)
    if isinstance(moved, list) and (moved := [name for name in chosen if name in moved]):
        listed = ", ".join(f"{name} ({size(large[name].size)})" for name in moved)
        session.notice(f"Moved stale variables to disk: {listed}.", "tidy")
        session.tell(
            f"To save memory, these variables were moved to disk: {listed}. "
            f"stored.load({moved[0]!r}) brings one back.",
            "passive",
        )
