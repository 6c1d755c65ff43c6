import os
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest
from support.server import Server
from support.world import HAMES

from hames.ui.commands.completion import completion
from hames.ui.subcommands import COMMANDS


@pytest.fixture
def offered(world, monkeypatch, capsys):
    for name in ("HOME", "HAMES_HOME"):
        monkeypatch.setenv(name, world.env[name])

    def ask(line):
        completion(["--next", *line.split(" ")])
        return capsys.readouterr().out.split()

    return ask


def test_commands_flags_and_values_are_offered(offered):
    assert offered("ex") == ["export"]
    assert offered("--max-t") == ["--max-turns", "--max-tokens", "--max-time"]
    assert offered("-p --mode ") == ["text", "json", "acp"]
    assert offered("--thinking m") == ["minimal", "medium", "max"]
    assert offered("--set cell_") == ["cell_timeout="]
    assert offered("-m anth")[0].startswith("anthropic/claude")
    assert offered("harness ap") == ["approve"]
    assert offered("lab run --js") == ["--json"]
    assert offered("mcp ")[:3] == ["list", "add", "remove"]
    assert offered("login anthropic") == ["anthropic", "anthropic-messages"]
    assert offered("export --format chat --gates ") == ["passed", "failed"]
    assert offered("--mode=j") == ["--mode=json"] and offered("--mode = j") == ["json"]
    assert offered("--set frozen=") == ["frozen=true", "frozen=false"]
    assert offered("--set frozen =") == ["true", "false"]
    assert offered("--cwd ") == offered("import ") == []


def test_nested_commands_offer_their_own_words(offered):
    assert offered("lab ta") == ["tasks"]
    assert offered("lab tasks ") == ["check", "from-git", "from-csv", "from-sessions"]
    assert offered("lab tasks check ") == []
    assert offered("lab tasks from-git --com") == ["--commits"]
    assert offered("mcp add --transport ") == ["stdio", "http", "sse"]


def test_settings_are_offered_only_for_the_flag_that_takes_one(offered):
    assert offered("mcp add --env ") == []


def test_hidden_flags_are_not_offered(offered):
    assert offered("--autonomous-") == ["--autonomous-gate"]


def test_sessions_are_offered_only_where_one_belongs(offered, world):
    with Server(["Done."]) as server:
        world.run(server, "--name", "mine")
    for start in ("send --id 7", "rewind", "stop other", "schedule add", "export --format chat"):
        assert offered(f"{start} mi") == ["mine"], start
    for start in ("send mine", "rename mine", "harness show"):
        assert offered(f"{start} mi") == [], start


def test_every_command_tells_its_flags_and_does_nothing_else(offered, world):
    for name in COMMANDS:
        assert offered(f"{name} --help") == ["--help"], name
    assert not world.home.exists()


@pytest.mark.parametrize(
    "shell", ["bash", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zsh", "fish"))]
)
def test_a_real_shell_completes_a_sessions_name_as_text(world, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    name = "my $(touch oops) run"
    with Server(["Done."]) as server:
        world.run(server, "--name", name)
    world.write("notes.txt", "")
    path = f"{Path(HAMES).parent}{os.pathsep}{world.env['PATH']}"
    env = world.env | {"PATH": path, "TERM": "dumb"}
    if shell == "fish":
        script = "hames completion fish | source; complete -C 'hames attach my'"
        script += "; complete -C 'hames import no'"
        done = subprocess.run(
            [shell, "-c", script], env=env, cwd=world.project, capture_output=True
        )
        assert done.stdout.decode().splitlines() == [name, "notes.txt"]
        return
    start = {"bash": ["--norc"], "zsh": ["-f"]}[shell]
    terminal = pexpect.spawn(shell, start, env=env, cwd=world.project, timeout=60)
    try:
        if shell == "zsh":
            terminal.sendline("bindkey -e; autoload compinit; compinit -u -D")
        terminal.sendline(f'eval "$(hames completion {shell})"; echo re""ady')
        terminal.expect("ready")
        typings = {"attach my": name, "import no": "notes.txt", "--set frozen=t": "frozen=true"}
        for typed, whole in typings.items():
            terminal.sendline(f"hames {typed}\t\x01printf '<%s>' ")  # Ctrl-A: the line's start
            terminal.expect_exact(f"<{whole}>")
    finally:
        terminal.close(force=True)
    assert not (world.project / "oops").exists()
