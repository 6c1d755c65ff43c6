"""Run one gate again, in a private view of the workspace and under a witness."""

import json
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from hames.base.waiting import in_thread
from hames.config import Redactor, make_private
from hames.evidence.reports import Report, read_report
from hames.evidence.sources import Source
from hames.evidence.views import Changes, Copy, NoView, Overlay
from hames.kernel import Capture, Launcher
from hames.kernel.launcher import was_killed
from hames.sandbox import Policy
from hames.workspace.folder import SafeFolder, join, remove_whole

_OUTPUT = 3000
_MOST_KILLS = 3


@dataclass(frozen=True)
class Gate:
    """A command that has passed in the real workspace, and how it is run."""

    command: str
    timeout: float
    # The policy and the environment of a run that has this scratch folder.
    sandbox: Callable[[Path], tuple[Policy, Mapping[str, str]]]
    # Whether a run has passed, given its exit code and its scratch folder.
    passed: Callable[[int, Path], bool] = lambda code, scratch: code == 0


@dataclass(frozen=True)
class Run:
    passed: bool
    output: str
    seconds: float
    report: Report
    killed: bool


class Runner:
    """`folder` is an empty one that only the host can write. `hidden` paths are never copied.

    A run in a copy can still reach the real files by their paths, so it is launched as a gate,
    inside `around_a_copy`.
    """

    def __init__(
        self,
        launcher: Launcher,
        redactor: Redactor,
        workspace: Path,
        folder: Path,
        hidden: Collection[Path] = (),
        around_a_copy: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> None:
        self.workspace, self._folder = workspace.resolve(), folder.resolve()
        self._around_a_copy = around_a_copy
        self._launcher, self._redactor = launcher, redactor
        self._scratch, self._bytecode = self._folder / "run", self._folder / "bytecode"
        self._copy = Copy(self.workspace, self._folder / "view", hidden)
        self._view: Overlay | Copy | None = None

    def traced(self, source: Source) -> Source | None:
        return source.with_tracer(self._scratch / "witness", self._scratch / "records/reports")

    def switch_to_copy(self) -> bool:
        """Use a copy from now on, since an overlay hides mounts and sockets.

        Return whether that is new.
        """
        view = self._view
        self._view = self._copy
        return view is not self._copy

    async def run(
        self,
        gate: Gate,
        changes: Changes,
        watched: Mapping[str, Source] | None,
        *,
        canary: bool = False,
        variables: Mapping[str, str] = {},
    ) -> Run:
        """Run a gate in a view, with a witness if `watched` gives the protected files.

        A run that is killed proves nothing, and is repeated. Raises NoView.
        """
        for _ in range(_MOST_KILLS):
            run = await self._run_once(gate, changes, watched, canary, variables)
            if not run.killed:
                return run
        if canary:  # its failure would count as proof
            raise NoView(f"it was killed {_MOST_KILLS} times in a row, perhaps for lack of memory")
        return run

    async def _run_once(
        self,
        gate: Gate,
        changes: Changes,
        watched: Mapping[str, Source] | None,
        canary: bool,
        variables: Mapping[str, str],
    ) -> Run:
        prepare = partial(self._prepare, gate, changes, watched, canary)
        try:
            view, policy, env = await in_thread(prepare)
        except OSError as error:
            raise NoView(f"no private view could be made ({error.strerror or error})") from None
        command = gate.command.replace(str(self.workspace), str(view.root))
        capture = Capture(_OUTPUT, self._redactor)
        began = time.monotonic()
        run = partial(self._launcher.run, policy, command, {**env, **variables}, capture)
        if view is self._copy:
            async with self._around_a_copy():
                code = await run(gate.timeout, "gate")
        else:
            code = await run(gate.timeout, "user")
        seconds = time.monotonic() - began
        passed = code is not None and gate.passed(code, self._scratch)
        report = await in_thread(partial(self._collect, view.root, changes, watched or {}))
        late = f"\nIt timed out after {gate.timeout:g} s." if code is None else ""
        return Run(
            passed, (capture.text().strip() + late).strip(), seconds, report, was_killed(code)
        )

    async def close(self) -> None:
        with suppress(OSError):
            await in_thread(partial(remove_whole, self._folder))

    def _prepare(
        self, gate: Gate, changes: Changes, watched: Mapping[str, Source] | None, canary: bool
    ) -> tuple[Overlay | Copy, Policy, dict[str, str]]:
        make_private(self._bytecode)
        if not self._view:
            overlay = Overlay(self.workspace, self._folder / "view")
            self._view = overlay if overlay.works() else self._copy
        view = self._view
        view.lay_out(changes)
        self._forget_bytecode(view.root, changes)
        remove_whole(self._scratch)
        make_private(self._scratch / "records")
        if canary:
            (self._scratch / "canary").touch()
        policy, given = gate.sandbox(self._scratch)
        policy = view.confine(replace(policy, writable=(*policy.writable, self._bytecode)))
        env = {**given, "PWD": str(view.root), "PYTHONPYCACHEPREFIX": str(self._bytecode)}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env |= self._own_target(env)
        if view is self._copy:
            env["UV_NO_SYNC"] = "1"  # or uv would point the real environment at the copy
            env |= {"HAMES_WITNESS_REAL": str(self.workspace), "HAMES_WITNESS_COPY": str(view.root)}
        if watched is not None:
            env |= self._install_witness(view.root, watched, env)
        return view, policy, env

    def _own_target(self, env: Mapping[str, str]) -> dict[str, str]:
        """Give cargo a separate target folder.

        It trusts file times, so a view's builds must not last.
        """
        shared = "CARGO_TARGET_DIR" in env or not (self.workspace / "target").is_dir()
        shared |= (self.workspace / "target").is_symlink()
        has_cargo = "CARGO_TARGET_DIR" in env or (self.workspace / "Cargo.toml").exists()
        return {"CARGO_TARGET_DIR": str(self._scratch / "target")} if shared and has_cargo else {}

    def _install_witness(
        self, root: Path, watched: Collection[str], env: Mapping[str, str]
    ) -> dict[str, str]:
        witness = make_private(self._scratch / "witness")
        for file in Path(__file__).with_name("witness").glob("[a-z]*.*"):
            shutil.copyfile(file, witness / file.name)
        (self._scratch / "protected.json").write_text(json.dumps([f"{root}/{p}" for p in watched]))
        programs = make_private(witness / "bin")
        path = env.get("PATH", os.defpath)
        for name in ("cargo", "go"):
            if shutil.which(name, path=path):
                script = shlex.join([sys.executable, "-I", "-S", f"{witness}/toolchain.py", name])
                (programs / name).write_text(f'#!/bin/sh\nexec {script} "$@"\n')
                (programs / name).chmod(0o700)
        hook = json.dumps(f"{witness}/node.cjs", ensure_ascii=False)
        return {
            "PATH": f"{programs}{os.pathsep}{path}",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(witness), env.get("PYTHONPATH")])),
            "NODE_OPTIONS": f"--require {hook} {env.get('NODE_OPTIONS', '')}".strip(),
        }

    def _collect(self, root: Path, changes: Changes, watched: Mapping[str, Source]) -> Report:
        self._forget_bytecode(root, changes)
        records = SafeFolder(self._scratch / "records")
        try:
            return read_report(records, root, SafeFolder(self.workspace), watched)
        except OSError:
            return Report()

    def _forget_bytecode(self, root: Path, changes: Changes) -> None:
        """Remove cached bytecode.

        Python checks it by size and whole seconds, which versions can share.
        """
        cache = SafeFolder(self._bytecode, force=True)
        for parent in {path.rpartition("/")[0] for path in changes}:
            for name in cache.list(folder := str(root / parent).lstrip("/")):
                if name.endswith(".pyc"):
                    cache.remove(join(folder, name))
