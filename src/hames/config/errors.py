"""Errors that a person or a model reads. Each says what happened, why, and what to do next."""


class HamesError(Exception):
    """An error that is shown as its message alone, never as a traceback."""

    exit_code = 1


class UsageError(HamesError):
    """A wrong flag, setting or argument."""

    exit_code = 2
