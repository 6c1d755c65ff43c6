"""Keep the root's run going until its gates pass and its goal is complete."""

from functools import partial

from hames.agent import Session
from hames.agent.policy import Objection
from hames.config import Settings
from hames.features.autonomy import gates
from hames.features.autonomy.goals import HOW_TO_END, update_goal
from hames.features.contracts import files_now
from hames.journal import State

_HOW_TO_FIX = (
    "Find the cause and mend it. If only the user can, change nothing and say what you need: "
    "the run stops after a few such turns, and they will read it."
)


def is_settled(state: State, settings: Settings) -> bool:
    """Whether the gates and the goal let the root's run end."""
    if state.goal and state.goal.status in ("active", "blocked"):
        return state.goal.status == "blocked"
    return state.checked or not (settings.gates or settings.protect)


async def objection(root: Session) -> Objection | None:
    if root.state.blocked:
        return Objection(f"The agent is blocked. {root.state.blocked}", blocked=True)
    # No gate or goal can be met while nothing can be changed.
    while not (root.read_only or is_settled(root.state, root.settings)):
        if found := await _check(root):
            return found
    if (goal := root.state.goal) and goal.status == "blocked":
        return Objection(f"The goal is blocked. {goal.reason}".strip(), blocked=True)
    return None


async def objection_to_later_changes(root: Session) -> Objection | None:
    """Run the gates again if an extension's hook has changed files since they passed."""
    return await _check(root) if await gates.changed_since_pass(root) else None


async def _check(root: Session) -> Objection | None:
    settings, state = root.settings, root.state
    checked = await gates.verify(root) if settings.gates or settings.protect else None
    verdict = checked.verdict if checked else None
    failure = verdict.text if verdict and not verdict.passed else ""
    goal = state.goal if state.goal and state.goal.status == "active" else None
    if not failure and not goal:
        return None
    files = verdict.fingerprint if verdict else await files_now(root)
    # Gates can only be passed by changing files. Other goals may also be served by new findings.
    by_files = failure and files and not goal
    work = "" if by_files else f" {root.view.work}"
    # What the gates write themselves is not progress.
    left = checked.files_before if checked else files
    idle = not root.view.work and (not state.mark or state.mark.split()[0] == str(left))
    reminder = goal and f"The goal is not complete: {goal.text}\nGo on. {HOW_TO_END}"
    return Objection(
        reminder or _HOW_TO_FIX,
        failure,
        mark=f"{files}{work}",
        stalled=f"{left}{work}" == state.mark or (idle and not by_files),
        on_giving_up=partial(update_goal, root, "blocked") if goal else None,
    )
