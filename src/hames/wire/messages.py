"""The records that cross the wire between a host, its fork server and its kernels."""

from typing import Any, Literal

from msgspec import Struct

LIVE_PIECE = 16_000  # bytes of a running command's output that are sent at a time


class Launch(Struct):
    """Asks the fork server for a process. Its descriptors travel beside the frame."""

    id: int
    cwd: str
    env: dict[str, str]
    argv: list[str] | None = None  # None: a warm kernel, forked with no exec
    memory: int | None = None
    watched_as: Literal["agent", "gate", "hook"] | None = None  # for writes to protected paths
    namespaces: int = 0  # how many of the descriptors are namespaces to join


class Input(Struct, frozen=True, omit_defaults=True):
    """One part of `context`. Journals store this."""

    name: str
    file: str  # relative to the tree's folder
    kind: Literal["text", "bytes", "pickle"] = "text"


class Setup(Struct):
    """What a kernel needs to know about its session."""

    session: str
    cwd: str
    env: dict[str, str]
    tree: str  # the folder that the whole tree may read
    journal: str
    files: str  # written by the host
    scratch: str  # written by the kernel
    inputs: list[Input]
    first_job: int
    snapshot_limit: int
    llm_concurrency: int
    without: list[str] = []  # parts of the API that are switched off
    functions: dict[str, str] = {}  # the embedding program's own, by name, with their help
    skills: list[str] = []  # the Python names of those with code
    package_store: str = ""  # filled by the host; none if it installs nothing
    inherited_packages: list[str] = []  # the ancestors' %pip folders, nearest first
    lean: bool = False  # the model is a small one
    offline: bool = False  # the network is closed, and no host is allowed
    earlier_jobs: dict[int, str] = {}  # the commands that still run in a retired kernel


class JobState(Struct):
    output: str
    exit_code: int | None = None


class Widening(Struct):
    """Asks the fork server for a deputy, which makes a kernel's calls on the granted paths."""

    id: int
    pid: int
    writes: list[bytes]
    reads: list[bytes]
    own: list[bytes]  # what the kernel can write by itself


class Restored(Struct):
    """The variables restored from a snapshot that was taken after cell `cell`."""

    cell: int = 0
    names: list[str] = []
    stale: dict[str, int] = {}  # large variables, and the earlier cell that they date from
    lost: dict[str, str] = {}  # with the reason
    cwd: str = ""  # where a cell had moved to


class Ran(Struct):
    ok: bool
    notes: list[str] = []
    memory: int = 0  # resident, in bytes


class Variable(Struct):
    name: str
    type: str
    size: int  # an estimate
    used: int  # the last cell that named it
    length: int | None = None
    stored: bool = False  # moved to disk


class Answer(Struct, frozen=True, omit_defaults=True):
    """A session's answer as a value: in a file that its kernel wrote, or inline. Journaled."""

    file: str = ""  # relative to the tree's folder; ends in .json or .pickle
    data: Any = None
    preview: str = ""
