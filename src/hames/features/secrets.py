"""Tell the user and the model what is withheld or redacted."""

import re

from hames.agent import Hames, Session, Tree
from hames.agent.hooks import FinishedCell
from hames.agent.prompt_style import style_of
from hames.config import UsageError
from hames.config.chatgpt_login import saved_tokens
from hames.config.redaction import REDACTED
from hames.config.secrets import HOW_TO_PASS, withheld_variables
from hames.models import Assistant, providers
from hames.models.variables import secret_variables

_MASKS = (
    f"hames shows you secrets as {REDACTED}. Files and variables hold the real values, so move "
    "such text with code, and never retype it."
)
_COPIED = (
    f"The model wrote {REDACTED}, which it sees in the place of a secret, so that cell did not "
    f"run. To let it read and use a variable: {HOW_TO_PASS}"
)


def setup(hames: Hames) -> None:
    hames.preface(_preface)
    hames.on_settings(_warn_of_withheld)
    hames.before_cell(_redact_new_tokens)
    hames.before_cell(_check_for_mask)
    hames.after_cell(_cell_notes)


def _preface(session: Session) -> str | None:
    if style_of(session).lean:  # then a limit is named when it is met
        return None
    lines = [_MASKS] if session.tree.redactor else []
    if names := withheld_variables(session.tree.env, session.settings):
        lines.append(
            f"hames withholds these variables from cells and gates: {', '.join(names)}. Only the "
            f"user can pass one, with {HOW_TO_PASS}."
        )
    return " ".join(lines)


async def _warn_of_withheld(tree: Tree) -> list[str]:
    """Warn of withheld variables. A model's key counts only if a gate may need it."""
    settings = tree.settings
    names = withheld_variables(tree.env, settings)
    expected = {"HAMES_API_KEY"}
    if not settings.gates:
        expected.update(*(secret_variables(*each) for each in providers(settings).items()))
    if expected.issuperset(names):
        return []
    return [f"Withheld from cells and gates: {', '.join(names)}. Pass one with {HOW_TO_PASS}."]


async def _redact_new_tokens(session: Session, code: str) -> None:
    """Another host may have refreshed ChatGPT's, and without a sandbox a cell can print them."""
    if tokens := saved_tokens(session.tree.home):
        session.tree.redactor.add(tokens)


async def _check_for_mask(session: Session, code: str) -> None:
    """Stop the first cell that types a mask which the model was shown: it may overwrite a key."""
    if REDACTED not in code or not session.tree.redactor or _COPIED in session.noticed:
        return
    told = (each.text for each in session.view.messages if not isinstance(each, Assistant))
    if any(REDACTED in text and _MASKS not in text for text in told):
        session.notice(_COPIED, "warning", once=True)
        raise UsageError(
            f"hames did not run this cell, because it holds {REDACTED}. {_MASKS} If you do mean "
            "those very characters, send the cell again."
        )


async def _cell_notes(session: Session, cell: FinishedCell) -> list[str]:
    tree = session.tree
    notes = []
    if tree.redactor.text(cell.code) != cell.code:
        notes.append(f"The cell ran as written. From now on its secret is shown as {REDACTED}.")
    for name in sorted(tree.env.keys() - tree.visible_env.keys()):
        text = f"hames withholds {name} from cells and gates. To pass it: --set pass_env={name}"
        if text not in session.noticed and re.search(rf"\b{re.escape(name)}\b", cell.output):
            session.notice(text, "warning", once=True)
            notes.append(f"{text} (only the user can).")
    return notes
