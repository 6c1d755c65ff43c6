"""Apply a person's decision on a change to the harness, under the host's own settings."""

import asyncio
from typing import Literal

from msgspec import Struct

from hames.agent import Session
from hames.harness import Conflict, Harness, Quarantined

Action = Literal["approve", "reject", "rollback"]
Hold = Literal["quarantine", "conflict"]


class Decision(Struct, frozen=True):
    action: Action
    change: str
    by: str
    reason: str = ""  # of a rejection
    despite: tuple[Hold, ...] = ()


class Objection(Struct, frozen=True):
    """Why nothing was done. The same decision, `despite` this hold, goes through."""

    hold: Hold
    why: str


def decide(store: Harness, decision: Decision) -> Objection | None:
    """Carry out a decision. It blocks, as an approval may first run a skill's check."""
    change = decision.change
    by = decision.by
    force = "conflict" in decision.despite
    try:
        match decision.action:
            case "approve":
                store.approve(change, by, clear="quarantine" in decision.despite, force=force)
            case "reject":
                store.reject(change, by, decision.reason)
            case "rollback":
                store.rollback(change, by, force=force)
    except Quarantined as error:
        return Objection("quarantine", str(error))
    except Conflict as error:
        return Objection("conflict", str(error))
    return None


async def decide_in_tree(session: Session, decision: Decision) -> Objection | None:
    tree = session.tree
    store = Harness(tree.home, tree.project, env=tree.env, settings=tree.settings)
    return await asyncio.to_thread(decide, store, decision)
