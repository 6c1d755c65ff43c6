"""Wrong input gets its cause and remedy, exit status 2, and no request."""

import json
import shlex
import subprocess

import pytest
from support.server import Server
from support.world import HAMES

from hames.ui.terminal import describe_os_error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["-p"], "There is no prompt"),
        (["go"], "no terminal"),
        (["list"], "is a command"),
        (["lisst"], "Did you mean 'list'?"),
        (["-p", "go", "--nope"], "unrecognized arguments: --nope"),
        (["-p", "go", "--set", "cel_timeout=1"], "Did you mean 'cell_timeout'?"),
        (["-p", "go", "--set", "cell_timeout"], "KEY=VALUE"),
        (["-p", "go", "--max-turns", "0"], "--max-turns: max_turns cannot be 0"),
        (["-p", "go", "--max-cost", "nan"], "max_cost cannot be"),
        (["-p", "go", "--max-time", "soon"], "like 45s, 30m"),
        (["-p", "go", "--thinking", "hard"], "Choose from"),
        (["-p", "go", "--cwd", "nowhere"], "does not exist"),
        (["-p", "go", "--gate", " "], "would always pass"),
        (["-p", "go", "--protect", "../x"], "workspace"),
        (["-p", "go", "@my notes.txt"], "no such file"),
        (["-p", "go", "@~$report.docx"], "no such file"),
        (["-p", "go", "--gate", "true \udcff"], "not UTF-8"),
        (["--mode", "acp", "go"], "the editor chooses"),
        (["-p", "go", "--set", "otel=true"], "`otel` needs"),
        (["-p", "go", "-c"], "no session"),
        (["-p", "go", "-r", "nobody"], "nobody"),
    ],
)
def test_wrong_usage(world, args, said):
    with Server([]) as server:
        ran = world.hames(*world.flags(server), *args)
    assert (ran.code, ran.out, server.requests, world.journals()) == (2, "", [], [])
    assert said in ran.err


def test_without_a_key_the_ways_to_get_going_are_listed(world):
    ran = world.hames("-p", "go")
    assert (ran.code, world.journals()) == (2, [])
    assert all(way in ran.err for way in ("hames login", "ANTHROPIC_API_KEY", "local"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_settings_files_as_people_save_them(world, encoding):
    world.home.mkdir()
    text = '# café\r\n\r\nCell-Timeout = "2m"\r\nthinking = "High"\r\nprotect = "tests"\r\n'
    (world.home / "config.toml").write_bytes(text.encode(encoding))
    world.write(".hames/config.toml", 'thinking = "low"')
    values = json.loads(world.hames("settings", "--json").out)
    assert (values["cell_timeout"], values["thinking"], values["protect"]) == (
        120,
        "low",
        ["tests"],
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("modle = 'x'", "Did you mean 'model'?"),
        ("model = x", "line 1"),
        ("retries = 'a'", "retries"),
        pytest.param("gates = " + "[" * 5000 + "]" * 5000, "too deeply", id="deeply nested"),
    ],
)
def test_a_wrong_settings_file_is_named(world, text, said):
    path = world.write(".hames/config.toml", text)
    ran = world.hames("-p", "go")
    assert ran.code == 2
    assert str(path) in ran.err
    assert said in ran.err


def test_a_duration_setting_is_shown_unrounded(world):
    world.home.mkdir()
    (world.home / "config.toml").write_text('max_time = "90m"\ngate_timeout = "60h"')
    shown = dict(line.split()[:2] for line in world.hames("settings").out.splitlines() if line)
    assert (shown["max_time"], shown["gate_timeout"]) == ("90m", "60h")


@pytest.mark.parametrize(
    ("streams", "code"),
    [(">&-", 0), ("2>&-", 0), ("<&-", 0), (">/dev/full", 1), ("2>/dev/full", 0)],
)
def test_closed_or_full_streams(world, streams, code):
    with Server(["done"]) as server:
        line = shlex.join([HAMES, *world.flags(server), "-p", "--", "-x"])
        done = subprocess.run(
            f"{line} {streams}",
            shell=True,
            cwd=world.project,
            env=world.env,
            input=b"",
            capture_output=True,
        )
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False)
    assert server.requests[0].last.endswith("-x")


def test_a_system_error_without_a_number_still_says_why():
    assert describe_os_error(TimeoutError("too slow")) == "A system call failed: too slow."
