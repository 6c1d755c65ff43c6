"""Bring live kernels in line with the tree's sandbox, when the user has changed it.

No sandbox can be widened from inside. Under Landlock a deputy makes the calls that the kernel may
not (`guest/deputy.py`). For any other change the kernel is replaced before its next cell.
"""

import asyncio

from hames.agent import kernels
from hames.agent.session import Session, Tree


def changed(tree: Tree) -> None:
    """Call this when `tree.sandbox` would answer differently than before."""
    tree.sandbox_version += 1
    tree.tasks.start(_widen_all(tree), keeps_busy=False)


async def before_cell(session: Session) -> None:
    if not await widen(session):
        await kernels.retire(session)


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


async def _widen_all(tree: Tree) -> None:
    await asyncio.gather(*map(widen, list(tree.loaded)))
