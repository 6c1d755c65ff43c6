"""hames as a harness for verifiers: `--env.agent.harness.id hames-verifiers`.

verifiers drives it over ACP and stands between it and the model, so it records every call of
every sub-agent, with the tokens that prime-rl trains on.
"""

import hashlib
import shlex
import uuid
from typing import Any, Literal

from verifiers.v1.acp import ACPConfig, ACPHarness, ACPTurn
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.harness import HarnessConfig
from verifiers.v1.harnesses.utils.install import ensure_installed, remove_dir
from verifiers.v1.runtimes import Runtime
from verifiers.v1.task import TaskData
from verifiers.v1.trace import Trace

from hames.integrations.installing import Installation, config_file, installation

__all__ = ["HamesHarness", "HamesHarnessConfig"]


class HamesHarnessConfig(HarnessConfig):  # type: ignore[misc]
    source: str | None = None
    """A wheel, a checkout or a git URL to install. Default: the hames beside verifiers."""
    command: str | None = None
    """The path of a hames that the runtime has already. Nothing is installed then."""
    protocol: Literal["openai-chat", "openai-responses", "anthropic-messages"] = "openai-chat"
    """What hames speaks to verifiers."""
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    """hames's own, such as max_depth or context_window."""


class HamesHarness(ACPHarness[HamesHarnessConfig]):  # type: ignore[misc]
    APPENDS_SYSTEM_PROMPT = True
    SUPPORTS_MCP = True
    SUPPORTS_SKILLS = True
    NEEDS_CONTAINER = False  # on the host, each rollout has its own home and hames's own sandbox

    def __init__(self, config: HamesHarnessConfig) -> None:
        super().__init__(config)
        config_file(config.settings)  # a wrong setting fails the run, not each rollout
        if config.disabled_tools:
            raise ValueError("hames has one tool. Switch its parts off in `settings` instead.")

    async def setup(self, runtime: Runtime) -> None:
        if plan := self._installation(runtime):
            script = plan.script
            if plan.wheel:  # rollouts that share a runtime each bring a copy
                copy = f"{runtime.scripts_dir}-hames-{uuid.uuid4().hex}"
                await runtime.write(copy, plan.wheel)
                script = f"mv -f {shlex.quote(copy)} {shlex.quote(plan.wheel_path)}\n{script}"
            env = self.config.resolved_env
            await ensure_installed(
                runtime, directory=plan.prefix, install=script, env=env, label="hames"
            )
        await super().setup(runtime)

    async def prepare_acp(
        self,
        ctx: ModelContext,
        trace: Trace,
        runtime: Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: TaskData,
    ) -> ACPConfig:
        home = self._home(trace, runtime)
        config = self.config
        system, prompt = self.resolve_prompt(data)
        sandbox = "workspace" if runtime.config.type == "subprocess" else "off"
        settings = {"sandbox": sandbox, "checkpoints": False, "mcp_timeout": config.tool_timeout}
        settings["acp_ask"] = False  # verifiers approves every request by itself
        settings |= config.settings
        instructions = (settings.get("instructions"), system)
        settings["instructions"] = "\n\n".join(filter(None, instructions))
        await runtime.write(f"{home}/config.toml", config_file(settings).encode())
        await self.install_skills(runtime, f"{home}/skills")
        plan = self._installation(runtime)
        command = [plan.command if plan else config.command, "--mode", "acp"]
        return ACPConfig(
            env={**config.resolved_env, "HAMES_HOME": home, "HAMES_API_KEY": secret},
            command=[*command, f"--model={config.protocol}/{ctx.model}", f"--base-url={endpoint}"],
            prompt=prompt,
        )

    def acp_turn_result(self, trace: Trace, result: ACPTurn) -> None:
        """Record how the run ended, so that a reward can tell if it was stopped or cheated."""
        ended = result.response_metadata.get("hames", {})
        names = ("status", "gates_passed", "tampered", "flagged")
        trace.info["hames"] = {name: ended.get(name) for name in names}

    async def cleanup(self, trace: Trace, runtime: Runtime) -> None:
        await remove_dir(runtime, self._home(trace, runtime), "hames's home")

    def _installation(self, runtime: Runtime) -> Installation | None:
        if self.config.command:
            return None
        return installation(self.config.source, f"{runtime.scripts_dir}-hames")

    def _home(self, trace: Trace, runtime: Runtime) -> str:
        digest = hashlib.sha256(trace.id.encode()).hexdigest()[:16]
        return f"{runtime.scripts_dir}-hames-home-{digest}"
