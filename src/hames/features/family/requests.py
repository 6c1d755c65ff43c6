"""What a kernel can ask about its children and its other relatives."""

import asyncio
import contextlib
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta

from hames.agent import Session, Tree, kernels, loop
from hames.agent.operations import Table
from hames.agent.transcript import entry
from hames.config import Thinking, UsageError
from hames.features.contracts import Knowledge
from hames.features.family import answers, messages, worktrees
from hames.features.family.children import delete, spawn
from hames.features.family.messages import find
from hames.journal import events as e
from hames.wire.messages import Answer
from hames.wire.schema import Schema

requests = Table[Session]()
Count = Annotated[int, Meta(ge=1)]
Delivery = Literal["steer", "follow_up"]


@requests.add("rlm.spawn")
async def _spawn(
    session: Session,
    task: str,
    returns: Schema | None = None,
    name: str | None = None,
    model: str | None = None,
    thinking: Thinking | None = None,
    spec: str | None = None,
    workspace: e.Workspace = "shared",
    max_tokens: Count | None = None,
    max_turns: Count | None = None,
    max_cost: Annotated[float, Meta(gt=0)] | None = None,
    context: str | None = None,
    about: str = "",
) -> dict[str, str]:
    if spec is not None:
        role = session.tree.part(Knowledge).spec(session, spec)
        task = task.strip() and f"{task}\n\n[Your instructions as {role.name}]\n{role.content}"
        model = model or role.model or None
        thinking = thinking or role.thinking
        workspace = role.workspace if role.workspace and workspace == "shared" else workspace
    child = await spawn(
        session,
        task,
        name=name,
        model=model,
        thinking=thinking,
        workspace=workspace,
        caps=e.Caps(max_turns=max_turns, max_tokens=max_tokens, max_cost=max_cost),
        returns=returns,
        context=context and _own_file(session, context),
        about=about[:1000],
    )
    return _handle(child)


@requests.add("rlm.result")
async def _result(session: Session, child: str) -> dict[str, Any]:
    return await answers.result(session, find(session, child, "child"))


@requests.add("rlm.get")
async def _get(session: Session, child: str) -> dict[str, str]:
    return _handle(find(session, child, "child"))


@requests.add("rlm.list")
async def _list(session: Session) -> list[dict[str, str]]:
    return [_handle(child) for child in session.children.values()]


@requests.add("rlm.status")
async def _status(session: Session, child: str) -> str:
    if (status := find(session, child, "child").status) == "queued":
        session.runner.give_slot()  # a parent that polls would keep it queued for ever
    return status


@requests.add("rlm.stop")
async def _stop(session: Session, child: str) -> None:
    found = find(session, child, "child")
    await asyncio.shield(session.tree.tasks.start(loop.stop(found, "Its parent stopped it.")))


@requests.add("rlm.delete")
async def _delete(session: Session, child: str) -> None:
    await asyncio.shield(session.tree.tasks.start(delete(find(session, child, "child"))))


@requests.add("rlm.wait")
async def _wait(session: Session, children: list[str], seconds: float | None) -> list[str]:
    """Each child's status, once all are at rest or the time is up."""
    found = [find(session, child, "child") for child in children]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for child in found:
                await answers.wait_for(session, child)
    return [child.status for child in found]


@requests.add("rlm.rename")
async def _rename(session: Session, name: str, child: str | None) -> None:
    named = session if child in (None, session.id) else find(session, child, "child")
    if named.parent and name == "parent":
        raise UsageError("A child cannot be named 'parent'.")
    named.rename(name)


@requests.add("rlm.models")
async def _models(session: Session) -> list[str]:
    settings = session.settings
    own = session.own_model or settings.model or session.state.model
    named = [own, settings.model, settings.side_model, settings.fallback_model]
    return [*filter(None, dict.fromkeys([*named, settings.refine_model, *settings.prices]))]


@requests.add("rlm.path")
async def _path(session: Session, child: str) -> str:
    return str(find(session, child, "child").cwd)


@requests.add("rlm.diff")
async def _diff(session: Session, child: str) -> str:
    return await worktrees.diff(find(session, child, "child"))


@requests.add("rlm.merge")
async def _merge(session: Session, child: str, keep: list[str], take: list[str]) -> dict[str, Any]:
    if session.read_only:  # the host does the writing, so the sandbox would not refuse it
        raise UsageError(session.with_reason("You are read-only, so you cannot merge."))
    found = find(session, child, "child")
    note = ""
    async with session.tree.part(_merge_lock), session.tree.hooks.working(session, "merge"):
        changed = await worktrees.merge(found, session.cwd, keep, take)
    if worktrees.is_idle(found):
        await asyncio.gather(*map(kernels.unload, found.subtree()))
        note = await asyncio.shield(session.tree.tasks.start(worktrees.clear(found)))
    return {"changed": changed, "note": note}


@requests.add("answer.terms")
async def _answer_format(session: Session) -> dict[str, Any]:
    """The form of an answer. It is JSON for the host, and from a read-only child: no unpickling."""
    only_json = session.parent is None or session.always_read_only
    return {
        "returns": session.state.returns,
        "insist": session.state.schema_required,
        "json": only_json,
    }


@requests.add("answer.set")
async def _set_answer(session: Session, file: str, preview: str, checked: bool) -> None:
    session.record(e.Answered(Answer(_own_file(session, file), preview=preview[:1000]), checked))


def _merge_lock(tree: Tree) -> asyncio.Lock:
    return asyncio.Lock()


def _handle(child: Session) -> dict[str, str]:
    return {"id": child.id, "name": child.name}


def _own_file(session: Session, file: str) -> str:
    if PurePosixPath(file).parent != PurePosixPath("scratch", session.id, "values"):
        raise UsageError(f"{file} is not a value of this session.")
    return file


@requests.add("agent.send")
async def _send(
    session: Session,
    text: str,
    delivery: Delivery,
    to: str | None,
    role: messages.Role | None = None,
    returns: Schema | None = None,
) -> dict[str, Any]:
    return await messages.send(session, find(session, to, role), text, delivery, returns)


@requests.add("agent.broadcast")
async def _broadcast(
    session: Session, text: str, role: messages.Role | None, delivery: Delivery
) -> list[dict[str, Any]]:
    receipts = []
    for receiver in messages.relatives(session, role):
        if not receiver.state.removed:
            receipts.append(await messages.send(session, receiver, text, delivery))
            await asyncio.sleep(0)  # each is a write to a journal
    return receipts


@requests.add("agent.list")
async def _list_agents(session: Session) -> list[dict[str, Any]]:
    return [
        _handle(each) | {"role": role, "status": each.status, "tokens": each.total.tokens}
        for each, role in messages.relatives(session).items()
    ]


@requests.add("agent.recent")
async def _recent(session: Session, to: str, limit: Count) -> list[dict[str, str]]:
    entries = map(entry, find(session, to).view.messages[1:][-limit:])
    return [{"role": role, "text": text} for role, text in entries]
