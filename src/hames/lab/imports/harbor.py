"""Harbor's results: a `result.json` in each trial's folder."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hames.config import UsageError
from hames.lab.imports.result import Result
from hames.lab.tasks import digest
from hames.models import Usage

_OF_THE_PROVIDER = (
    "Api",
    "API",
    "RateLimit",
    "Authentication",
    "ModelNotFound",
    "ServiceUnavailable",
)
_LIMITS = ("AgentTimeout", "ContextWindow", "ContextLength", "OutputToken", "OutputLength")


class _Spend(Struct):
    n_input_tokens: int | None = None  # with the cached ones
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Exception(Struct):
    exception_type: str
    exception_message: str = ""


class _Step(Struct):
    agent_result: _Spend | None = None
    exception_info: _Exception | None = None


class _Model(Struct):
    name: str
    provider: str | None = None


class _Agent(Struct):
    name: str
    version: str = ""
    model_info: _Model | None = None


class _Verified(Struct):
    rewards: dict[str, float] | None = None


class _Trial(_Step, kw_only=True):
    schema_version: int = 1
    task_name: str
    task_checksum: str = ""
    config: dict[str, Any] = {}
    agent_info: _Agent
    verifier_result: _Verified | None = None
    reward_valid: bool | None = None  # older versions do not say
    step_results: list[_Step] | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


def is_trial(record: dict[str, Any]) -> bool:
    return "task_name" in record and "agent_info" in record


def result_of(record: dict[str, Any], path: Path, reward: str) -> Result:
    """A trial has failed if Harbor does not trust its reward. One at a limit keeps its score."""
    trial = msgspec.convert(record, _Trial)
    if trial.schema_version != 1:
        raise UsageError(f"{path} has Harbor's format {trial.schema_version}. Upgrade hames.")
    steps = [trial, *(trial.step_results or ())]
    error = next((step.exception_info for step in steps if step.exception_info), None)
    kind = error.exception_type if error else ""
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {}
    of_provider = any(word in kind for word in _OF_THE_PROVIDER)
    valid = bool(rewards) and (
        not of_provider if trial.reward_valid is None else trial.reward_valid
    )
    agent, model = trial.agent_info, trial.agent_info.model_info
    options = trial.config.get("agent") or {}
    began, ended = trial.started_at, trial.finished_at
    parts = [trial.agent_result] if trial.agent_result else [s.agent_result for s in steps]
    costs = [part.cost_usd for part in parts if part and part.cost_usd is not None]
    return Result(
        where=str(path),
        job=path.parent.parent.name,
        harness=agent.name,
        model="/".join(filter(None, (model.provider, model.name))) if model else "",
        setup=digest(
            [
                agent.version,
                *(options.get(key) or None for key in ("kwargs", "skills", "mcp_servers")),
            ]
        ),
        task=trial.task_name,
        checksum=trial.task_checksum,
        score=_reward(rewards, reward, path) if valid else None,
        failure="" if valid else "provider" if of_provider else "machine",
        status="limit" if kind.startswith(_LIMITS) else "error" if error else "done",
        detail=f"{kind}: {error.exception_message}" if error else "" if valid else "No reward.",
        usage=_usage(parts),
        cost=sum(costs) if costs else None,
        seconds=(ended - began).total_seconds() if began and ended else 0.0,
    )


def _reward(rewards: dict[str, float], name: str, path: Path) -> float:
    if not name and len(rewards) == 1:
        return next(iter(rewards.values()))
    if (name or "reward") not in rewards:
        raise UsageError(f"{path} has the rewards {', '.join(rewards)}. Name one with --score.")
    return rewards[name or "reward"]


def _usage(parts: Sequence[_Spend | None]) -> Usage | None:
    known = [
        Usage(
            part.n_input_tokens,
            part.n_output_tokens or 0,
            part.n_cache_tokens or 0,
            cost=part.cost_usd,
        )
        for part in parts
        if part and part.n_input_tokens is not None
    ]
    return sum(known, Usage()) if known else None
