"""How each family of models is told to think. A name newer than these gets the newest rules."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_BASIC = ("low", "medium", "high")
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 10_000, "high": 16_384}
BUDGETS |= {"xhigh": 32_768, "max": 49_152}


def nearest(wanted: str, offered: Sequence[str]) -> str:
    """Return the lowest offered effort that is at least `wanted`, or else the highest."""
    floor = EFFORTS.index("none" if wanted == "off" else wanted)
    return next((effort for effort in offered if EFFORTS.index(effort) >= floor), offered[-1])


class Claude(NamedTuple):
    adaptive: bool  # else thinking takes a budget of tokens
    efforts: tuple[str, ...]
    by_default: bool  # it thinks unless told otherwise
    off: str | None  # the `thinking.type` that stops it, if one does
    max_output: int
    shares_window: bool  # input plus the output cap must fit the window


@cache
def claude_version(model: str) -> tuple[int, int] | None:
    """Return a Claude model's version, or None for another model."""
    name = model.lower().replace(".", "-")
    if "claude" not in name:
        return None
    numbers = re.search(r"claude-(?:[a-z]+-)?(\d)(?:-(\d\d?))?(?!\d)", name)
    return (int(numbers[1]), int(numbers[2] or 0)) if numbers else (9, 0)


def claude(model: str) -> Claude:
    name = model.lower()
    version = claude_version(model)
    if not version:  # some other model behind this protocol
        return Claude(False, (), False, "disabled", 32_000, True)
    if version < (4, 5):
        cap = 32_000 if version >= (3, 7) else 8192 if version >= (3, 5) else 4096
        return Claude(False, (), False, "disabled", cap, True)
    if version == (4, 5):
        return Claude(False, _BASIC if "opus" in name else (), False, "disabled", 64_000, False)
    efforts = (*_BASIC, "xhigh", "max") if version >= (4, 7) else (*_BASIC, "max")
    off: str | None = "disabled"
    if "sonnet" in name and version >= (5, 5):
        off = "between_tools"
    elif not re.search("sonnet|haiku", name) and ("opus" not in name or version >= (5, 5)):
        off = None
    return Claude(True, efforts, version >= (5, 0), off, 128_000, False)


def offered_efforts(provider: str, model: str) -> tuple[str, ...]:
    """Return the efforts that a model takes over OpenAI's protocols.

    An unknown model is offered all of them, and its refusals teach the rest.
    """
    name = model.rpartition("/")[2].lower()
    if (efforts := openai_efforts(name)) is not None:
        return efforts
    if efforts := always_thinking(name):
        return efforts
    if claude_version(name) and claude(name).adaptive:
        return (*(("none",) if claude(name).off else ()), *claude(name).efforts)
    if name.startswith("gemini-"):
        return _gemini_efforts(name)
    if provider == "deepseek":
        return ("low", "high", "max") if "flash" in name else ("high", "max")
    if provider == "groq" and not name.startswith("qwen3"):  # no other there can stop thinking
        return _BASIC
    return ("none", *_BASIC) if provider in ("groq", "cerebras", "xai") else EFFORTS


def _version(name: str, family: str) -> tuple[int, int]:
    """Read the version that follows `family` at the start of a name. Fireworks writes 5p3."""
    numbers = re.match(rf"{family}(\d)(?:[.p](\d)(?!\d)|(?![.\d]))", name)
    return (int(numbers[1]), int(numbers[2] or 0)) if numbers else (0, 0)


def always_thinking(model: str) -> tuple[str, ...] | None:
    """Return the efforts of a GLM, Kimi or Grok that cannot stop thinking."""
    name = model.rpartition("/")[2].lower()
    if _version(name, "glm-") >= (5, 3) or _version(name, "kimi-k") >= (3, 0):
        return ("low", "high", "max")
    if (version := _version(name, "grok-")) >= (4, 5):
        return (*_BASIC, "xhigh") if version >= (4, 7) else _BASIC
    return None


def _gemini_efforts(name: str) -> tuple[str, ...]:
    version = _version(name, "gemini-")
    if (1, 0) <= version < (2, 5):
        return ()
    if version == (2, 5):
        return _BASIC if "-pro" in name else ("none", *_BASIC)
    if version == (3, 0) and "-pro" in name:
        return ("low", "high")
    return ("minimal", *_BASIC) if "-flash" in name and (3, 0) <= version < (3, 7) else _BASIC


@cache
def openai_efforts(model: str) -> tuple[str, ...] | None:
    """Return an OpenAI model's efforts: empty if it cannot reason, None for another maker's
    model.
    """
    name = model.rpartition("/")[2].lower()
    if re.match(r"o\d|gpt-oss", name):
        return _BASIC
    if not (numbers := re.match(r"(?:chat)?gpt-(\d+)(?:\.(\d+))?", name)):
        return None
    version = (int(numbers[1]), int(numbers[2] or 0))
    if version < (5, 0) or name.startswith(("gpt-5-chat", "gpt-5-search", "gpt-35")):
        return ()
    if "-chat" in name:
        return ("medium",)
    if "-pro" in name:
        return ("high",) if version == (5, 0) else ("medium", "high", "xhigh")
    if version == (5, 0):
        return ("minimal", *_BASIC)
    if version == (5, 1):
        return _BASIC if "codex" in name else ("none", *_BASIC)
    if version < (5, 6):
        return ("none", *_BASIC, "xhigh")
    optional = version < (6, 0) or re.match(r"gpt-6(-sol|.*-luna|.*-terra)", name)
    return (*(("none",) if optional else ()), *_BASIC, "xhigh", "max")
