"""Checkpoints, and going back."""

import json
from pathlib import Path

import pytest
from support.server import Server, cell
from support.world import until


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


@pytest.mark.setting("checkpoint_files")
def test_a_huge_folder_is_skipped_with_a_notice(world):
    for number in range(20):
        world.write(f"{number}.txt", "x")
    with Server([cell("1"), "done"]) as server:
        ran = world.run(server, "--set", "checkpoint_files=10")
    assert ran.code == 0
    assert "checkpoint_files" in ran.of("notice")[0]["text"]
    wrong = world.hames("rewind", "2")
    assert (wrong.code, "no checkpoint 2" in wrong.err) == (2, True)


def rewound(world, *words):
    ran = world.hames("rewind", *words, "--json")
    assert ran.code == 0, ran.err
    return json.loads(ran.out)


def files(world):
    return {path.name: path.read_text() for path in world.project.iterdir() if path.is_file()}


def test_what_the_user_wrote_while_the_model_thought_or_later_stays(world):
    def script(seen):
        if len(server.requests) == 2:
            world.write("shared", "mine"), (world.project / "deleted").unlink()
            return cell("Path('shared').write_text('agent'); Path('second').touch()")
        return cell("Path('first').touch()") if len(server.requests) == 1 else "done"

    world.write("deleted", "old")
    with Server(script) as server:
        world.run(server)
    world.write("later", "mine")
    before = files(world)
    looked = world.hames("rewind", 1, "--diff")
    assert "-mine" in looked.out and "later" not in looked.out and "later" in looked.err
    assert files(world) == before

    said = world.hames("rewind", 1).out
    assert files(world) == {"shared": "mine", "later": "mine"}
    assert "changed them: deleted, later" in said and "back" not in said
    (kept,) = world.home.glob("kept/*/*")
    assert f"kept in {kept}" in said and (kept / "shared").read_text() == "agent"


@pytest.mark.slow
def test_another_sessions_work_stays_unless_all_is_asked_for(world):
    world.cells("Path('a').touch()", args=["--name", "one"])
    world.cells("Path('b').touch()")
    assert rewound(world, "one", 1)["skipped"] == {"b": "others"}
    assert [*files(world)] == ["b"]
    assert rewound(world, "one", 1, "--all")["removed"] == ["b"]


@pytest.mark.slow
def test_a_moved_head_is_refused_with_the_remedy(world):
    world.commit()
    with Server(["done"]) as server:
        session = world.run(server).result["session"]
    world.git("switch", "-qc", "stable")
    refused = world.hames("rewind", 1)
    assert refused.code == 1
    assert all(word in refused.err for word in ("branch stable", "--force", "--conversation"))
    assert "branched" not in {event["type"] for event in world.journal(session)}
    assert world.hames("rewind", 1, "--force").code == 0


@pytest.mark.slow
def test_the_work_of_children_jobs_and_gates_is_undone(world):
    steps = iter(
        [
            cell("await (await rlm('Write.')).result(); Path('parent').touch()"),
            cell("Path('child').touch()"),
            "written",
            cell("bash('sleep 1; touch job', background=True)"),
        ]
    )
    with Server(lambda seen: next(steps, "done")) as server:
        assert world.run(server, "--gate", "touch gate").code == 0
    assert rewound(world, 1)["removed"] == ["child", "gate", "job", "parent"]


@pytest.mark.slow
def test_a_change_while_only_a_server_ran_needs_force(world):
    def script(seen):
        if len(server.requests) == 1:
            return cell("bash('sleep 100', background=True, wake=False); Path('a').touch()")
        return world.write("mine", "mine") and "done"

    with Server(script) as server:
        world.run(server)
    assert rewound(world, 1)["skipped"] == {"mine": "unsure"}
    assert [*files(world)] == ["mine"]
    assert rewound(world, 1, "--force")["removed"] == ["mine"]


@pytest.mark.slow
def test_after_a_crash_the_cut_cell_is_undone_and_the_users_later_file_stays(world):
    code = "Path('a').touch(); await asyncio.sleep(1); Path('up').touch(); await asyncio.sleep(99)"
    with Server([cell(code)]) as server:
        host = world.start(*world.flags(server), "-p", "go")
        until((world.project / "up").exists)
        host.kill(), host.wait()
    world.write("mine", "mine")
    report = rewound(world, 1)
    assert "a" in report["removed"] and "mine" in report["skipped"]
    assert files(world)["mine"] == "mine"


@pytest.mark.slow
def test_a_fork_undoes_what_it_inherited_and_not_the_origins_later_work(world):
    world.cells("Path('inherited').touch()", args=["--name", "origin"])
    world.cells("Path('own').touch()", args=["--fork", "origin", "--name", "copy"])
    world.cells("Path('later').touch()", args=["-r", "origin"])
    assert rewound(world, "copy", 1)["removed"] == ["inherited", "own"]


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["checkpoints=false", "checkpoint_files=1", "pruned", "damaged"])
def test_the_conversation_is_rewound_without_a_checkpoint(world, cause):
    world.write("a", ""), world.write("b", "")
    flags = ["--set", cause] if "=" in cause else []
    with Server(["One.", cell("Path('made').touch()"), "Two.", "Three."]) as server:
        world.run(server, *flags, prompt="First.")
        world.run(server, "-c", prompt="Second.")
        for store in world.home.glob("checkpoints/*.db") if not flags else ():
            store.unlink() if cause == "pruned" else store.write_text("damaged" * 99)
        assert world.hames("rewind", 2, "--files").code == 1
        said = world.hames("rewind", 2).out
        world.run(server, "-c", prompt="Third.")
    assert "The files were not rewound" in said and "made" in files(world)
    heard = server.requests[-1].text
    assert "One." in heard and "Second." not in heard and "put back" not in heard


@pytest.mark.slow
def test_checkpoints_resume_once_they_can_be_written(world):
    def script(seen):
        if len(server.requests) == 3:
            blocker.unlink()
        return cell("1") if len(server.requests) % 2 else "done"

    world.home.mkdir()
    (blocker := world.home / "checkpoints").touch()
    with Server(script) as server:
        ran = world.run(server, "--gate", "false", "--set", "gate_retries=2")
    assert ran.of("checkpoint")[-1]["text"] == "continuation 2"
    assert len([each for each in ran.of("notice") if "checkpoint" in each["text"]]) == 1


@pytest.mark.slow
def test_work_that_made_the_workspace_too_large_is_undone_with_force(world):
    world.write("a", "old")
    code = "Path('a').write_text('new'); [Path(f'f{n}').touch() for n in range(9)]"
    world.cells(code, args=["--set", "checkpoint_files=5"])
    assert rewound(world, 1)["skipped"]["a"] == "unsure"
    report = rewound(world, 1, "--force")
    assert files(world) == {"a": "old"}
    assert len([*Path(report["kept"]).iterdir()]) == 10


@pytest.mark.slow
def test_a_hint_names_the_session_that_was_meant(world):
    with Server([cell("Path('a').write_text('mine')"), "Done.", "Hello."]) as server:
        old = world.run(server, "--name", "old").result["session"]
        world.run(server, "--name", "new")
    world.write("a", "the user's")
    for words in ([], ["9"], ["--files"], ["1", "--diff"], ["1"]):
        ran = world.hames("rewind", "old", *words)
        said = ran.out + ran.err
        assert 0 < said.count("`hames rewind") == said.count(f"`hames rewind {old}"), said
