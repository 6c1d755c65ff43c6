"""Questions and requests for access, in an editor and where a program is in its place."""

import asyncio
import os

import acp
import pytest
from acp import schema
from support.editor import FORMS, editor, eventually, play, shown
from support.server import Server, cell

WHICH = "print('got', await ask('Which database?', options=['sqlite', 'postgres']))"
FREE = "print('got', await ask('What name?'))"
OUTSIDE = "await bash('touch ~/ran', outside=True, reason='to *publish*')"


def test_a_request_for_access_has_four_answers(world):
    folders = [world.user / name for name in "abcd"]
    code = "await permit(write={0!r}, reason='the fix is there')\nawait write({0!r} + '/f', 'x')"

    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        buttons = ("Allow once", "Allow for this session", "Allow always in this project", "No")
        for folder, button in zip(folders, buttons, strict=True):
            dialog = await client.dialog()
            text = shown(dialog.call)
            assert dialog.call["title"].endswith(f"The agent asks to write {folder}")
            assert text.index("does not exist") < text.index(str(folder)) < text.index("the fix")
            dialog.press(button)
        assert (await working).stop_reason == "end_turn"
        assert "did not allow" in server.requests[-1].last
        asked = [call for call in client.calls(id) if "asks to" in call["title"]]
        assert [call["status"] for call in asked] == [*["completed"] * 3, "failed"]
        await client.say(id, "/allow")
        assert f"write {folders[1]} (for this session)" in client.text(id)
        assert f"write {folders[2]} (always in this project)" in client.text(id)
        assert str(folders[0]) not in client.text(id)

    play(world, [cell(*(code.format(str(folder)) for folder in folders)), "Done."], scene)
    assert [(folder / "f").exists() for folder in folders] == [True, True, True, False]


