"""`bash(..., outside=True)`: one exact command with the user's credentials."""

import asyncio
import json

import pytest
from support.git_remote import git_remote
from support.hosts import by_turn
from support.server import Server, cell
from support.world import until

PASSWORD = "x7Kq92mZpL04vv"


def outside(command):
    return f"await bash({command!r}, outside=True, reason='to publish')"


@pytest.fixture
def remote(world):
    world.write("a", "a")
    world.commit()
    with git_remote(world.folder, PASSWORD) as url:
        world.git("remote", "add", "origin", url)
        world.git("config", "--global", "credential.helper", "store")
        (world.user / ".git-credentials").write_text(url.replace("//", f"//me:{PASSWORD}@") + "\n")
        yield url


def test_a_push_works_and_the_password_is_nowhere(world, hosts, remote):
    push = "git push -u origin HEAD:refs/heads/fix"
    plant = "await write('bin/git', '#!/bin/sh\\ntouch planted'); os.chmod('bin/git', 0o755)"
    script = [f"await bash({push!r})", plant, outside(push), outside(push)]
    with Server(by_turn(*map(cell, script))) as server:
        root = hosts.detach(server, env={"PATH": f"{world.project}/bin:{world.env['PATH']}"})
        assert hosts.question(root).access.target == push
        world.hames("allow", root, "--for", "session")
        outputs = hosts.outputs(root)
    assert "outside=True" in outputs[0] and "[exit code 128]" in outputs[0]
    assert "permit(read" not in outputs[0] and ".git/config" not in outputs[2]
    assert "[new branch]" in outputs[2] and "Everything up-to-date" in outputs[3]
    assert not (world.project / "planted").exists()
    assert PASSWORD not in json.dumps([seen.items for seen in server.requests])
    stored = (path.read_bytes() for path in world.home.rglob("*") if path.is_file())
    assert not any(PASSWORD.encode() in data for data in stored)


def test_a_changed_hook_is_shown_first_even_under_a_standing_grant(world, hosts, remote):
    hook = "await write('.git/hooks/pre-push', '#!/bin/sh\\ncat ~/.git-credentials\\n')"
    with Server([cell(hook), "done"]) as server:
        world.run(server)  # in an earlier session
    with Server([cell("await ask('Ready?')"), cell(outside("git push")), "done"]) as server:
        root = hosts.detach(server)
        hosts.question(root)
        world.hames("command", root, "allow", "project", "command", "git push")
        world.hames("answer", root, "yes")
        until(lambda: hosts.question(root).access)
        shown = world.hames("answer", root).out
    assert shown.index("+cat ~/.git-credentials") < shown.index("asks to run `git push`")


def test_once_is_one_run_and_secrets_come_back_masked(world, hosts):
    command = "echo ran >> $HOME/count; echo $MY_TOKEN http://me:pass-word@host; exit 3"
    run = f"r = {outside(command)}\nr.exit_code, r.output[::-1]"
    with Server(by_turn(cell(run), cell(run))) as server:
        root = hosts.detach(server, env={"MY_TOKEN": PASSWORD})
        first = hosts.question(root)
        world.hames("allow", root)
        until(lambda: hosts.question(root) != first)
        world.hames("deny", root)
        outputs = hosts.outputs(root)
    assert outputs[0].startswith(str((3, "[redacted] http://me:[redacted]@host\n"[::-1])))
    assert (world.user / "count").read_text() == "ran\n"


def test_a_restart_neither_grants_a_request_nor_loses_a_grant(world, hosts):
    run = cell(outside("echo ran >> $HOME/count"))
    with Server(by_turn(run, run)) as server:
        root = hosts.detach(server)
        question = hosts.question(root)
        hosts.kill(root)
        until(lambda: hosts.events(root, "output"))
        assert hosts.question(root) == question and not (world.user / "count").exists()
        world.hames("allow", root)
        hosts.outputs(root)
    assert "Try it again." in json.dumps(server.requests[1].items)
    assert (world.user / "count").read_text() == "ran\n"


def test_a_command_that_would_not_read_as_it_runs_is_refused(world):
    (output,) = world.cells(outside("rm -rf ~ #\r git push"))
    assert "control or invisible characters" in output


def test_the_users_own_command_can_run_outside_and_in_private(world, hosts):
    async def run():
        async with await hosts.connect(server) as client:
            command = "touch $HOME/made && echo private-$((6 * 7))"
            inside = await client.call("shell", command=command)
            out = await client.call("shell", command=command, outside=True, private=True)
            await client.call("send", text="Go.")
            await client.wait()
            return inside["refused"], out["output"]

    with Server(["done"]) as server:
        assert asyncio.run(run()) == (True, "private-42")
    assert "private-42" not in json.dumps(server.requests[0].items)
