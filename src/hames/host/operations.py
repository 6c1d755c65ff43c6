"""What a client can ask of any host, addressed to one session. Features add operations too."""

import asyncio
import itertools
from functools import partial
from typing import Any, Literal

from hames.agent import (
    Attachment,
    Session,
    calls,
    configuring,
    cuts,
    inputs,
    kernels,
    loop,
    recover,
    sandboxes,
)
from hames.agent.hooks import Command, Response
from hames.agent.operations import Table, Trait
from hames.agent.transcript import transcript
from hames.agent.turn import learn_window
from hames.config import UsageError
from hames.features.autonomy.checks import is_settled
from hames.features.contracts import Instructions
from hames.features.schedules.ticks import pause_all
from hames.guest.environment import UNATTENDED, project_environment
from hames.host.result import Result, SessionStatus, result_of, status_of
from hames.journal import BYTES_PER_TOKEN, Event, new_id, read_branch_back
from hames.journal import events as e
from hames.kernel import Capture
from hames.sandbox import Policy, explain_denial
from hames.wire.messages import Variable
from hames.wire.schema import Schema, demand
from hames.wire.text import did_you_mean

operations = Table[Session]()
_WAKING = Trait.REPEATABLE | Trait.STARTS_HOST


@operations.add("send", _WAKING | Trait.DURABLE | Trait.HAS_ID)
async def _send(
    session: Session,
    text: str,
    id: str = "",
    delivery: Literal["steer", "follow_up"] = "steer",
    attachments: list[Attachment] | None = None,
    returns: Schema | None = None,
) -> str:
    """Journal a message, and return its id. A retry with that id adds nothing."""
    if id in session.state.seen:
        return id
    if not text.strip():
        raise UsageError("The prompt is empty. Say what to do.")
    plans_first = session.state.is_planning  # the schema is then for the work after the plan
    if returns and plans_first and not session.tree.can_ask:
        raise UsageError(
            "This run ends with a plan, which is text and fits no schema. Give the schema when you "
            "accept it: --accept-plan --returns SCHEMA, or accept_plan(returns=…)."
        )
    note = f"[{demand(returns)}]" if returns and not plans_first else ""
    attached = inputs.Attached((), (), "")
    if attachments:
        await learn_window(session)
        attached = await asyncio.to_thread(inputs.store, session, attachments)
    while session.runner.halting:
        await session.runner.rested.wait()
    id = session.receive(
        "user",
        text,
        id=id,
        delivery=delivery,
        label="Message from the user" if session.parent else "",
        wakes_stopped=True,
        attached=f"{attached.description}\n{note}".strip(),
        inputs=attached.inputs,
        images=attached.images,
        returns=returns or (None if session.parent or not session.state.returns else {}),
    )
    recover(session.tree)
    return id


@operations.add("resume", _WAKING)
async def _resume(session: Session) -> None:
    """Go on with unfinished work, or after a stop or a failure."""
    state = session.state
    if state.held and session.status == "paused":
        loop.resume(session)
    elif state.tick_ended_by_provider:
        session.record(e.Resumed())  # a message would make its answer pass for the task's
        loop.wake(session)
    elif state.held or (state.outcome and state.outcome.status != "done" and not state.has_work):
        session.tell("Go on with the work.", wakes_stopped=True)
    elif not (session.parent or state.has_work or is_settled(state, session.settings)):
        session.record(e.Resumed())  # gates may be new, or the files changed, since it ended
        loop.wake(session)
    recover(session.tree)


@operations.add("take_up", _WAKING)
async def _recover(session: Session) -> None:
    """Go on with unfinished work and schedules. What was stopped stays stopped."""
    recover(session.tree)


@operations.add("wait", Trait.QUERY)
async def _wait(session: Session) -> Result:
    """Wait until the whole tree is quiet; for a child, until it and its descendants rest."""
    if session.parent:
        while busy := [each for each in session.subtree() if each.runner.task]:
            await busy[0].runner.rested.wait()
    else:
        while not session.tree.tasks.quiet.is_set():
            await session.tree.tasks.quiet.wait()
    return result_of(session)


@operations.add("interrupt", Trait.REPEATABLE)
async def _interrupt(session: Session) -> None:
    """End this session's turn. Its children and jobs go on; what they send is held for it."""
    loop.halt(session, e.Ended("interrupted", "Interrupted by the user."))
    await session.runner.rested.wait()


@operations.add("stop", Trait.REPEATABLE | Trait.DURABLE)
async def _stop(session: Session) -> dict[str, int]:
    """End the work and the processes of a session and its descendants; pause their schedules."""
    paused = pause_all(session)
    await asyncio.shield(session.tree.tasks.start(loop.stop(session, "Stopped by the user.")))
    paused += pause_all(session)  # a cell may have made one in the meantime
    return {"paused": paused}


