"""Write an ablation: an experiment that removes one part of the harness at a time."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import convert
from msgspec.structs import asdict

from hames.config import Settings
from hames.harness import SWITCHES
from hames.lab import factors
from hames.lab.experiment import BASELINE, FROZEN, Experiment
from hames.lab.prepare import Prepared
from hames.lab.prompt_style import first_style
from hames.lab.thresholds import stated
from hames.lab.toml_text import toml_key, toml_pairs
from hames.lab.user import User

_DEFAULTS = asdict(Settings())


def ablation(experiment: Experiment, prepared: Prepared, models: Sequence[str], user: User) -> str:
    """Return the ablation as TOML. A part that the baseline lacks or cannot use gets no variant."""
    agent = prepared.plan.variants[BASELINE].agent
    learning = experiment.baseline.get("learning", FROZEN)
    values = _DEFAULTS | prepared.settings[BASELINE] | {"agent": agent, "learning": learning}
    style = asyncio.run(first_style(convert(prepared.settings[BASELINE], Settings), user))
    values["prompt"] = "lean" if style.lean else "full"
    lines = ["# Each variant takes one part away. A `regression` means that the part helps."]
    lines += toml_pairs({"tasks": experiment.tasks, "repeats": experiment.repeats})
    lines += toml_pairs(
        {key: value for key in ("seed", "jobs") if (value := getattr(experiment, key))}
    )
    for name in ("budget", "thresholds", "promotion"):
        if table := stated(getattr(experiment, name)):
            lines += ["", f"[{name}]", *toml_pairs(table)]
    if experiment.judge:
        lines += ["", "[judge]", *toml_pairs(experiment.judge)]
    lines += ["", "[baseline]", *toml_pairs(experiment.baseline)]
    left_out = []
    for part in factors.PARTS:
        if (off := _value_without(part, values[part.setting])) is None:
            continue
        if why := _why_pointless(part, values, prepared):
            left_out.append(f"# Left out {part.name}: {why}.")
        else:
            lines += [
                "",
                f"[variants.{part.name}]  # {part.about}",
                *toml_pairs({part.setting: off}),
            ]
    for model in dict.fromkeys(models):
        lines += ["", f"[grid.{toml_key(model[-40:])}]", *toml_pairs({"model": model})]
    if left_out:
        lines += ["", *left_out]
    return "\n".join(lines) + "\n"


def _value_without(part: factors.Part, now: Any) -> Any:
    """Return the setting's value without this part, or None if the baseline already lacks it."""
    if part.setting == "prompt_without":
        return None if part.off in now else sorted({*now, part.off})
    if now in (part.off, None) or (part.setting == "max_depth" and now < part.off):
        return None
    return part.off


def _why_pointless(part: factors.Part, values: dict[str, Any], prepared: Prepared) -> str:
    """Return why removing this part could show nothing, or ""."""
    key = part.setting
    tasks = prepared.tasks.values()
    held = {SWITCHES[entry.kind] for entry in prepared.states[BASELINE].entries}
    if cause := factors.lacking(key, values | {key: part.off}):
        return f"it has no effect with {cause}"
    if key in SWITCHES.values() and key not in held and values["learning"] == FROZEN:
        return "the harness has no such entry"
    if key == "context_variable" and not any(task.context for task in tasks):
        return "no task has a context"
    return ""
