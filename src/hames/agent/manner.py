"""How the host talks to a session's model: which prompt it gets, and how it makes its calls."""

from typing import NamedTuple

from hames.agent.session import Session
from hames.config import Settings

SMALL = 10e9  # parameters


class Manner(NamedTuple):
    lean: bool
    as_text: bool  # fenced blocks are its calls


def manner_for(settings: Settings, parameters: float | None, takes_tools: bool = True) -> Manner:
    """At a session's start, with a model of that size."""
    is_small = parameters is not None and parameters < SMALL
    lean = is_small if settings.prompt == "auto" else settings.prompt == "lean"
    as_text = is_small if settings.tool_mode == "auto" else settings.tool_mode == "text"
    return Manner(lean, as_text or not takes_tools)


def manner_of(session: Session) -> Manner:
    endpoint = session.endpoint
    manner = manner_for(
        session.settings, session.tree.models.parameters(endpoint), endpoint.takes_tools
    )
    if manner.as_text or session.settings.tool_mode != "auto":
        return manner
    same_model = (each for each in session.lineage() if each.own_model == session.own_model)
    return Manner(manner.lean, any(each.state.calls_as_text for each in same_model))


def switch_to_text(session: Session, cause: str) -> bool:
    """Give up on the model's native calls, if the settings allow. Returns whether it did."""
    if session.settings.tool_mode != "auto" or manner_of(session).as_text:
        return False
    session.notice(
        f"{cause} From here on it writes its cells as fenced blocks, as with --tool-mode text.",
        "text_mode",
    )
    return True
