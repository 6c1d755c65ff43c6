"""Planning: all agents are read-only until the user accepts the root's plan.

The hold follows the root's last `plan` event. Each step from an answer to its effects can be done
again, so a crash between them loses nothing, and never lifts the hold early.
"""

from collections.abc import Collection

from hames.agent import Hames, Session, Tree, loop, recover, sandboxes
from hames.agent.hooks import Response
from hames.agent.operations import Trait
from hames.config import UsageError
from hames.features.contracts import Questions
from hames.journal import Event
from hames.journal import events as e
from hames.journal.questions import PLAN
from hames.sandbox import available
from hames.wire.schema import Schema, demand
from hames.wire.text import clip, encodable, first_few, one_line

_DECIDING = Trait.REPEATABLE | Trait.STARTS_HOST | Trait.DURABLE
_YES = ("accept", "approve", "yes", "y")
_NO = ("reject", "no", "n")
_OWN_MESSAGE = "plan-"  # starts the id of a message that carries the user's decision

_REASON = (
    "You are planning, so hames keeps all agents read-only until the user accepts the plan. Put "
    "the change into the plan, and use $TMPDIR for scratch files."
)
_FOR_ROOT = (
    "You are planning. Until the user accepts your plan, all agents can read, and run tests and "
    "linters, but change nothing. Find out what the task needs. Then end your turn with the plan "
    "alone: the steps, the files that each changes, and how you will check the result."
)
_FOR_CHILD = "The user has asked for a plan first. Until they accept one, you can change nothing."
_OVER = "Planning is over, and its read-only hold is lifted."
_REVISE = "[You are still planning. Revise the plan, and end your turn with the whole of it.]"
_HOW = "/plan accept, /plan reject and /plan off decide; a message has the plan revised."


def setup(hames: Hames) -> None:
    hames.after_open(_start)
    hames.on_recover(_recover)
    hames.on_event.of(e.Plan, e.QuestionClosed, e.Received, e.Branched)(_follow)
    hames.preface(_instructions)
    hames.before_finish(_propose)
    hames.on_compaction(_quote_plan)
    hames.operations.add("plan", _DECIDING)(_begin)
    hames.operations.add("plan.accept", _DECIDING)(_accept)
    hames.operations.add("plan.reject", _DECIDING)(_reject)
    hames.operations.add("plan.off", _DECIDING)(_switch_off)
    hames.command(_command, "plan", "[TASK|accept|reject|off]")


async def _start(tree: Tree, modes: Collection[str]) -> None:
    _apply_hold(tree)
    if "plan" in modes:
        await _begin(tree.root)


def _apply_hold(tree: Tree) -> None:
    reason = _REASON if tree.root.state.is_planning else ""
    if reason != tree.read_only_reason:
        tree.read_only_reason = reason
        sandboxes.changed(tree)


def _instructions(session: Session) -> str | None:
    if not session.tree.root.state.is_planning:
        return None
    return _FOR_CHILD if session.parent else _FOR_ROOT


def _quote_plan(session: Session) -> str | None:
    plan = session.state.plan
    if not (plan and plan.status == "accepted"):
        return None
    text = clip(plan.text, session.text_limit, whole=f"history[{plan.seq}].text")
    return f"# The plan that the user accepted\n{text}"


# What the user does


async def _command(session: Session, text: str) -> Response | str:
    """Plan first; nothing changes until you accept"""
    root = session.tree.root
    match text.lower():
        case "accept":
            await _accept(root)
            return "The plan is accepted."
        case "reject":
            await _reject(root)
            return "The plan is rejected. The session stays read-only until /plan off."
        case "off":
            await _switch_off(root)
            return "Planning is off."
        case "" if root.state.is_planning and root.state.plan:
            return f"{root.state.plan.text or 'There is no plan yet.'}\n\n{_HOW}"
    if text and session.parent:
        raise UsageError("Only the root agent makes the plan. Switch to it.")
    await _begin(root)
    return Response("Planning: all agents are read-only until you accept a plan.", text)


async def _begin(session: Session) -> None:
    """Hold the tree read-only. It starts no turn."""
    tree, root = session.tree, session.tree.root
    if root.state.is_planning:
        return
    if not available(tree.settings):
        raise UsageError(
            "This machine has no sandbox to keep agents read-only while they plan. "
            "`hames doctor` says why."
        )
    root.record(e.Plan("planning"))
    for each in _begun(tree):
        if each.parent or each.state.active:  # a request to the root brings the new preface
            each.tell(_instructions(each) or "", "passive")
    if running := _still_running(tree):
        text = f"These began before the planning, and can write until they end: {running}."
        root.notice(text, "warning")


def _begun(tree: Tree) -> list[Session]:
    """The sessions that the hold makes a difference to, and whose context has begun."""
    sessions = tree.sessions.values()
    return [each for each in sessions if each.state.begun and not each.always_read_only]


def _still_running(tree: Tree) -> str:
    states = [each.state for each in _begun(tree) if each.kernel.running]
    names = [f"cell {state.running.cell}" for state in states if state.running]
    names += [f"`{one_line(job.command)}`" for state in states for job in state.jobs.values()]
    return first_few(names, 10)


