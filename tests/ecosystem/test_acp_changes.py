"""What an editor sees of the agent's work."""

import pytest
from support.editor import eventually, play, shown
from support.server import cell

pytestmark = pytest.mark.slow


def diffs(call):
    parts = [part for part in call["content"] if part["type"] == "diff"]
    return [(part["path"], part.get("old_text"), part["new_text"]) for part in parts]


def test_a_turn_ends_with_its_diffs_however_the_files_were_changed(world):
    edited, gone = world.write("a.txt", "one\r\ntwo"), world.write("gone.txt", "-- bye\n")
    code = "await bash('sed -i.bak s/two/2/ a.txt; rm *.bak gone.txt')\n"
    code += "open('new.txt', 'w').write('@@ -1 +1 @@\\n')"

    async def scene(client, id, server):
        await client.say(id, "Go.")
        turn = client.calls(id)[-1]
        assert (turn["title"], turn["kind"]) == ("Turn 1 changed 3 files", "edit")
        assert diffs(turn) == [
            (str(edited), "one\r\ntwo", "one\r\n2"),
            (str(gone), "-- bye\n", ""),
            (str(world.project / "new.txt"), None, "@@ -1 +1 @@\n"),
        ]
        await client.say(id, "/diff a.txt")
        assert diffs(client.calls(id)[-1]) == diffs(turn)[:1]
        await client.say(id, "/diff nowhere")
        assert "changed no file there" in client.text(id)
        await client.say(id, "/review the endings")
        assert "Review:\nThe last line has no end." in client.text(id)

    play(world, [cell(code), "Done.", "The last line has no end."], scene)


def test_a_huge_change_is_bounded_and_says_what_is_left_out(world):
    code = (
        "open('a.bin', 'wb').write(bytes(9))\nopen('big', 'w').write('line\\n' * 100_000)\n"
        "for n in range(100): open(f'f{n:02}', 'w').write('word\\n' * 8000)"
    )

    async def scene(client, id, server):
        await client.say(id, "Go.")
        turn = client.calls(id)[-1]
        assert turn["title"] == "Turn 1 changed 102 files"
        for words in ("a.bin: binary", "big: too long", "and 72 more", f"hames diff {id} --turn 1"):
            assert words in shown(turn)
        assert [new for _, _, new in diffs(turn)] == ["word\n" * 8000] * 10

    play(world, [cell(code), "Done."], scene)


def test_a_command_streams_and_its_failure_fails_the_call(world):
    command = "echo $((6 * 7)); until [ -e seen ]; do sleep 0.05; done; exit 3"

    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        await eventually(lambda: any("42" in shown(call) for call in client.calls(id)))
        world.write("seen", "")
        await working
        call = client.calls(id)[0]
        assert call["status"] == "failed" and "42\nexit 3: echo" in shown(call)

    play(world, [cell(f"r = await bash({command!r})"), "Done."], scene)


def test_the_offered_commands_run(world):
    async def scene(client, id, server):
        await client.say(id, "/init")
        assert "AGENTS.md" in server.requests[0].last
        (offered,) = client.of(id, "available_commands_update")
        names = {command.name for command in offered.available_commands}
        assert names >= {"diff", "review", "jobs", "allow", "init", "plan"}

    play(world, ["Done."], scene)


def test_a_worktree_has_the_changes_until_they_are_merged(world):
    path = world.write("a.txt", "old\n")
    world.commit()

    async def scene(client, id, server):
        await client.say(id, "Go.")
        ((there, _, _),) = diffs(client.calls(id)[-1])
        with open(there) as copy:
            assert (copy.read(), path.read_text()) == ("new\n", "old\n")
        await client.say(id, "/merge")
        assert path.read_text() == "new\n"

    play(world, [cell("await bash('echo new > a.txt')"), "Done."], scene, "--worktree")
