"""Start, restore, unload and replace a session's kernel."""

import asyncio
import contextlib
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.agent import bounds, packages
from hames.agent.prompt_style import style_of
from hames.agent.session import Session, Tree
from hames.config import UsageError
from hames.journal import JournalError
from hames.journal import events as e
from hames.kernel import Kernel, KernelError
from hames.sandbox import Policy
from hames.wire.messages import Restored, Setup
from hames.wire.text import first_few, one_line

_log = logging.getLogger(__name__)


def warm_up(session: Session) -> None:
    """Start the root's first kernel while the model writes its first reply."""
    tree = session.tree
    if tree.warm and session is tree.root:
        tree.warm = False
        session.runner.own(tree.tasks.start(_start_quietly(session), keeps_busy=False))


async def _start_quietly(session: Session) -> None:
    with contextlib.suppress(Exception):  # the first cell will try again, and report
        await ensure(session)


async def ensure(session: Session) -> Kernel:
    """The live kernel. If it is a new one, `session.kernel.news` says what came back."""
    async with session.kernel.lock:
        if not (session.kernel.current and session.kernel.is_live):
            await _discard(session)
            await make_room(session)
            session.kernel.current = await _start(session)
            session.tree.loaded.add(session)
            session.tree.tasks.start(_watch(session, session.kernel.current), keeps_busy=False)
        inputs = session.state.inputs
        if session.kernel.inputs != len(inputs) and session.settings.context_variable:
            session.kernel.inputs = len(inputs)
            await session.kernel.current.ask("inputs", session.settings.cell_timeout, inputs=inputs)
        return session.kernel.current


def take_news(session: Session) -> str:
    news, session.kernel.news = session.kernel.news, ""
    return news


async def unload(session: Session) -> None:
    """Save the variables and end the kernel's processes. Both come back on demand."""
    async with session.kernel.lock:
        kernel, retired = session.kernel.current, session.kernel.retired
        session.kernel.current, session.kernel.retired = None, {}
        session.tree.loaded.discard(session)
        for each in retired:
            await each.kill()
        if kernel:
            await kernel.close()
        if kernel or retired:
            forget_jobs(session, wake=True)
    if session.parent and not session.runner.task:
        session.journal.drop_view()
        session.tree.models.forget(session.id)


async def retire(session: Session) -> None:
    """Save the variables for a new kernel. The old one lives on while anything runs in it."""
    async with session.kernel.lock:
        if not (kernel := session.kernel.current):
            return
        await kernel.ask("retire", timeout=session.settings.cell_timeout)
        session.kernel.retired[kernel] = _own_jobs(session)
        session.kernel.current = None
        for each in list(session.kernel.retired):
            if await each.ask("lingering", 2) is False:
                await each.kill()


async def ask_about_job(session: Session, op: str, id: int, **args: Any) -> Any:
    """Make a request of the kernel that has this job. None if there is none."""
    owners = (kernel for kernel, ids in session.kernel.retired.items() if id in ids)
    kernel = next(owners, session.kernel.current)
    return await kernel.ask(op, id=id, **args) if kernel else None


def can_permit(session: Session) -> bool:
    """Whether its model has `permit`, and somebody can answer that."""
    return session.tree.can_ask and session.settings.tools == "ipython"


def sandbox_of(session: Session) -> tuple[Policy, dict[str, str]]:
    """The policy and environment that its kernel would get now."""
    scratch = session.tree.folder.scratch(session.id)
    policy, env = session.tree.sandbox(session.cwd, scratch, read_only=session.read_only)
    policy = replace(policy, can_ask=can_permit(session))
    return packages.store_of(session).opened_to(policy), env


async def unload_all(tree: Tree) -> None:
    await asyncio.gather(*map(unload, list(tree.loaded)))


async def make_room(newcomer: Session) -> None:
    """Unload idle children, oldest first, while there are too many or memory is short."""
    tree, settings = newcomer.tree, newcomer.settings
    while idle := [each for each in tree.loaded if _is_idle(each)]:
        if len(tree.loaded) < settings.max_kernels and free_memory() >= settings.min_free_memory:
            return
        oldest = min(idle, key=lambda each: each.runner.rested_at)
        tree.loaded.discard(oldest)
        await unload(oldest)


async def sweep(root: Session) -> None:
    """Unload the children that have been idle for too long. Runs as long as the tree."""
    while True:
        await asyncio.sleep(min(root.settings.idle_unload / 2, 15))
        for session in list(root.tree.loaded):
            stale = time.monotonic() - session.runner.rested_at > root.settings.idle_unload
            if _is_idle(session) and (stale or free_memory() < root.settings.min_free_memory):
                await unload(session)


def free_memory() -> float:
    """Free bytes, within this process's control group too. Infinite if unknown."""
    import psutil

    free = float("inf")
    with contextlib.suppress(OSError, ValueError, IndexError):
        free = psutil.virtual_memory().available
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - int(Path("/sys/fs/cgroup/memory.stat").read_text().split()[1]))
    return free


