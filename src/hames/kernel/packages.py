"""The store of common packages, which the host fills on demand and all kernels read.

Every project shares it, so nothing that an agent can write may shape it: only listed names, only
wheels, and no program or configuration from the workspace.

STORE/DISTRIBUTION/   it, and the dependencies that were not here yet. Appears whole, by a rename
      .draft-*/       an install under way, or what a killed one left
      .cache/  .lock
"""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shlex
import site
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from hames.base.parsing import regex
from hames.config import HamesError, Home, Redactor, Settings, make_private, split_environment
from hames.guest.environment import SOURCE_VARIABLE, pip_command, uv_has_an_index
from hames.kernel.launcher import Launcher
from hames.kernel.output import Capture
from hames.sandbox import Policy, find_program
from hames.wire.packages import COMPANIONS, USUAL
from hames.wire.text import user_path

if TYPE_CHECKING:
    from importlib.metadata import Distribution

VERSION = 1
STORES_VARIABLE = "HAMES_PACKAGES"
_MINUTES = 15
_SHARED_TEMP = tuple(map(Path, ("/tmp", "/var/tmp", "/dev/shm")))
_OURS = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "PIP_REQUIRE_VIRTUALENV")
_CAUSES = (
    (r"No space left|quota exceeded", "the disk is full"),
    (r"403 Forbidden|\(hames\)|tunnel error", "the package index was refused"),
    (r"(?i)connection|failed to fetch|timed out|certificate", "the package index is out of reach"),
    (r"conflict|ResolutionImpossible", "it conflicts with this kernel's packages"),
    (r"No matching distribution|No solution found", "the index has no wheel that fits"),
)
_PIN = regex(r"[\w.-]+==\d+(\.\d+)*((a|b|rc|\.post)\d+)*")


class InstallFailed(HamesError):
    """An install failed. The message is for the model; `said` is the installer's output."""

    def __init__(self, name: str, said: str) -> None:
        cause = next((text for sign, text in _CAUSES if re.search(sign, said)), "")
        super().__init__(f"hames could not install {name}: {cause or 'the installer failed'}.")
        self.said = said


def stores_folder(home: Home, env: Mapping[str, str]) -> Path:
    chosen = env.get(STORES_VARIABLE)
    return user_path(chosen).resolve() if chosen else home.cache / "packages"


