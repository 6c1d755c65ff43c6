"""What a sandboxed process may touch, and what the launcher needs to hold it to that."""

from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from hames.base.paths import lineage, within
from hames.config import SandboxMode


class Stores(msgspec.Struct, frozen=True):
    """The user's folders of downloaded things."""

    caches: tuple[tuple[str, Path], ...] = ()  # by the name of the private cache that shows each
    poetry: Path | None = None  # holds the project's environment
    pnpm: Path | None = None
    overlays: bool = True


class Route(msgspec.Struct, frozen=True):
    """The way from a closed network to the host's proxy, which listens on loopback."""

    port: int
    local_ports: tuple[int, ...] = ()  # of services on loopback that are open to any protocol
    socket: Path | None = None  # of the proxy, for a process with a network of its own
    # They tell tools of the proxy, and hold its token.
    variables: tuple[tuple[str, str], ...] = ()

    def without_token(self) -> "Route":
        return msgspec.structs.replace(self, variables=())

    def __repr__(self) -> str:
        return f"<Route to port {self.port}>"


class Policy(msgspec.Struct, frozen=True):
    """Everything may be read but `hidden`; nothing may be written but `writable` and `temp`.

    `readable` and `writable` paths inside a hidden one are exceptions to it: the deepest rule wins.
    All paths are absolute and free of links.
    """

    mode: SandboxMode
    workspace: Path
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    network: bool = True
    ports: tuple[int, ...] = ()
    proxy: Route | None = None
    # Shared with other programs, so their sockets there stay out of reach.
    temp: tuple[Path, ...] = ()
    # The hidden paths that no setting opens: hames's own folders and the held-out checks.
    sealed: tuple[Path, ...] = ()
    # The writable folder that stands in for the user's tool caches.
    cache: Path | None = None
    stores: Stores = Stores()
    # Holds short links to temporary folders, because a socket's path has only about 100 bytes.
    short_links: Path | None = None
    # Paths from the settings that were left out, because a cell could have redirected them.
    refused: tuple[Path, ...] = ()
    # A command prefix that changes the process's mounts, and so must come before the sandbox.
    before: tuple[str, ...] = ()
    can_ask: bool = False  # the process can ask the user for more, with `permit`
    read_only_reason: str = ""  # why the workspace is read-only for now, in words for the model
    # False where Landlock is missing, or does not work on the workspace's file system.
    landlock: bool = True

    @property
    def has_own_network(self) -> bool:
        return self.mode == "strict" and not self.network and not self.ports

    @property
    def is_offline(self) -> bool:
        return not (self.network or self.ports or self.proxy)

    def routed(self, env: dict[str, str]) -> dict[str, str]:
        """Return `env` with the variables that lead tools to the proxy, if there is one."""
        added = dict(self.proxy.variables) if self.proxy else {}
        if "NODE_OPTIONS" in added and "NODE_OPTIONS" in env:
            added["NODE_OPTIONS"] += f" {env['NODE_OPTIONS']}"
        return env | added

    def can_read(self, path: Path) -> bool:
        return self._allows((*self.readable, *self.writable, Path("/")), path)

    def can_write(self, path: Path) -> bool:
        return self._allows((*self.writable, *self.temp), path)

    def owns(self, folder: Path) -> bool:
        """Whether a folder may be written, and nothing in it is hidden."""
        granted = self._allows(self.writable, folder)
        return granted and not any(within(path, folder) for path in self.hidden)

    def _allows(self, grants: Iterable[Path], path: Path) -> bool:
        if self.mode == "off":
            return True
        granted = _depth(grants, path)
        return granted > 0 and granted >= _depth(self.hidden, path)


# Adds the route to a policy. The text names the process, so that it can be told of refusals.
Router = Callable[[Policy, str], Policy]


def no_route(policy: Policy, client: str) -> Policy:
    return policy


def _depth(folders: Iterable[Path], path: Path) -> int:
    names = set(map(str, folders))
    return next((len(name) for name in lineage(path) if name in names), 0)


class Confinement(msgspec.Struct, frozen=True):
    """How to start one process under a policy.

    The new process restricts itself with `ruleset`, a Landlock descriptor that the caller closes.
    With a `prefix` it is executed under that command instead of being forked warm.
    Either way the caller gives it a session of its own, away from the user's terminal.
    """

    ruleset: int | None = None
    prefix: tuple[str, ...] = ()
