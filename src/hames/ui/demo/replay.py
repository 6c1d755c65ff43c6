"""A stand-in for the models that answers from the demo's recording."""

import asyncio
import json
import shlex
import shutil
import sys
import tomllib
from pathlib import Path
from typing import Any

from hames.agent import Tree
from hames.config import HamesError, Settings
from hames.journal import new_id, read
from hames.journal.events import GateRan
from hames.models import Assistant, Call, Endpoint, Facts, Models, Reply, Request, Usage, Watcher

_PACE = 0.5 if sys.stderr.isatty() else 0.0  # seconds a reply, so that a person can follow


def bundled(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text("utf-8"))


class Replay(Models):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree.home, {}, lambda _: None)
        self._tree = tree
        self._replies = bundled("recording")

    def resolve(self, settings: Settings, name: str | None = None) -> Endpoint:
        return Endpoint("demo", "recording", "openai-chat", "")

    async def describe(
        self, settings: Settings, endpoint: Endpoint, tokens: int | None = None
    ) -> Facts:
        return Facts(128_000, True)

    async def call(
        self, settings: Settings, endpoint: Endpoint, request: Request, watcher: Watcher
    ) -> Reply:
        watcher.admit()
        await asyncio.sleep(_PACE)
        session = self._tree.sessions[request.session]
        role = session.name if session.parent else "root"
        replies = self._replies.get(role if request.purpose == "turn" else request.purpose)
        if not replies:
            raise HamesError("The recording has no reply for this: the run has diverged from it.")
        reply = {key: self._fill(text) for key, text in replies.pop(0).items()}
        arguments = json.dumps({"code": reply.get("code", "").strip()})
        calls = (Call(new_id(), "ipython", arguments),) if "code" in reply else ()
        return Reply(Assistant(reply.get("text", ""), calls=calls), Usage(), model=endpoint.name)

    def _fill(self, text: str) -> str:
        if "$GATE_LINE" in text:
            events = read(self._tree.root.journal.path)
            failed = (each.seq for each in events if isinstance(each, GateRan) and not each.passed)
            text = text.replace("$GATE_LINE", str(next(failed, 0)))
        return text.replace("$PYTHON", python())


def python() -> str:
    """Return the interpreter for the project, by its short name if that is on PATH."""
    return "python3" if shutil.which("python3") else shlex.quote(sys.executable)
