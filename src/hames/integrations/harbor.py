"""hames as an agent for Harbor: `harbor run --agent hames.integrations.harbor:Hames`.

It runs headless inside the task's environment, with its home among the agent's logs. So the
journals come back even after a time-out, and become the trial's trajectory.
"""

import json
import shlex
import tempfile
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base as errors
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat
from pydantic import Field

from hames.config import Home, Settings
from hames.integrations.installing import config_file, installation
from hames.journal import Folder
from hames.models import providers
from hames.models.presets import BRIDGE
from hames.ui.training.episodes import Episode
from hames.ui.training.files import write_trajectory
from hames.version import __version__

__all__ = ["Hames"]

_PROTOCOLS = {
    ModelApiFormat.OPENAI_CHAT_COMPLETIONS: "openai-chat",
    ModelApiFormat.OPENAI_RESPONSES: "openai-responses",
    ModelApiFormat.ANTHROPIC_MESSAGES: "anthropic-messages",
}
# Harbor's names for providers, where they differ from ours
_PROVIDERS = {"vertex_ai": "vertex", "together_ai": "together", "fireworks_ai": "fireworks"}
_PROVIDERS |= {"moonshot": "moonshotai", "hosted_vllm": "openai-chat"}
_ERRORS = {
    "rate_limit": errors.ApiRateLimitError,
    "quota": errors.ApiUsageLimitError,
    "transient": errors.ApiInternalServerError,
    "stalled": errors.ApiResponseStalledError,
    "overflow": errors.ContextWindowExceededError,
    "auth": errors.AgentAuthenticationError,
    "unknown_model": errors.ModelNotFoundError,
}


class Options(AgentOptions):  # type: ignore[misc]
    source: str | None = Field(
        None, description="A wheel, checkout or git URL; default: this hames"
    )
    command: str | None = Field(None, description="A hames that the environment has already")
    settings: dict[str, Any] = Field({}, description="hames's own, such as max_turns")


class Hames(BaseAgent):  # type: ignore[misc]
    capabilities = AgentCapabilities(
        base_url=True, atif=True, reasoning_effort=True, skills=True, mcp_servers=True
    )
    options_model = Options
    MODEL_CONNECTION = ModelConnectionSpec(supported_api_formats=list(_PROTOCOLS))

    @staticmethod
    def name() -> str:
        return "hames"

    def version(self) -> str | None:
        return getattr(self, "_version", None if self.options.source else __version__)

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Any = None) -> None:
        options = cls.parse_options(kwargs, env)
        config_file(options.settings)

    async def setup(self, environment: BaseEnvironment) -> None:
        self._command = self.options.command
        if not self._command:
            preset = providers(Settings()).get(self._model().partition("/")[0])
            extras = "providers" if preset and preset.protocol == BRIDGE else ""
            plan = installation(self.options.source, "/var/tmp/hames", extras)
            await _run(environment, f"mkdir -p {plan.prefix}", user="root")
            if plan.wheel:
                await _put(environment, plan.wheel_path, plan.wheel)
            await _run(environment, plan.script, user="root")
            self._command = plan.command
        output = await _run(environment, f"{shlex.quote(self._command)} --version")
        self._version = output.split()[-1]

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        logs = str(self.environment_logs_dir)
        home = f"{logs}/hames"
        (settings, env) = self._settings()
        files = {"config.toml": config_file(settings), "instruction.md": instruction}
        files["mcp.json"] = json.dumps({"mcpServers": dict(map(_server, self.mcp_servers))})
        await _run(environment, shlex.join(["mkdir", "-p", f"{home}/skills"]))
        for name, text in files.items():
            await _put(environment, f"{home}/{name}", text.encode())
        if self.skills_dir:
            await _run(
                environment, shlex.join(["cp", "-R", f"{self.skills_dir}/.", f"{home}/skills"])
            )
        prompt, events = shlex.quote(f"{home}/instruction.md"), shlex.quote(f"{logs}/hames.jsonl")
        command = f"{shlex.quote(self._command)} --mode json <{prompt} >{events}"
        ran = await environment.exec(
            f"{command}; code=$?; tail -n 1 {events}; exit $code", env=env | {"HAMES_HOME": home}
        )
        if ran.return_code not in (0, 3):  # 3: a limit or a gate ended it; the work is kept
            raise _failure(ran)

    def populate_context_post_run(self, context: AgentContext) -> None:
        home = Home(self.logs_dir / "hames", self.logs_dir / "hames")
        roots = [path for path in home.sessions.glob("*/*.jsonl") if path.stem == path.parent.name]
        if not roots:
            return
        id = max(roots, key=lambda path: path.stat().st_mtime).stem
        episode = Episode(Folder.of(home, id), id)
        write_trajectory(episode, self.logs_dir / "trajectory.json")
        usage = episode.totals[id]
        context.n_input_tokens, context.n_output_tokens = usage.input_tokens, usage.output_tokens
        context.n_cache_tokens, context.cost_usd = usage.cache_read_tokens, usage.cost
        context.metadata = {"session": id, "status": episode.status, "tampered": episode.tampered}

    def _model(self) -> str:
        if not self.model_name:
            raise ValueError("hames needs a model. Pass --model PROVIDER/NAME.")
        connection = self.model_connection
        if self._model_api_format:
            return f"{_PROTOCOLS[self._model_api_format]}/{connection.model_id}"
        provider, _, model = self.model_name.partition("/")
        return f"{_PROVIDERS.get(provider, provider)}/{model}"

    def _settings(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the settings and environment. hames's sandbox is off, as the container is one."""
        connection = self.model_connection
        model = self._model()
        settings: dict[str, Any] = {"model": model, "sandbox": "off", "checkpoints": False}
        settings["base_url"] = connection.user_supplied_base_url or (
            connection.candidate_base_url if self._model_api_format else None
        )
        effort = self.options.reasoning_effort
        settings["thinking"] = "off" if effort == "none" else effort
        env = dict(connection.env)
        provider = model.partition("/")[0]
        preset = providers(Settings()).get(provider)
        if connection.api_key and provider not in ("bedrock", "vertex"):  # theirs may be an id
            env["HAMES_API_KEY"] = connection.api_key
        for name in ("HAMES_API_KEY", preset and preset.key_variable):
            if name and (value := self._get_env(name)):
                env.setdefault(name, value)
        return settings | self.options.settings, env


async def _run(environment: BaseEnvironment, command: str, user: str | None = None) -> str:
    ran = await environment.exec(command, user=user)
    if ran.return_code:
        raise RuntimeError(f"Setting up hames failed: {(ran.stderr or ran.stdout or '')[-2000:]}")
    return str(ran.stdout or "")


async def _put(environment: BaseEnvironment, path: str, data: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "upload")).write_bytes(data)
        file.chmod(0o644)
        await environment.upload_file(file, path)


def _server(server: Any) -> tuple[str, dict[str, Any]]:
    if server.transport == "stdio":
        return server.name, {"command": server.command, "args": server.args}
    return server.name, {"type": "sse" if server.transport == "sse" else "http", "url": server.url}


def _failure(ran: Any) -> Exception:
    """Map a failed run to the error class by which Harbor decides to retry or grade."""
    try:
        result = json.loads((ran.stdout or "").strip().rpartition("\n")[2])
        kind = result.get("failure")
        text = result["text"]
    except (ValueError, KeyError, AttributeError):
        kind = None
        text = (ran.stderr or ran.stdout or "")[-2000:]
    error: type[Exception] = _ERRORS.get(kind or "", errors.NonZeroAgentExitCodeError)
    return error(f"hames ended with exit code {ran.return_code}: {text}")
