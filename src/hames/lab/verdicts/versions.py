"""The model versions that servers reported in a run, and whether one changed on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from hames.lab.ledger import Run
from hames.lab.trials.spec import Versions
from hames.lab.trials.tally import FALLBACK
from hames.wire.text import counted, first_few


def versions_of(run: Run) -> Versions:
    """Count the scored trials' calls. One name on several servers is several models."""
    calls: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    plan = run.plan
    for trial in run.trials.values():
        settings = plan.variants[trial.variant].settings
        for model, versions in trial.versions.items() if trial.score is not None else ():
            server = settings.get("base_url") if model == settings.get("model") else None
            calls[model, server or ""].update(versions)
    servers = Counter(model for model, _ in calls)
    return {
        f"{model} at {server}" if server and servers[model] > 1 else model: dict(versions)
        for (model, server), versions in calls.items()
    }


def fallbacks(run: Run) -> Iterator[str]:
    scored = (trial for trial in run.trials.values() if trial.score is not None)
    helped = Counter(trial.variant for trial in scored if FALLBACK in (trial.used or ()))
    for name, count in helped.items():
        yield (
            f"In {counted(count, 'trial')} of {name}, the fallback model "
            f"{run.plan.variants[name].settings['fallback_model']} replied. A difference may be "
            "that model's. Without fallback_model, an outage gives a trial no score."
        )


def version_changes(run: Run) -> Iterator[str]:
    for model, versions in versions_of(run).items():
        if len(versions) < 2:
            continue
        seen = first_few([f"{name} ({counted(n, 'call')})" for name, n in versions.items()], 4)
        if len({name.partition(" [")[0] for name in versions}) > 1:
            yield (
                f"The model version of {model} changed within the experiment: {seen}. "
                "A difference may be the model's. --again runs every trial afresh."
            )
        else:
            yield (
                f"The server's fingerprint for {model} changed within the experiment: {seen}. "
                "That can be a new model version, or only another machine."
            )
