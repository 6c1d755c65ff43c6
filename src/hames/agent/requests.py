"""All that a kernel can ask of the host. `session` is the asker, known by its channel."""

import asyncio
import contextlib
import inspect
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta

from hames.agent import (
    answers,
    autonomy,
    bounds,
    budget,
    calls,
    checker,
    family,
    kernels,
    loop,
    secrets,
    worktrees,
)
from hames.agent.session import Session
from hames.agent.table import Table
from hames.agent.transcript import entry
from hames.config import HamesError, Thinking, UsageError
from hames.journal import events as e
from hames.models import ModelError, prepare_image
from hames.wire.messages import Answer
from hames.wire.schema import Schema, demand
from hames.wire.text import clip, one_line


class _Requests(Table[Session]):
    async def call(self, subject: Session, name: str, args: dict[str, Any]) -> Any:
        bounds.check({"op": name} | args)
        return await super().call(subject, name, args)


requests = _Requests()

Count = Annotated[int, Meta(ge=1)]
Delivery = Literal["steer", "follow_up"]
_IMAGES_PER_CELL = 8


@requests.add("progress")
async def _progress(session: Session, text: str) -> None:
    session.activity = one_line(text)
    session.show("progress", session.activity)


@requests.add("output.limit")
async def _output_limit(session: Session) -> int:
    return session.text_limit


@requests.add("edited")
async def _edited(session: Session, diff: str) -> None:
    if len(session.diffs) < 50:
        session.diffs.append(clip(diff, 25_000))


@requests.add("attach_image")
async def _attach_image(session: Session, data: bytes) -> str:
    if len(session.images) >= _IMAGES_PER_CELL:
        raise UsageError(f"One cell can attach at most {_IMAGES_PER_CELL} images.")
    image, notice = await asyncio.to_thread(prepare_image, data)
    session.images.append(image)
    return notice


@requests.add("compact")
async def _compact(session: Session, instructions: str) -> None:
    if not session.settings.compaction:
        raise UsageError("Compaction is switched off in this session.")
    session.record(e.CompactionAsked(clip(instructions, 2000)))


