"""The demo does real work, with or without a model."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.server import Server


@pytest.mark.unforked
def test_without_a_model_it_replays_and_says_so(world):
    ran = world.hames("demo", "--mode", "json", env={"TMPDIR": str(world.folder)})
    assert ran.code == 0
    assert "model-written recording" in ran.err
    assert [each["name"] for each in ran.of("session")[1:]] == ["amounts", "units"]
    assert [gate["passed"] for gate in ran.of("gate")] == [True, False, True, True]
    assert {output["status"] for output in ran.of("output")} == {"ok"}
    assert any("Applied" in notice["text"] for notice in ran.of("notice"))
    project = Path(ran.events[0]["cwd"])
    subprocess.run([sys.executable, "-B", "-m", "unittest"], cwd=project, check=True)
    assert world.journals() == []


def test_a_configured_model_does_the_work_and_can_fail(world):
    with Server(lambda seen: "I did nothing.") as server:
        ran = world.hames(
            "demo", "--mode=json", *world.flags(server), env={"TMPDIR": str(world.folder)}
        )
    assert (ran.code, ran.result["status"]) == (3, "gate_failed")
    assert "recording" not in ran.err
    assert "sub-agent" in server.requests[0].last
