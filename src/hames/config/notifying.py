"""How the `notify` command is called, by a host or by the keeper.

What an agent wrote reaches it only as data, on standard input and in variables.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hames.wire.text import clip, encodable, one_line

_LONGEST_TEXT = 4000


class Notifier(msgspec.Struct, frozen=True):
    command: str
    timeout: float
    path: str  # the user's PATH, without the folders that cells can write
    session: dict[str, str]  # what each notification says of the session

    @property
    def script(self) -> str:
        return f"printf '%s\\n' \"$HAMES_JSON\" | (\n{self.command}\n)"

    def folder(self, env: Mapping[str, str]) -> Path:
        """It starts away from the workspace, where `./notify.sh` would be the agent's to write."""
        home = env.get("HOME", "")
        return Path(home if os.path.isdir(home) else "/")

    def environment(self, env: Mapping[str, str], facts: Mapping[str, Any]) -> dict[str, str]:
        """`facts` has at least `status` and `text`, and holds no secret."""
        facts = {**self.session, **facts, "text": clip(encodable(facts["text"]), _LONGEST_TEXT)}
        facts["options"] = [one_line(each, 200) for each in facts.get("options", ())]
        title = f"hames {facts['name'] or facts['session']}: {facts['status'].replace('_', ' ')}"
        return {
            **env,
            "PATH": self.path,
            "HAMES_JSON": msgspec.json.encode(facts).decode(),
            "HAMES_TITLE": _printable(title),
            "HAMES_TEXT": _printable(one_line(facts["text"], 300)),
        }


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))
