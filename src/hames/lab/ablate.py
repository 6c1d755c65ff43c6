"""Write the experiment that takes away one part of the harness at a time."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hames.config import Settings
from hames.harness import SWITCHES
from hames.lab import factors
from hames.lab.experiment import BASELINE, Experiment
from hames.lab.plan import Prepared

_DEFAULTS = {name: getattr(Settings(), name) for name in Settings.__struct_fields__}


def ablation(experiment: Experiment, prepared: Prepared, models: Sequence[str]) -> str:
    """`prepared` is the baseline alone. A part that it lacks, or cannot use, gets no variant."""
    values = (
        _DEFAULTS | prepared.settings[BASELINE] | {"agent": prepared.plan.variants[BASELINE].agent}
    )
    held = {SWITCHES[entry.kind] for entry in prepared.states[BASELINE].entries}
    tasks = prepared.tasks.values()
    lines = ["# Each variant takes one part away. A `regression` means that the part helps."]
    lines += _pairs({"tasks": experiment.tasks, "repeats": experiment.repeats})
    lines += ["", "[baseline]", *_pairs(experiment.baseline)]
    left_out = []
    for part in factors.PARTS:
        ((key, off),) = part.off.items()
        if key == "prompt_without":
            off = sorted({*values[key], *off})
        if (sorted(values[key]) if key == "prompt_without" else values[key]) in (off, None):
            continue
        why = ""
        if cause := factors.lacking(key, values | part.off):
            why = f"it has no effect with {cause}"
        elif key == "max_depth" and values[key] < off:
            continue
        elif key in SWITCHES.values() and key not in held:
            why = "the harness has no such entry"
        elif key == "context_variable" and not any(task.context for task in tasks):
            why = "no task has a context"
        elif key == "tools" and any(task.environment for task in tasks):
            why = "an environment needs the kernel"
        if why:
            left_out.append(f"# Left out {part.name}: {why}.")
        else:
            lines += ["", f"[variants.{part.name}]  # {part.about}", *_pairs({key: off})]
    for model in dict.fromkeys(models):
        lines += ["", f"[grid.{_key(model[-40:])}]", *_pairs({"model": model})]
    return "\n".join([*lines, *[""] * bool(left_out), *left_out, ""])


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items()]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    text = json.dumps("none" if value is None else value, ensure_ascii=False)
    return text.replace("\x7f", "\\u007f")
