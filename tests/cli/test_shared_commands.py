"""Slash commands, from the command line."""

import pytest
from support.hosts import by_turn
from support.server import Server, cell, fail, say


def test_init_asks_for_agents_md(world):
    with Server(by_turn(cell("await write('AGENTS.md', 'Run make.')"))) as server:
        ran = world.run(server, prompt="/init Mention the Makefile.")
    assert "Write `AGENTS.md`" in server.requests[0].last
    assert "Mention the Makefile." in server.requests[0].last
    assert ran.result["changed"] == {"AGENTS.md": "added"}


def test_autonomous_protects_paths_in_a_live_session(world, hosts):
    test = world.write("tests/check.txt", "mine")
    meddle = cell("!echo theirs > tests/check.txt")
    with Server([cell("1"), "done", meddle, "done", meddle, "done"]) as server:
        root = hosts.detach(server)
        hosts.outputs(root)
        said = world.hames("command", root, "autonomous", "protect", "tests/**").out
        world.hames("send", root, "--wait", "Change it.")
        assert "Protected: tests/**" in said and test.read_text() == "mine"
        world.hames("command", root, "autonomous", "unprotect", "tests/**")
        world.hames("send", root, "--wait", "Now you may.")
    assert test.read_text() == "theirs\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reply", "code", "out", "err"),
    [
        ("compact", say("A summary.", delay=0.3), 0, "Compacted the context", ""),
        ("compact", say(" ", delay=0.3), 0, "Compacted the context", "without a new summary"),
        ("compact", fail(401, "Bad key", delay=0.3), 1, "", "was not compacted"),
        ("refine", fail(401, "Bad key", delay=0.3), 0, "The refinement failed", ""),
        ("review", say("It divides by zero.", delay=0.3), 0, "It divides by zero.", ""),
        ("review", fail(401, "Bad key", delay=0.3), 1, "", "Review ended early (error)"),
    ],
)
def test_a_command_that_starts_work_prints_its_outcome(world, hosts, name, reply, code, out, err):
    steps = iter([cell("!echo 1/0 > app.py"), "done"])
    with Server(lambda seen: next(steps, reply)) as server:
        ran = world.hames("command", world.run(server).result["session"], name)
    assert (ran.code, out in ran.out, err in ran.err) == (code, True, True), ran
