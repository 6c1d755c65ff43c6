"""Bring live kernels in line with the tree's sandbox, when the user has changed it.

No sandbox can be widened from inside. Under Landlock a deputy makes the calls that the kernel may
not (`guest/deputy.py`). For any other change the kernel is replaced before its next cell.
"""

import asyncio
import os

from msgspec.structs import replace

from hames.agent import kernels
from hames.agent.session import Session, Tree
from hames.guest.environment import UNATTENDED
from hames.sandbox import Policy, with_explanation
from hames.sandbox.paths import resolve


def changed(tree: Tree) -> None:
    """Call this when `tree.sandbox` would answer differently than before."""
    tree.sandbox_version += 1
    tree.tasks.start(_widen_all(tree), keeps_busy=False)


async def before_cell(session: Session) -> None:
    if not await widen(session):
        await kernels.retire(session)
        await kernels.ensure(session)
        if news := kernels.take_news(session):
            session.kernel.news = f"The sandbox changed before this cell. {news}"


async def widen(session: Session) -> bool:
    """Give the live kernel the present policy. False if only a new kernel can have it."""
    state, tree = session.kernel, session.tree
    async with state.lock:
        while state.is_live and state.sandbox_version != tree.sandbox_version:
            assert state.current and state.first_policy
            version = tree.sandbox_version
            wanted, _ = kernels.sandbox_of(session)
            if not await state.current.widen(state.first_policy, wanted):
                return False
            state.policy, state.sandbox_version = wanted, version
    return True


def next_policy(session: Session) -> Policy | None:
    """The policy of its next cell. A note on a refusal must not ask for what is granted by then."""
    state = session.kernel
    is_outdated = state.policy and state.sandbox_version != session.tree.sandbox_version
    return kernels.sandbox_of(session)[0] if is_outdated else state.policy


def explained(session: Session, policy: Policy, output: str) -> str:
    """Add a note for the session's model, if the sandbox made a gate, hook or command fail."""
    return with_explanation(replace(policy, can_ask=kernels.can_permit(session)), output)


def users_environment(session: Session) -> dict[str, str]:
    """The user's own, without the folders on PATH in which a cell could have put a program."""
    tree = session.tree
    env = tree.env | UNATTENDED
    policy, _ = tree.sandbox(session.cwd, tree.folder.scratch(session.id), held=False)
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    if policy.mode != "off":
        real = {each: resolve(each, policy.writable) for each in folders if os.path.isabs(each)}
        folders = [each for each, path in real.items() if path and not policy.can_write(path)]
    return env | {"PATH": os.pathsep.join(folders)}


async def _widen_all(tree: Tree) -> None:
    await asyncio.gather(*map(widen, list(tree.loaded)))
