"""HAMES_LOG: what the logger `hames` records goes to standard error, without secrets."""

import logging
import sys
import traceback
import weakref
from collections.abc import Mapping

from hames.config.errors import HamesError, UsageError
from hames.config.redaction import Redactor
from hames.config.secrets import split_environment
from hames.config.settings import Settings

VARIABLE = "HAMES_LOG"
_LEVELS = ("debug", "info", "warning")
_top = logging.getLogger("hames")
_top.addHandler(logging.NullHandler())  # or Python would print warnings that nobody asked for

redactors = weakref.WeakSet[Redactor]()  # a tree adds its own, which knows more secrets


def logger(name: str) -> logging.Logger:
    return logging.getLogger(name)


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        self.redactor = Redactor()
        self.held: list[str] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)
            for redactor in (*redactors, self.redactor):
                text = redactor.text(text)
            self.write(text)
        except Exception:  # `handleError` would print the record with its secrets
            return

    def write(self, text: str) -> None:
        if self.held is not None:
            self.held.append(text)
        else:  # on a terminal, a progress line may be in the way
            sys.stderr.write("\r\x1b[K" * sys.stderr.isatty() + text + "\n")
            sys.stderr.flush()


_handler = _Handler()


def start(env: Mapping[str, str], *, hold: bool = False) -> None:
    """Log at the level that `env` names, if any. With `hold`, lines wait for `release`."""
    if not (level := env.get(VARIABLE, "").strip()):
        return
    if level.lower() not in _LEVELS:
        raise UsageError(f"{VARIABLE} cannot be {level!r:.40}. Choose from {', '.join(_LEVELS)}.")
    _handler.redactor.add(split_environment(env, Settings())[1])
    _handler.held = [] if hold else None
    _top.setLevel(level.upper())
    _top.propagate = False  # a handler that an extension gave the root logger does not redact
    _top.addHandler(_handler)


def release() -> None:
    held, _handler.held = _handler.held, None
    for text in held or ():
        _handler.write(text)


def stop() -> None:
    _top.removeHandler(_handler)


def describe(error: BaseException) -> str:
    """Describe an error in an extension, with the line that raised it. Log its traceback."""
    _top.debug("An extension failed", exc_info=error)
    if isinstance(error, HamesError):
        return str(error)
    said = f"{type(error).__name__}: {error}"
    steps = list(traceback.walk_tb(error.__traceback__))
    if not steps or isinstance(error, SyntaxError | ModuleNotFoundError):
        return said
    # Its own last line says more than one deep in a library.
    own = [s for s in steps if str(s[0].f_globals.get("__name__")).startswith("hames_extension_")]
    frame, line = (own or steps)[-1]
    if str(frame.f_globals.get("__name__")).startswith(("hames.", "contextlib")):
        return said  # as for a wrong signature, or a missing `yield`
    return f"{said} ({frame.f_code.co_filename}, line {line})"
