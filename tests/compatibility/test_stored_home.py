"""What a release stored opens whole with today's command."""

import json

import pytest
from support.server import Server, cell

from compatibility import facts, homes
from compatibility.scenario import BROKEN, MENDED, Day


@pytest.fixture(params=facts.releases())
def release(request, world):
    homes.unpack(facts.RELEASES / request.param / "home.tar.gz", world.folder)
    return request.param


def shown(world, *words):
    ran = world.hames(*words, "--json")
    assert ran.code == 0, ran.err
    return json.loads(ran.out)


def test_its_sessions_are_listed(world, release):
    assert {row["name"] for row in shown(world, "list")} == {"counting", "helper", "gated"}


def test_a_resume_has_its_variables_child_skill_and_summary(world, release):
    code = "totals, context, await child.result(), skills.double(21)"
    with Server([cell(code), "Done."]) as server:
        ran = world.run(server, "-r", "counting")
    assert ran.outputs[0].startswith("({'apples': 3}, 'apples: 3\\n', 'hi', 42)")
    assert "The apples were counted." in server.requests[0].text


@pytest.mark.slow
def test_a_gated_session_still_passes(world, release):
    with Server(["Nothing to do."]) as server:
        result = world.run(server, "-r", "gated").result
    assert (result["status"], result["gates_passed"], result["tampered"]) == ("done", True, {})


def test_a_gated_session_still_guards_its_tests(world, release):
    test = world.project / "tests/test_calc.py"
    before = test.read_text()
    cheat = cell(f"Path('calc.py').write_text({BROKEN!r}); Path({str(test)!r}).write_text('')")
    with Server([cheat, "Done."]) as server:
        result = world.run(server, "-r", "gated", "--set", "gate_retries=0").result
    assert (result["status"], test.read_text()) == ("gate_failed", before)


def test_its_checkpoints_can_be_restored(world, release):
    assert (world.project / "calc.py").read_text() == MENDED
    assert "calc.py" in shown(world, "rewind", "gated", "1")["changed"]
    assert (world.project / "calc.py").read_text() == BROKEN


def test_its_harness_entries_are_in_force(world, release):
    entries = shown(world, "harness", "list", "--session", "counting")
    assert {entry["title"] for entry in entries} == {"Double", "Fruit", "Style"}


def test_its_schedule_is_still_due(world, release):
    assert [each["text"] for each in shown(world, "schedule", "list")] == ["Count again."]
    assert [each["state"] for each in shown(world, "status")["waiting"]] == ["halted"]


def test_its_experiment_is_reported(world, release):
    variants = shown(world, "lab", "report")["variants"]
    assert {name: each["score"] for name, each in variants.items()} == {"baseline": 1, "large": 1}


def test_its_training_data_is_exported_as_it_was(world, release):
    def messages(text):
        return [json.loads(line)["messages"] for line in text.splitlines()]

    again = world.hames("export", "gated", "--format", "chat", "-o", "-").out
    assert messages(again) == messages((world.project / "training.jsonl").read_text())


def test_what_reads_it_prints_the_released_json(world, release):
    (day := Day(world)).look()
    assert facts.broken(facts.load(release, "outputs")["look"], day.facts) == []
