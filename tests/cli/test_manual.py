"""Each page's shell examples, typed into bash in their order, against a scripted model."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from support.hosts import Hosts
from support.lab import answer, jsonl, sums
from support.manual import PAGES, ROOT, TUTORIAL, blocks, commands
from support.plain_server import plain_server
from support.server import Server, cell

pytestmark = pytest.mark.slow

# These need other software, or a history. The test that runs each of them is named beside it.
ELSEWHERE = {
    r"make |pip install": "cli/test_installed.py",
    r"vf-eval": "ecosystem/test_verifiers.py",
    r".*harbor run": "ecosystem/test_harbor.py",
    r".*completion (zsh|fish)": "ecosystem/test_completion.py",
    r"hames lab import jobs/": "ecosystem/test_harbor.py",
    r"hames lab import .*outputs/": "ecosystem/test_verifiers.py",
    r".*pytest -m slow tests/lab/test_official.py": "lab/test_official.py",
    r"fle cluster start": "none, as it needs Docker and the game",
    r"hames lab run small.toml": "lab/test_real_model.py",
    r"hames lab tasks from-sessions --prove": "lab/test_from_sessions.py",
}
IN_A_TERMINAL = (
    r"hames( login| login \w+| attach \w+| -r \w+| -m .*\d| --(set|temperature) (?!.* -p ).*)?$"
)
PEER = ROOT.parent / "shared/peer/home"
LESSON = "Reply with digits."
BEGIN_AFTER_WORK = ("changes", "rewind")  # these pages' examples look at the folder's last session
# What the model runs for a prompt.
CELLS = {
    "Ask me": "await ask('Which database?', options=['sqlite', 'postgres'])",
    "Ask for access": "await permit(write=f'../other-{os.getpid()}', reason='For a copy.')",
    "port the importer": "await bash('echo ported = True >> importer.py')",
}


def model(seen):
    """It keeps a memory, closes goals, and gets sums right once it has learned to."""
    if seen.purpose == "refine":
        line = int(re.search(r"(?m)^\[(\d+)\] user", seen.text)[1])
        edit = {"kind": "prompt_note", "title": "Sums", "content": LESSON, "evidence": [line]}
        return json.dumps({"edits": [edit]})
    if re.search(r"Add \d+ and", seen.text):
        return answer(seen, LESSON in seen.text or seen.model == "large")
    if "weekly report" in seen.last and not seen.turn:
        return cell("rlm.harness.create_memory('Report', 'It is due on Fridays.')")
    for prompt, code in CELLS.items():
        if prompt in seen.last and not seen.turn:
            return cell(code)
    if re.search(r"release ready\?|And now\?", seen.last):
        return '{"ready": true}'
    if "Your goal" in seen.last:
        return cell("await goal.complete()")
    return "Done."


class Reader:
    """Has the files that the manual mentions, and fills in its placeholders."""

    def __init__(self, world, server, collector):
        self.world, self.said = world, ""
        self.addresses = {"http://127.0.0.1:8080/v1": server.url}
        self.addresses["http://127.0.0.1:4318"] = collector.url
        world.env |= {"ANTHROPIC_API_KEY": "made-up", "OPENAI_API_KEY": "made-up"}
        world.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{world.env['PATH']}"
        world.home.mkdir()
        providers = [f'[providers.{p}]\nbase_url = "{server.url}"' for p in ("anthropic", "openai")]
        (world.home / "config.toml").write_text("\n".join(providers))
        for name in ("huge.log", "old.csv", "new.csv", "notes.md"):
            world.write(name, "one line\n")
        rows = "".join(f"message {n},{('bug', 'praise', 'other')[n % 3]}\n" for n in range(900))
        world.write("messages.csv", f"text,label\n{rows}")
        world.write("tasks.jsonl", jsonl(sums(40)))
        world.write("results.csv", "task,old,new\na,0.4,0.8\nb,0.6,1\n")
        world.write("verdict.json", '{"type": "object", "required": ["ready"]}')
        world.write("../checks/test_held.py", "def test_held(): pass")
        world.write("calc.py", "def add(a, b): return a - b")
        world.commit()
        world.write("calc.py", "def add(a, b): return a + b")
        world.write("test_calc.py", "import calc\ndef test_add(): assert calc.add(1, 1) == 2")
        world.commit()
        links = {"project": world.project, "moved/project": world.project, ".prime/agent": PEER}
        for name, target in links.items():
            (world.user / name).parent.mkdir(exist_ok=True)
            (world.user / name).symlink_to(target)
        (world.project / "src").symlink_to(ROOT / "src")

    def fill(self, line):
        for written, ours in self.addresses.items():
            line = line.replace(written, ours)
        if re.match(r"hames (answer|allow|deny) SESSION", line):
            return line.replace("SESSION", self._asking("me" if "answer" in line else "for access"))
        return re.sub(r"\b(SESSION|MODEL|RUN|ID.jsonl|ID|s1f0c2a9e)\b", self._placeholder, line)

    def _asking(self, what):
        """Starts a session, and returns its id once it waits for the user."""
        root = self.world.hames("--detach", f"Ask {what}.").out.strip()
        Hosts(self.world).question(root)
        return root

    def _placeholder(self, match):
        world = self.world
        if match[0] == "MODEL":
            return "anthropic/claude-haiku-4-5"
        if match[0] == "SESSION":
            ran = world.hames("--mode", "json", "--gate", "true", "-p", "port the importer")
            return ran.result["session"]
        if match[0] == "RUN":
            world.write("lab.toml", self.fill(blocks("docs/lab.md", "toml")[0]))
            return json.loads(world.hames("lab", "run", "lab.toml", "--json").out)["id"]
        if match[0] == "ID.jsonl":
            return next(PEER.glob("sessions/*.jsonl")).name
        if match[0] == "ID":
            return re.search(r"hames lab promote (\w+)", self.said)[1]
        return re.search(r"(?m)^(m\w{8}) ", self.said)[1]

    def type(self, line):
        line = self.fill(line)
        for address in re.findall(r"https?://\S+", line):  # `mcp add` only writes one down
            assert address in self.addresses.values() or line.startswith("hames mcp add"), line
        if re.match(IN_A_TERMINAL, line):
            self._converse(line)
        else:
            self._run(line)

    def _run(self, line):
        world = self.world
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=world.project,
            env=world.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        self.said += done.stdout + done.stderr
        assert done.returncode == 0, f"{line}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"

    def _converse(self, line):
        env = self.world.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        options = {"cwd": self.world.project, "env": env, "timeout": 60, "encoding": "utf-8"}
        with pexpect.spawn("bash", ["-c", line], **options) as terminal:
            while asked := terminal.expect([pexpect.EOF, "Provider: ", "hidden", "workspace"]):
                terminal.send([None, "anthropic\r", "made-up\r", "\x04"][asked])
        assert terminal.exitstatus == 0, f"{line}\n{terminal.before}"


@pytest.mark.parametrize(
    "page",  # test_tutorial.py runs the tutorial
    [page for page in PAGES if commands(page, "hames") and page != TUTORIAL],
    ids=lambda page: page.stem,
)
def test_a_pages_commands_succeed(page, world):
    if page.stem == "prime-agent" and not PEER.exists():
        pytest.skip("../shared/peer/home is not beside the checkout")
    with Server(model) as server, plain_server(lambda request: (200, {}, b"")) as collector:
        reader = Reader(world, server, collector)
        if page.stem in BEGIN_AFTER_WORK:
            reader.type('hames -p "port the importer"')
        for line in commands(page):
            if not any(re.match(pattern, line) for pattern in ELSEWHERE):
                reader.type(line)
    assert server.refusals == []
