"""The experiment file."""

import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from hames.config import Settings, UsageError, check, override, read_small
from hames.config.load import is_file_name
from hames.config.settings import PATH_SETTINGS, Count, Dollars
from hames.lab.tasks import TaskSet, load_tasks
from hames.lab.tasks.readers import Readers
from hames.lab.thresholds import Promotion, Thresholds
from hames.wire.encodings import decode
from hames.wire.text import did_you_mean, encodable, one_line, syntax_advice, user_path

VERSION = 1
BASELINE = "baseline"
FROZEN, WITHIN_TRIAL = "frozen", "within-trial"


class Budget(Struct, frozen=True, forbid_unknown_fields=True):
    """Limits for all trials together, across resumes."""

    max_cost: Dollars | None = None
    max_tokens: Count | None = None

    def but(self, max_cost: float | None, max_tokens: int | None) -> "Budget":
        return Budget(
            self.max_cost if max_cost is None else max_cost,
            self.max_tokens if max_tokens is None else max_tokens,
        )


class Experiment(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    tasks: str | Annotated[list[str], Meta(min_length=1)]
    name: str = ""
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    jobs: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    budget: Budget = Budget()
    thresholds: Thresholds = Thresholds()
    promotion: Promotion = Promotion()
    judge: dict[str, Any] = {}  # settings of the model that grades
    baseline: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, dict[str, Any]] = {}  # more models, each crossed with every variant

    @property
    def sources(self) -> list[str]:
        return [self.tasks] if isinstance(self.tasks, str) else self.tasks


class _Own(Struct):
    """The keys that a baseline or variant may have besides settings."""

    agent: list[str] = []
    harness: str = ""
    learning: str = FROZEN
    several_factors: bool = False
    breaks_dependency: bool = False


_OWN_KEYS = _Own.__struct_fields__


def read_experiment(path: Path) -> Experiment:
    """Read and validate an experiment file. Its paths are made absolute."""
    if not path.is_file():
        raise UsageError(f"There is no experiment file {path}. `hames lab ablate` writes one.")
    text = decode(read_small(path), path)
    try:
        table = _lowered(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = syntax_advice(text, 'Write key = "text", with straight quotes.')
        if path.suffix.lower() != ".toml":
            advice = f"For an experiment on a task file: hames lab ablate {shlex.quote(str(path))}"
        raise UsageError(f"{path} is not valid TOML: {error}. {advice}") from None
    if isinstance(version := table.get("version"), int) and version > VERSION:
        raise UsageError(f"{path} has format version {version}. Upgrade hames to read it.")
    if mistake := next(_layout_mistakes(table), None):
        raise UsageError(f"{path}: {mistake}")
    try:
        read = msgspec.convert({"name": encodable(path.stem)} | table, Experiment, strict=False)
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
        judge=checked(read.judge, f"{path}, [judge]", base),
        variants=tables("variants"),
        grid=tables("grid"),
    )


def baseline_on(
    sources: Sequence[str],
    settings: Mapping[str, Any],
    repeats: int | None,
    readers_for: Callable[[Experiment], Readers] = lambda _: {},
) -> tuple[Experiment, TaskSet]:
    """Build a baseline-only experiment from tasks and flags, or from an experiment file and flags.

    `max_cost` and `max_tokens` among the flags are for all trials together.
    """
    first = user_path(sources[0])
    base = Path.cwd()
    if len(sources) == 1 and first.suffix.lower() == ".toml":
        given = read_experiment(first)
        base = first.resolve().parent
    else:
        given = Experiment(tasks=list(sources), name=first.stem, repeats=3)
    flags = checked(settings, "the flags", Path.cwd())
    budget = given.budget.but(flags.pop("max_cost", None), flags.pop("max_tokens", None))
    experiment = msgspec.structs.replace(
        given,
        budget=budget,
        baseline=override(given.baseline, flags),
        variants={},
        grid={},
        repeats=repeats or given.repeats,
    )
    return experiment, load_tasks(given.sources, base, readers_for(experiment))


def checked(table: Mapping[str, Any], where: str, base: Path) -> dict[str, Any]:
    """Validate a table of settings and lab keys. Paths become absolute, as trials run elsewhere."""
    table = _lowered(table)
    values = check({key: value for key, value in table.items() if key not in _OWN_KEYS}, where)
    if values.get("frozen") is False:
        raise UsageError(
            f"{where}: your harness is always frozen in a trial. To let a trial change its own "
            f'copy, write learning = "{WITHIN_TRIAL}". To keep lessons, use `hames improve`.'
        )

    def absolute(path: str) -> str:
        return str((base / user_path(path)).resolve())

    values |= {key: list(map(absolute, values[key])) for key in PATH_SETTINGS if key in values}
    if "extensions" in values:
        values["extensions"] = [absolute(n) if is_file_name(n) else n for n in values["extensions"]]
    if values.get("held_out"):
        values["held_out"] = absolute(values["held_out"])
    for key in ("model", "side_model", "fallback_model"):
        file = re.fullmatch(r"local/([^:]+\.gguf)", values.get(key) or "", re.I)
        if file and Path(absolute(file[1])).is_file():
            values[key] = f"local/{absolute(file[1])}"
    own = {key: table[key] for key in _OWN_KEYS if key in table}
    if own.get("learning", FROZEN) not in (FROZEN, WITHIN_TRIAL):
        raise UsageError(f'{where}: learning is "{FROZEN}" or "{WITHIN_TRIAL}".')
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


def _layout_mistakes(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the common mistakes in a file's layout, each with its remedy."""
    for key in table.keys() - Experiment.__struct_fields__:
        hint = " It goes under [budget]." if key in Budget.__struct_fields__ else ""
        hint = hint or did_you_mean(key, Experiment.__struct_fields__)
        yield f"unknown key {key!r}.{hint or ' Settings go under [baseline].'}"
    if "tasks" not in table:
        yield '`tasks` is missing. Put tasks = "FILE" at the top, above any [table].'
    tables = {name: value for name, value in table.items() if isinstance(value, dict)}
    for name, kind in (("budget", Budget), ("thresholds", Thresholds), ("promotion", Promotion)):
        for key in tables.get(name, {}).keys() - kind.__struct_fields__:
            yield f"[{name}] has no key {key!r}. It takes {', '.join(kind.__struct_fields__)}."
    for name in ("variants", "grid"):
        for variant, stated in tables.get(name, {}).items():
            if not isinstance(stated, dict):
                yield f"`{variant}` is directly under [{name}]. Give it a name: [{name}.NAME]."
                continue
            for key, value in stated.items():
                if isinstance(value, dict) and not _is_like_a_setting(key):
                    yield f'a name with a dot needs quotes: [{name}."{variant}.{key}"].'


def _is_like_a_setting(key: str) -> bool:
    return bool(did_you_mean(key.lower(), Settings.__struct_fields__))


def _lowered(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