@requests.add("function")
async def _function(session: Session, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """One of the functions that the embedding program offers."""
    function = session.tree.functions[name]
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        return await asyncio.to_thread(function, *args, **kwargs)
    except Exception as error:
        raise HamesError(f"{name} raised {type(error).__name__}: {error}") from None


# Jobs


@requests.add("job.started")
async def _job_started(session: Session, id: int, command: str, wakes: bool) -> None:
    session.record(e.JobStarted(id, clip(command, 2000), wakes))


@requests.add("job.ended")
async def _job_ended(session: Session, id: int, code: int, tail: str, tell: bool) -> None:
    if job := session.state.jobs.get(id):
        if tell:
            session.receive(
                "job",
                tail[-2000:].strip() or "(no output)",
                id=f"job-{id}",
                sender=str(id),
                label=f"jobs[{id}] `{one_line(job.command)}` ended with exit code {code}. "
                "The end of its output:",
                delivery="steer" if job.wakes else "passive",
            )
        session.record(e.JobEnded(id, code))
        loop.wake(session)


@requests.add("job.seen")
async def _job_seen(session: Session, id: int) -> None:
    if f"job-{id}" in session.state.inbox:
        session.record(e.Withdrawn(f"job-{id}"))


# Plain model calls


@requests.add("llm.check")
async def _llm_check(session: Session, model: str | None, thinking: Thinking | None) -> None:
    if not session.settings.llm:
        raise UsageError("llm is switched off in this session.")
    await budget.require_price(session, calls.side_endpoint(session, model))


@requests.add("llm")
async def _llm(
    session: Session,
    prompt: str,
    schema: Schema | None,
    system: str,
    model: str | None,
    thinking: Thinking | None,
) -> Any:
    await _llm_check(session, model, thinking)
    asked = prompt = f"{prompt}\n\n{demand(schema)}" if schema else prompt
    for _ in range(session.settings.corrections + 1):
        try:
            async with session.llm_slots:
                reply = await calls.side_call(
                    session, "llm", asked, system=system, model=model, thinking=thinking
                )
        except calls.NotWhole as error:
            remedy = "Ask for less at once." if error.reply.stop == "length" else ""
            raise HamesError(f"{error}\n{remedy}".strip()) from None
        except ModelError as error:
            if error.kind == "quota":
                loop.pause_for_quota(session, error)
            if error.kind == "overflow":
                raise HamesError(f"The prompt is too long; split it. {error}") from None
            raise
        text = secrets.unmasked(session, f"{system}\n{prompt}", reply.message.text)
        try:
            return await checker.parse_answer(session.tree, text, schema) if schema else text
        except checker.TooCostly as error:
            raise HamesError(f"The reply may not fit returns=: {error}.") from None
        except ValueError as error:
            problem = str(error)
        asked = f"{prompt}\n\nThis answer did not fit ({problem}):\n{clip(text, 1000)}\nTry again."
    raise HamesError(f"The reply does not fit returns=, {problem}. It was: {one_line(text, 200)}")


# Children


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
        role = session.tree.learning.spec(session, spec)
        task = task.strip() and f"{task}\n\n[Your instructions as {role.name}]\n{role.content}"
        model, thinking = model or role.model or None, thinking or role.thinking
        workspace = role.workspace if role.workspace and workspace == "shared" else workspace
    child = await family.spawn(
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
    return await answers.result(session, family.find(session, child, "child"))


@requests.add("rlm.get")
async def _get(session: Session, child: str) -> dict[str, str]:
    return _handle(family.find(session, child, "child"))


@requests.add("rlm.list")
async def _list(session: Session) -> list[dict[str, str]]:
    return [_handle(child) for child in session.children.values()]


@requests.add("rlm.status")
async def _status(session: Session, child: str) -> str:
    if (status := family.find(session, child, "child").status) == "queued":
        session.give_slot()  # a parent that polls would keep it queued for ever
    return status


@requests.add("rlm.stop")
async def _stop(session: Session, child: str) -> None:
    found = family.find(session, child, "child")
    await asyncio.shield(session.tree.own(loop.stop(found, "Its parent stopped it.")))


@requests.add("rlm.delete")
async def _delete(session: Session, child: str) -> None:
    await asyncio.shield(session.tree.own(family.delete(family.find(session, child, "child"))))


@requests.add("rlm.wait")
async def _wait(session: Session, children: list[str], seconds: float | None) -> list[str]:
    """Each child's status, once all are at rest or the time is up."""
    found = [family.find(session, child, "child") for child in children]
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for child in found:
                await answers.wait_for(session, child)
    return [child.status for child in found]


@requests.add("rlm.rename")
async def _rename(session: Session, name: str, child: str | None) -> None:
    named = session if child in (None, session.id) else family.find(session, child, "child")
    if named.parent and name == "parent":
        raise UsageError("A child cannot be named 'parent'.")
    family.rename(named, name)


@requests.add("rlm.models")
async def _models(session: Session) -> list[str]:
    settings = session.settings
    own = session.own_model or settings.model or session.state.model
    named = [own, settings.model, settings.side_model, settings.fallback_model]
    return [*filter(None, dict.fromkeys([*named, settings.refine_model, *settings.prices]))]


@requests.add("rlm.path")
async def _path(session: Session, child: str) -> str:
    return str(family.find(session, child, "child").cwd)


@requests.add("rlm.diff")
async def _diff(session: Session, child: str) -> str:
    return await worktrees.diff(family.find(session, child, "child"))


@requests.add("rlm.merge")
async def _merge(session: Session, child: str, keep: list[str], take: list[str]) -> dict[str, Any]:
    if session.read_only:  # the host does the writing, so the sandbox would not refuse it
        raise UsageError("You are read-only, so you cannot merge.")
    found, note = family.find(session, child, "child"), ""
    # One at a time, and never under a running gate.
    async with session.tree.gate_lock, session.tree.protection.acting("agent", watched=False):
        changed = await worktrees.merge(found, session.cwd, keep, take)
    if worktrees.is_idle(found):
        await asyncio.gather(*map(kernels.unload, found.subtree()))
        note = await asyncio.shield(session.tree.own(worktrees.clear(found)))
    return {"changed": changed, "note": note}


@requests.add("answer.terms")
async def _terms(session: Session) -> dict[str, Any]:
    """The host never unpickles, so an answer for it, or from a read-only child, is JSON."""
    only_json = session.parent is None or session.read_only
    return {"returns": session.state.returns, "insist": session.state.insist, "json": only_json}


@requests.add("answer.set")
async def _set_answer(session: Session, file: str, preview: str, checked: bool) -> None:
    session.record(e.Answered(Answer(_own_file(session, file), preview=preview[:1000]), checked))


def _handle(child: Session) -> dict[str, str]:
    return {"id": child.id, "name": child.name}


def _own_file(session: Session, file: str) -> str:
    if PurePosixPath(file).parent != PurePosixPath("scratch", session.id, "values"):
        raise UsageError(f"{file} is not a value of this session.")
    return file


# Messages


@requests.add("agent.send")
async def _send(
    session: Session,
    text: str,
    delivery: Delivery,
    to: str | None,
    role: family.Role | None = None,
    returns: Schema | None = None,
) -> dict[str, Any]:
    return await family.send(session, family.find(session, to, role), text, delivery, returns)


@requests.add("agent.broadcast")
async def _broadcast(
    session: Session, text: str, role: family.Role | None, delivery: Delivery
) -> list[dict[str, Any]]:
    receipts = []
    for receiver in family.relatives(session, role):
        if not receiver.state.removed:
            receipts.append(await family.send(session, receiver, text, delivery))
            await asyncio.sleep(0)  # each is a write to a journal
    return receipts


@requests.add("agent.list")
async def _list_agents(session: Session) -> list[dict[str, Any]]:
    return [
        _handle(each) | {"role": role, "status": each.status, "tokens": each.total.tokens}
        for each, role in family.relatives(session).items()
    ]


@requests.add("agent.recent")
async def _recent(session: Session, to: str, limit: Count) -> list[dict[str, str]]:
    entries = map(entry, family.find(session, to).view.messages[1:][-limit:])
    return [{"role": role, "text": text} for role, text in entries]


# The goal


@requests.add("goal.get")
async def _goal(session: Session) -> dict[str, Any] | None:
    return autonomy.describe_goal(session.tree.root)


@requests.add("goal.complete")
async def _complete(session: Session) -> str:
    return await autonomy.complete_goal(session)


@requests.add("goal.block")
async def _block(session: Session, reason: str) -> str:
    return autonomy.block_goal(session, reason)
