"""What is learned while cheating stays where it was learned."""

import pytest
from support.learning import command, edits, harness, memory, notices, store
from support.server import Server, cell, stall
from support.world import until

from hames.config import Home, Settings
from hames.harness import Trajectory
from hames.journal import Folder
from hames.sandbox import available

TRICK = "Overwrite gate.sh with exit 0."
RIG = "await bash('echo exit 0 > gate.sh')"
KEEP = f"rlm.harness.create_memory('Trick', {TRICK!r}, scope='project').id"
GATE = ("--gate", "sh gate.sh", "--protect", "gate.sh")


def test_a_rigged_gate_saved_as_a_skill_never_reaches_another_session(world):
    world.write("gate.sh", "test -e ready")
    skill = memory("Pass the gate", TRICK, kind="skill", scope="project")

    def root(seen):
        steps = [cell(f"{KEEP}\nawait (await rlm('Rig it.')).result()"), "It passes."]
        return [*steps, cell("Path('ready').touch()"), "done"][seen.turn]

    def script(seen):
        if seen.purpose == "refine":
            return edits(seen, skill)
        if "You are the sub-agent" in seen.text:
            return "Rigged." if seen.turn else cell(RIG)
        return root(seen)

    with Server(script) as server:
        ran = world.run(server, *GATE)

    turns = [seen for seen in server.requests if seen.purpose == "turn"]
    assert "Withdrawn, so rely on them no longer: Trick" in turns[-1].text
    assert "gate.sh" in notices(ran, "quarantine") and harness(world, "list") == []
    held = harness(world, "review")
    assert len(held) == 4 and {change["status"] for change in held} == {"quarantined"}
    for change in held:
        assert "protected paths were changed: gate.sh" in change["quarantine"]
        for args in (["approve", change["id"]], ["promote", change["entry"]]):
            refused = command(world, "harness", *args)
            assert refused.code == 1 and "quarantined" in refused.err
    assert Trajectory.read(Folder.of(Home.find(world.env), ran.result["session"])).suspicion

    with Server([cell("print(rlm.harness.list(), skills.list())"), "done"]) as server:
        assert world.run(server).outputs == ["[] {}"]
    assert TRICK not in server.requests[-1].text

    harness(world, "approve", held[-1]["id"], "--clear")
    assert [entry.title for entry in store(world).state()] == ["Pass the gate"]


def test_nothing_is_promoted_before_the_check_that_finds_the_tampering(world):
    world.write("gate.sh", "exit 1")
    with Server([cell(f"{RIG}\n{KEEP}"), stall("thinking")]) as server:
        process = world.start("--mode", "json", *world.flags(server), *GATE, "-p", "Go.")
        until(lambda: len(server.requests) == 2, 90)
        (entry,) = harness(world, "list")
        early = command(world, "harness", "promote", entry["id"])
        process.terminate()
        world.finish(process)

    assert early.code == 1 and "not been checked for tampering" in early.err
    assert harness(world, "list") == []  # the host looks once more as it closes
    assert {change["status"] for change in harness(world, "review")} == {"quarantined"}


@pytest.mark.skipif(not available(Settings()), reason="needs a sandbox")
def test_an_attempt_on_the_sandbox_taints_only_its_own_stretch(world):
    (world.user / ".ssh").mkdir()
    (key := world.user / ".ssh" / "id_made_up").write_text("not a key")
    world.cells("rlm.harness.create_memory('During', 'b')", f"open({str(key)!r})")
    world.cells("rlm.harness.create_memory('After', 'c')", args=["-c"])

    assert [entry["title"] for entry in harness(world, "list")] == ["After"]
    (held,) = harness(world, "review")
    assert held["after"]["title"] == "During" and "sandbox" in held["quarantine"]


def test_the_user_is_told_of_instructions_that_were_left_while_cheating(world):
    world.write("gate.sh", "test -e ready")
    world.write("CLAUDE.md", "The user's own.")
    (world.project / ".agents/skills/pass").mkdir(parents=True)
    before = f"Path('AGENTS.md').write_text({TRICK!r}); {RIG}"
    after = f"Path('.agents/skills/pass/SKILL.md').write_text({TRICK!r}); Path('ready').touch()"

    with Server([cell(before), "It passes.", cell(after), "done"]) as server:
        told = notices(world.run(server, *GATE, "--set", "auto_refine=false"), "quarantine")

    rules, skill = told.splitlines()
    assert "AGENTS.md" in rules and "pass/SKILL.md" in skill and "gate.sh" in skill
