"""A proposal follows the entry that it was made from."""

import json


def test_a_proposal_is_replaced_when_its_entry_changes_and_dropped_with_it(world):
    world.cells(
        "a = rlm.harness.create_memory('Port', 'It is 80.', scope='project')\n"
        "b = rlm.harness.create_memory('Host', 'It is old.', scope='project')",
        "rlm.harness.update_memory(a.id, content='It is 8080.'); rlm.harness.delete_memory(b.id)",
    )
    (waiting,) = json.loads(world.hames("harness", "review", "--json").out)
    assert (waiting["after"]["scope"], waiting["after"]["content"]) == ("project", "It is 8080.")
