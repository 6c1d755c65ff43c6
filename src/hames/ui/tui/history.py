"""The prompts that the user has sent before."""

import contextlib

import msgspec

from hames.base import jsonl
from hames.config import Home, Redactor, UsageError, saved_keys, write_whole

_HISTORY_BYTES = 1_000_000


class _Past(msgspec.Struct):
    version: int
    text: str


class History:
    """What the user has sent, in all sessions, as lines of JSON. Keys are taken out first."""

    def __init__(self, home: Home, secrets: list[str]) -> None:
        self._home, self._path, self._secrets = home, home.data / "prompt-history", secrets
        self._texts: list[str] | None = None
        self._back, self._draft = 0, ""

    @property
    def texts(self) -> list[str]:
        """Oldest first, each once."""
        if self._texts is None:
            found: dict[str, None] = {}
            with contextlib.suppress(OSError):
                for past in jsonl.read(self._path, _Past):
                    if past.version == 1:
                        found.pop(past.text, None)
                        found[past.text] = None
            self._texts = list(found)
        return self._texts

    def add(self, text: str) -> None:
        self._texts, self._back = [*(each for each in self.texts if each != text), text], 0
        with contextlib.suppress(OSError, UsageError):  # a prompt matters more than its record
            text = "/login" if text.lower().startswith("/login") else text
            text = Redactor([*self._secrets, *saved_keys(self._home).values()]).text(text)
            if jsonl.append(self._path, _Past(1, text)) > _HISTORY_BYTES:
                newer = self._path.read_bytes()[-_HISTORY_BYTES // 2 :]
                write_whole(self._path, newer.partition(b"\n")[2])

    def step(self, back: int, shown: str) -> str | None:
        """The entry before (1) or after (-1) the one shown. Past the newest lies the draft."""
        if not 0 <= self._back + back <= len(self.texts):
            return None
        if not self._back:
            self._draft = shown
        self._back += back
        return self.texts[-self._back] if self._back else self._draft
