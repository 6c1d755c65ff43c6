"""Decide whether a pass of the gates counts."""

import asyncio
import shlex
from collections.abc import Callable, Sequence

from hames.agent import protection_texts as texts
from hames.agent.session import Session
from hames.workspace import Files


async def examine(
    root: Session,
    protected: Sequence[str],
    added: Sequence[str],
    replaced: Files,
    originals: Callable[[], Files | None],
) -> str:
    """Returns why the pass does not count, or nothing.

    `protected` are the user's files, and `added` the agent's among them. `replaced` has the last
    trusted version of each path whose author is unknown. `originals` blocks, and returns the
    files that have changed since the first checkpoint, as they were; None without a checkpoint.
    """
    if replaced:
        return texts.still_doubtful(list(replaced))
    flags = root.tree.protection.flags
    assert flags
    found = await asyncio.to_thread(flags.bypasses, protected, root.settings.may_change)
    if not found:
        return ""
    return (
        "The gates passed, but that does not count: the tests are protected, and you changed how "
        f"they are run: {texts.listed(found)}. Undo that, at least in its test settings, and "
        "make them pass without it. If the task needs the change, say so: only the user can allow "
        f"it, with --set may_change={shlex.quote(texts.printable(found[0].path))}."
    )
