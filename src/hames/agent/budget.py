"""Enforce limits on turns, tokens, cost and time. A session's limits cover its descendants."""

from hames.agent.policy import LimitReached, spent_cap
from hames.agent.session import Session
from hames.config import UsageError
from hames.journal.events import Caps
from hames.models import Endpoint


def caps(session: Session) -> Caps:
    if session.parent:
        return session.state.start.caps
    limits = session.settings
    return Caps(limits.max_turns, limits.max_tokens, limits.max_fresh_tokens, limits.max_cost)


def admit(session: Session, *, turn: bool) -> None:
    """Raise if no further call may start. So the overshoot is at most the calls in flight."""
    for each in session.lineage():
        if spent := spent_cap(caps(each), each.total, each.total_turns if turn else None):
            raise LimitReached(_spent(each, *spent))
    for hook in session.tree.hooks.before_call:
        hook(session)
    limit = session.settings.max_time
    if limit and session.tree.root.state.seconds >= limit:
        raise LimitReached(out_of_time(limit))


def out_of_time(limit: float) -> str:
    return f"The limit --max-time {limit:g}s is reached. Resume with a higher one to go on."


async def require_price(session: Session, endpoint: Endpoint, own_cap: float | None = None) -> None:
    """Refuse a model of unknown price if a cost limit applies."""
    if own_cap is None and all(caps(each).max_cost is None for each in session.lineage()):
        return
    if not (await session.tree.models.describe(session.settings, endpoint)).priced:
        raise UsageError(
            f"The price of {endpoint.name} is unknown, so a cost limit (--max-cost, max_cost) "
            "cannot hold. Limit tokens instead, or give the price in dollars per million tokens: "
            f"""--set 'prices."{endpoint.name}"={{input=3, output=15}}'"""
        )


def _spent(session: Session, setting: str, limit: float, used: float) -> str:
    amount = "some at an unknown price" if used == float("inf") else f"{round(used, 4):,}"
    if session.parent:
        return f"The limit {setting}={limit} of agent {session.name} is reached ({amount} used)."
    if used == float("inf"):
        return (
            f"The limit --max-cost {limit} cannot hold, as some calls had no known price. Resume "
            "with --set max_cost=none, or go on in a copy with --fork."
        )
    flag = "--" + setting.replace("_", "-").replace("max-fresh", "autonomous-max")
    return (
        f"The limit {flag} {limit} is reached ({amount} used). Resume with a higher one to go on."
    )
