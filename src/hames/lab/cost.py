"""Before any money is spent: whether the plan can run, and what it may cost."""

from collections import Counter

import msgspec
from msgspec import Struct

from hames.agent.prompt import system_prompt
from hames.config import Settings, UsageError
from hames.journal import BYTES_PER_TOKEN, text_tokens
from hames.lab.experiment import Budget
from hames.lab.ledger import Ledger, Run
from hames.lab.plan import Prepared, User
from hames.lab.trials.worker import require_sandbox
from hames.models import Models, Usage
from hames.models.catalog import Catalog, cost

_TURNS = 10  # the guess, where no trial has been seen
_REPLY, _STEP, _PREFACE = 200, 600, 250  # tokens: of a reply, of a cell and its output, of the rest


class Forecast(Struct, frozen=True):
    trials: int
    tokens: tuple[int, int] | None  # low and high
    cost: tuple[float, float] | None
    basis: str


async def require_runnable(prepared: Prepared, user: User, budget: Budget) -> None:
    """On this machine. A cluster's nodes answer for themselves, at their first trial."""
    models = Models(user.home, user.env, lambda _: None)
    try:
        for name, values in prepared.settings.items():
            require_sandbox(values)
            settings = msgspec.convert(values, Settings)
            limited = budget.max_cost is not None or settings.max_cost is not None
            others = {None, settings.side_model, settings.fallback_model}
            for model in () if prepared.plan.variants[name].agent else others:
                endpoint = models.resolve(settings, model)
                paid = limited and endpoint.provider != "local"
                if paid and not (await models.describe(settings, endpoint)).priced:
                    raise UsageError(
                        f"The price of {endpoint.name} is unknown, so max_cost cannot hold. Limit "
                        "tokens instead, or give the price in dollars per million tokens, under "
                        f'[baseline]: prices."{endpoint.name}" = {{input = 3, output = 15}}'
                    )
    finally:
        await models.aclose()


async def forecast(prepared: Prepared, run: Run, user: User) -> dict[str, Forecast]:
    """For the trials that are still to run: from the ledger where it can, or else from sizes."""
    left = Counter(key[0] for key in run.plan.schedule() if not run.has_score(key))
    ledger, found = Ledger(user.home), {}
    ids = [id for id, line in ledger.begun().items() if line.task_set == run.plan.task_set]
    earlier = [ledger.open(id) for id in ids[-5:] if (ledger.path / "runs" / id).exists()]
    for name, variant in run.plan.variants.items():
        seen = []
        for other in earlier:
            alike = {
                key for key, each in other.plan.variants.items() if each.digest == variant.digest
            }
            seen += [t for t in other.trials.values() if t.variant in alike and not t.failure]
        count = left[name]
        if seen := [trial for trial in seen if trial.metered]:
            total, share = sum((trial.usage for trial in seen), Usage()), count / len(seen)
            tokens = round(total.tokens * share)
            dollars = None if total.cost is None else (total.cost * share,) * 2
            found[name] = Forecast(count, (tokens, tokens), dollars, f"{len(seen)} earlier trials")
        elif variant.agent:
            found[name] = Forecast(count, None, None, "another agent, not yet seen")
        else:
            found[name] = await _guess(prepared, name, count, user)
    return found


async def _guess(prepared: Prepared, name: str, count: int, user: User) -> Forecast:
    settings = msgspec.convert(prepared.settings[name], Settings)
    tasks = prepared.tasks.values()
    shown = 8000 if settings.context_variable and settings.tools == "ipython" else 64_000
    asked = sum(len(t.prompt) + min(len(t.context), shown) for t in tasks) // len(tasks)
    first = text_tokens(system_prompt(settings)) + _PREFACE + asked // BYTES_PER_TOKEN
    whole = sum(len(task.context) for task in tasks) // len(tasks) // BYTES_PER_TOKEN
    turns = min(settings.max_turns or _TURNS, _TURNS)
    read = turns * first + _STEP * turns * (turns - 1) // 2 + whole
    low, high = Usage(first * count, _REPLY * count), Usage(read * count, _REPLY * turns * count)
    models, catalog = Models(user.home, user.env, lambda _: None), Catalog(user.home, user.env)
    try:
        endpoint = models.resolve(settings)
        price = settings.prices.get(endpoint.name) or settings.prices.get(endpoint.model)
        price = price or (await catalog.entry(endpoint)).price()
    except UsageError:  # the key may be on a cluster's nodes only
        price = None
    finally:
        await catalog.aclose()
    dollars = (cost(low, price), cost(high, price)) if price else None
    return Forecast(count, (low.tokens, high.tokens), dollars, f"a guess: 1 to {turns} turns")
