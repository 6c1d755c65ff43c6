"""Settings that end a run, or bound its tree of agents."""

import pytest
from support.family import asked, family
from support.server import Server, cell, say


@pytest.mark.setting("max_fresh_tokens")
def test_cached_tokens_do_not_count_as_fresh(world):
    usage = {"input_tokens": 10_000, "cache_read_tokens": 9_100, "output_tokens": 100}
    with Server(lambda seen: cell("1", usage=usage)) as server:
        ran = world.run(server, "--set", "max_fresh_tokens=2500")
    assert (ran.result["status"], server.count) == ("limit", 3)


@pytest.mark.setting("max_cost")
def test_a_run_ends_when_its_money_is_spent(world):
    usage = {"input_tokens": 1000, "output_tokens": 0}
    price = 'prices."openai-chat/m"={input=1000, output=1000}'
    with Server(lambda seen: cell("1", usage=usage)) as server:
        ran = world.run(server, "--set", price, "--max-cost", "2.5")
    assert (ran.result["status"], server.count) == ("limit", 3)


@pytest.mark.setting("max_stalls")
def test_turns_without_progress_end_a_run(world):
    with Server(lambda seen: "Later.") as server:
        ran = world.run(server, "--goal", "Tidy up", "--set", "max_stalls=5")
    assert (ran.result["status"], ran.result["turns"]) == ("blocked", 5)


@pytest.mark.setting("gate_retries")
def test_a_failed_gate_is_retried_only_so_often(world):
    def busy(seen):
        return "Try now." if seen.turn % 2 else cell(f"Path('{seen.turn}').touch()")

    with Server(busy) as server:
        ran = world.run(server, "--gate", "false", "--max-turns", "8", "--set", "gate_retries=1")
    assert (ran.result["status"], len(ran.of("gate"))) == ("gate_failed", 2)


@pytest.mark.setting("max_children")
def test_a_full_tree_refuses_another_child(world):
    root = [cell("for n in range(3): await (await rlm('Go.', name=f'kid{n}')).result()"), "done"]
    with Server(family(root=root, kid=["ok"])) as server:
        ran = world.run(server, "--set", "max_children=2")
    assert "max_children=2" in ran.outputs[0]
    assert len(world.journals()) == 3


@pytest.mark.setting("max_kernels")
def test_the_oldest_idle_child_unloads_to_make_room_for_a_kernel(world):
    code = (
        "import psutil\n"
        "pids = [int(await (await rlm('Go.', name=f'kid{n}')).result()) for n in range(3)]\n"
        "[psutil.pid_exists(pid) for pid in pids]"
    )
    kid = [cell("os.getpid()"), lambda seen: seen.last]
    with Server(family(root=[cell(code), "done"], kid=kid)) as server:
        assert world.run(server, "--set", "max_kernels=3").outputs == ["[False, True, True]"]


@pytest.mark.setting("answer_delay")
@pytest.mark.slow
def test_an_answer_waits_for_its_siblings(world):
    root = [cell("await rlm('Go.', name='quick'); await rlm('Go.', name='slow')"), "Waiting."]
    later_than_the_default_delay = say("Second.", delay=12)
    script = family(
        root=root, quick=[say("First.", delay=0.5)], slow=[later_than_the_default_delay]
    )
    with Server(script) as server:
        world.run(server, "--set", "answer_delay=600")
    woken = asked(server, "root")[-1].last
    assert "First." in woken
    assert "Second." in woken


@pytest.mark.setting("checkpoints")
def test_without_checkpoints_there_is_nothing_to_rewind_to(world):
    file = world.write("a.txt", "old")
    world.cells("await write('a.txt', 'new')", args=["--set", "checkpoints=false"])
    assert file.read_text() == "new"
    assert not list(world.home.glob("checkpoints/*"))
