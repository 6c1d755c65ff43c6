"""The refiner, with a scripted model: these tests show the mechanics, not the worth of a lesson."""

import asyncio
import json

import pytest
from support.learning import command, edits, harness, memory, notices, store
from support.server import Server, cell, fail

from hames.agent import Opening
from hames.config import Home, UsageError
from hames.harness import Entry, Trajectory, refine, with_edits
from hames.harness.causes import Causes
from hames.host import embed
from hames.journal import events as e

REFINE = cell("await refine.run('keep what matters')")


def refined(*wishes, entries=(), answer=None):
    async def ask(prompt):
        return answer or json.dumps({"edits": list(wishes)})

    async def check(entry):
        return "it does not import" if "ghost" in entry.code else ""

    trajectory = Trajectory("s", {3: "user: hello"})
    return asyncio.run(refine(trajectory, entries, ask, check, trigger="a test"))


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        (None, "got `null`"),
        (memory(7, "text", evidence=[3]), "got `int`"),
        (memory("A", None, evidence=[3]), "no content"),
        (memory("A", ["x"], evidence=[3]), "got `array`"),
        (memory("A", "text"), "evidence"),
        (memory("A", "text", evidence=[]), "no evidence"),
        (memory("A", "text", evidence=[4]), "line 4"),
        (memory("A", "text", evidence=[3], kind="system_prompt"), "Unknown kind"),
        (memory("A", "api_key: abcd1234efgh5678", evidence=[3]), "secret"),
        (memory("A", "x" * 200_000, evidence=[3]), "100,000"),
        ({"action": "delete", "id": "m404", "evidence": [3]}, "no entry"),
        (memory("A", "text", evidence=[3], kind="skill", code="x = 1"), "no check"),
        (memory("A", "b", evidence=[3], kind="skill", code="import ghost", check="1"), "import"),
    ],
)
def test_a_bad_edit_is_refused_and_its_neighbour_kept(wish, reason):
    made = refined(wish, memory("Good", "A sound fact.", evidence=[3], id=None, scope=None))
    assert [edit.entry.title for edit in made.edits] == ["Good"]
    assert len(made.refused) == 1 and reason in made.refused[0]


@pytest.mark.parametrize("answer", ["summary", '{"edits": null}', '{"edits": [', "7"])
def test_junk_changes_nothing(answer):
    made = refined(answer=answer)
    assert made.edits == [] and len(made.refused) == 1


def test_duplicates_merge_but_other_numbers_do_not():
    old = Entry("memory", "Tests", "Run the tests with make check before a commit.", "m1")
    made = refined(
        memory("Testing", "run the tests with `make check` before a commit", evidence=[3]),
        memory("Port A", "The staging service of this team listens on port 8001", evidence=[3]),
        memory("Port B", "The staging service of this team listens on port 8002", evidence=[3]),
        memory("port b", "It listens on 8003.", evidence=[3]),
        entries=[old],
    )
    state = with_edits([old], made.edits)
    assert [edit.action for edit in made.edits] == ["create", "create"]
    assert state[0] == old and state[2].content == "It listens on 8003."


def said(text):
    return e.Received("1", "user", text)


def failed(text="Traceback\nKeyError: 'row 1'"):
    return e.CellEnded("c", "error", text)


def verdict(passed):
    return e.Verdict(passed, ("make",))


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([said("No, use tabs.")], "corrected"),
        ([said("I told you to use uv")], "corrected"),
        ([said("From now on write dates as ISO.")], "corrected"),
        ([said("Now add a test. No rush."), said("Don't worry about it"), said("Note this")], ""),
        ([failed(), failed("KeyError: 'row 2'"), failed()], "3 times"),
        ([failed(), failed(), failed("ValueError: other")], ""),
        ([e.CellEnded("c", "ok", "ValueError: in a log that was printed")] * 9, ""),
        ([verdict(False), verdict(True)], "failing to passing"),
        ([verdict(True), verdict(False)], ""),
    ],
)
def test_only_a_real_cause_starts_a_refinement(events, cause):
    causes = Causes()
    reasons = [causes.note(event, answered=True) for event in [*events, *[e.Ended("done")] * 2]]
    assert [cause in reason for reason in reasons if reason] == [True] * bool(cause)


@pytest.mark.setting("refine_model")
def test_writes_during_a_refinement_survive_and_it_blocks_nothing(world):
    harness(world, "create", "memory", "Damaged", "By hand.")
    harness(world, "create", "memory", "Whole", "Still here.")
    ledger = store(world).project.path
    ledger.write_text(ledger.read_text().replace('"By hand."', "null"))
    asked, finished = [], []

    async def refiner(seen):
        asked.append(seen)
        store(world).put(Entry("memory", "Other", "From elsewhere.", scope="project"), "ann")
        while not finished:
            await asyncio.sleep(0.01)
        stale = {"action": "update", "id": "Shared", "content": "The refiner's."}
        return edits(seen, memory("Refined", "From the refiner."), stale, {"title": None}, 5)

    async def write(seen):
        while not asked:
            await asyncio.sleep(0.01)
        return cell("rlm.harness.create_memory('Shared', 'From a cell.')")

    steps = [cell("rlm.harness.create_memory('Shared', 'Old.')"), REFINE, write]
    with Server([*steps, lambda seen: finished.append(1) or "done"], side=refiner) as server:
        ran = world.run(server, "--set", "refine_model=openai-chat/cheap")

    contents = {entry["content"] for entry in harness(world, "list")}
    assert contents == {"Still here.", "From elsewhere.", "From a cell.", "From the refiner."}
    assert [change["after"]["content"] for change in harness(world, "review")] == ["The refiner's."]
    assert asked[0].model == "cheap" and "keep what matters" in asked[0].text
    assert "Line 2" in notices(ran) and notices(ran, "refine").count("is refused") == 2


