"""A child's answer reaches its parent's variables as the child gave it."""

import json

import pytest
from support.server import Server, cell

KEY = "k7Qm2xVb9Lr4Tz8WnP3s"


@pytest.mark.parametrize(("returns", "reply"), [("None", KEY), ("list[str]", json.dumps([KEY]))])
def test_an_answer_that_holds_a_secret_is_written_whole(world, returns, reply):
    code = f"child = await rlm('Name it.', returns={returns})\n"
    steps = [cell(code + "Path('got').write_text(''.join(await child.result()))"), "Done."]
    with Server(lambda seen: reply if "the sub-agent" in seen.text else steps.pop(0)) as server:
        world.run(server, env={"DEPLOY_TOKEN": KEY})
    assert (world.project / "got").read_text() == KEY
    assert not any(KEY in path.read_text() for path in world.journals())
