"""Work out what one policy adds to another, for a process that is already running."""

import os
from pathlib import Path
from typing import NamedTuple

from hames.sandbox.landlock import ancestors_of
from hames.sandbox.policy import Policy


class Additions(NamedTuple):
    writes: list[Path]
    reads: list[Path]


def additions(first: Policy, wanted: Policy, *, since: float) -> Additions | None:
    """The paths that `wanted` adds to `first`, which took effect at the time `since`.

    None if the two differ in any other way, or in a socket.
    """
    fixed = (
        (each.mode, each.network, each.ports, each.proxy and each.proxy.without_token())
        for each in (first, wanted)
    )
    if len(set(fixed)) > 1:
        return None
    if not ({*first.writable} <= {*wanted.writable} and {*first.readable} <= {*wanted.readable}):
        return None
    writes = [path for path in wanted.writable if path not in first.writable]
    reads = [path for path in wanted.readable if path not in first.readable]
    reads += [path for path in writes if not first.can_read(path) or _is_new(path, first, since)]
    return None if any(path.is_socket() for path in writes) else Additions(writes, reads)


def _is_new(path: Path, policy: Policy, since: float) -> bool:
    """Whether a path may have been made since, beside a hidden one. Landlock has no rule for it."""
    split = ancestors_of(policy.hidden)
    entry = next(each for each in (path, *path.parents) if str(each.parent) in split)
    return os.path.lexists(entry) and os.lstat(entry).st_ctime > since - 0.05