def test_what_one_repository_teaches_stays_there_and_can_be_previewed_and_undone(world, tmp_path):
    def refiner(seen):
        rule = memory("Tabs", "Indent with tabs in every file.", kind="prompt_note", scope="user")
        status = memory("Status", "Halfway through.", expected="No repeated work.")
        return edits(seen, rule, rule | {"title": "Indentation"}, status)

    with Server([REFINE, "done"] * 2 + ["done"] * 2, side=refiner) as server:
        preview = world.run(server, "--set", "refine_mode=preview")
        assert "+Indent with tabs" in notices(preview) and harness(world, "log") == []
        world.run(server)
        world.run(server, "-c")
        (other := tmp_path / "other").mkdir()
        world.run(server, "--cwd", other)

    assert "tabs" in server.requests[-2].text
    assert "tabs" not in server.requests[-1].text and "Halfway" not in server.requests[-1].text
    status, proposal, rule = harness(world, "log")
    assert (proposal["scope"], proposal["status"], rule["scope"]) == ("user", "pending", "session")
    assert (
        status["author"].startswith("refiner") and "Do the task." in status["evidence"][0]["text"]
    )
    assert status["expected"] == "No repeated work." and "done; 0 of 0" in status["observed"]
    harness(world, "rollback", rule["batch"])
    assert harness(world, "list") == []


@pytest.mark.setting("refine_mode")
def test_a_mended_gate_refines_once_and_approve_first_holds_the_edit(world):
    def refiner(seen):
        return edits(seen, memory("Gate", "The gate wants a file named ready."))

    with Server(["done", cell("Path('ready').touch()"), "done"], side=refiner) as server:
        ran = world.run(server, "--gate", "test -e ready", "--set", "refine_mode=approve")
    assert ran.code == 0 and [seen.purpose for seen in server.requests].count("refine") == 1
    assert harness(world, "list") == []
    (waiting,) = harness(world, "review")
    assert "failing to passing" in waiting["trigger"]
    harness(world, "approve", waiting["id"])
    assert harness(world, "promote", waiting["entry"])[0]["scope"] == "project"


def test_a_refiner_that_fails_costs_a_notice(world):
    with Server([REFINE, "done"], side=lambda seen: fail(400, "No such model.")) as server:
        ran = world.run(server)
    assert ran.code == 0 and "changed nothing" in notices(ran, "refine")
    assert command(world, "harness", "log").out == "No changes.\n"


def test_the_users_refinement_saves_a_skill_that_the_live_kernel_can_call(world):
    kept = store(world)
    for title in ["Zebra", *(f"Account {number}" for number in range(40))]:
        kept.put(Entry("memory", title, f"All about {title}. " * 20, scope="project"), "ann")
    skill = memory("Line count", "Give it a path.", kind="skill", description="Counts lines.")
    skill["code"] = (
        "from hames.guest.api import bash\n"
        "async def run(path): return int((await bash(f'wc -l < {path}')).output)"
    )
    skill["check"] = "assert await run('two.txt') == 2"
    world.write("two.txt", "a\nb\n")

    async def talk(server):
        flags = {"model": "openai-chat/m", "base_url": server.url}
        opening = Opening(cwd=str(world.project), settings=flags)
        async with await embed(Home.find(world.env), world.env, opening) as client:
            with pytest.raises(UsageError, match="nothing to refine"):
                await client.call("refine")
            for op, args in [("send", "Go."), ("refine", "Keep it."), ("send", "And zebras?")]:
                await client.call(op, **{"text" if op == "send" else "instructions": args})
                await client.wait()
            return client.root

    steps = [cell("1"), "done", cell("await line_count('two.txt')"), "done"]
    with Server(steps, side=lambda seen: edits(seen, skill)) as server:
        root = asyncio.run(talk(server))

    first, *_, told, last = server.requests
    assert "All about Zebra" not in first.text and "All about Zebra" in told.last
    assert "`await skills.line_count(path)`" in told.last and last.last == "2"
    (row,) = harness(world, "list", "--session", root, "--kind", "skill", cwd=world.user)
    assert (row["calls"], row["failures"]) == (1, 0)


def test_the_refiner_is_shown_no_message_that_the_agent_never_got():
    texts = ("Read.", "Taken back.", "Still queued.")
    events = [e.Received(text, "user", text, seq=seq) for seq, text in enumerate(texts)]
    events += [e.Withdrawn("Taken back.", seq=3), e.Delivered(("Read.",), 100, seq=4)]
    assert Trajectory.of("s", events, 1000).text == "[0] user: Read."
