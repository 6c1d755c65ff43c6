"""`/init` and `/autonomous`, from the command line."""

from support.hosts import by_turn
from support.server import Server, cell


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
