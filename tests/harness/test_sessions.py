"""Entries in running sessions: who sees what, and when."""

import re

import pytest
from support.learning import command, harness, store
from support.server import Server, cell

from hames.harness import Entry, version_of


@pytest.mark.setting("harness_tokens")
def test_the_relevant_memory_among_many_reaches_root_and_child(world):
    kept = store(world)
    kept.put(Entry("memory", "Zebra deploys", "Zebra ships on port 7421.", scope="project"), "ann")
    for number in range(49):
        filler = f"Fact {number} about accounting. " * 12
        kept.put(Entry("memory", f"Account {number}", filler, scope="project"), "ann")

    def script(seen):
        if "You are the sub-agent" in seen.text:
            found = "print(rlm.harness.search('fact 7')[0].title)"
            return seen.last if seen.turn else cell(found)
        return "done" if seen.turn else cell("await (await rlm('Deploy zebra.')).result()")

    with Server(script) as server:
        ran = world.run(server, "--set", "harness_tokens=1000", prompt="How do we ship zebra?")

    root, child = server.requests[:2]
    assert "port 7421" in root.text and "port 7421" in child.text
    assert len(root.last) < 3600 and " more)" in root.last
    assert "Account 7" in ran.outputs[0]
    assert [event["version"] for event in ran.of("harness_version")] == [kept.version()] * 2


@pytest.mark.slow
def test_scopes_hold_and_promotion_reaches_the_next_session(world, tmp_path):
    parent = """
h = rlm.harness
m = await h.create_memory("Test command", "Run make chekc.")
h.update_memory(m.id, content="Run make check.")
assert h.delete_prompt_note(h.create_prompt_note("Brief", "Be brief.").id)
h.create_memory("Owner", "Billing owns the ledger.", scope="project")
h.create_subagent("reviewer", "Look only for races.", workspace="read-only")
print(m.id, await (await rlm("Review it.", spec="reviewer")).result())
print([e.title for e in h.list("memory")])
"""
    child = """
rlm.harness.create_memory("Mine", "The child's own.")
try: open("x", "w")
except OSError: print("read-only")
rlm.harness.delete_memory("Test command")
"""

    def script(seen):
        if "You are the sub-agent" in seen.text:
            return seen.last if seen.turn else cell(child)
        return (
            cell("await rlm('x', spec='nobody')")
            if seen.turn == 1
            else "done"
            if seen.turn
            else cell(parent)
        )

    with Server(script) as server:
        ran = world.run(server)

    said, first_of_child = ran.outputs[0], server.requests[1].text
    assert "Run make check." in first_of_child and "Look only for races." in first_of_child
    assert "read-only" in said and "only your own entries" in said
    assert "['Test command', 'Owner']" in said and "is a proposal" in said
    assert "The sub-agent specs are: reviewer" in ran.outputs[1]
    assert "learned so far" not in server.requests[-1].text  # it knows what it wrote
    assert store(world).state() == [] and len(harness(world, "list")) == 4

    (proposal,) = harness(world, "review")
    assert "create_memory" in proposal["evidence"][0]["text"]
    harness(world, "promote", id := said.split()[0])
    (other := tmp_path / "other").mkdir()
    with Server(lambda seen: "done") as server:
        world.run(server)
        world.run(server, "--set", "memories=false")
        world.run(server, "--fork", ran.result["session"], "--cwd", other)
    here, switched_off, _ = (seen.text for seen in server.requests)
    assert "Run make check." in here and "Billing" not in here and "races" not in here
    assert "make check" not in switched_off and "create_memory" not in switched_off
    assert {e["title"] for e in harness(world, "list", cwd=other)} == {"Owner", "reviewer"}

    harness(world, "rollback", id)
    assert store(world).state() == []


def test_a_change_is_appended_and_joins_the_prefix_at_compaction(world):
    old = harness(world, "create", "memory", "Old", "The port is 8001.")["id"]

    def change(seen):
        store(world).put(Entry("prompt_note", "New", "Answer in French.", scope="user"), "ann")
        store(world).rollback(old, "ann")
        return cell("1")

    with Server([change, cell("await compact.run()"), "done"]) as server:
        ran = world.run(server)

    first, second, _, last = server.requests
    assert second.items[: len(first.items)] == first.items and second.system == first.system
    assert "Answer in French." in second.last and re.search("Withdrawn.*Old", second.last)
    learned = re.search(r"^# Learned so far\n(.*?)^# ", last.text, re.S | re.M)[1]
    assert "Answer in French." in learned and "8001" not in learned
    versions = [event["version"] for event in ran.of("harness_version")]
    assert len(set(versions)) == 2 and versions[-1] == store(world).version()

    harness(world, "create", "memory", "Later", "Written between runs.")
    with Server(["done"]) as server:
        world.run(server, "-c")
    assert "Written between runs." in server.requests[0].last


@pytest.mark.setting("frozen")
def test_a_frozen_session_says_so_and_an_empty_harness_says_nothing(world):
    steps = [cell("rlm.harness.create_memory('A', 'b')"), cell("await refine.run()"), "done"]
    with Server(steps) as server:
        ran = world.run(server, "--frozen")
    assert all("frozen" in output for output in ran.outputs) and len(server.requests) == 3
    assert "learned so far" not in server.requests[0].text
    assert [event["version"] for event in ran.of("harness_version")] == [version_of([])]
    assert command(world, "harness", "log").out == "No changes.\n"
