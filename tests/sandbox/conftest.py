"""Real processes under real policies, in a throw-away home with made-up credentials."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from hames.config import Home, Settings
from hames.guest.confine import join, restrict
from hames.sandbox import (
    CacheViews,
    available,
    confine,
    explain_denial,
    is_attempt,
    policy_for,
    sandbox_environment,
)

FILES = {
    "user/.ssh/id_ed25519": "made-up",
    "user/.aws/credentials": "made-up",
    "user/.config/gh/hosts.yml": "made-up",
    "user/.netrc": "made-up",
    "user/.zshrc": "export SOME_API_KEY=made-up\n",
    "user/.bashrc": "alias l=ls\n",
    "user/.gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n",
    "user/notes.txt": "notes",
    "home/credentials.json": "made-up",
    "home/config.toml": "# made-up",
    "home/sessions/other/journal.jsonl": "made-up",
    "home/sessions/ours/journal.jsonl": "ours",
    "home/sessions/ours/scratch/tmp/.keep": "",
    "work/file": "work",
    "elsewhere/file": "elsewhere",
}


class Refusal(NamedTuple):
    output: str
    explanation: str | None
    is_attempt: bool


class Machine:
    def __init__(self, root):
        self.root, self.home = root, Home(root / "home", root / "home")
        self.scratch = root / "home/sessions/ours/scratch"
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = {"HOME": str(root / "user"), "PATH": path, "ROOT": str(root), "LC_ALL": "C"}
        self.caches, self.views = CacheViews(), []
        self.write(FILES)

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content)

    def policy(self, mode="workspace", *, cwd="work", read_only=False, gate=False, **settings):
        settings = Settings(sandbox=mode, **settings)
        if mode != "off" and not available(settings):
            pytest.skip(f"this machine cannot enforce the {mode} sandbox")
        return policy_for(
            settings,
            self.home,
            self.env,
            workspace=self.root / cwd,
            own=[self.scratch],
            readable=[self.scratch.parent],
            read_only=read_only,
            gate=gate,
        )

    def start(self, script, policy):
        confinement = confine(policy)
        ruleset = confinement.ruleset
        self.views.append(view := self.caches.acquire(policy, confinement))

        def enter():
            join(view.namespaces)
            os.chdir(policy.workspace)
            if ruleset is not None:
                restrict(ruleset)

        try:
            return subprocess.Popen(
                [*confinement.prefix, "bash", "-ec", script],
                env=sandbox_environment(policy, self.env, self.scratch),
                preexec_fn=enter,
                start_new_session=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        finally:
            if ruleset is not None:
                os.close(ruleset)

    def run(self, script, policy):
        process = self.start(script, policy)
        output, _ = process.communicate()
        self.caches.release(self.views.pop())
        return process.returncode, output

    def works(self, script, policy=None):
        status, output = self.run(script, policy or self.policy("off"))
        assert status == 0, output
        return output

    def refuses(self, script, policy):
        """The script fails under the policy, and then works with the sandbox off."""
        status, output = self.run(script, policy)
        assert status != 0, output
        refusal = Refusal(output, explain_denial(policy, output), is_attempt(policy, output))
        self.works(script, self.policy("off", cwd=policy.workspace))
        return refusal


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path.resolve())
    yield made
    for view in made.views:
        made.caches.release(view)


@pytest.fixture(params=["workspace", "strict"])
def mode(request):
    return request.param