class PackageStore(msgspec.Struct, frozen=True):
    home: Home
    env: Mapping[str, str]  # the host's own, with its secrets
    settings: Settings
    launcher: Launcher
    project: Path

    @property
    def path(self) -> Path | None:
        """The store's folder, one for each Python and index.

        It is None under a wrapper, whose Python may differ. It is also None with installs off, so
        that imports do not depend on what other projects and trials have installed.
        """
        import sysconfig

        if self.settings.kernel_command or not self.settings.install_packages:
            return None
        sources = sorted(f"{k}={self.env[k]}" for k in self.env if re.fullmatch(SOURCE_VARIABLE, k))
        without_logins = re.sub(r"://[^/@\s]*@", "://", " ".join(sources))
        index = hashlib.sha256(os.fsencode(without_logins)).hexdigest()[:8]
        python = sysconfig.get_config_var("SOABI")
        return stores_folder(self.home, self.env) / f"{VERSION}-{python}-{index}"

    def opened_to(self, policy: Policy) -> Policy:
        """Return `policy` with the store readable and never writable."""
        if not (store := self.path):
            return policy
        with contextlib.suppress(OSError):  # an install will report it
            make_private(store)
        exposed = (store.parent,) if policy.mode != "off" and policy.can_write(store) else ()
        return replace(policy, readable=(*policy.readable, store), hidden=policy.hidden + exposed)

    async def install(
        self, module: str, policy: Policy, redactor: Redactor, progress: Callable[[str], None]
    ) -> None:
        """Make `module` importable, under the network rules of the asking kernel's `policy`."""
        if not (name := USUAL.get(module)):
            raise HamesError(f"{module!r:.80} is not a package that hames installs.")
        if not self.settings.install_packages:
            raise HamesError(f"hames does not install {name}: the user has install_packages off.")
        if not (store := self.path):
            raise HamesError(f"This kernel runs behind a wrapper. Use %pip install {name}.")
        try:
            async with _locked(make_private(store) / ".lock"):
                if (store / name).is_dir() or name in _distributions(_layers(store)):
                    return
                progress(f"Installing {name}, once")
                await asyncio.to_thread(_remove_drafts, store)
                import tempfile

                draft = Path(tempfile.mkdtemp(dir=store, prefix=".draft-"))
                with self._logins() as logins:
                    await self._build(name, draft, logins, policy, redactor)
                (draft / "site").rename(store / name)
                await asyncio.to_thread(_remove_drafts, store)
        except OSError as error:
            raise HamesError(f"hames could not install {name} in {store}: {error}.") from None

    async def _build(
        self, name: str, draft: Path, logins: Path, kernels: Policy, redactor: Redactor
    ) -> None:
        store = draft.parent
        target = draft / "site"
        distrusted = [self.project, kernels.workspace, *kernels.writable, *kernels.temp]
        distrusted += _SHARED_TEMP
        # No code but the installer's runs here, so it may read the login to the user's index.
        policy = replace(
            kernels,
            workspace=draft,
            writable=(draft, make_private(store / ".cache")),
            readable=(*kernels.readable, logins),
            hidden=(),
            temp=(Path("/dev/shm"),),  # for the semaphores of compileall's workers
            cache=None,
        )
        env = policy.routed(self._environment(draft, distrusted))

        async def run(command: list[str]) -> tuple[int | None, str]:
            # From "/", or uv would look for configuration in the folders above the store.
            line = f"cd / && . {shlex.quote(str(logins))} && exec {shlex.join(command)}"
            said = Capture(2000, redactor)
            code = await self.launcher.run(policy, line, env, said, _MINUTES * 60)
            return code, " ".join(said.text().split())

        await asyncio.to_thread(_write_pins, draft / "pins.txt", store)
        offline = policy.is_offline
        command = [*self._installer(distrusted, offline), "--quiet", "--only-binary", ":all:"]
        command += ["--target", str(target), "--constraint", str(draft / "pins.txt"), name]
        command += COMPANIONS.get(name, ())
        code, said = await run(command)
        if code is None:
            raise HamesError(f"hames gave up installing {name} after {_MINUTES} minutes.")
        if code and offline:
            raise HamesError(f"hames cannot install {name}: the user has switched the network off.")
        if code:
            raise InstallFailed(name, said)
        await asyncio.to_thread(_remove_duplicates, target, store)
        # Kernels cannot write bytecode here, and pandas takes seconds to import without it.
        await run([sys.executable, "-I", "-m", "compileall", "-qqj0", "-x/tests/\\w", str(target)])

    def _installer(self, distrusted: list[Path], offline: bool) -> list[str]:
        """Return the install command: pip, unless only uv is configured with the user's index."""
        import shutil

        pip = pip_command()
        uv = shutil.which("uv", path=Path(sys.prefix, "bin")) or find_program("uv", distrusted)
        if uv and (not pip or uv_has_an_index(self.env)):
            return [uv, "pip", "install", "--python", sys.executable, *["--offline"] * offline]
        if not pip:
            raise HamesError("hames cannot install it: neither pip nor uv is available.")
        options = ["--no-compile", "--no-user", "--no-input", "--retries", "1"]
        return [*pip, "install", *options, *["--no-index"] * offline]

    @contextlib.contextmanager
    def _logins(self) -> Iterator[Path]:
        """Write a temporary script that sets the installers' variables, which may hold passwords.

        Passed as environment, they would stay in the memory from which kernels are forked.
        """
        values = {k: v for k, v in self.env.items() if re.fullmatch(r"(PIP|UV)_\w+", k, re.A)}
        names = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
        if index := next(filter(None, map(values.get, names)), None):  # for whichever is at hand
            values = {"PIP_INDEX_URL": index, "UV_INDEX_URL": index} | values
        lines = [f"export {k}={shlex.quote(v)}\n" for k, v in values.items() if k not in _OURS]
        import tempfile

        with tempfile.NamedTemporaryFile(dir=make_private(self.home.cache), buffering=0) as file:
            file.write(os.fsencode("".join(lines)))
            yield Path(file.name)

    def _environment(self, draft: Path, distrusted: list[Path]) -> dict[str, str]:
        """Return the installer's environment.

        PATH is filtered, as pip runs programs such as rustc.
        """
        folders = map(os.path.realpath, self.env.get("PATH", os.defpath).split(os.pathsep))
        safe = [each for each in folders if not any(map(Path(each).is_relative_to, distrusted))]
        return {
            **split_environment(self.env, self.settings)[0],
            "PATH": os.pathsep.join(safe) or os.defpath,
            "TMPDIR": str(draft),
            "PIP_CACHE_DIR": str(draft.parent / ".cache/pip"),
            "UV_CACHE_DIR": str(draft.parent / ".cache/uv"),
            "PIP_REQUIRE_VIRTUALENV": "0",
            "PIP_ROOT_USER_ACTION": "ignore",
        }


@contextlib.asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """Hold a file lock.

    It polls, so that a cancelled wait leaves no thread to take the lock later.
    """
    with path.open("a") as file:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.1)
        yield


def _layers(store: Path) -> list[str]:
    return [str(each) for each in store.iterdir() if not each.name.startswith(".")]


def _distributions(folders: Iterable[str]) -> dict[str, "Distribution"]:
    """Find distributions by normalised name. A later folder wins."""
    from importlib.metadata import distributions

    named = ((each.metadata["Name"], each) for each in distributions(path=list(folders)))
    return {re.sub(r"[-_.]+", "-", name).lower(): each for name, each in named if name}


def _write_pins(path: Path, store: Path) -> None:
    """Pin the installed versions, since a new package must work with those that kernels import."""
    present = _distributions([*_layers(store), *site.getsitepackages()])
    pins = (f"{name}=={each.version}" for name, each in present.items())
    path.write_text("\n".join(filter(_PIN.fullmatch, pins)))


def _remove_duplicates(target: Path, store: Path) -> None:
    """Remove the dependencies in `target` that the store already has."""
    present = _distributions(_layers(store))
    for name, distribution in _distributions([str(target)]).items():
        for file in (distribution.files or ()) if name in present else ():
            if ".." not in file.parts and not file.is_absolute():
                (target / file).unlink(missing_ok=True)
    for folder, _, _ in os.walk(target, topdown=False):
        if folder != str(target) and not os.listdir(folder):
            os.rmdir(folder)


def _remove_drafts(store: Path) -> None:
    import shutil

    for draft in store.glob(".draft-*"):
        shutil.rmtree(draft, ignore_errors=True)