@operations.add("status", Trait.QUERY)
async def _status(session: Session, descendants: bool = True) -> list[SessionStatus]:
    sessions = session.subtree() if descendants else [session]
    return [status_of(each, with_context=each is session) for each in sessions]


@operations.add("history", Trait.QUERY)
async def _history(session: Session, before: int | None = None, limit: int = 200) -> list[Event]:
    """The last `limit` events of the current branch that lie before line `before`."""
    journal = session.journal
    events = read_branch_back(journal.path, journal.size, journal.state)
    wanted = (event for event in events if before is None or event.seq < before)
    return await asyncio.to_thread(lambda: list(itertools.islice(wanted, limit))[::-1])


@operations.add("providers", Trait.QUERY)
async def _providers(session: Session) -> list[str]:
    """The providers that extensions have added."""
    return list(session.tree.hooks.providers)


@operations.add("inbox", Trait.QUERY)
async def _inbox(session: Session) -> list[e.Received]:
    return list(session.state.inbox.values())


@operations.add("withdraw")
async def _withdraw(session: Session, id: str) -> bool:
    """Take back a queued message. False if the model has it already."""
    if queued := id in session.state.inbox:
        session.record(e.Withdrawn(id))
    return queued


@operations.add("configure", Trait.REPEATABLE)
async def _configure(session: Session, settings: dict[str, Any]) -> None:
    await configuring.configure(session.tree, settings)


@operations.add("rename", Trait.REPEATABLE)
async def _rename(session: Session, name: str) -> None:
    session.rename(name)


@operations.add("variables", Trait.QUERY)
async def _variables(session: Session) -> list[Variable]:
    if (found := await (await kernels.ensure(session)).variables()) is None:
        raise UsageError("The kernel is busy with a cell. Ask again when it has ended.")
    return found


@operations.add("shell", Trait.STARTS_HOST)
async def _shell(
    session: Session, command: str, outside: bool = False, private: bool = False
) -> dict[str, Any]:
    """Run the user's own command, in the session's sandbox or `outside` it.

    The model sees it with its next turn, unless it is `private`.
    """
    tree = session.tree
    if outside:
        launcher, policy = tree.trusted_launcher, Policy("off", session.cwd)
        env = tree.env | UNATTENDED
    else:
        launcher, scratch = tree.launcher, tree.folder.scratch("user")
        policy, env = tree.sandbox(session.cwd, scratch, read_only=session.read_only)
        env = project_environment(session.cwd, env)
    spool = tree.folder.files(session.id) / f"shell-{new_id()}.txt"
    show = partial(session.show, "shell")
    spooled = 0 if private else session.settings.output_spool  # cells can read the spool
    capture = Capture(session.text_limit, tree.redactor, spool, spooled, show)
    code = await launcher.run(policy, command, env, capture, session.settings.cell_timeout)
    output = capture.text(cuts.from_file(session, spool)).rstrip()
    output = sandboxes.explained(session, policy, output) if code else output
    end = "it timed out" if code is None else f"exit code {code}"
    if not private:
        session.tell(f"The user ran `{command}` ({end}):\n{output}", "passive")
    refused = code != 0 and bool(explain_denial(policy, output))
    return {"exit_code": code, "output": output, "refused": refused}


@operations.add("aside")
async def _aside(session: Session, question: str) -> str:
    """Answer a question about the session, which its model never sees."""
    record = transcript(session.view.messages, session.window * BYTES_PER_TOKEN // 2)
    prompt = f"This is an agent's session so far.\n\n{record}\n\nIts user asks you: {question}"
    try:
        return (await calls.side_call(session, "llm", prompt, for_user=True)).message.text
    except calls.IncompleteReply as error:
        return f"{error.reply.message.text}\n[The reply {error.reply.flaw}.]".lstrip()


def _all_commands(session: Session) -> dict[str, Command[Session]]:
    built_in = session.tree.hooks.commands
    own = session.tree.part(Instructions).commands()
    taken = {name for name, each in built_in.items() if not each.gives_way}
    return built_in | {name: each for name, each in own.items() if name not in taken}


@operations.add("commands", Trait.QUERY)
async def _commands(session: Session) -> dict[str, tuple[str, str]]:
    """The usage and help of each command that a user can type, by name."""
    return {name: (each.usage, each.about) for name, each in _all_commands(session).items()}


@operations.add("command", Trait.STARTS_HOST | Trait.DURABLE)
async def _command(session: Session, name: str, text: str = "") -> Response:
    commands = _all_commands(session)
    if name not in commands:
        hint = did_you_mean(name, list(commands))
        raise UsageError(f"There is no command {name!r}.{hint} There are: {', '.join(commands)}.")
    answer = await commands[name].run(session, text.strip())
    return answer if isinstance(answer, Response) else Response(str(answer or ""))
