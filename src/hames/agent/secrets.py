"""Telling the user and the model what is withheld or redacted, and flags that hold a secret."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hames.agent.session import Session
from hames.config import Home, Settings, UsageError, saved_keys
from hames.config.redaction import REDACTED, each_string
from hames.config.secrets import HOW_TO_PASS, is_distinctive, named_secrets, withheld_variables
from hames.models import Assistant, providers

if TYPE_CHECKING:
    from hames.agent.tree import Tree

_REFERENCE = re.compile(r"\[redacted:([^\s\]]+)\]")
_MASKS = (
    f"hames shows you secrets as {REDACTED}. Files and variables hold the real values, so move "
    "such text with code, and never retype it."
)
_COPIED = (
    f"The model wrote {REDACTED}, which it sees in the place of a secret, so that cell did not "
    f"run. To let it read and use a variable: {HOW_TO_PASS}"
)


def preface_lines(session: Session) -> list[str]:
    lines = [_MASKS] if session.tree.redactor else []
    if names := withheld_variables(session.tree.env, session.settings):
        lines.append(
            f"hames withholds these variables from cells and gates: {', '.join(names)}. Only the "
            f"user can pass one, with {HOW_TO_PASS}."
        )
    return lines


def withheld_warnings(env: Mapping[str, str], settings: Settings) -> list[str]:
    """A model's key alone is worth no warning, unless a gate may miss it."""
    names = withheld_variables(env, settings)
    expected = {"HAMES_API_KEY"}
    if not settings.gates:
        expected |= {preset.key_variable for preset in providers(settings).values()}
    if expected.issuperset(names):
        return []
    return [f"Withheld from cells and gates: {', '.join(names)}. Pass one with {HOW_TO_PASS}."]


def check_for_mask(session: Session, code: str) -> None:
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


def unmasked(session: Session, prompt: str, reply: str) -> str:
    """A reply of `llm()`, with the secret back in it that the cell's prompt held."""
    if REDACTED not in reply or not (hidden := session.tree.redactor.secrets_in(prompt)):
        return reply
    if len(hidden) == 1 and REDACTED not in prompt:
        return reply.replace(REDACTED, hidden[0])
    raise UsageError(
        f"hames sent this prompt with {REDACTED} for its secrets, and cannot tell which one the "
        "reply repeats. Put placeholders of your own in the prompt, and swap them back after."
    )


def cell_notes(session: Session, code: str, output: str) -> list[str]:
    tree, notes = session.tree, []
    if tree.redactor.text(code) != code:
        notes.append(f"The cell ran as written. From now on its secret is shown as {REDACTED}.")
    for name in sorted(tree.env.keys() - tree.visible_env.keys()):
        text = f"hames withholds {name} from cells and gates. To pass it: --set pass_env={name}"
        if text not in session.noticed and re.search(rf"\b{re.escape(name)}\b", output):
            session.notice(text, "warning", once=True)
            notes.append(f"{text} (only the user can).")
    return notes


def storable_flags(tree: "Tree") -> dict[str, Any]:
    """The flags with [redacted:NAME] for each secret, so that a resume can look it up again."""
    secrets = sorted(
        _lookup(tree.home, tree.env, tree.settings).items(), key=lambda pair: -len(pair[1])
    )

    def refer(text: str) -> str:
        for name, secret in secrets:
            text = text.replace(secret, f"[redacted:{name}]")
        return text

    return {key: each_string(value, refer) for key, value in tree.flags.items()}


def restored_flags(home: Home, env: Mapping[str, str], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `storable_flags`, for the secrets that this environment has."""

    def restore(found: re.Match[str]) -> str:
        known = {**env, **_lookup(home, env, Settings())}
        return known.get(found[1]) or found[0]

    return {
        key: each_string(value, lambda text: _REFERENCE.sub(restore, text))
        for key, value in flags.items()
    }


def require_restored(flags: Mapping[str, Any]) -> None:
    """A gate must not run with a mask in the place of its secret."""
    for key, value in flags.items():
        if found := _REFERENCE.search(str(value)):
            source = found[1].partition(".")[0]
            remedy = "Run `hames login`" if source == "login" else f"Set {source}"
            raise UsageError(
                f"The setting {key} held a secret, which journals do not keep. {remedy} again, or "
                "give the setting again."
            )


def _lookup(home: Home, env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    saved = {f"login.{name}": key for name, key in saved_keys(home).items() if is_distinctive(key)}
    return saved | named_secrets(env, settings)
