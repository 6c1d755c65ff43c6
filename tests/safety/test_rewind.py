"""Checkpoints, and going back."""

import json

import pytest
from support.server import Server, cell


def test_uncommitted_work_that_a_cell_destroyed_can_be_had_back(world):
    world.write("a.txt", "committed")
    world.commit()
    world.write("a.txt", "my edit")
    world.write("new/b.txt", "my new file")
    world.write("staged.txt", "staged")
    world.git("add", "staged.txt")
    world.cells("await bash('git checkout . && git clean -fd && echo junk > junk.txt')")
    assert not (world.project / "new").exists()
    git_state = world.git("for-each-ref"), world.git("diff", "--cached")

    assert [each["label"] for each in json.loads(world.hames("rewind", "--json").out)] == [
        "Do the task."
    ]
    assert "-my edit" in world.hames("rewind", "1", "--diff").out
    said = world.hames("rewind", "1", "--files").out
    assert "restored new/b.txt" in said and "removed junk.txt" in said
    assert (world.project / "a.txt").read_text() == "my edit"
    assert (world.project / "new/b.txt").read_text() == "my new file"
    assert not (world.project / "junk.txt").exists()
    assert (world.git("for-each-ref"), world.git("diff", "--cached")) == git_state

    assert world.hames("rewind", "--undo").code == 0
    assert (world.project / "junk.txt").exists()
    assert (world.project / "a.txt").read_text() == "committed"


@pytest.mark.slow
def test_the_conversation_can_go_back_alone_in_a_folder_without_git(world):
    with Server(["One.", cell("Path('made').touch()"), "Two.", "Three.", "Four."]) as server:
        session = world.run(server, prompt="First.").result["session"]
        world.run(server, "-c", prompt="Second.")
        assert world.hames("rewind", session, "2", "--conversation").code == 0
        world.run(server, "-c", prompt="Third.")
        back = server.requests[-1].text
        world.hames("rewind", "--undo")
        world.run(server, "-c", prompt="Fourth.")
    assert "One." in back
    assert "Second." not in back
    assert "The kernel was not moved" in back
    assert "Two." in server.requests[-1].text
    assert "Third." not in server.requests[-1].text
    assert (world.project / "made").exists()


def test_each_continuation_has_a_checkpoint(world):
    with Server(["Done.", cell("Path('ready').touch()"), "Done."]) as server:
        ran = world.run(server, "--gate", "test -e ready")
    assert [each["text"] for each in ran.of("checkpoint")] == ["Do the task.", "continuation 1"]


def test_a_huge_folder_is_skipped_with_a_notice(world):
    for number in range(20):
        world.write(f"{number}.txt", "x")
    with Server([cell("1"), "done"]) as server:
        ran = world.run(server, "--set", "checkpoint_files=10")
    assert ran.code == 0
    assert "checkpoint_files" in ran.of("notice")[0]["text"]
    wrong = world.hames("rewind", "1")
    assert (wrong.code, "no checkpoint 1" in wrong.err) == (2, True)
