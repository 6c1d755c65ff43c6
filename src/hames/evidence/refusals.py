"""Word a refusal: that it came from hames, what hames saw, and how to proceed."""

import shlex
from collections.abc import Collection, Iterable, Mapping

from hames.evidence.reports import Record
from hames.wire.text import encodable, first_few

_REFUSED = "The gates passed, but that does not count"
_SHOWN = 8
_STATES = {"unrun": "never ran", "began": "never finished"}


class Refusal(Exception):
    """A gate's pass does not count. `blamed` lists the changed files that may be the cause."""

    def __init__(self, seen: str, remedy: str, blamed: Collection[str] = (), output: str = ""):
        self.seen = encodable(seen)
        allow = "--set evidence=false"
        if blamed:
            allow = f"--set may_change={shlex.quote(min(blamed, key=len))}"
        text = (
            f"{_REFUSED}: hames {seen}. {remedy} If the task needs it as it is, say so: only the "
            f"user can allow that, with {allow}.\n{output}"
        )
        super().__init__(encodable(text.strip()))


def listed(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(names)), _SHOWN)


def described(records: Iterable[Record]) -> str:
    return listed(f"{each.label} ({_STATES.get(each.status, each.status)})" for each in records)


def steering_refusal(steering: Mapping[str, str]) -> Refusal:
    changes = listed(f"{path} ({kind})" for path, kind in steering.items())
    return Refusal(
        f"found that you changed how the protected tests are run: {changes}",
        "Undo that, at least in its test settings, and make them pass without it.",
        steering,
    )
