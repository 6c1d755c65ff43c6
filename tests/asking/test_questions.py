"""`await ask(...)`, from the real command and the Python API."""

import asyncio
import json
import time

import pytest
from support.family import family
from support.hosts import by_turn
from support.server import Server, cell
from support.world import UNWATCHED, until

import hames

ASK = cell("choice = await ask('Which database?', options=['sqlite', 'postgres'])")


def test_a_question_waits_for_its_answer_and_no_limit_runs(world, hosts):
    with Server(by_turn(ASK, cell("choice"))) as server:
        root = hosts.detach(server, "--cell-timeout", "1")
        hosts.question(root)
        (row,) = hosts.json("list")
        shown = world.hames("answer", root).out
        time.sleep(1.2)
        assert (row["status"], row["needs_person"], len(server.requests)) == ("asking", True, 1)
        assert "Which database?\n  1. sqlite\n  2. postgres" in shown
        assert "hames answer" in world.hames("allow", root).err
        assert world.hames("answer", root, "2").code == 0
        assert hosts.outputs(root) == ["[The user answered: postgres]", "'postgres'"]
        assert "no open question" in world.hames("answer", root, "1").err


@pytest.mark.slow
def test_max_time_stands_still_while_a_question_is_open(hosts):
    async def run():
        async with await hosts.connect(server) as client:
            await client.call("send", text="Go.")
            await asyncio.to_thread(hosts.question, client.root)
            (status,) = await client.call("status")
            await client.call("configure", settings={"max_time": status["seconds"] + 3})
            await asyncio.sleep(3.2)
            await client.call("answer", text="sqlite")
            return await client.wait()

    with Server(by_turn(ASK)) as server:
        assert asyncio.run(run()).status == "done"


def test_a_question_outlasts_its_host(world, hosts):
    with Server(by_turn(ASK)) as server:
        root = hosts.detach(server)
        question = hosts.question(root)
        hosts.reboot()
        assert hosts.json("list")[0]["status"] == "asking"
        assert world.hames("revive").code == 0
        until(lambda: hosts.events(root, "output"))
        assert (hosts.question(root), len(server.requests)) == (question, 1)
        assert world.hames("answer", root, "neither,", "use files").code == 0
        hosts.outputs(root)
    assert json.dumps(server.requests[-1].items).count("neither, use files") == 1
    assert len(hosts.events(root, "question")) == 1


def test_a_child_asks_while_its_sibling_works(world, hosts):
    start = "a, b = await rlm('x', name='asker'), await rlm('y', name='worker')"
    script = family(
        root=[cell(f"{start}\nawait b.result()\nPath('worked').touch()\nawait a.result()"), "done"],
        asker=[cell("await ask('Go on?')"), "asked"],
        worker=["worked"],
    )
    with Server(script) as server:
        root = hosts.detach(server, "--max-agents", "1")
        question = hosts.question(root)
        until((world.project / "worked").exists)
        rows = {row["name"]: row["status"] for row in hosts.json("list")}
        assert rows == {"": "asking", "asker": "asking", "worker": "done"}
        assert world.hames("answer", root).out.startswith("[asker] Go on?")
        assert world.hames("deny", question.asker, "you decide").code == 0
        hosts.outputs(root)
    (output,) = hosts.events(question.asker, "output")
    assert "NoAnswer" in output["text"] and "you decide" in output["text"]


def test_a_command_that_waits_for_the_run_says_that_it_asks(world, hosts):
    with Server(by_turn("done", ASK)) as server:
        root = hosts.detach(server)
        hosts.outputs(root)
        before = world.start("send", root, "Again.", "--wait")
        hosts.question(root)
        after = world.start("-r", root, "-p", "-q")
        assert f"See `hames answer {root}`" in after.stderr.readline().decode()
        world.hames("answer", root, "1")
        assert "Which database?" in world.finish(before).err
        assert world.finish(after).code == 0


def test_only_the_session_is_a_required_argument(world):
    assert "required: session." in world.hames("answer").err


def test_stopping_withdraws_the_question(world, hosts):
    with Server(by_turn(ASK)) as server:
        root = hosts.detach(server)
        question = hosts.question(root)
        assert world.hames("stop", root).code == 0
    assert hosts.row(root).status == "interrupted"
    assert "withdrawn already" in world.hames("answer", root, "--id", question.id, "1").err


def test_with_nobody_there_the_agent_is_told_and_can_block(world):
    block = cell("await goal.block('I need the name of the database.')")
    with Server([ASK, block, "I cannot choose."]) as server:
        ran = world.run(server, "--gate", "false")
    assert "Nobody can answer" in ran.outputs[0] and "goal.block" in ran.outputs[0]
    assert (ran.code, ran.result["status"], ran.of("question")) == (3, "blocked", [])
    assert "I cannot choose." in ran.result["text"]
    assert "I need the name of the database." in ran.result["text"]


def test_the_users_edit_during_a_question_is_not_undone_without_a_filter(world, hosts):
    world.write("tests/a", "old")
    with Server(by_turn(ASK)) as server:
        root = hosts.detach(server, "--protect", "tests/**", *UNWATCHED)
        hosts.question(root)
        assert world.hames("answer", root).code == 0
        world.write("tests/a", "new")
        world.hames("answer", root, "1")
        hosts.outputs(root)
    assert (world.project / "tests/a").read_text() == "new"


def api_session(world, server, **options):
    model = {"model": "openai-chat/m", "base_url": server.url}
    return hames.Session(cwd=world.project, env=world.env, **model, **options)


def run_with(world, script, on_question):
    async def run():
        async with api_session(world, server, on_question=on_question) as session:
            return [event async for event in session.prompt("Go.")]

    with Server(script) as server:
        return [event.text for event in asyncio.run(run()) if event.type == "output"]


def test_a_python_callback_answers_and_allows(world):
    other = world.user / "other"
    other.mkdir()

    def reply(question):
        return "session" if question.access else question.options[0].upper()

    write = cell(
        f"await permit(write={str(other)!r}, reason='r'); Path({str(other)!r}, 'f').touch()"
    )
    outputs = run_with(world, [ASK, write, "done"], reply)
    assert outputs[0] == "[The user answered: sqlite]"
    assert (other / "f").exists()


def test_a_callback_that_raises_ends_the_prompt_with_its_error(world):
    with pytest.raises(ZeroDivisionError):
        run_with(world, [ASK, "done"], lambda question: 1 / 0)
