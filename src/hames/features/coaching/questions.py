"""Question an answer that the run's cells do not support."""

import asyncio

from hames import workspace
from hames.agent import Session
from hames.agent.prompt_style import style_of
from hames.agent.tools import language_of
from hames.features.coaching import claims
from hames.journal import events as e
from hames.models import ToolResult


async def question(session: Session, answer: str) -> None:
    """Send the model back to work if its answer is doubtful, once for each cause."""
    state = session.state
    lean = style_of(session).lean
    request = session.view.requests[-1].text if session.view.requests else ""
    has_run = state.last_cell_line > state.begun
    if session.settings.gates and not session.parent:  # they are the better check
        return
    if not has_run and claims.reports_work(answer):
        if state.cells and claims.asks_about_the_past(request):
            return
        if "no_cell" in state.questioned:
            session.notice("No cell ran, so nothing that this answer reports was done.", "warning")
        else:
            _ask(session, "no_cell", "You report work, but no code has run, so nothing was done.")
    elif not lean:
        return
    elif not has_run and claims.needs_evidence(answer, request) and not state.cells:
        _ask(session, "no_cell", "No code has run, so that answer is a guess.")
    elif has_run and _last_cell_failed(session):
        _ask(session, "failed_cell", "Your last code failed, so the task is not done.")
    elif has_run and claims.asks_for_a_change(request) and "no_change" not in state.questioned:
        if session.read_only:
            return
        since, home = state.begun_at, session.tree.home
        if not await asyncio.to_thread(workspace.changed_since, session.cwd, since, [home.data]):
            _ask(session, "no_change", "No file has changed: code that you run edits nothing.")


def _ask(session: Session, concern: e.Concern, doubt: str) -> None:
    if concern in session.state.questioned:
        return
    style = style_of(session)
    how = f"in a {language_of(session.settings)} block" if style.as_text else "with a call"
    way_out = "" if style.lean else " If there is nothing to do, say so."
    session.tell(f"{doubt} Do it now, {how}.{way_out}", concern=concern)


def _last_cell_failed(session: Session) -> bool:
    before = session.view.messages[-2]
    return isinstance(before, ToolResult) and before.is_error
