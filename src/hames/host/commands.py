"""All that a client can ask of a host. Each command is addressed to one session of its tree."""

import asyncio
import itertools
from functools import partial
from typing import Any, Literal

from hames.agent import (
    Attachment,
    Session,
    autonomy,
    calls,
    configuring,
    cuts,
    family,
    inputs,
    kernels,
    loop,
    opening,
    rewind,
    schedules,
)
from hames.agent.step import settled
from hames.agent.table import Table
from hames.agent.transcript import transcript
from hames.agent.turn import learn_window
from hames.config import UsageError
from hames.guest.environment import project_environment
from hames.host.result import Result, Standing, result_of, standing_of
from hames.journal import BYTES_PER_TOKEN, Event, new_id, read_branch_back
from hames.journal import events as e
from hames.kernel import Capture
from hames.wire.messages import Variable
from hames.wire.schema import Schema, demand
from hames.workspace import Reach

commands = Table[Session]()
# These change nothing, so they end with their connection.
READING = frozenset(
    ("wait", "status", "history", "inbox", "variables", "checkpoints", "diff", "schedule.list")
) | {"rewind.preview"}
# A client repeats these to a restarted host. Of any other, it says that the outcome is unknown.
REPEATABLE = READING | {"send", "resume", "take_up", "interrupt", "stop", "configure", "rename"}
REPEATABLE |= {"goal", "schedule.add", "schedule.update"}


@commands.add("send")
async def _send(
    session: Session,
    text: str,
    id: str = "",
    delivery: Literal["steer", "follow_up"] = "steer",
    attachments: list[Attachment] | None = None,
    returns: Schema | None = None,
) -> str:
    """Returns the message's id once it is in the journal. A retry with that id adds nothing."""
    if id in session.state.seen:
        return id
    if not text.strip():
        raise UsageError("The prompt is empty. Say what to do.")
    attached = inputs.Attached((), (), "")
    if attachments:
        await learn_window(session)
        attached = await asyncio.to_thread(inputs.store, session, attachments)
    while session.halting:
        await session.rested.wait()
    id = session.receive(
        "user",
        text,
        id=id,
        delivery=delivery,
        label="Message from the user" if session.parent else "",
        rouses=True,
        attached=f"{attached.description}\n{f'[{demand(returns)}]' if returns else ''}".strip(),
        inputs=attached.inputs,
        images=attached.images,
        returns=returns or (None if session.parent or not session.state.returns else {}),
    )
    opening.take_up(session.tree)
    return id


@commands.add("resume")
async def _resume(session: Session) -> None:
    """Go on with unfinished work, or after a stop or a failure."""
    state = session.state
    if state.held and session.status == "paused":
        loop.resume(session)
    elif state.held or (state.outcome and state.outcome.status != "done" and not state.has_work):
        session.tell("Go on with the work.", rouses=True)
    elif not (session.parent or state.has_work or settled(state, session.settings)):
        session.record(e.Resumed())  # gates may be new, or the files changed, since it ended
        loop.wake(session)
    opening.take_up(session.tree)


@commands.add("take_up")
async def _take_up(session: Session) -> None:
    """Go on with unfinished work and schedules. What was stopped stays stopped."""
    opening.take_up(session.tree)


@commands.add("wait")
async def _wait(session: Session) -> Result:
    """Returns when the whole tree is quiet; for a child, when it and its descendants rest."""
    if session.parent:
        while busy := [each for each in session.subtree() if each.task]:
            await busy[0].rested.wait()
    else:
        while not session.tree.quiet.is_set():
            await session.tree.quiet.wait()
    return result_of(session)


@commands.add("interrupt")
async def _interrupt(session: Session) -> None:
    """End this session's turn. Its children and jobs go on; what they send is held for it."""
    loop.halt(session, e.Ended("interrupted", "Interrupted by the user."))
    await session.rested.wait()


@commands.add("stop")
async def _stop(session: Session) -> dict[str, int]:
    """End the work and the processes of a session and its descendants; pause their schedules."""
    paused, why = schedules.pause_all(session), "Stopped by the user."
    await asyncio.shield(session.tree.own(loop.stop(session, why)))
    paused += schedules.pause_all(session)  # a cell may have made one in the meantime
    return {"paused": paused}


@commands.add("status")
async def _status(session: Session, descendants: bool = True) -> list[Standing]:
    sessions = session.subtree() if descendants else [session]
    return [standing_of(each, with_context=each is session) for each in sessions]


@commands.add("history")
async def _history(session: Session, before: int | None = None, limit: int = 200) -> list[Event]:
    """The last `limit` events of the current branch that lie before line `before`."""
    journal = session.journal
    events = read_branch_back(journal.path, journal.size, journal.state)
    wanted = (event for event in events if before is None or event.seq < before)
    return await asyncio.to_thread(lambda: list(itertools.islice(wanted, limit))[::-1])


@commands.add("inbox")
async def _inbox(session: Session) -> list[e.Received]:
    return list(session.state.inbox.values())


@commands.add("withdraw")
async def _withdraw(session: Session, id: str) -> bool:
    """Take back a queued message. False if the model has it already."""
    if queued := id in session.state.inbox:
        session.record(e.Withdrawn(id))
    return queued


@commands.add("configure")
async def _configure(session: Session, settings: dict[str, Any]) -> None:
    await configuring.configure(session.tree, settings)


