"""Settings that `hames improve` has fitted to one model in one project, once they are promoted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

from hames.base.files import write_whole
from hames.config.errors import UsageError
from hames.config.paths import Home, project_root

VERSION = 1
# How the model is spoken to, and how it samples. Never the sandbox, a gate, a limit or a grader.
Tunable = Literal[
    "prompt",
    "prompt_without",
    "instructions",
    "previews",
    "tool_mode",
    "thinking",
    "temperature",
    "top_p",
    "compact_at",
    "context_variable",
    "history",
    "llm",
]
TUNABLE: tuple[Tunable, ...] = get_args(Tunable)


class Fit(Struct, frozen=True):
    experiment: str  # that showed the gain
    project: str
    model: str
    is_default: bool  # that model was the one chosen when none is named
    settings: dict[Tunable, Any]


class _Fits(Struct):
    version: int
    fits: list[Fit]


def fits_file(home: Home) -> Path:
    return home.config / "fitted.json"


def read_fits(home: Home) -> list[Fit]:
    path = fits_file(home)
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Fits)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Mend it, or delete it.") from None
    if stored.version > VERSION:
        raise UsageError(f"{path} has format version {stored.version}. Upgrade hames.")
    return stored.fits


def write_fits(home: Home, fits: Sequence[Fit]) -> None:
    write_whole(fits_file(home), msgspec.json.format(msgspec.json.encode(_Fits(VERSION, [*fits]))))


def fitted(home: Home, cwd: Path, model: str | None) -> dict[str, Any]:
    """Return the settings fitted to this model here. None stands for the default model."""
    values: dict[str, Any] = {}
    for fit in read_fits(home):
        same_model = fit.model == model if model else fit.is_default
        if same_model and fit.project == str(project_root(cwd)):
            values.update(fit.settings.items())
    return values
