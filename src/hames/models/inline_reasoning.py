"""Separate reasoning from the answer, for servers that leave both in the reply's text."""

import re

from msgspec.structs import replace

from hames.base.parsing import regex
from hames.models.endpoint import maker
from hames.models.types import Reply

_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "seed:think", "mm:think")}
_TAGS |= {"[THINK]": "[/THINK]", "◁think▷": "◁/think▷"}
_OPENING = regex(rf"\s*({'|'.join(map(re.escape, _TAGS))})")
_ANY_TAG = regex("|".join(map(re.escape, [*_TAGS, *_TAGS.values()])))
# Their APIs always keep reasoning apart, so a lone tag is part of the answer.
_CLOSED_MODELS = ("anthropic", "openai", "gemini", "xai")


def is_still_reasoning(text: str) -> bool:
    """Whether the text began with an opening tag, and has not reached its closing tag."""
    opening = _OPENING.match(text)
    return bool(opening and _TAGS[opening[1]] not in text)


def split_reasoning(reply: Reply, model: str) -> Reply:
    text = reply.message.text
    if reply.message.reasoning or not (tag := _ANY_TAG.search(text)):
        return reply
    if opening := _OPENING.match(text):
        reasoning, closed, answer = text[opening.end() :].partition(_TAGS[opening[1]])
        if not (closed or reply.stop == "length"):
            return reply
    # Many chat templates write the opening tag themselves, so the reply has only the closing one.
    elif tag[0] not in _TAGS and maker(model) not in _CLOSED_MODELS and not _is_quoted(tag):
        reasoning, answer = text[: tag.start()], text[tag.end() :]
    else:
        return reply
    message = replace(reply.message, text=answer.lstrip(), reasoning=reasoning.strip())
    return replace(reply, message=message)


def _is_quoted(tag: re.Match[str]) -> bool:
    """Whether the text speaks of the tag: inside a sentence, a string or code."""
    before, after = tag.string[: tag.start()], tag.string[tag.end() :]
    if before.count("```") % 2:
        return True
    ends_line = after.startswith(("\n", "\r"))
    return not ends_line and before.endswith((" ", "`", "'", '"', "("))
