"""Limits. A session's caps cover its descendants, so a child's own can only narrow its share."""

from hames.agent.session import Session
from hames.config import HamesError, UsageError
from hames.journal.events import Caps
from hames.models import Endpoint


class LimitReached(HamesError):
    exit_code = 3


def caps(session: Session) -> Caps:
    if session.parent:
        return session.state.start.caps
    limits = session.settings
    return Caps(limits.max_turns, limits.max_tokens, limits.max_fresh_tokens, limits.max_cost)


def admit(session: Session, *, turn: bool) -> None:
    """Raise if no further call may start. So the overshoot is at most the calls in flight."""
    for each in session.lineage():
        cap, total = caps(each), each.total
        spent = (
            ("max_turns", cap.max_turns if turn else None, each.total_turns),
            ("max_tokens", cap.max_tokens, total.tokens),
            ("max_fresh_tokens", cap.max_fresh_tokens, total.tokens - total.cache_read_tokens),
            ("max_cost", cap.max_cost, float("inf") if total.cost is None else total.cost),
        )
        for setting, limit, used in spent:
            if limit is not None and used >= limit:
                raise LimitReached(_spent(each, setting, limit, used))
    root = session.tree.root
    goal = root.state.goal
    if goal and goal.status == "active" and goal.max_tokens:
        used = root.total.tokens - goal.tokens_before
        if used >= goal.max_tokens:
            raise LimitReached(
                f"The goal's budget of {goal.max_tokens:,} tokens is spent ({used:,} used). "
                "Resume with the same --goal and a higher --goal-budget to go on."
            )
    if session.settings.max_time and root.state.seconds >= session.settings.max_time:
        raise LimitReached(out_of_time(session.settings.max_time))


def out_of_time(limit: float) -> str:
    return f"The limit --max-time {limit:g}s is reached. Resume with a higher one to go on."


async def require_price(session: Session, endpoint: Endpoint, own_cap: float | None = None) -> None:
    """A cost limit that could not be enforced is refused."""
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
