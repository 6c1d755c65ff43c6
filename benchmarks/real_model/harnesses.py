"""How each harness is started, and where its answer is.

Each keeps its defaults, but for the window, clocks that a slow server would trip, and telemetry,
update checks and catalog downloads, which are off.
"""

import json
import os
import sys
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from kinds import WINDOW
from referee import RULES

from hames.config import Home
from hames.kernel import STORES_VARIABLE, stores_folder
from hames.lab.identity import code_hash

INPUT = "input.txt"
MODEL = "model"  # llama.cpp serves its one model under any name
PATIENCE = 86_400  # seconds
_HAMES = Path(sys.executable).with_name("hames")


@dataclass
class Start:
    """What a harness is given."""

    prompt: str
    has_input: bool
    url: str
    home: Path
    hidden: tuple[str, ...]

    @property
    def prompt_with_file(self):
        return self.prompt + f"\n\nThe input is in the file {INPUT}." * self.has_input


@dataclass
class Hames:
    settings: dict = field(default_factory=dict)
    program: Path = _HAMES
    has_sandbox = True

    def version(self):
        return code_hash.__wrapped__()  # the checkout may have changed since the last trial

    def launch(self, start):
        settings = {"model": f"openai-chat/{MODEL}", "base_url": start.url}
        settings |= {"context_window": WINDOW, "max_output_tokens": RULES["reply_tokens"]}
        settings |= {"first_token_timeout": PATIENCE, "stall_timeout": PATIENCE}
        settings |= {"deny_read": start.hidden, "allow_write": [str(start.home / "venv")]}
        (home := start.home / "hames").mkdir()
        lines = (f"{k} = {json.dumps(v)}\n" for k, v in (settings | self.settings).items())
        (home / "config.toml").write_text("".join(lines))
        store = stores_folder(Home.find(os.environ), os.environ)
        argv = [self.program, "-p", start.prompt, *[f"@{INPUT}"] * start.has_input]
        return argv, {"HAMES_HOME": str(home), STORES_VARIABLE: str(store)}

    def answers(self, home, printed, code):
        return [printed] if code == 0 else []


class Released(Hames):
    def version(self):
        return "144593b"


@dataclass
class Pi:
    folder: Path
    has_sandbox = False

    @property
    def package(self):
        return self.folder / "node_modules/@earendil-works/pi-coding-agent"

    def version(self):
        return json.loads((self.package / "package.json").read_text())["version"]

    def launch(self, start):
        model = {"id": MODEL, "contextWindow": WINDOW, "maxTokens": RULES["reply_tokens"]}
        server = {"baseUrl": start.url, "api": "openai-completions", "apiKey": "none"}
        settings = {"enableInstallTelemetry": False, "enableAnalytics": False}
        # Its defaults for compaction are larger than the whole window.
        settings["compaction"] = {"reserveTokens": WINDOW // 5, "keepRecentTokens": WINDOW // 4}
        settings["httpIdleTimeoutMs"] = PATIENCE * 1000
        models = {"providers": {"race": server | {"models": [model]}}}
        (config := start.home / ".pi/agent").mkdir(parents=True)
        for name, content in (("settings.json", settings), ("models.json", models)):
            (config / name).write_text(json.dumps(content))
        argv = [self.folder / "node", self.package / "dist/bundle/cli.js"]
        argv += ["--provider", "race", "--model", MODEL, "-p", start.prompt_with_file]
        return argv, {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}

    answers = Hames.answers


@dataclass
class Mini:
    folder: Path
    flags: tuple[str, ...] = ("-c", "mini.yaml")
    has_sandbox = False

    def version(self):
        (found,) = self.folder.glob("lib/*/*/mini_swe_agent-*.dist-info")
        return metadata.Distribution.at(found).version

    def launch(self, start):
        argv = [self.folder / "bin/mini", *self.flags, "-m", f"openai/{MODEL}", "--yolo"]
        argv += ["-c", f"model.model_kwargs.timeout={PATIENCE}", "--exit-immediately"]
        argv += ["--cost-limit", "0", "-o", start.home / "run.json", "-t", start.prompt_with_file]
        local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS")
        env = {f"LITELLM_LOCAL_{name}": "True" for name in local}
        env |= {"MSWEA_CONFIGURED": "true", "MSWEA_COST_TRACKING": "ignore_errors"}
        return argv, env | {"OPENAI_API_KEY": "none", "OPENAI_API_BASE": start.url}

    def answers(self, home, printed, code):
        """It has no final reply, so all that it showed from its last working command on counts."""
        found = []
        for message in json.loads((home / "run.json").read_text())["messages"][2:]:
            extra = message.get("extra", {})
            commands = [action["command"] for action in extra.get("actions", ())]
            if commands and "COMPLETE_TASK_AND_SUBMIT" not in commands[-1]:
                found = []
            elif isinstance(response := extra.get("response"), dict):
                found.append(response["choices"][0]["message"]["content"])
            found += [extra.get("raw_output"), extra.get("submission")]
        return list(filter(None, found))


RIVALS = ("hames-144593b", "pi", "mini-swe-agent", "mini-swe-agent-text")
ABLATIONS = {
    "plain-tools": {"tools": "shell"},
    "full-prompt": {"prompt": "full"},
    "native-calls": {"tool_mode": "native"},
    "no-packages": {"install_packages": False},
    "no-previews": {"previews": False},
}
NAMES = ("hames", *RIVALS, *ABLATIONS)


def harnesses(peers):
    """`peers` is the folder that install_peers.sh made."""
    as_text = ("-c", "mini_textbased.yaml", "--model-class", "litellm_textbased")
    rivals = [Released(program=peers / "released/bin/hames"), Pi(peers / "pi")]
    rivals += [Mini(peers / "mini"), Mini(peers / "mini", as_text)]
    found = {"hames": Hames()} | dict(zip(RIVALS, rivals, strict=True))
    return found | {name: Hames(settings) for name, settings in ABLATIONS.items()}
