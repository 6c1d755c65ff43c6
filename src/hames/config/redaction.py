"""Redact known secrets from text bound for a model, a journal or a log."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from hames.config.secrets import is_distinctive
from hames.wire.text import encodable

REDACTED = "[redacted]"


class Redactor:
    """Replaces known secrets wherever they turn up."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._masks: dict[str, str] = {}  # longest first, as one secret may hold another
        self._raw_masks: dict[bytes, bytes] = {}
        self.add(secrets)

    def __bool__(self) -> bool:
        return bool(self._masks)

    def add(self, secrets: Iterable[str]) -> None:
        masks = dict(self._masks)
        for secret in filter(is_distinctive, map(encodable, secrets)):
            mask = f":{REDACTED}@" if secret[0] + secret[-1] == ":@" else REDACTED
            # As it is, in a JSON string, and in a tool call's arguments in a JSON string.
            masks |= dict.fromkeys((secret, _quoted(secret), _quoted(_quoted(secret))), mask)
        self._masks = {form: masks[form] for form in sorted(masks, key=len, reverse=True)}
        self._raw_masks = {form.encode(): mask.encode() for form, mask in self._masks.items()}

    def text(self, text: str) -> str:
        for secret, mask in self._masks.items():
            text = text.replace(secret, mask)
        return text

    def raw(self, data: bytes) -> bytes:
        for secret, mask in self._raw_masks.items():
            data = data.replace(secret, mask)
        return data

    def secrets_in(self, text: str) -> list[str]:
        found = []
        for secret, mask in self._masks.items():
            if secret in text:
                found.append(secret if mask == REDACTED else secret[1:-1])
                text = text.replace(secret, mask)
        return found

    def found_in(self, data: bytes) -> bool:
        return any(secret in data for secret in self._raw_masks)

    def value(self, value: object) -> Any:
        """Return a copy of plain data with every string redacted."""
        return each_string(value, self.text)

    def split_stream(self, data: bytes) -> tuple[bytes, bytes]:
        """Redact part of a stream.

        Return the safe part, and a tail that may be the start of a secret.
        """
        data = self.raw(data)
        cut = len(data)
        for secret in self._raw_masks:
            start = data.find(secret[:1], max(len(data) - len(secret) + 1, 0))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[:1], start + 1)
            cut = cut if start < 0 else min(cut, start)
        return data[:cut], data[cut:]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def each_string(value: object, change: Callable[[str], str]) -> Any:
    """Return a copy of plain data with `change` applied to every string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {each_string(k, change): each_string(v, change) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(each_string(item, change) for item in value)
    return value