@commands.add("rename")
async def _rename(session: Session, name: str) -> None:
    family.rename(session, name)


@commands.add("compact")
async def _compact(session: Session, instructions: str = "") -> None:
    if not session.view.fresh:
        raise UsageError("There is nothing to compact yet.")
    session.record(e.CompactionAsked(instructions))
    loop.wake(session)


@commands.add("goal")
async def _goal(
    session: Session,
    text: str | None = None,
    max_tokens: int | None = None,
    status: Literal["active", "paused", "dropped"] | None = None,
) -> dict[str, Any] | None:
    """Set the tree's goal, change its status, or just read it. It starts no turn."""
    root = session.tree.root
    if text is not None:
        configuring.require_sandbox(session.tree)
        autonomy.set_goal(root, text, max_tokens)
    elif status and not root.state.goal:
        raise UsageError("There is no goal. Set one first.")
    elif status:
        root.update_goal(status=status, reason="")
        root.tell(f"The user has made the goal {status}.", "passive")
    return autonomy.describe_goal(root)


@commands.add("variables")
async def _variables(session: Session) -> list[Variable]:
    if (found := await (await kernels.ensure(session)).variables()) is None:
        raise UsageError("The kernel is busy with a cell. Ask again when it has ended.")
    return found


@commands.add("shell")
async def _shell(session: Session, command: str) -> dict[str, Any]:
    """Run the user's own command in the session's sandbox. The model sees it with its next turn."""
    tree, scratch = session.tree, session.tree.folder.scratch("user")
    policy, env = tree.sandbox(session.cwd, scratch, read_only=session.read_only)
    env = project_environment(session.cwd, env)
    spool, show = (
        tree.folder.files(session.id) / f"shell-{new_id()}.txt",
        partial(session.show, "shell"),
    )
    capture = Capture(session.text_limit, tree.redactor, spool, session.settings.output_spool, show)
    code = await tree.launcher.run(policy, command, env, capture, session.settings.cell_timeout)
    output = capture.text(cuts.from_file(session, spool)).rstrip()
    end = "it timed out" if code is None else f"exit code {code}"
    session.tell(f"The user ran `{command}` ({end}):\n{output}", "passive")
    return {"exit_code": code, "output": output}


@commands.add("aside")
async def _aside(session: Session, question: str) -> str:
    """Answer a question about the session, which its model never sees."""
    record = transcript(session.view.messages, session.window * BYTES_PER_TOKEN // 2)
    prompt = f"This is an agent's session so far.\n\n{record}\n\nIts user asks you: {question}"
    try:
        return (await calls.side_call(session, "llm", prompt, for_user=True)).message.text
    except calls.NotWhole as error:
        return f"{error.reply.message.text}\n[The reply {error.reply.flaw}.]".lstrip()


@commands.add("branch")
async def _branch(session: Session, leaf: int) -> None:
    rewind.branch(session, leaf)


@commands.add("checkpoints")
async def _checkpoints(session: Session) -> list[e.Checkpointed]:
    return await asyncio.to_thread(rewind.checkpoints, session.tree.root.journal.path)


@commands.add("diff")
async def _diff(session: Session, number: int, stat: bool = False) -> str:
    """What anyone has changed in the files since a checkpoint."""
    return await rewind.diff(session.tree.root, number, stat)


@commands.add("rewind.preview")
async def _preview_rewind(session: Session, number: int, reach: Reach = "own") -> rewind.Report:
    work = rewind.preview(session.tree.root, number, reach)
    return await asyncio.shield(session.tree.own(work, report=False))


@commands.add("rewind")
async def _rewind(
    session: Session, number: int, scope: rewind.Scope = "both", reach: Reach = "own"
) -> rewind.Report:
    """`reach` is `own` for this session's changes, `force` also for those in doubt, or `all`."""
    work = rewind.rewind(session.tree.root, number, scope, reach)
    return await asyncio.shield(session.tree.own(work, report=False))


@commands.add("schedule.add")
async def _add_schedule(
    session: Session,
    text: str,
    when: str,
    id: str = "",
    timezone: str | None = None,
    delivery: schedules.Delivery = "follow_up",
    heartbeat: bool = False,
) -> dict[str, Any]:
    """The user has one heartbeat in a session, so a new one replaces it."""
    added = schedules.add(
        session, text, when, id=id, timezone=timezone, delivery=delivery, heartbeat=heartbeat
    )
    for old in [each.event for each in session.state.schedules.values()] if heartbeat else ():
        if old.heartbeat and old.owner == "user" and old.id != added["id"]:
            schedules.cancel(session, old.id)
    opening.take_up(session.tree)
    return added


@commands.add("schedule.list")
async def _list_schedules(session: Session, descendants: bool = False) -> list[dict[str, Any]]:
    return [
        schedules.describe(each.id, schedule)
        for each in (session.subtree() if descendants else [session])
        for schedule in each.state.schedules.values()
    ]


@commands.add("schedule.update")
async def _update_schedule(
    session: Session,
    id: str,
    text: str | None = None,
    when: str | None = None,
    paused: bool | None = None,
) -> dict[str, Any]:
    updated = schedules.update(session, id, text=text, when=when, paused=paused)
    if not updated["paused"]:
        opening.take_up(session.tree)
    return updated


@commands.add("schedule.cancel")
async def _cancel_schedule(session: Session, id: str) -> str:
    return schedules.cancel(session, id)