async def _accept(
    session: Session, text: str = "", id: str = "", returns: Schema | None = None
) -> None:
    """Accept the plan, or `text` in its place. With `id`, only the plan of that question.

    `returns` is the schema for the answer that the work ends with.
    """
    root = session.tree.root
    plan = root.state.plan
    if plan and plan.status == "accepted" and text.strip() in ("", plan.text):
        return  # a retry
    if id:
        root.tree.part(Questions).find(root, id)
    plan = _require_plan(root)
    if (text := encodable(text).strip()) and text != plan.text:
        root.record(e.Plan("proposed", text, edited=True))
    if returns:
        root.tell(demand(returns), "passive", returns=returns)
    if question := _open_question(root):
        root.tree.part(Questions).close(question, "answered", "accept")
    else:
        _start_work(root)
        recover(root.tree)


async def _reject(session: Session, reason: str = "") -> None:
    """End the run. The tree stays read-only."""
    root = session.tree.root
    _require_plan(root)
    if question := _open_question(root):
        root.tree.part(Questions).close(question, "denied", encodable(reason).strip())
    else:
        _turn_down(root, encodable(reason).strip())


async def _switch_off(session: Session) -> None:
    """Lift the hold without accepting a plan."""
    root = session.tree.root
    if root.state.is_planning:
        root.tell("The user has switched planning off, and has accepted no plan.", "passive")
        _lift(root, e.Plan("off"))
        if _open_question(root):
            _withdraw_question(root)
            recover(root.tree)


def _require_plan(root: Session) -> e.Plan:
    plan = root.state.plan
    if not (plan and root.state.is_planning):
        raise UsageError(f"Session {root.id} is not planning. /plan TASK asks for a plan.")
    if not plan.text:
        raise UsageError("There is no plan yet. To go on without one: /plan off")
    return plan


# From a plan to the decision


async def _propose(root: Session) -> None:
    """Take the root's answer as its plan. Where nobody can be asked, the run ends with it."""
    state = root.state
    is_blocked = state.blocked or (state.goal and state.goal.status == "blocked")
    if not state.is_planning or is_blocked or _open_question(root):
        return
    assert state.plan
    if state.plan.status != "proposed" or not state.plan.edited:
        root.record(e.Plan("proposed", root.view.last_text.strip()))
    if root.tree.can_ask:
        question = "Accept this plan? Any other answer has it revised."
        options, plan = ("accept", "reject"), state.plan.text
        root.tree.part(Questions).open(root, question, options, details=plan, topic=PLAN)


def _open_question(root: Session) -> e.Question | None:
    return next((each for each in root.questions if each.topic == PLAN), None)


def _withdraw_question(root: Session) -> None:
    if question := _open_question(root):
        root.tree.part(Questions).close(question, "withdrawn")


def _follow(session: Session, event: Event) -> None:
    if session.parent:
        return
    plan = session.state.plan
    if isinstance(event, e.Plan):
        _apply_hold(session.tree)
    elif isinstance(event, e.QuestionClosed):
        _act_on_answer(session)
    elif plan and plan.text and session.state.is_planning and _outdates_plan(event):
        session.record(e.Plan("planning"))


def _outdates_plan(event: Event) -> bool:
    if isinstance(event, e.Received):
        return event.source == "user" and not event.id.startswith(_OWN_MESSAGE)
    return isinstance(event, e.Branched)


def _recover(tree: Tree) -> None:
    root, state = tree.root, tree.root.state
    _act_on_answer(root)
    if not (state.plan and state.plan.status == "proposed"):
        _withdraw_question(root)
    elif tree.can_ask and state.status == "done" and not state.has_work:
        root.record(e.Resumed())  # a headless run left the plan, and now somebody can be asked


def _act_on_answer(root: Session) -> None:
    plan = root.state.plan
    answers = (closed for question, closed in root.state.answers if question.topic == PLAN)
    closed = max(answers, key=lambda each: each.seq, default=None)
    if not (plan and closed and plan.status == "proposed" and closed.seq > plan.seq):
        return
    word = closed.text.lower().rstrip(".!")
    if closed.outcome == "denied":
        _turn_down(root, closed.text)
    elif closed.outcome == "answered" and word in _NO:
        _turn_down(root, "")
    elif closed.outcome == "answered" and word in _YES:
        _start_work(root)
    elif closed.outcome == "answered":
        _send(root, closed.text, attached=_REVISE)
        root.record(e.Plan("planning"))


def _start_work(root: Session) -> None:
    plan = _require_plan(root)
    text = "I accept the plan. Carry it out."
    if plan.edited:
        text = f"I have edited the plan. Carry out my version:\n\n{plan.text}"
    notes = [_OVER]
    if root.state.active and root.state.returns:  # the request for the plan came with a schema
        notes.append(demand(root.state.returns))
    _send(root, text, attached=f"[{' '.join(notes)}]")
    _lift(root, e.Plan("accepted", plan.text, plan.edited))


def _send(root: Session, text: str, attached: str) -> None:
    """Pass a decision on as the user's own request, so that it gets a checkpoint too."""
    assert root.state.plan
    id = f"{_OWN_MESSAGE}{root.state.plan.seq}"
    root.receive("user", text, id=id, wakes_stopped=True, attached=attached)


def _lift(root: Session, event: e.Plan) -> None:
    root.record(event)
    for each in _begun(root.tree):
        if each.parent or event.status == "off":
            each.tell(_OVER, "passive")


def _turn_down(root: Session, reason: str) -> None:
    plan = _require_plan(root)
    if plan.status == "rejected":
        return
    said = f" They said: {reason}" if reason else ""
    root.tell(f"The user rejected your plan.{said}", "passive", id=f"rejected-{plan.seq}")
    root.record(e.Plan("rejected", plan.text, plan.edited))
    text = "You rejected the plan. The session stays read-only until /plan off."
    loop.pause(root, e.Ended("interrupted", text))
