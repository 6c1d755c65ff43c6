"""A question as an editor shows it: a tool call, with buttons or a form."""

from typing import Any

import msgspec
from acp import schema

from hames.journal import events as e
from hames.journal.questions import PLAN, SCOPES, described
from hames.ui.acp.blocks import code_block, markdown_block
from hames.ui.terminal import escape_controls
from hames.wire.text import one_line

# The ids of the buttons that are neither a scope nor an option's number.
DENY, OWN_WORDS, ACCEPT, REJECT = "deny", "own_words", "accept", "reject"
_LONGEST_TITLE = 200


def call_id(question: str) -> str:
    return f"question-{question}"


def tool_call(question: e.Question, child: str) -> dict[str, Any]:
    """The fields of the question's tool call. `child` names the asker, unless that is the root."""
    who = _asker(child)
    fields: dict[str, Any] = {"tool_call_id": call_id(question.id), "status": "pending"}
    if question.access:
        return fields | _request(question, question.access, who)
    if question.topic == PLAN:
        content = [markdown_block(question.details)]
        return fields | {"title": "Accept this plan?", "kind": "switch_mode", "content": content}
    title = f"{who} asks: {one_line(question.text, _LONGEST_TITLE)}"
    content = [markdown_block(text) for text in (question.details, question.text) if text]
    return fields | {"title": title, "kind": "other", "content": content}


def _asker(child: str) -> str:
    return f"Sub-agent {child}" if child else "The agent"


def _request(question: e.Question, access: e.Access, who: str) -> dict[str, Any]:
    """What an agent wrote goes into code blocks, where no Markdown can hide or imitate anything."""
    is_command = access.kind == "command"
    wanted = escape_controls(described(access))
    if "`" in access.target or wanted != one_line(wanted, _LONGEST_TITLE):
        wanted = "run a command outside the sandbox" if is_command else f"{access.kind} a path"
    warning = "Read the details first. " if question.details else ""
    verb = {"command": f"run this in {access.cwd}, outside the sandbox", "host": "connect to"}
    exactly = f"{who} asks to {verb.get(access.kind, access.kind)}:\n{access.target}"
    texts = (question.details, exactly, f"Its reason: {question.text}")
    explained = {"details": question.details, "reason": question.text}
    return {
        "title": f"{warning}{who} asks to {wanted}",
        "kind": "execute" if is_command else "other",
        "content": [code_block(escape_controls(text)) for text in texts if text],
        "raw_input": msgspec.to_builtins(access) | explained,
    }


def buttons(question: e.Question) -> list[schema.PermissionOption]:
    """The choices of a permission request. A question without options has none."""
    choices: list[tuple[str, str, Any]] = []
    if question.access:
        for scope, words in SCOPES.items():
            kind = "allow_once" if scope == "once" else "allow_always"
            choices.append((scope, f"Allow {words}", kind))
        choices.append((DENY, "No", "reject_once"))
    elif question.topic == PLAN:
        choices.append((ACCEPT, "Accept, and start the work", "allow_once"))
        choices.append((OWN_WORDS, "Revise: I will say how", "reject_once"))
        choices.append((REJECT, "Reject", "reject_once"))
    elif question.options:
        for number, option in enumerate(question.options, 1):
            choices.append((str(number), option, "allow_once"))
        choices.append((OWN_WORDS, "Answer in my own words", "reject_once"))
        choices.append((DENY, "Do not answer", "reject_once"))
    return [schema.PermissionOption(option_id=id, name=name, kind=k) for id, name, k in choices]


def form(question: e.Question) -> schema.ElicitationSchema:
    if not question.options:
        fields = {"answer": schema.ElicitationStringPropertySchema(title="Your answer")}
        return schema.ElicitationSchema.model_validate(
            {"properties": fields, "required": ["answer"]}
        )
    options = [schema.EnumOption(const=option, title=option) for option in question.options]
    fields = {
        "choice": schema.ElicitationStringPropertySchema(title="Choose", one_of=options),
        "answer": schema.ElicitationStringPropertySchema(title="Or answer in your own words"),
    }
    return schema.ElicitationSchema.model_validate({"properties": fields})


def answer_in(filled: dict[str, Any]) -> str:
    """The answer in a filled form: the option, the user's words, or both on lines of their own."""
    parts = (str(filled.get(name, "")).strip() for name in ("choice", "answer"))
    return "\n".join(filter(None, parts))


def wording(question: e.Question, child: str) -> str:
    parts = (child and f"{_asker(child)} asks:", question.details, question.text)
    return "\n\n".join(filter(None, parts))


def as_message(question: e.Question, child: str) -> str:
    """The question in the chat, where the user's next message answers it."""
    if question.topic == PLAN:
        return "What should change in the plan? Your next message has it revised."
    options = "\n".join(f"{number}. {each}" for number, each in enumerate(question.options, 1))
    parts = (wording(question, child), options, "Your next message is the answer.")
    return "\n\n".join(filter(None, parts))


def ending(closed: e.QuestionClosed) -> str:
    if closed.outcome == "allowed":
        return f"Allowed {next(words for scope, words in SCOPES.items() if scope == closed.text)}."
    outcome = closed.outcome.capitalize()
    return f"{outcome}: {closed.text}" if closed.text else f"{outcome}."
