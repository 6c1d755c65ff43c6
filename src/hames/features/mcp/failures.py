"""The ways in which a request to a server fails, told apart by whether it may have run."""

from hames.config import HamesError

UNKNOWN = "The outcome is unknown, and the call was not repeated"


class SessionLost(HamesError):
    """The server refused a request unread, as it no longer has the session. It can be resent."""


class Disconnected(HamesError):
    """The connection broke before the answer came."""


def cause_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
