"""What the sessions of one tree share: settings, models, the sandbox and the fork server."""

import contextlib
import traceback
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hames.config import Home, Redactor, Settings, log, saved_secrets, split_environment
from hames.journal import Folder, Syncer
from hames.journal.events import Access
from hames.kernel import Launcher
from hames.models import Endpoint, Models
from hames.models.presets import ProviderFunction
from hames.sandbox import Policy, policy_for, sandbox_environment
from hames.sandbox.policy import Router, no_route


class Resources:
    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        folder: Folder,
        cwd: Path,
        settings: Settings,
        on_progress: Callable[[str], None],
        providers: Mapping[str, ProviderFunction],
    ) -> None:
        self.home = home
        self.env = dict(env)
        self.folder = folder
        self.project = cwd  # the user's folder, to which settings, trust and grants belong
        self.cwd = cwd  # where the root works: there, or in a worktree
        self.workspace_env: dict[str, str] = {}  # more variables for what is sandboxed in `cwd`
        self.flags: dict[str, Any] = {}  # as the root's journal has them, but with their secrets
        self.redactor = Redactor()
        log.redactors.add(self.redactor)
        self.syncer = Syncer()
        self.models = Models(home, self.env, on_progress, providers)
        self.models.redactors.add(self.redactor)
        self.launcher = Launcher(env, warm=True)
        # For commands that get the user's keys. Kernels inherit the other fork server's memory.
        self.trusted_launcher = Launcher(env, warm=False)
        self.granted: tuple[Access, ...] = ()  # by the user, on top of the settings
        self.read_only_reason = ""  # set while all that agents run is held read-only; for them
        self.route: Router = no_route  # set by the feature that runs the proxy
        self.sandbox_version = 0  # see `sandboxes.changed`
        self.apply(settings)

    def apply(self, settings: Settings) -> None:
        """Take new settings. Kernels that are live keep the sandbox that they started with."""
        self.settings = settings
        self.visible_env, secrets = split_environment(self.env, settings)
        self.redactor.add([*secrets, *saved_secrets(self.home)])
        self._endpoints: dict[str | None, Endpoint] = {}

    def endpoint(self, model: str | None) -> Endpoint:
        if model not in self._endpoints:
            self._endpoints[model] = self.models.resolve(self.settings, model)
        return self._endpoints[model]

    def sandbox(
        self,
        cwd: Path,
        scratch: Path,
        *,
        read_only: bool = False,
        gate: bool = False,
        held: bool = True,
    ) -> tuple[Policy, dict[str, str]]:
        """The policy and environment for one kernel or gate.

        With `held` false, it is as it would be without a `read_only_reason`.
        """
        settings = self.settings
        if self.granted:
            writes = (*settings.allow_write, *self.granted_targets("write"))
            reads = (*settings.allow_read, *self.granted_targets("read"))
            settings = replace(settings, allow_write=writes, allow_read=reads)
        policy = policy_for(
            settings,
            self.home,
            self.env,
            workspace=cwd,
            own=[scratch],
            readable=[] if gate else [self.folder.path],
            read_only=read_only or (held and bool(self.read_only_reason)),
            gate=gate,
        )
        if self.read_only_reason:
            policy = replace(policy, read_only_reason=self.read_only_reason)
        policy = self.route(policy, scratch.name)
        env = self.visible_env | (self.workspace_env if cwd == self.cwd else {})
        return policy, sandbox_environment(policy, env, scratch)

    def granted_targets(self, kind: str) -> list[str]:
        return [each.target for each in self.granted if each.kind == kind]

    @property
    def allowed_hosts(self) -> tuple[str, ...]:
        """The exceptions to a closed network."""
        return (*self.settings.allow_hosts, *self.granted_targets("host"))

    @cached_property
    def hidden(self) -> tuple[Path, ...]:
        return policy_for(self.settings, self.home, self.env, workspace=self.cwd, own=[]).hidden

    def may_show(self, path: Path, project: Path) -> bool:
        """Whether the host may read a project's file on the model's behalf."""
        real = path.resolve()
        inside = [each for each in self.hidden if not project.is_relative_to(each)]
        return real.is_relative_to(project) and not any(map(real.is_relative_to, inside))

    def report_fault(self, error: BaseException) -> str:
        log = self.folder.path / "fault.log"
        with contextlib.suppress(OSError), log.open("a") as file:
            file.write(self.redactor.text("".join(traceback.format_exception(error))))
        return f"A fault in hames: {type(error).__name__}: {error}. Please report it, with {log}."
