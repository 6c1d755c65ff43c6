"""The tutorial, typed in from its first command to its last, against a scripted model."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pexpect
import pytest
from support.family import asked, family
from support.manual import ROOT, TUTORIAL, blocks
from support.server import Server, cell

pytestmark = pytest.mark.slow

ONE_UNIT = "def seconds(text):\n    return int(text[:-1])\n"
ALL_UNITS = """\
import re

def seconds(text):
    parts = re.findall(r"(\\d+)([hms])", text)
    return sum(int(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in parts)
"""
CHECK = "    if not parts:\n        raise ValueError(text)\n    return"
FINDING = 'seconds("soon") returns 0. It should raise ValueError.'
AGENT = [
    cell(f"await write('durations.py', {ONE_UNIT!r})"),
    cell("Path('tests/test_durations.py').write_text('')"),
    "It is done.",
    cell(f"await write('durations.py', {ALL_UNITS!r})"),
    "seconds() reads hours, minutes and seconds.",
    cell(f"await edit('durations.py', '    return', {CHECK!r})"),
    "It now raises ValueError.",
]


class Shell:
    """A newcomer's shell, with no hames on its PATH. It starts in the checkout."""

    def __init__(self, world, server):
        self.cwd, self.note = ROOT, world.folder / "cwd"
        tools = world.user / ".local/bin"
        tools.mkdir(parents=True)
        (tools / "uv").symlink_to(shutil.which("uv"))
        (tools / "python3").symlink_to(os.path.realpath(sys.executable))
        self.env = world.env | {
            "PATH": f"{tools}:/usr/bin:/bin",
            "ANTHROPIC_BASE_URL": server.url.removesuffix("/v1"),
        }
        self.env |= {"UV_PYTHON": str(tools / "python3"), "UV_PYTHON_DOWNLOADS": "never"}

    def type(self, block):
        before, login, after = re.fullmatch(
            r"(.*?)(?:^(hames login) [^\n]*\n(.*))?", block, re.S | re.M
        ).groups("")
        return self._run(before) + (self._log_in(login) + self._run(after) if login else "")

    def _run(self, script):
        done = subprocess.run(
            ["bash", "-e", "-c", f"{script}\npwd > {shlex.quote(str(self.note))}"],
            cwd=self.cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"$ {script}{done.stdout}")
        assert done.returncode == 0
        self.cwd = self.note.read_text().strip()
        return done.stdout

    def _log_in(self, line):
        options = {"cwd": self.cwd, "env": self.env, "timeout": 60, "encoding": "utf-8"}
        with pexpect.spawn("bash", ["-c", line], **options) as terminal:
            for prompt, answer in (("Provider: ", "anthropic"), ("hidden", "made-up")):
                terminal.expect(prompt)
                terminal.sendline(answer)
            terminal.expect(pexpect.EOF)
        assert terminal.exitstatus == 0, terminal.before
        return terminal.before


@pytest.mark.skipif(not shutil.which("uv"), reason="the tutorial installs hames with uv")
def test_the_tutorial_ends_with_reviewed_work_in_a_commit(world):
    project, said = world.user / "durations", ""
    with Server(family(root=AGENT, **{"review-": [FINDING]})) as server:
        shell = Shell(world, server)
        for block in blocks(TUTORIAL, "sh"):
            if block.startswith("hames merge"):
                assert "NotImplementedError" in (project / "durations.py").read_text()
            said += shell.type(block)
    assert server.refusals == []

    shown = "".join(blocks(TUTORIAL, "text")).splitlines()
    printed = re.sub(r"done, \S+ ago", "done, 7h ago", said).splitlines()
    assert shown and [line for line in shown if line not in printed] == []
    requests = asked(server, "root")
    assert "FAILED (errors=1)" in requests[3].last  # the gate sent it back to work
    assert FINDING in requests[5].text
    committed = shell.type("git status --short; git show --stat --format=%s; git worktree list\n")
    assert committed.startswith("Parse durations\n\n durations.py |")
    assert "1 file changed" in committed and "hames-" not in committed.splitlines()[-1]
    assert "raise ValueError" in (project / "durations.py").read_text()
