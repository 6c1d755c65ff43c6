"""Settings that bound refinement, skills' checks and MCP servers."""

import pytest
from support.learning import command
from support.server import Server, cell


def refinements(world, setting):
    """How many a run starts that gives cause twice: a failure repeats, and then cells work."""
    codes = []
    for failure in ("1 / 0", "unknown"):
        codes += [failure] * 3 + list("12345")
    with Server([*map(cell, codes), "done"], side=lambda seen: '{"edits": []}') as server:
        assert world.run(server, "--set", setting).code == 0
    return sum(seen.purpose == "refine" for seen in server.requests)


@pytest.mark.setting("auto_refine")
def test_automatic_refinement_can_be_switched_off(world):
    assert refinements(world, "auto_refine=false") == 0


@pytest.mark.setting("max_auto_refines")
def test_automatic_refinements_are_bounded(world):
    assert refinements(world, "max_auto_refines=1") == 1


@pytest.mark.setting("skill_check_timeout")
def test_a_skill_whose_check_runs_too_long_is_refused(world):
    skill = "import time\ndef run(): time.sleep(10)"
    code = f"rlm.harness.create_skill('nap', code={skill!r}, check='assert run() is None')"
    (told,) = world.cells(code, args=["--set", "skill_check_timeout=0.1"])
    assert "ran past skill_check_timeout" in told


@pytest.mark.setting("mcp_timeout")
@pytest.mark.slow
def test_an_mcp_server_that_stays_silent_is_given_up(world):
    command(world, "mcp", "add", "silent", "--", "sleep", "10")
    (told,) = world.cells("await mcp.list_tools('silent')", args=["--set", "mcp_timeout=0.1"])
    assert "mcp_timeout" in told
