"""Compaction keeps requests within the window, and forgets nothing that matters."""

import itertools

import pytest
from support.server import PROTOCOLS, Server, cell, fail, say
from support.world import until


def large_cells(count):
    numbers = itertools.count()

    def script(seen):
        if seen.purpose != "turn":
            return "A summary that names nothing."
        n = next(numbers)
        return (
            cell(f"v{n} = {n}; print('mark{n}', 'word ' * 3000)", reasoning="hm")
            if n < count
            else "done"
        )

    return script


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_request_exceeds_a_small_window(world, protocol):
    world.write("AGENTS.md", "The standing rule.")
    with Server(large_cells(50), window=8000, bind=True) as server:
        ran = world.run(
            server, "--context-window", "8000", prompt="The request.", protocol=protocol
        )
    assert (ran.code, len(ran.outputs)) == (0, 50)
    assert max(len(seen.raw) for seen in server.requests) < 8000 * 4
    assert 3 <= len(ran.of("compaction")) <= 25
    last = server.requests[-1].text
    assert all(part in last for part in ("The standing rule.", "In progress: The request.", "v30"))
    assert ran.result["usage"]["input_tokens"] == server.usage.input_tokens


def test_an_unknown_window_is_learned_from_the_refusal(world):
    with Server(large_cells(12), window=10_000) as server:
        ran = world.hames("--mode", "json", *world.flags(server), "-p", "go")
    assert (ran.code, len(ran.outputs)) == (0, 12)
    assert len(ran.of("compaction_asked")) == 1


def test_a_history_three_times_what_the_server_takes(world):
    with Server(large_cells(8)) as server:
        world.run(server)
    limit = len(server.requests[-1].raw) // 3
    with Server(large_cells(0), max_bytes=limit) as server:
        ran = world.hames("-c", *world.flags(server), "-p", "again")
    assert (ran.code, ran.out) == (0, "done\n")
    assert server.count <= 8
    with Server(large_cells(0), max_bytes=500) as server:
        ran = world.hames("-c", *world.flags(server), "-p", "again")
    assert ran.code == 1
    assert "does not fit even after compaction" in ran.err
    assert server.count <= 40


@pytest.mark.setting("context_window")
def test_a_length_stop_near_the_full_window_compacts_and_goes_on(world):
    full = {"input_tokens": 15_500, "output_tokens": 480}
    script = [cell("x = 1"), cell("x = 2", stop="length", usage=full), cell("x"), "done"]
    with Server(script) as server:
        ran = world.run(server, "--context-window", "16000")
    assert (ran.code, ran.outputs[-1]) == (0, "1")
    assert [seen.purpose for seen in server.requests] == ["turn", "turn", "compact", "turn", "turn"]


def test_a_finished_request_is_not_presented_as_open_and_history_has_everything(world):
    script = [
        cell("print('the port is', 8000 + 123)"),
        "Answer A.",
        cell("await compact.run('keep ports')"),
        cell("history.search('port is \\d+')[0].text"),
        "Answer B.",
    ]
    with Server(script) as server:
        world.run(server, prompt="Request A.")
        ran = world.run(server, "-c", prompt="Request B.")
    (summary,) = [seen for seen in server.requests if seen.purpose == "compact"]
    assert "keep ports" in summary.last
    after = server.requests[-2].text
    assert "Done: Request A.\n  You answered: Answer A." in after
    assert "In progress: Request B." in after
    assert ran.outputs[-1] == "'the port is 8123'"


def test_running_work_is_listed_from_the_hosts_state(world):
    start = (
        "for name in ('left', 'right'): await rlm('slow task', name=name)\n"
        "bash('sleep 500', background=True, wake=False); await compact.run()"
    )

    def script(seen):
        if seen.purpose == "compact":
            return "A summary that names nothing."
        if "sub-agent '" in seen.text:
            return say("late", delay=500)
        return fail(400) if "was compacted" in seen.text else cell(start)

    with Server(script) as server:
        world.hames(*world.flags(server), "-p", "go")
    (after,) = [seen.text for seen in server.requests if "was compacted" in seen.text]
    assert "Child 'left' (working): slow task" in after
    assert "Child 'right' (working): slow task" in after
    assert "jobs[1] is running: sleep 500" in after


@pytest.mark.setting("compaction")
def test_without_compaction_a_full_window_is_a_limit(world):
    with Server(large_cells(12), window=10_000) as server:
        ran = world.hames(
            "--mode=json", *world.flags(server), "--set", "compaction=off", "-p", "go"
        )
    assert (ran.code, ran.result["status"]) == (3, "limit")


def test_output_that_the_model_has_not_read_survives_a_compaction_whole(world):
    code = "def go(a, b=1): pass\nprint('x ' * 550, 'ne' + 'edle', 'x ' * 550); await compact.run()"
    with Server([cell(code), "done"]) as server:
        world.run(server, "--context-window", "6000")
    assert "was compacted" in server.requests[-1].text
    assert "needle" in server.requests[-1].text
    assert "go (def go(a, b=1))" in server.requests[-1].text


def test_a_compaction_that_a_stop_cuts_off_is_said_not_to_be_done(world, hosts):
    with Server(
        [cell("await compact.run(); Path('up').touch(); await asyncio.sleep(60)")]
    ) as server:
        root = hosts.detach(server)
        until((world.project / "up").exists)
        assert world.hames("stop", root).code == 0
    assert "has not been compacted" in world.hames("attach", root, "--plain").out
