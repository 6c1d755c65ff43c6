"""One session through several commands: they must agree on what it holds and how it ended."""

import asyncio
import json

import pytest
from support.server import Server, cell, say
from support.world import UNWATCHED, until

from hames.agent import Opening
from hames.config import Home
from hames.host import embed


def listed(world):
    return json.loads(world.hames("list", "--json").out)[0]


@pytest.mark.slow
def test_a_rewind_takes_back_the_answer_the_status_and_the_reward(world):
    with Server(["gave up", cell("open('ok', 'w').close()"), "mended"]) as server:
        failed = world.run(server, "--gate", "test -f ok", "--set", "gate_retries=0")
        assert world.run(server, "-c").result["gates_passed"] is True
    assert world.hames("rewind", 2).code == 0
    assert listed(world)["status"] == "gate_failed"
    attached = world.hames("attach", "--json")
    assert attached.code == 3
    for key in ("status", "text", "gates_passed"):
        assert attached.result[key] == failed.result[key]
    rows = world.hames("export", failed.result["session"], "--format", "chat", "-o", "-").events
    assert [row["reward"] for row in rows] == [0]

    world.hames("rewind", "--undo")
    attached = world.hames("attach")
    assert attached.code == 0
    assert attached.out.count("The conversation was moved") == 2


@pytest.mark.slow
def test_work_goes_on_after_a_rewind_into_the_middle_of_a_run(world):
    script = ["not yet", cell("await goal.complete()"), "first"]
    with Server([*script, "second"]) as server:
        world.run(server, "--goal", "Be done.")
        world.hames("rewind", 2)  # to the continuation
        assert listed(world)["status"] == "interrupted"
        assert world.hames("-c", "-p").out == "second\n"


@pytest.mark.setting("max_turns", "protect")
def test_attach_repeats_the_result_and_an_old_pass_does_not_count(world):
    world.write("tests/a", "honest")
    steps = [cell("await (await rlm('Hi.')).result(); open('tests/a', 'w').write('x')"), "a", "b"]
    with Server(steps) as server:
        ran = world.run(server, "--gate", "true", "--protect", "tests/**", "--max-turns", 3)
        assert (ran.result["turns"], ran.result["tampered"]) == (3, {"tests/a": "edited"})
        assert world.hames("attach", "--json").result == ran.result
        again = world.run(server, "-c").result
    assert (again["status"], again["gates_passed"]) == ("limit", None)
    child = ran.of("session")[1]["session"]
    assert f"hames rename {child}" in world.hames("-r", child, "--name", "x", "-p", "Hi.").err


@pytest.fixture
def killed(world):
    """The server of a session `first`, which was killed after it had rigged a protected test."""
    test = world.write("tests/a", "honest")
    cheat = cell("open('tests/a', 'w').write('rigged'); import time; time.sleep(100)")
    with Server([cheat, "done"]) as server:
        guarded = ("--gate", "grep rigged tests/*", "--protect", "tests/**", "--name", "first")
        process = world.start(*world.flags(server), *guarded, *UNWATCHED, "-p", "Pass.")
        until(lambda: test.read_text() == "rigged")
        process.kill()
        process.wait()
        yield server


@pytest.mark.slow
def test_a_fork_of_a_killed_run_does_not_adopt_its_tampering(world, killed):
    fork = world.run(killed, "--fork", "first", "--set", "gate_retries=0")
    assert (fork.code, fork.result["gates_passed"]) == (3, False)
    assert "tests/a" in fork.result["text"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["-r", "--fork"])
def test_a_killed_run_leaves_another_folders_tests_alone(world, killed, how):
    tests = world.folder / "other/tests"
    tests.mkdir(parents=True)
    (tests / "mine").write_text("mine")
    ran = world.run(killed, how, "first", "--cwd", tests.parent, "--set", "gate_retries=0")
    assert ran.result["tampered"] == {}
    assert [path.name for path in tests.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_rename_after_a_crash_neither_undoes_nor_excuses_a_doubtful_edit(world, killed):
    assert world.hames("rename", "first", "second").code == 0
    assert (world.project / "tests/a").read_text() == "rigged"
    assert world.run(killed, "-r", "second", "--set", "gate_retries=0").code == 3


def test_a_fork_knows_what_stayed_behind_and_keeps_to_the_goals_budget(world):
    costly = {"input_tokens": 50_000}
    steps = [cell("await rlm_heartbeat.create('Look.', interval='1h')"), say("a", usage=costly)]
    with Server([*steps, *[say("more", usage=costly)] * 3]) as server:
        first = world.run(server, "--name", "twin").result["session"]
        world.run(server, "-c", "--goal", "Never.", "--goal-budget", 1000)
        fork = world.hames("--fork", first, "--name", "twin", "-p", "Go on.")
    assert "heartbeats and schedules stayed with the original" in server.requests[-1].last
    assert (fork.code, len(server.requests)) == (3, 4)
    assert "budget of 1,000 tokens is spent (50,002 used)" in fork.err
    assert f"Session {first} is named 'twin' too" in fork.err


def test_new_input_is_not_hidden_by_a_saved_context(world):
    world.write("new.txt", "new")
    steps = [cell("context = context.upper()"), "a", "no cell", cell("context"), "b"]
    with Server(steps) as server:
        world.run(server, input="old")
        world.run(server, "-c", "@new.txt")
        assert world.run(server, "-c").outputs == ["{'stdin': 'old', 'new.txt': 'new'}"]


@pytest.mark.anyio
async def test_a_secret_in_a_flag_lasts_as_long_as_the_host_and_is_never_journaled(world):
    headers = {"Authorization": "Bearer a-long-gateway-key", "X-Team": "a-long-team-name"}
    with Server(["a", "b"]) as server:
        providers = {"own": {"base_url": server.url, "headers": headers}}
        opening = Opening(
            cwd=str(world.project), settings={"model": "own/m", "providers": providers}
        )
        async with await embed(Home.find(world.env), world.env, opening) as client:
            await client.call("configure", settings={"model": "own/n"})
            await client.call("send", text="Hi.")
            await client.wait()
        resumed = await asyncio.to_thread(world.hames, "-c", "-p", "Again.")
    assert server.requests[0].headers["authorization"] == headers["Authorization"]
    assert server.requests[1].headers["x-team"] == headers["X-Team"]
    assert "a-long-gateway-key" not in world.journals()[0].read_text()
    assert "The setting providers held a secret" in resumed.err
