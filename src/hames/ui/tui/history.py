"""The prompts that the user has sent before."""

import contextlib

import msgspec

from hames.base import jsonl
from hames.config import Home, Redactor, UsageError, saved_secrets, write_whole

_HISTORY_BYTES = 1_000_000


class _SavedPrompt(msgspec.Struct):
    version: int
    text: str


class History:
    """The user's past prompts from all sessions, stored as JSON Lines with secrets redacted."""

    def __init__(self, home: Home, secrets: list[str]) -> None:
        self._home = home
        self._path = home.data / "prompt-history"
        self._secrets = secrets
        self._texts: list[str] | None = None
        self._back = 0
        self._draft = ""

    @property
    def texts(self) -> list[str]:
        """The past prompts, oldest first, without duplicates."""
        if self._texts is None:
            found: dict[str, None] = {}
            with contextlib.suppress(OSError):
                for past in jsonl.read(self._path, _SavedPrompt):
                    if past.version == 1:
                        found.pop(past.text, None)
                        found[past.text] = None
            self._texts = list(found)
        return self._texts

    def add(self, text: str) -> None:
        self._texts = [*(each for each in self.texts if each != text), text]
        self._back = 0
        with contextlib.suppress(OSError, UsageError):  # failing to save must not lose the prompt
            text = "/login" if text.lower().startswith("/login") else text
            text = Redactor([*self._secrets, *saved_secrets(self._home)]).text(text)
            if jsonl.append(self._path, _SavedPrompt(1, text)) > _HISTORY_BYTES:
                newer = self._path.read_bytes()[-_HISTORY_BYTES // 2 :]
                write_whole(self._path, newer.partition(b"\n")[2])

    def step(self, back: int, shown: str) -> str | None:
        """Move to the previous (1) or next (-1) prompt. After the newest comes the unsent draft."""
        if not 0 <= self._back + back <= len(self.texts):
            return None
        if not self._back:
            self._draft = shown
        self._back += back
        return self.texts[-self._back] if self._back else self._draft
