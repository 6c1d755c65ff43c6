"""Settings that decide what the model is told and offered."""

import pytest
from support.learning import store
from support.server import Server, cell

from hames.harness import Entry


def first_request(world, *settings, **options):
    with Server(["done"]) as server:
        world.run(server, *(f"--set={setting}" for setting in settings), **options)
    return server.requests[0]


@pytest.mark.setting("thinking")
def test_the_reasoning_effort_is_sent(world):
    assert first_request(world, "thinking=high").body["reasoning_effort"] == "high"


@pytest.mark.setting("instructions", "instruction_files")
def test_instructions_can_take_the_place_of_instruction_files(world):
    world.write("AGENTS.md", "Answer in French.")
    seen = first_request(world, "instructions=Answer in Dutch.", "instruction_files=false")
    assert "Dutch" in seen.text
    assert "French" not in seen.text


@pytest.mark.setting("prompt_without")
def test_a_section_of_the_base_prompt_can_be_left_out(world):
    system = first_request(world, "prompt_without=strategy").system
    assert "cheapest means" not in system
    assert "never weaken a test" in system


@pytest.mark.setting("prompt_notes", "memories", "skills", "subagent_specs")
def test_entries_of_a_kind_that_is_off_are_not_shown(world):
    kinds = ["prompt_note", "memory", "skill", "subagent"]
    for kind in kinds:
        text = f"Do the task, marked-{kind}."
        store(world).put(Entry(kind, kind, text, scope="project", description=text), "ann")

    def shown(*settings):
        text = first_request(world, *settings).text
        return [kind for kind in kinds if f"marked-{kind}" in text]

    assert shown("prompt_notes=false", "skills=false") == ["memory", "subagent"]
    assert shown("memories=false", "subagent_specs=false") == ["prompt_note", "skill"]


@pytest.mark.setting("context_variable")
def test_without_the_context_variable_input_goes_into_the_prompt(world):
    piped = "line\n" * 2000 + "needle\n" + "line\n" * 2000
    assert "needle" in first_request(world, "context_variable=false", input=piped).text


@pytest.mark.setting("history", "llm")
def test_a_kernel_lacks_the_names_that_are_off(world):
    flags = ["--set", "history=false", "--set", "llm=false"]
    history, llm = world.cells("history.search('task')", "await llm('Hi.')", args=flags)
    assert "NameError" in history
    assert "NameError" in llm


@pytest.mark.setting("compact_at")
def test_compaction_starts_at_its_share_of_the_window(world):
    steps = [cell(str(used), usage={"input_tokens": used}) for used in (10_000, 25_000, 35_000)]
    with Server([*steps, "done"]) as server:
        world.run(server, "--context-window", "100000", "--set", "compact_at=0.3")
    assert [seen.purpose for seen in server.requests] == ["turn"] * 3 + ["compact", "turn"]