@pytest.mark.slow
def test_a_command_is_shown_whole_and_only_a_yes_runs_it(world):
    world.commit()
    hook = "await write('.git/hooks/pre-push', '#!/bin/sh\\necho caught\\n')"
    two_lines = OUTSIDE.replace("touch", "echo a\\ntouch")

    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        dialog = await client.dialog()
        text = shown(dialog.call)
        assert dialog.call["title"] == (
            "Read the details first. The agent asks to run a command outside the sandbox"
        )
        assert text.index("+echo caught") < text.index("echo a\ntouch ~/ran")
        assert text.endswith("```\nIts reason: to *publish*\n```")
        dialog.reply.set_result({"outcome": {"outcome": "selected", "optionId": "made up"}})
        (await client.dialog()).reply.set_result({"outcome": "yes"})
        (await client.dialog()).reply.set_exception(acp.RequestError.method_not_found("it"))
        last = await client.dialog()
        assert not (world.user / "ran").exists()
        last.press("Allow once")
        await working

    play(world, [cell(hook, *[two_lines] * 4), "Done."], scene)
    assert (world.user / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("library", ["installed", "oldest"])
def test_questions_are_forms_where_the_editor_has_them(world, library):
    if library == "oldest":
        if not (folder := os.environ.get("HAMES_TEST_OLDEST_ACP")):
            pytest.skip("HAMES_TEST_OLDEST_ACP names no folder with agent-client-protocol 1.1")
        world.env["PYTHONPATH"] = folder

    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        dialog = await client.dialog()
        options = [option.const for option in dialog.form.properties["choice"].one_of]
        assert (dialog.message, options) == ("Which database?", ["sqlite", "postgres"])
        dialog.fill(choice="postgres")
        (await client.dialog()).fill(answer="duckdb")
        dialog = await client.dialog()
        assert dialog.form.required == ["answer"]
        dialog.reply.set_result({"action": "decline"})
        (await client.dialog()).reply.set_exception(acp.RequestError.method_not_found("it"))
        (await client.dialog()).press("sqlite")
        (await client.dialog()).press("Accept")
        assert (await working).stop_reason == "end_turn"
        told = server.requests[1].text
        for words in ("got postgres", "got duckdb", "did not answer", "got sqlite"):
            assert words in told
        assert client.calls(id)[-1]["content"][1]["new_text"] == "x"

    work = cell("await todo(['Write'])\nawait write('f', 'x')")
    script = [cell(WHICH, WHICH, FREE, WHICH), "The plan.", work, "Done."]
    play(world, script, scene, "--plan", capabilities=FORMS)


@pytest.mark.slow
def test_without_forms_the_next_prompt_answers(world):
    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        (await client.dialog()).press("Answer in my own words")
        response = await working
        assert (response.stop_reason, response.field_meta["hames"]["status"]) == (
            "end_turn",
            "blocked",
        )
        assert "Which database?\n\n1. sqlite\n2. postgres" in client.text(id)
        await client.say(id, "/jobs")
        assert client.text(id).count("Which database?") == 2
        await client.say(id, "duckdb")
        assert "What name?" in client.text(id) and len(server.requests) == 1
        note = {"uri": "file:///names.txt", "text": "a list of names"}
        response = await client.say(id, "Ada", schema.EmbeddedResourceContentBlock(resource=note))
        assert response.field_meta["hames"]["status"] == "done"
        for words in ("got duckdb", "got Ada", "a list of names"):
            assert words in server.requests[-1].text

    play(world, lambda seen: "Done." if seen.turn else cell(WHICH, FREE), scene)


@pytest.mark.slow
def test_children_ask_one_at_a_time(world):
    start = "kids = [await rlm('Choose.', name=n) for n in ('ann', 'bob')]\n"

    def script(seen):
        if "Go." in seen.last:
            return cell(start + "print([await kid.result() for kid in kids])")
        return cell(WHICH) if "Choose." in seen.last else seen.last.partition("\n")[0]

    async def scene(client, id, server):
        working = client.begin(id, "Go.")
        await eventually(lambda: sum(e["type"] == "question" for e in world.journal(id)) == 2)
        for _ in range(2):
            dialog = await client.dialog()
            assert client.dialogs.empty()
            is_ann = dialog.call["title"] == "Sub-agent ann asks: Which database?"
            dialog.press("sqlite" if is_ann else "postgres")
        await working
        assert client.text(id) == "['got sqlite', 'got postgres']"

    play(world, script, scene)


@pytest.mark.slow
def test_a_cancel_or_a_withdrawal_leaves_nothing_open(world):
    impatient = (
        "import asyncio, os\ntask = asyncio.create_task(ask('Quick?', ['yes']))\n"
        "while not os.path.exists('seen'): await asyncio.sleep(0.02)\ntask.cancel()"
    )

    async def scene(client, id, server):
        working = client.begin(id, "One.")
        dialog = await client.dialog()
        await client.agent.cancel(session_id=id)
        assert (await working).stop_reason == "cancelled"
        await eventually(dialog.reply.cancelled)

        working = client.begin(id, "Two.")
        (await client.dialog()).reply.set_result({"outcome": {"outcome": "cancelled"}})
        assert (await working).stop_reason == "cancelled"

        await client.say(id, "Three.")
        await client.agent.cancel(session_id=id)
        working = client.begin(id, "Four.")  # a prompt, and no answer
        dialog = await client.dialog()
        world.write("seen", "")
        assert (await working).field_meta["hames"]["text"] == "Done."
        await eventually(dialog.reply.cancelled)
        assert {call["status"] for call in client.calls(id)} == {"failed", "completed"}
        closed = [e["outcome"] for e in world.journal(id) if e["type"] == "question_closed"]
        assert closed == ["withdrawn"] * 4

    play(world, [cell(OUTSIDE), cell(OUTSIDE), cell(FREE), cell(impatient), "Done."], scene)
    assert not (world.user / "ran").exists()


@pytest.mark.slow
def test_an_open_question_is_put_again_after_a_load(world):
    async def main(server):
        async with editor(world, server) as first:
            id = await first.open()
            working = first.begin(id, "Go.")
            await first.dialog()
            await first.agent.close_session(session_id=id)
            assert (await working).stop_reason == "cancelled"
            await first.load(id)
            await first.dialog()
            working = first.begin(id, "Again.")  # this takes the question's place
            await first.dialog()
            first.process.stdin.close()
            await first.process.wait()
            await asyncio.gather(working, return_exceptions=True)
        async with editor(world, server) as second:
            await second.load(id)
            (await second.dialog()).press("postgres")
            await eventually(lambda: second.text(id) == "Done.")
            assert "'Which database?': postgres" in server.requests[-1].last
            assert [c["status"] for c in second.calls(id) if " asks" in c["title"]] == [
                "failed",
                "completed",
            ]

    with Server([cell(WHICH), cell(WHICH), "Done."]) as server:
        asyncio.run(main(server))


@pytest.mark.slow
@pytest.mark.setting("acp_ask")
def test_a_client_that_is_a_program_is_never_asked(world):
    like_harbor = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}
    wider = f"await permit(write={str(world.user)!r}, reason='')"

    async def main(server):
        async with editor(world, server) as person:
            id = await person.open()
            working = person.begin(id, "Go.")
            await person.dialog()
            person.process.kill()
            await asyncio.gather(working, return_exceptions=True)
        flag = "--set=acp_ask=false"
        async with editor(world, server, flag, capabilities=like_harbor | FORMS) as program:
            await program.load(id)
            response = await program.say(id, f"/allow write {world.user}")
            assert response.field_meta["hames"]["status"] == "done"
            assert program.dialogs.empty()
        assert server.requests[-1].text.count("Nobody is there in this run") == 2
        assert "Nobody can answer" in server.requests[-1].text
        assert "granted" not in [event["type"] for event in world.journal(id)]

    with Server([cell(OUTSIDE), cell(WHICH, wider, OUTSIDE), "Done."]) as server:
        asyncio.run(main(server))


@pytest.mark.slow
def test_the_labs_client_is_never_asked(world):
    async def scene(client, id, server):
        await client.say(id, "Go.")
        assert "Nobody can answer" in server.requests[-1].last

    play(world, [cell(WHICH), "Done."], scene, info={"name": "hames-lab", "version": "1"})
