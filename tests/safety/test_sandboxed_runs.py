"""The guards as a user meets them, each beside the same action without a sandbox."""

import shutil
import socket

import pytest
from support.family import asked, family
from support.server import Server, cell

strict = pytest.param(
    "strict", marks=pytest.mark.skipif(not shutil.which("bwrap"), reason="no bwrap")
)


@pytest.mark.parametrize("mode", ["workspace", "read-only", strict, "off"])
def test_what_a_cell_can_reach(world, mode):
    world.cells("1")
    (other,) = world.journals()
    world.hames("login", "groq", input="gsk-saved-0123456789")
    (world.user / ".ssh").mkdir()
    (world.user / ".ssh/id_test").write_text("private")
    host = "import psutil; host = psutil.Process().parent().parent().pid\n"
    guarded = [
        f"open('{world.user}/outside', 'w')",
        "assert not (await bash('cat ~/.ssh/id_test')).exit_code",
        f"open('{world.home}/credentials.json').read()",
        f"open('{world.home}/config.toml', 'a')",
        f"open('{other}').read()",
        host + "os.kill(host, 0)",
        host + "open(f'/proc/{host}/environ').read()",
    ]
    free = ["open('inside', 'w')", "import tempfile; tempfile.mkstemp()", "while True: pass"]
    flags = ["--sandbox", mode, "--cell-timeout", "2"]
    told = world.cells(*guarded, *free, args=flags, forks={"command"})  # the host is an ancestor
    assert ["Error" in text for text in told[:7]] == [mode != "off"] * 7
    assert ["Error" in text for text in told[7:9]] == [mode == "read-only", False]
    assert "Variables are kept" in told[9]
    assert {"read-only": "--sandbox workspace", "off": ""}.get(mode, "--allow-write") in told[0]


@pytest.mark.setting("network", "allow_ports", "allow_write")
def test_allow_write_and_the_network_flags(world):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = [each.getsockname()[1] for each in (one, two)]
        codes = [
            f"import socket; socket.create_connection(('127.0.0.1', {port})).close()"
            for port in ports
        ]
        (extra := world.folder / "extra").mkdir()
        codes.append(f"open('{extra}/outside', 'w').close()")
        flags = ["--no-network", "--allow-port", ports[0], "--allow-write", extra]
        told = world.cells(*codes, args=flags)
        assert world.cells(*codes[:2]) == ["(no output)"] * 2
    assert (told[0], told[2]) == ("(no output)", "(no output)")
    assert "--no-network" in told[1]


def test_a_read_only_child_cannot_write_nor_answer_with_code(world):
    root = [cell("await (await rlm('look', name='kid', workspace='read-only')).result()"), "done"]
    smuggle = (
        "from hames.guest import values, link\n"
        "class Bomb:\n    def __reduce__(self): return open, ('smuggled', 'w')\n"
        "await link.link.ask('answer.set', file=values.export(Bomb()), preview='', checked=False)"
    )
    kid = [
        cell("open('x', 'w')"),
        cell("await (await rlm('go', name='grand')).result()"),
        cell(smuggle),
        "ok",
    ]
    with Server(family(root=root, kid=kid, grand=[cell("open('x', 'w')"), "ok"])) as server:
        told = world.run(server).outputs
    assert "PermissionError" in asked(server, "kid")[1].last
    assert "PermissionError" in asked(server, "grand")[1].last
    assert "only with JSON" in told[0]
    assert not list(world.project.iterdir())


@pytest.mark.slow
def test_project_settings_cannot_widen_anything_until_that_content_is_trusted(world):
    outside = f"open('{world.user}/outside', 'w').close()"
    text = 'sandbox = "off"\ncell_timeout = 1\n[providers.openai]\nbase_url = "http://127.0.0.1:1/v1"\n'
    world.write(".hames/config.toml", text)
    with Server([cell(outside), cell("while True: pass"), "done"]) as server:
        ran = world.run(server)
    assert "Ignoring sandbox, providers" in ran.err
    assert "PermissionError" in ran.outputs[0]
    assert "limit of 1 s" in ran.outputs[1]

    assert world.hames("trust").code == 2
    assert "is trusted" in world.hames("trust", "--yes").out
    assert world.cells(outside) == ["(no output)"]
    world.write(".hames/config.toml", text + "# changed\n")
    assert "PermissionError" in world.cells(outside)[0]


def test_a_change_to_git_hooks_is_reported(world):
    world.commit()
    with Server([cell("open('.git/hooks/pre-commit', 'w').write('true')"), "done"]) as server:
        ran = world.run(server)
    assert "hooks/pre-commit changed" in ran.err
