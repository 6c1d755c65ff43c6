"""The output cap to send when the user sets none.

Left to themselves, some servers stop after 2,048 or 4,096 tokens, reasoning included.
"""

import re

from hames.models.endpoint import Endpoint, maker
from hames.models.thinking import claude, claude_version

_USUAL, _LONG_THINKER = 32_000, 64_000
_SMALLEST = 8000  # with less room than this, the window is the limit that matters


def default_cap(endpoint: Endpoint, room: int | None) -> int | None:
    """Return a cap that fits `room`, or None where a cap could only shorten the reply."""
    family = maker(endpoint.model)
    is_unlimited = family in ("openai", "gemini", "xai") and "gpt-oss" not in endpoint.model
    if is_unlimited or endpoint.provider in ("local", "ollama"):
        return None
    if claude_version(endpoint.model):
        cap = min(claude(endpoint.model).max_output, _LONG_THINKER)
    else:
        cap = _LONG_THINKER if family in ("deepseek", "moonshotai", "zai") else _USUAL
    # `room` is an estimate, hence the margin. Halving keeps most requests' caps the same.
    while room and cap > room * 0.9:
        cap //= 2
    return cap if cap >= _SMALLEST else None


def blames_cap(text: str, cap: int) -> bool:
    """Whether a server's error counts the cap, against the window or a minute's allowance."""
    numbers = re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
    requested = re.search(r"\(tpm\).*requested (\d{1,9})", text)
    return str(cap) in numbers or bool(requested and int(requested[1]) > cap)
