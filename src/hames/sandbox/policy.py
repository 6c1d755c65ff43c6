"""What a sandboxed process may touch, and what the launcher needs to hold it to that."""

from dataclasses import dataclass
from pathlib import Path

from hames.config import SandboxMode


@dataclass(frozen=True)
class Policy:
    """Everything may be read but `hidden`; nothing may be written but `writable`.

    `readable` and `writable` paths inside a hidden one are exceptions to it.
    """

    mode: SandboxMode
    workspace: Path
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    network: bool = True
    ports: tuple[int, ...] = ()


@dataclass(frozen=True)
class Confinement:
    """How to start one process under a policy.

    The new process restricts itself with `ruleset`, a Landlock descriptor that the caller closes.
    With a `prefix` it is executed under that command instead of being forked warm.
    """

    ruleset: int | None = None
    prefix: tuple[str, ...] = ()
