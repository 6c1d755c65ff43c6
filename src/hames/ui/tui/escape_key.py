"""Makes `esc` count when the next key follows quickly.

Textual reads any key within 100 ms of it as alt and that key, so `esc` and "no, wait" would
interrupt nothing. But a terminal sends such a pair in one write, and two keys in two.
"""

from collections.abc import Iterable

from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver
from textual.message import Message


class _Parser(XTermParser):
    _last = ""

    def feed(self, data: str) -> Iterable[Message]:
        continues = data[:1] in "[O"  # a slow line may split an arrow key's sequence
        if self._last == "\x1b" and not continues and self._timeout_time is not None:
            self._timeout_time = 0.0
            yield from self.tick()
        self._last = data
        yield from super().feed(data)


def install() -> None:
    vars(linux_driver)["XTermParser"] = _Parser
