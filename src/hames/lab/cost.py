"""Check that a plan can run, and estimate its cost, before any money is spent."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from hames.agent.prompt import system_prompt
from hames.config import Settings, UsageError
from hames.journal import BYTES_PER_TOKEN, text_tokens
from hames.lab.experiment import Budget
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Variant
from hames.lab.prepare import Prepared
from hames.lab.prompt_style import first_style
from hames.lab.trials import Trial
from hames.lab.trials.worker import require_sandbox
from hames.lab.user import User
from hames.models import Usage
from hames.models.catalog import Catalog, cost, price_in
from hames.models.sampling import sampling_for
from hames.wire.text import counted

_TURNS = 10  # assumed when no earlier trial is known
_REPLY, _STEP, _PREFACE = 200, 600, 250  # tokens: of a reply, of a cell and its output, of the rest
_LEAN_PREFACE = 50


class Forecast(Struct, frozen=True):
    trials: int
    tokens: tuple[int, int] | None  # low and high
    cost: tuple[float, float] | None
    basis: str


async def require_runnable(prepared: Prepared, user: User, budget: Budget) -> None:
    """Raise unless the plan can run on this machine. Cluster nodes check at their first trial."""
    for name, values in prepared.settings.items():
        require_sandbox(values)
        if not prepared.plan.variants[name].agent:
            settings = msgspec.convert(values, Settings)
            used = {None, settings.side_model, settings.fallback_model}
            await require_models(settings, used, user, budget)
            await _require_sampling(name, prepared.plan.variants[name], settings, user)
    await require_judge(prepared, user, budget)


async def require_judge(prepared: Prepared, user: User, budget: Budget) -> None:
    if prepared.judge:
        await require_models(msgspec.convert(prepared.judge, Settings), [None], user, budget)


async def _require_sampling(name: str, variant: Variant, settings: Settings, user: User) -> None:
    """Raise if a variant changes a sampling setting that would never reach the model."""
    async with aclosing(user.models(settings)) as models:
        left_out = sampling_for(settings, models.resolve(settings), settings.thinking).left_out
    if factor := next((each for each in variant.factors if each in left_out), None):
        cause = left_out[factor].partition(";")[0]
        raise UsageError(f"Variant {name!r} changes {factor}, but {cause}. Drop that variant.")


async def require_models(
    settings: Settings, names: Iterable[str | None], user: User, budget: Budget
) -> None:
    """Raise unless each model has a key, and a price if cost is limited. None is the main model."""
    limited = budget.max_cost is not None or settings.max_cost is not None
    async with aclosing(user.models(settings)) as models:
        for name in names:
            endpoint = models.resolve(settings, name)
            paid = limited and endpoint.provider != "local"
            if paid and not (await models.describe(settings, endpoint)).priced:
                raise UsageError(
                    f"The price of {endpoint.name} is unknown, so max_cost cannot be enforced. "
                    "Limit tokens instead, or give the price in dollars per million tokens, under "
                    f'[baseline]: prices."{endpoint.name}" = {{input = 3, output = 15}}'
                )


async def forecast(prepared: Prepared, run: Run, user: User) -> dict[str, Forecast]:
    """Estimate the remaining trials: from earlier runs where possible, or else from prompt
    sizes.
    """
    keys = run.plan.schedule()
    left = Counter(key[0] for key in keys if not (run.has_score(key) or run.ungraded(key)))
    ledger = Ledger(user.home)
    found = {}
    ids = [id for id, line in ledger.begun().items() if line.task_set == run.plan.task_set]
    earlier = [ledger.open(id) for id in ids[-5:] if (ledger.path / "runs" / id).exists()]
    for name, variant in run.plan.variants.items():
        count = left[name]
        if seen := [trial for other in earlier for trial in _measured(other, variant)]:
            total = sum((trial.usage for trial in seen), Usage())
            share = count / len(seen)
            tokens = round(total.tokens * share)
            basis = counted(len(seen), "earlier trial")
            dollars = None if total.cost is None else (total.cost * share,) * 2
            found[name] = Forecast(count, (tokens, tokens), dollars, basis)
        elif variant.agent:
            found[name] = Forecast(count, None, None, "another agent, not yet seen")
        else:
            found[name] = await _guess(prepared, name, count, user)
    return found


def total_of(parts: Collection[Forecast], basis: str) -> Forecast:
    def summed(ranges: list[Any]) -> Any:
        if None in ranges:
            return None
        return tuple(sum(side) for side in zip(*ranges, strict=True))

    return Forecast(
        sum(part.trials for part in parts),
        summed([part.tokens for part in parts]),
        summed([part.cost for part in parts]),
        basis,
    )


def _measured(run: Run, variant: Variant) -> list[Trial]:
    """Return the run's trials of this variant, under any name, whose usage is known."""
    alike = {name for name, each in run.plan.variants.items() if each.digest == variant.digest}
    return [t for t in run.trials.values() if t.variant in alike and t.metered and not t.failure]


def _shown(length: int, settings: Settings) -> int:
    """How many characters of an input the first request holds."""
    if not settings.context_variable:
        return min(length, 64_000)
    return length if length <= 8000 else 1500


async def _guess(prepared: Prepared, name: str, count: int, user: User) -> Forecast:
    settings = msgspec.convert(prepared.settings[name], Settings)
    tasks = prepared.tasks.values()
    style = await first_style(settings, user)
    asked = sum(len(t.prompt) + _shown(len(t.context), settings) for t in tasks) // len(tasks)
    preface = _LEAN_PREFACE if style.lean else _PREFACE
    first = text_tokens(system_prompt(settings, style)) + preface + asked // BYTES_PER_TOKEN
    whole = sum(len(task.context) for task in tasks) // len(tasks) // BYTES_PER_TOKEN
    turns = min(settings.max_turns or _TURNS, _TURNS)
    read = turns * first + _STEP * turns * (turns - 1) // 2 + whole
    low, high = Usage(first * count, _REPLY * count), Usage(read * count, _REPLY * turns * count)
    models = user.models(settings)
    async with aclosing(Catalog(user.home, user.env)) as catalog:
        try:
            endpoint = models.resolve(settings)
            price = price_in(settings, endpoint) or (await catalog.entry(endpoint)).price()
        except UsageError:  # the key may be on a cluster's nodes only
            price = None
    dollars = (cost(low, price), cost(high, price)) if price else None
    return Forecast(count, (low.tokens, high.tokens), dollars, f"a guess: 1 to {turns} turns")
