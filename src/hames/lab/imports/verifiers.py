"""verifiers' results: `traces.jsonl`, with an episode on each line."""

from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct

from hames.config import UsageError
from hames.lab.imports.result import Result
from hames.lab.tasks import digest
from hames.models import Usage

_OF_THE_SETUP = ["harness", "sampling", "max_turns"]
_OF_THE_SETUP += ["max_input_tokens", "max_output_tokens", "max_total_tokens"]


class _Usage(Struct):
    prompt_tokens: int  # without the cached ones
    completion_tokens: int
    cached_input_tokens: int | None = None
    cost: float | None = None


class _Call(Struct):
    usage: _Usage | None = None


class _Reward(Struct):
    score: float
    weight: float = 1.0


class _Error(Struct):
    type: str
    message: str = ""


class _Agent(Struct):
    config: dict[str, Any] = {}
    trainable: bool = True  # a judge's or a simulated user's trace is not


class _Trace(Struct):
    agent: _Agent
    version: int = 1
    calls: list[_Call] = []
    rewards: dict[str, _Reward | None] = {}
    metrics: dict[str, float | None] = {}
    stop_condition: str | None = None
    is_timeout: bool = False
    errors: list[_Error] = []
    timing: dict[str, Any] = {}


class _Task(Struct):
    data: dict[str, Any] = {}
    key: str | None = None
    hash: str | None = None


class _Episode(Struct):
    task: _Task
    traces: list[_Trace]
    ok: bool = False
    errors: list[_Error] = []


def is_episode(record: dict[str, Any]) -> bool:
    return "traces" in record and isinstance(record.get("task"), dict)


def result_of(record: dict[str, Any], where: str, job: str, reward: str) -> Result:
    """The score is the weighted sum of the rewards, averaged over the agents under test."""
    episode = msgspec.convert(record, _Episode)
    if newer := next((trace.version for trace in episode.traces if trace.version != 1), None):
        raise UsageError(f"{where} has verifiers' format {newer}. Upgrade hames.")
    traces = [trace for trace in episode.traces if trace.agent.trainable] or episode.traces
    errors = [*(error for trace in episode.traces for error in trace.errors), *episode.errors]
    scores = [_score(trace, reward, where) for trace in traces] if episode.ok else []
    known = [score for score in scores if score is not None]
    valid = bool(known) and len(known) == len(scores)
    cause = f"{errors[-1].type}: {errors[-1].message}" if errors else "No reward."
    of_provider = bool(errors) and "Provider" in errors[-1].type
    config = traces[0].agent.config if traces else {}
    data = episode.task.data
    names = (data.get("id"), data.get("name"), data.get("idx"), episode.task.key)
    cut_short = any(t.is_timeout or (t.stop_condition or "").startswith("max_") for t in traces)
    spans = [trace.timing.get("agent") or {} for trace in traces]
    return Result(
        where=where,
        job=job,
        harness=str((config.get("harness") or {}).get("id", "")),
        model=config.get("model") or "",
        setup=digest([config.get(key) for key in _OF_THE_SETUP]) if config else "",
        task=next((str(name) for name in names if name is not None), digest(data)),
        checksum=episode.task.hash or "",
        group=str(data.get("group") or data.get("category") or ""),
        cluster=str(data.get("cluster") or ""),
        score=fmean(known) if valid else None,
        failure="" if valid else "provider" if of_provider else "machine",
        status="limit" if cut_short else "done" if valid else "error",
        detail="" if valid else cause,
        usage=_usage([call.usage for trace in traces for call in trace.calls if call.usage]),
        seconds=sum(max(0.0, span.get("end", 0) - span.get("start", 0)) for span in spans),
    )


def _score(trace: _Trace, name: str, where: str) -> float | None:
    if not name:
        scored = [each for each in trace.rewards.values() if each]
        whole = scored and len(scored) == len(trace.rewards)
        return sum(each.score * each.weight for each in scored) if whole else None
    named = trace.metrics | {
        key: each.score if each else None for key, each in trace.rewards.items()
    }
    if name not in named:
        raise UsageError(f"{where} has no reward or metric {name!r}. It has: {', '.join(named)}.")
    return named[name]


def _usage(calls: list[_Usage]) -> Usage | None:
    total = Usage()
    for call in calls:
        cached = call.cached_input_tokens or 0
        total += Usage(call.prompt_tokens + cached, call.completion_tokens, cached, cost=call.cost)
    return total if calls else None
