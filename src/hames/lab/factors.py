"""Factors: what a variant may change, and what each needs in order to mean anything."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hames.config import UsageError

Values = Mapping[str, Any]  # every setting, with `agent`, `harness` and `learning`


@dataclass(frozen=True)
class Part:
    """A part of the harness, and the setting that takes it away."""

    name: str
    setting: str
    off: Any  # its value without the part; for `prompt_without`, the fragment to add
    about: str


PARTS = (
    Part("shell", "tools", "shell", "bash, read, write and edit in place of the kernel"),
    Part("no-context-variable", "context_variable", False, "input goes into the prompt"),
    Part("no-history", "history", False, "no `history` in the kernel"),
    Part("no-llm", "llm", False, "no plain model calls from cells"),
    Part("no-subagents", "max_depth", 0, "no children"),
    Part("depth-1", "max_depth", 1, "children, but no grandchildren"),
    Part("no-compaction", "compaction", False, "a full window ends the run"),
    Part("no-prompt-notes", "prompt_notes", False, "without the harness's prompt notes"),
    Part("no-memories", "memories", False, "without its memories"),
    Part("no-skills", "skills", False, "without its skills"),
    Part("no-subagent-specs", "subagent_specs", False, "without its sub-agent specs"),
    Part("no-learning", "learning", "frozen", "a trial cannot change its harness state"),
    Part("no-strategy", "prompt_without", "strategy", "no advice on strategy in the prompt"),
    Part("no-conduct", "prompt_without", "conduct", "no advice on conduct in the prompt"),
    Part("full-prompt", "prompt", "full", "the full prompt in place of the lean one"),
    Part("no-previews", "previews", False, "a request comes without the files that it names"),
    Part("no-instructions", "instructions", "", "without the baseline's instructions"),
    Part("no-thinking", "thinking", "off", "no reasoning"),
)

_IN_KERNEL = ("context_variable", "history", "llm", "max_depth", "skills")
# factor: the settings without which it does nothing
NEEDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_IN_KERNEL, ("tools",)),
    "subagent_specs": ("tools", "max_depth"),
    "max_agents": ("tools", "max_depth"),
    "max_children": ("tools", "max_depth"),
    "llm_concurrency": ("tools", "llm"),
    "compact_at": ("compaction",),
    "summarizer": ("compaction",),
}
# factor: the prompt with which it does nothing
_IDLE_WITH_PROMPT = {
    "previews": "full",
    **dict.fromkeys(("prompt_without", "prompt:strategy", "prompt:conduct"), "lean"),
}
# Settings that change along with a model or an agent count as part of that one change.
_WITH_MODEL = {
    "base_url",
    "context_window",
    "tool_mode",
    "max_output_tokens",
    "extra_body",
    "providers",
    "prices",
}
_WITH_AGENT = {"pass_env", "allow_read", "allow_write", "allow_ports", "allow_hosts"}
_HOLD_FOR_AGENTS = {"agent", "max_time", "sandbox", "network", "deny_read", *_WITH_AGENT}


def changed(baseline: Values, variant: Values) -> list[str]:
    keys = {key for key in variant if variant[key] != baseline[key]}
    if keys & {"model", "base_url"}:
        keys = keys - _WITH_MODEL | {"model"}
    if "agent" in keys:
        keys -= _WITH_AGENT
    if "prompt_without" in keys:
        sections = set(variant["prompt_without"]) ^ set(baseline["prompt_without"])
        keys = keys - {"prompt_without"} | {f"prompt:{section}" for section in sections}
    return sorted(keys - {"prices"})


def lacking(factor: str, values: Values) -> str:
    """Return the setting that keeps this factor from having any effect, or ""."""
    if values["agent"]:
        passed = factor == "model" and any("{model}" in word for word in values["agent"])
        return "" if passed or factor in _HOLD_FOR_AGENTS else "`agent`"
    if values["prompt"] == _IDLE_WITH_PROMPT.get(factor):
        return f"prompt = {values['prompt']}"
    for needed in NEEDS.get(factor, ()):
        if values[needed] == "shell" or not values[needed]:
            return f"{needed} = {str(values[needed]).lower()}"
    return ""


def side_effects(baseline: Values, variant: Values) -> list[str]:
    """List the parts that the variant loses as a side effect of the one that it changes."""
    if variant["agent"]:
        return []
    parts = (*_IN_KERNEL, "subagent_specs")
    had = (part for part in parts if baseline[part] and not lacking(part, baseline))
    lost = [part for part in had if variant[part] and lacking(part, variant)]
    to_full = variant["prompt"] == "full" != baseline["prompt"]
    return lost + ["previews"] * (to_full and baseline["previews"])


def require_fair(
    name: str, baseline: Values, variant: Values, stated: Values, declared: Values
) -> None:
    """Raise if a variant changes several factors, or one with no effect, without declaring it.

    `stated` is the variant's own table; `declared` is that table applied over the baseline's.
    """
    factors = changed(baseline, variant)
    in_use = [*factors, *(key for key in stated if key in NEEDS and stated[key])]
    for factor in in_use:
        if (cause := lacking(factor, variant)) and not declared.get("breaks_dependency"):
            raise UsageError(
                f"Variant {name!r} breaks a dependency: {factor} has no effect with {cause}. "
                "Drop one of them, or declare it with breaks_dependency = true."
            )
    if len(factors) > 1 and not declared.get("several_factors"):
        raise UsageError(
            f"Variant {name!r} changes more than one factor ({', '.join(factors)}), so a "
            "difference could not be attributed to any one. Split it, or declare it with "
            "several_factors = true."
        )
