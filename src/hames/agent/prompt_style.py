"""Choose a session's prompt (full or lean), and the form of its calls (native or text)."""

from typing import NamedTuple

from hames.agent.session import Session
from hames.config import Settings

SMALL = 10e9  # parameters


class PromptStyle(NamedTuple):
    lean: bool
    as_text: bool  # fenced blocks are its calls


def style_for(
    settings: Settings, parameters: float | None, takes_tools: bool = True
) -> PromptStyle:
    """The style at a session's start, for a model of that size."""
    is_small = parameters is not None and parameters < SMALL
    lean = is_small if settings.prompt == "auto" else settings.prompt == "lean"
    as_text = is_small if settings.tool_mode == "auto" else settings.tool_mode == "text"
    return PromptStyle(lean, as_text or not takes_tools)


def style_of(session: Session) -> PromptStyle:
    endpoint = session.endpoint
    style = style_for(
        session.settings, session.tree.models.parameters(endpoint), endpoint.takes_tools
    )
    if style.as_text or session.settings.tool_mode != "auto":
        return style
    for each in session.lineage():
        if each.state.calls_as_text and each.own_model == session.own_model:
            return PromptStyle(style.lean, as_text=True)
    return style


def switch_to_text(session: Session, cause: str) -> bool:
    """Give up on the model's native calls, if the settings allow. Returns whether it did."""
    if session.settings.tool_mode != "auto" or style_of(session).as_text:
        return False
    session.notice(
        f"{cause} From here on it writes its cells as fenced blocks, as with --tool-mode text.",
        "text_mode",
    )
    return True
