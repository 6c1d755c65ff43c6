"""The experiment file."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hames.config import UsageError, check, read_small
from hames.config.settings import PATH_SETTINGS, Count, Dollars
from hames.lab.thresholds import Thresholds
from hames.wire.text import decode, did_you_mean, one_line, user_path

VERSION = 1
BASELINE = "baseline"
_OWN_KEYS = ("agent", "harness", "several_factors", "breaks_dependency")


class Budget(Struct, frozen=True, forbid_unknown_fields=True):
    """For all trials together, across resumes."""

    max_cost: Dollars | None = None
    max_tokens: Count | None = None


class Experiment(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    tasks: str | Annotated[list[str], Meta(min_length=1)]
    name: str = ""
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    jobs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    budget: Budget = Budget()
    thresholds: Thresholds = Thresholds()
    baseline: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, dict[str, Any]] = {}  # more models, each crossed with every variant

    @property
    def sources(self) -> list[str]:
        return [self.tasks] if isinstance(self.tasks, str) else self.tasks


def read_experiment(path: Path) -> Experiment:
    """Its tables come back checked, with paths made absolute."""
    if not path.is_file():
        raise UsageError(f"There is no experiment file {path}. `hames lab ablate` writes one.")
    try:
        table = _lowered(tomllib.loads(decode(read_small(path))))
    except tomllib.TOMLDecodeError as error:
        advice = 'Write key = "text", with straight quotes.'
        if path.suffix.lower() != ".toml":
            advice = f"For an experiment on a task file: hames lab ablate {shlex.quote(str(path))}"
        raise UsageError(f"{path} is not valid TOML: {error}. {advice}") from None
    if isinstance(version := table.get("version"), int) and version > VERSION:
        raise UsageError(f"{path} has format version {version}. Upgrade hames to read it.")
    for key in table.keys() - Experiment.__struct_fields__:
        hint = " It goes under [budget]." if key in Budget.__struct_fields__ else ""
        hint = hint or did_you_mean(key, Experiment.__struct_fields__)
        raise UsageError(f"{path}: unknown key {key!r}.{hint or ' Settings go under [baseline].'}")
    try:
        read = msgspec.convert({"name": path.stem} | table, Experiment, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {str(error).replace('$.', '')}.") from None
    for name in (*read.variants, *read.grid):
        if not name or name != one_line(name, 60) or not name.isprintable():
            raise UsageError(f"{path}: a variant's name is one line of 1 to 60 characters.")
        if name == BASELINE or (name in read.variants and name in read.grid):
            raise UsageError(f"{path}: the name {name!r} is taken. Choose another.")
    base = path.resolve().parent

    def tables(kind: str) -> dict[str, dict[str, Any]]:
        named = getattr(read, kind).items()
        return {name: checked(each, f"{path}, [{kind}.{name}]", base) for name, each in named}

    return msgspec.structs.replace(
        read,
        baseline=checked(read.baseline, f"{path}, [baseline]", base),
        variants=tables("variants"),
        grid=tables("grid"),
    )


def checked(table: Mapping[str, Any], where: str, base: Path) -> dict[str, Any]:
    """Settings, and the lab's own keys. Trials work elsewhere, so no path stays relative."""
    table = _lowered(table)
    values = check({key: value for key, value in table.items() if key not in _OWN_KEYS}, where)
    if values.get("frozen") is False:
        raise UsageError(f"{where}: trials are always frozen. To learn, use `hames improve`.")

    def absolute(path: str) -> str:
        return str((base / user_path(path)).resolve())

    values |= {key: list(map(absolute, values[key])) for key in PATH_SETTINGS if key in values}
    values |= {"held_out": absolute(values["held_out"])} if values.get("held_out") else {}
    for key in ("model", "side_model", "fallback_model"):
        file = re.fullmatch(r"local/([^:]+\.gguf)", values.get(key) or "", re.I)
        if file and Path(absolute(file[1])).is_file():
            values[key] = f"local/{absolute(file[1])}"
    own = {key: table[key] for key in _OWN_KEYS if key in table}
    try:
        if isinstance(own.get("agent"), str):
            own["agent"] = shlex.split(own["agent"])
        msgspec.convert(own, _Own)
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{where}: {str(error).replace('$.', '')}.") from None
    if "agent" in own:
        own["agent"] = [
            absolute(w) if w.startswith(("./", "../", "~/")) else w for w in own["agent"]
        ]
    return values | own


class _Own(Struct):
    agent: list[str] = []
    harness: str = ""
    several_factors: bool = False
    breaks_dependency: bool = False


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
