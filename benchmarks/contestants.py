"""How each harness is started, kept on loopback and spoken to.

A peer's telemetry, trace upload, update check and catalog download are switched off. All else is
as it comes. `prepare` writes its settings into an empty home, and returns a command line and an
environment.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import textwrap
from importlib import metadata
from pathlib import Path

from measure import MB
from packaging.requirements import Requirement
from support.server import call, cell, raw

WINDOW = 1_000_000  # so that nobody compacts


class Harness:
    """One with a `bash` tool. Subclasses whose tool is a Python kernel say so."""

    name = ""
    spawn = None  # code that starts `count` children, where there are any

    def __init__(self, command, installed=()):
        self.command, self.installed = shlex.split(command), installed

    def add_in_shell(self, left, right):
        return self._bash(f"echo $(({left} + {right}))")

    def read(self, name):
        return self._bash(f"cat {name}")

    def _bash(self, command):
        return call("bash", json.dumps({"command": command}))

    def encode(self, step):
        return step

    def version(self):
        with tempfile.TemporaryDirectory() as home:
            env = self.prepare(Path(home), "http://127.0.0.1/v1", "")[1]
            env |= {"HOME": home, "TMPDIR": home, "DO_NOT_TRACK": "1"}
            ran = subprocess.run(
                [*self.command, "--version"], env=env, cwd=home, capture_output=True, text=True
            )
        return (ran.stdout or ran.stderr).split()[-1]

    def install_size(self):
        return _size(path for folder in self.installed for path in Path(folder).rglob("*"))


class Kernelled(Harness):
    spawn = 'children = [await rlm(f"Part {{n}}.", name=f"part-{{n}}") for n in range({count})]'

    def add(self, left, right):
        return cell(f"print({left} + {right})")

    def read(self, name):
        return cell(f"print(open({name!r}).read())")

    def _bash(self, command):
        return cell(f"%%bash\n{command}")


class Hames(Kernelled):
    name = "hames"

    def __init__(self, command=None):
        super().__init__(command or shlex.quote(str(Path(sys.executable).parent / "hames")))

    def prepare(self, home, url, prompt):
        flags = ["-m", "openai-chat/scripted", "--base-url", url, "--context-window", str(WINDOW)]
        return [*self.command, *flags, "-p", prompt], {"HAMES_HOME": str(home / "hames")}

    def _bash(self, command):
        return cell(f"print((await bash({command!r})).output)")

    def install_size(self):
        """The package, and all that it requires without extras, as installed here."""
        import hames

        files, seen, todo = set(Path(hames.__file__).parent.rglob("*")), set(), [("hames", "")]
        while todo:
            if (wanted := todo.pop()) in seen:
                continue
            seen.add(wanted)
            found = metadata.distribution(wanted[0])
            files |= {Path(file.locate()).resolve() for file in found.files}
            for each in map(Requirement, found.requires or ()):
                if not each.marker or each.marker.evaluate({"extra": wanted[1]}):
                    todo += [(each.name, extra) for extra in ("", *each.extras)]
        return _size(files)


class Earlier(Hames):
    """Another install of hames, to see what a change has cost."""

    name = "earlier hames"
    install_size = Harness.install_size

    def __init__(self, command, installed=()):
        Harness.__init__(self, command, installed)


class Codex(Harness):
    """It speaks only the Responses protocol. Like hames, it runs commands in its sandbox."""

    name = "Codex CLI"
    features_off = (
        *("apps", "plugins", "remote_plugin", "plugin_sharing", "tool_suggest"),
        *("in_app_updates", "daemon_updates", "daemon_auto_start"),
        *("api_key_model_discovery", "model_catalog_lookup"),
    )

    def prepare(self, home, url, prompt):
        settings = f"""
            model = "scripted"
            model_provider = "bench"
            model_context_window = {WINDOW}
            check_for_update_on_startup = false
            web_search = "disabled"
            analytics.enabled = false
            feedback.enabled = false
            sandbox_workspace_write.exclude_slash_tmp = true  # or each command makes a /tmp/.git
            otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
            features = {{ {", ".join(f"{name} = false" for name in self.features_off)} }}

            [model_providers.bench]
            name = "bench"
            base_url = "{url}"
            env_key = "BENCH_KEY"
        """
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(textwrap.dedent(settings))
        flags = ["--strict-config", "--skip-git-repo-check", "--sandbox", "workspace-write"]
        return [*self.command, "exec", *flags, prompt], {"BENCH_KEY": "none"}

    def _bash(self, command):
        return call("exec_command", json.dumps({"cmd": command}))


class Pi(Harness):
    name = "pi"
    folder = ".pi/agent"

    def prepare(self, home, url, prompt):
        models = [{"id": "scripted", "contextWindow": WINDOW}]
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "none", "models": models}
        settings = {"enableInstallTelemetry": False, "enableAnalytics": False}
        settings |= {"telemetry": {"enabled": False}, "agentTraces": {"enabled": False}}
        (folder := home / self.folder).mkdir(parents=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"bench": provider}}))
        (folder / "settings.json").write_text(json.dumps(settings))
        env = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1"}
        env |= {"PI_TELEMETRY": "0", "PRIME_AGENT_TELEMETRY": "0"}
        return [*self.command, "--provider", "bench", "--model", "scripted", "-p", prompt], env


class PrimeAgent(Kernelled, Pi):
    """It descends from pi, and reads the same files. Its daemon's socket is under TMPDIR."""

    name = "Prime Agent"
    folder = ".prime/agent"


class Mini(Harness):
    name = "mini-swe-agent"

    def prepare(self, home, url, prompt):
        env = {"OPENAI_API_KEY": "none", "OPENAI_API_BASE": url, "MSWEA_CONFIGURED": "true"}
        env |= {"MSWEA_COST_TRACKING": "ignore_errors"}
        for download in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"):
            env[f"LITELLM_LOCAL_{download}"] = "True"
        flags = ["-m", "openai/scripted", "--yolo", "--exit-immediately", "--cost-limit", "0"]
        return [*self.command, *flags, "-t", prompt], env

    def encode(self, step):
        """It does not stream."""
        message = {"role": "assistant", "content": step.text, "tool_calls": []}
        for name, arguments, _ in step.calls:
            function = {"name": name, "arguments": arguments}
            id = f"call_{hash(arguments) & 0xFFFFFFFF:011x}"
            message["tool_calls"].append({"id": id, "type": "function", "function": function})
        body = {"id": "reply", "object": "chat.completion", "created": 0, "model": "scripted"}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
        body["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return raw(json.dumps(body).encode(), headers={"content-type": "application/json"})

    def version(self):
        """It has no --version, so its environment is asked."""
        site = Path(self.command[-1]).parents[1].glob("lib/*/*/mini_swe_agent-*.dist-info")
        return next((metadata.Distribution.at(path).version for path in site), "")


class Floor(Kernelled):
    name = "bare loop"
    spawn = None

    def __init__(self):
        script = Path(__file__).with_name("bare_loop.py")
        super().__init__(shlex.join([sys.executable, "-I", "-S", str(script)]))

    def prepare(self, home, url, prompt):
        return [*self.command, url, prompt], {}

    def _bash(self, command):
        argv = ["bash", "-c", command]
        return cell(f"import subprocess; print(subprocess.check_output({argv}))")

    def version(self):
        return ""


def _size(paths):
    """In MB, without bytecode, which only some installers write."""
    files = (p for p in paths if p.is_file() and not p.is_symlink() and p.suffix != ".pyc")
    return sum(path.stat().st_size for path in files) / MB or None
