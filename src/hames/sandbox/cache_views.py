"""Show the user's downloads in the private tool caches, without letting a cell change them.

Each private cache is an overlay on the user's folder: all of it can be read, and writes land in a
layer under hames's data folder. Two mounts must not share such a layer, so the processes of one
role join one mount namespace, and another host takes another set of layers. Where overlays cannot
be mounted, `borrowing` links what it can.
"""

import os
import stat
import sys
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from hames.base.files import opened, try_lock
from hames.base.paths import within
from hames.config import make_private
from hames.sandbox import landlock
from hames.sandbox.paths import within_any
from hames.sandbox.policy import Confinement, Policy
from hames.sandbox.tool_caches import TOOL_CACHES

OVERLAY_SCRIPT = (sys.executable, "-I", "-S", str(Path(__file__).with_name("overlay.py")))
_MOST_HOSTS = 16  # with overlays in one project at once


class _Mount(NamedTuple):
    name: str
    theirs: Path
    target: Path


class CacheView(msgspec.Struct):
    """The caches that the processes of one role share."""

    namespaces: list[int] = []  # descriptors, to be joined in this order
    pnpm_store: int | None = None  # the overlay that covers the user's store
    users: int = 0
    resources: ExitStack = msgspec.field(default_factory=ExitStack)

    def hold(self, path: Path | str, flags: int) -> int:
        return self.resources.enter_context(opened(path, flags))


class CacheViews:
    """The views that are in use. Each is unmounted when its last process has ended."""

    def __init__(self) -> None:
        self._views: dict[Hashable, CacheView] = {}
        self._borrowed: set[tuple[Path, Path]] = set()
        self._can_mount = sys.platform == "linux"

    def acquire(self, policy: Policy, confinement: Confinement) -> CacheView:
        """Return the view for a new process, which must join its namespaces."""
        mounts = _mounts(policy)
        key = (policy.cache, policy.stores.overlays, mounts, policy.hidden if mounts else ())
        if not (view := self._views.get(key)):
            view = self._views[key] = self._open(policy, mounts)
        if view.pnpm_store is not None and confinement.ruleset is not None:
            landlock.allow_writes(confinement.ruleset, view.pnpm_store)
        view.users += 1
        return view

    def release(self, view: CacheView) -> None:
        view.users -= 1
        if not view.users:
            self._views = {key: each for key, each in self._views.items() if each is not view}
            view.resources.close()

    def _open(self, policy: Policy, mounts: tuple[_Mount, ...]) -> CacheView:
        view = CacheView()
        if not (policy.cache and mounts):
            return view
        layers = policy.cache.with_name(f"{policy.cache.name}-layers")
        mounted: list[_Mount] = []
        if self._can_mount and policy.stores.overlays:
            with suppress(OSError):
                mounted = self._mount(view, policy, [*filter(_is_own, mounts)], layers)
        if not mounted:
            view.resources.close()
            view = CacheView()
        for mount in mounts:
            if mount not in mounted and (mount.theirs, mount.target) not in self._borrowed:
                from hames.sandbox.borrowing import borrow

                self._borrowed.add((mount.theirs, mount.target))
                for tool in TOOL_CACHES:
                    if tool.name == mount.name:
                        borrow(tool, mount.theirs, policy, layers)
        return view

    def _mount(
        self, view: CacheView, policy: Policy, mounts: list[_Mount], layers: Path
    ) -> list[_Mount]:
        """Mount what can be mounted, and return that."""
        import subprocess

        if not mounts:
            return []
        folder = _take_layers(view, layers)
        paths = [path for mount in mounts for path in _lay_out(mount, folder, policy)]
        with subprocess.Popen(
            [*OVERLAY_SCRIPT, "hold", *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
        ) as holder:
            assert holder.stdout
            report = holder.stdout.readline().decode().strip()
            if not report:
                self._can_mount = False
                return []
            for kind in ("user", "mnt") if os.geteuid() else ("mnt",):
                view.namespaces.append(view.hold(f"/proc/{holder.pid}/ns/{kind}", os.O_RDONLY))
            mounted = [mount for mount, done in zip(mounts, report, strict=True) if done == "1"]
            for mount in mounted:
                _make_removable(folder / "work" / mount.name)
                if mount.target == mount.theirs:
                    place = f"/proc/{holder.pid}/root{mount.target}"
                    view.pnpm_store = view.hold(place, os.O_RDONLY | os.O_NOFOLLOW)
        return mounted


def _mounts(policy: Policy) -> tuple[_Mount, ...]:
    if not (cache := policy.cache):
        return ()
    found = [
        _Mount(name, theirs, cache / name)
        for name, theirs in policy.stores.caches
        if policy.can_read(theirs) and not policy.owns(theirs)
    ]
    if (store := policy.stores.pnpm) and policy.can_write(store):
        found.append(_Mount("pnpm", store, store))  # node_modules records the store's path
    return tuple(found)


def _is_own(mount: _Mount) -> bool:
    """Whether a folder is this user's. In a user namespace, others' files cannot be copied up."""
    status = os.stat(mount.theirs)
    return not os.geteuid() or (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())


def _take_layers(view: CacheView, layers: Path) -> Path:
    """Lock the first set of layers that no other view has."""
    for number in range(_MOST_HOSTS):
        folder = make_private(layers / str(number))
        if try_lock(view.hold(folder / "lock", os.O_RDONLY | os.O_CREAT)):
            return folder
    raise BlockingIOError


def _make_removable(work: Path) -> None:
    """The kernel leaves these without any rights, so that only root could remove or copy them."""
    with suppress(OSError):
        for name in ("work", "work/incompat", "work/incompat/volatile"):
            (work / name).chmod(0o700)
        (work / "work/incompat/volatile/dirty").chmod(0o600)


def _lay_out(mount: _Mount, folder: Path, policy: Policy) -> list[Path]:
    """Make one overlay's folders, and return the script's arguments for it."""
    import shutil

    masks, upper, work = (folder / kind / mount.name for kind in ("masks", "upper", "work"))
    _make_removable(work)
    for stale in (masks, work):
        shutil.rmtree(stale, ignore_errors=True)
    for each in (masks, upper, work):
        each.mkdir(mode=0o700, parents=True, exist_ok=each == upper)
    with suppress(FileExistsError):
        mount.target.mkdir()
    covered: list[Path] = []
    for path in sorted(path for path in policy.hidden if within(path, mount.theirs)):
        if not within_any(path, covered):
            covered.append(path)
            mask = masks / path.relative_to(mount.theirs)
            mask.parent.mkdir(parents=True, exist_ok=True)
            os.mknod(mask, stat.S_IFCHR, 0)  # how an overlay marks a deleted file
    return [mount.target, masks, mount.theirs, upper, work]
