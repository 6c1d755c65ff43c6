"""Count, from a trial's events, the features that it used and the model versions that answered."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from hames.base.parsing import parse_python
from hames.harness import Entry
from hames.journal import Delta, Event
from hames.journal import events as e
from hames.lab.trials.spec import Versions

FEATURES = ("cells", "context", "llm", "children", "history", "compaction", "skills", "lessons")
FALLBACK = "fallback"  # counted like them: the replies that `fallback_model` gave


class Tally:
    def __init__(self, root: str, harness: Iterable[Entry], settings: Mapping[str, Any]) -> None:
        self.used: Counter[str] = Counter()
        self.versions: Versions = {}
        self._sessions = {root}
        self._fallback = {settings.get("fallback_model")} - {settings.get("model")}
        # These features never ask the host, so they are known by the names that a cell reads.
        self._by_name = {name: name for name in ("context", "history", "skills")}
        self._by_name |= {entry.module: "skills" for entry in harness if entry.kind == "skill"}

    def add(self, session: str, event: Event | Delta) -> None:
        if session not in self._sessions:
            self._sessions.add(session)
            self.used["children"] += 1
        if isinstance(event, e.Replied | e.Charged) and event.model_version:
            calls = self.versions.setdefault(event.model, {})
            calls[event.model_version] = calls.get(event.model_version, 0) + 1
        if isinstance(event, e.Replied) and event.model in self._fallback:
            self.used[FALLBACK] += 1
        elif isinstance(event, e.CellStarted):
            self.used.update({"cells", *self._named_in(event.code)})
        elif isinstance(event, e.Charged) and event.purpose == "llm" and event.request:
            self.used["llm"] += 1
        elif isinstance(event, e.Compacted):
            self.used["compaction"] += 1

    def _named_in(self, code: str) -> set[str]:
        names = {name for name in self._by_name if name in code}
        return {self._by_name[name] for name in names and names & _names_read(code)}


def _names_read(code: str) -> set[str]:
    """Return the names that a cell reads without binding them."""
    if not (tree := parse_python(code)):  # as with IPython's own syntax
        return set(re.findall(r"(?<![\w.])(\w+)[.(\[]", code))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - bound