def forget_jobs(session: Session, *, wake: bool, ids: list[int] | None = None) -> None:
    """Record that jobs died with their kernel, and tell the model. `ids` are a retired one's."""
    ids = _own_jobs(session) if ids is None else ids
    jobs = [job for job in session.state.jobs.values() if job.id in ids]
    if not jobs or session.state.removed:
        return
    listed = "; ".join(f"jobs[{job.id}] `{one_line(job.command)}`" for job in jobs)
    session.tell(
        f"These were killed with their kernel, and their outcome is unknown: {listed}.",
        "steer" if wake and session.state.active else "passive",
        id=f"jobs-{jobs[-1].id}-lost",
    )
    for job in jobs:
        session.record(e.JobEnded(job.id))


def _own_jobs(session: Session) -> list[int]:
    """The running jobs that belong to no retired kernel."""
    retired = session.kernel.retired.values()
    return [id for id in session.state.jobs if not any(id in ids for ids in retired)]


def _is_idle(session: Session) -> bool:
    busy = (
        session.runner.task
        or session.runner.side_tasks
        or session.state.jobs
        or session.kernel.lock.locked()
    )
    return bool(session.parent and not busy)


async def _watch(session: Session, kernel: Kernel) -> None:
    await kernel.peer.closed.wait()
    if session.kernel.current is kernel or kernel in session.kernel.retired:
        with contextlib.suppress(JournalError):
            forget_jobs(session, wake=True, ids=session.kernel.retired.pop(kernel, None))


async def _discard(session: Session) -> None:
    if dead := session.kernel.current:
        session.kernel.current = None
        await dead.kill()
        forget_jobs(session, wake=True)


async def _start(session: Session) -> Kernel:
    tree, settings, state = session.tree, session.settings, session.state
    scratch = tree.folder.scratch(session.id)
    store = packages.store_of(session)
    switches = {"llm": settings.llm, "history": settings.history}
    setup = Setup(
        session=session.id,
        cwd=str(session.cwd),
        env={},
        tree=str(tree.folder.path),
        journal=str(session.journal.path),
        files=str(tree.folder.files(session.id)),
        scratch=str(scratch),
        inputs=list(state.inputs) if settings.context_variable else [],
        first_job=state.last_job + 1,
        earlier_jobs={job.id: job.command for job in state.jobs.values()},
        snapshot_limit=settings.snapshot_limit,
        llm_concurrency=settings.llm_concurrency,
        without=[name for name, on in switches.items() if not on],
        functions={name: each.__doc__ or "" for name, each in tree.hooks.functions.items()},
        package_store=str(store.path or ""),
        inherited_packages=packages.inherited(session),
        lean=style_of(session).lean,
    )
    for hook in tree.hooks.before_kernel:
        await hook(session, setup)
    policy, env = sandbox_of(session)
    setup.env = env | setup.env
    session.kernel.policy = session.kernel.first_policy = policy
    session.kernel.sandbox_version = tree.sandbox_version
    session.kernel.inputs = len(setup.inputs)
    start = partial(Kernel.start, tree.launcher, settings, policy, setup, partial(_serve, session))

    # A start can be killed from outside, so the snapshot is not the first to be blamed.
    for restore in (True, True, True, False):
        with contextlib.suppress(KernelError):
            kernel = await start(restore=restore)
            break
    else:
        kernel = await start(restore=False)
    _log.info("%s: kernel started, pid %s", session.id, kernel.pid)
    if state.cells and not restore:
        kernel.restored.lost["all variables"] = "restoring them failed"
    if (state.cells or kernel.restored.lost) and settings.tools == "ipython":
        session.kernel.news = _news(kernel.restored, state.cells)
    return kernel


async def _serve(session: Session, op: str, args: dict[str, Any]) -> Any:
    """Answer a kernel's request."""
    try:
        bounds.check({"op": op} | args)
        return await session.tree.hooks.requests.call(session, op, args)
    except UsageError as error:  # the kernel knows this class by name, and none of its subclasses
        raise UsageError(str(error)) from None
    except JournalError as error:
        session.tree.halt_all(error)
        raise


def _news(restored: Restored, cells: int) -> str:
    some = partial(first_few, most=60)
    lines = ["This is a new kernel."]
    lines.append(f"Restored: {some(restored.names)}." if restored.names else "No variable is back.")
    if restored.stale:
        stale = [f"{name} (cell {cell})" for name, cell in restored.stale.items()]
        lines.append(f"These are as an earlier cell left them: {some(stale)}.")
    if restored.lost:
        lines.append(f"Not restored: {some([f'{n} ({why})' for n, why in restored.lost.items()])}.")
    lines.append("Changes to os.environ are gone.")
    if restored.cwd:
        lines.append(f"The current folder is still {restored.cwd}.")
    if missing := cells - restored.cell:
        which = "last cell" if missing == 1 else f"last {missing} cells"
        lines.append(f"What the {which} did to variables is lost; changes to files stand.")
    return one_line(" ".join(lines), 4000)
