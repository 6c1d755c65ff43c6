"""The setting `notify`."""

import json
import shutil
import subprocess
import tomllib

import pytest
from support import lab
from support.hosts import by_turn
from support.manual import blocks
from support.plain_server import plain_server
from support.server import Server, cell, stall
from support.world import until

from hames.config.notifying import Notifier

KEY = "sk-test-0123456789abcdefghij"


def configure(world, command='cat >> "$HOME/notified"'):
    world.home.mkdir()
    (world.home / "config.toml").write_text(f"notify = {json.dumps(command)}")


def notified(world):
    file = world.user / "notified"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


@pytest.mark.setting("notify")
def test_a_question_and_the_end_are_told_once_each_across_a_restart(world, hosts):
    configure(world)
    with Server(by_turn(cell("await ask('Which?', options=['a', 'b'])"))) as server:
        root = hosts.detach(server, "--name", "job")
        (asking,) = until(lambda: notified(world))
        hosts.reboot()
        assert world.hames("answer", root, "--id", asking["question"], "a").code == 0
        until(lambda: notified(world)[-1]["status"] == "done")
    told = [
        (each["session"], each["name"], each["status"], each["text"]) for each in notified(world)
    ]
    assert told == [(root, "job", "asking", "Which?"), (root, "job", "done", "done")]


def test_a_headless_run_waits_for_it_and_it_gets_no_secret_and_no_planted_program(world):
    configure(world, 'sleep 0.3; cat >> "$HOME/notified"')
    world.write("bin/cat", "#!/bin/sh\n").chmod(0o755)
    env = {"SOME_API_KEY": KEY, "PATH": f"{world.project}/bin:{world.env['PATH']}"}
    with Server([cell("1", text=f"The key is {KEY}.")]) as server:
        world.run(server, "--max-turns", "1", env=env)
    (told,) = notified(world)
    assert (told["status"], "The key is" in told["text"], KEY in str(told)) == (
        "limit",
        True,
        False,
    )


@pytest.mark.setting("notify_timeout")
@pytest.mark.parametrize(
    ("command", "warning"), [("echo no; exit 4", "exit code 4. no"), ("sleep 60", "notify_timeout")]
)
def test_a_failure_only_warns(world, command, warning):
    configure(world, command)
    limit = ["--set", "notify_timeout=0.5"] if "sleep" in command else []
    with Server(["done"]) as server:
        ran = world.run(server, *limit)
    assert (ran.code, warning in ran.of("notice")[-1]["text"]) == (0, True)


def test_an_untrusted_project_cannot_set_it(world):
    world.write(".hames/config.toml", "notify = 'cat >> \"$HOME/notified\"'")
    with Server(["done"]) as server:
        assert "Ignoring notify" in world.run(server).out
    assert notified(world) == []


def test_the_keeper_tells_of_giving_up_and_nobody_of_a_stop(world, hosts):
    configure(world)
    with Server(lambda seen: stall("hm")) as server:
        stopped = hosts.detach(server)
        assert world.hames("stop", stopped).code == 0
        crashed = hosts.detach(server, "--set", "host_restarts=0")
        hosts.kill(crashed)
        until(lambda: notified(world))
    (told,) = notified(world)
    assert (told["session"], told["status"]) == (crashed, "failed")
    assert f"hames revive {crashed}" in told["text"]


@pytest.mark.slow
def test_a_lab_trial_tells_nobody(world):
    configure(world, f"cat >> {world.user}/notified")
    with Server(lab.answer) as server:
        lab.experiment(world, server, lab.sums(2), top="repeats = 1")
        lab.run(world)
    assert (len(server.requests), notified(world)) == (2, [])


@pytest.mark.parametrize("block", blocks("docs/leaving.md", "toml"), ids=range(4))
def test_the_manuals_recipes_keep_text_as_text(world, block):
    command = tomllib.loads(block)["notify"]
    if command.split()[0] in ("curl", "jq") and not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    for name in ("notify-send", "osascript"):
        world.write(name, '#!/bin/sh\nprintf "%s\\n" "$@"').chmod(0o755)
    text = '@/nowhere "$(touch ran)" `touch ran` \'; -x'
    notifier = Notifier(command, 30, f"{world.project}:{world.env['PATH']}", {"name": "job"})
    posted = []
    with plain_server(lambda request: posted.append(request.body) or (200, {}, b"")) as phone:
        env = notifier.environment({"NTFY_URL": phone.url}, {"status": "asking", "text": text})
        out = subprocess.check_output(["sh", "-c", notifier.script], env=env, cwd=world.user)
    assert text.encode() in [*posted, *out.splitlines()]
    assert list(world.user.iterdir()) == []
