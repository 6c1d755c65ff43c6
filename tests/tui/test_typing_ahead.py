"""Keys that arrive in one burst, as over a slow line, mean what they would have one by one."""

import asyncio
import contextlib
import signal

import pytest
from support.journals import exchange, write_journal
from support.pilot import chat, piloted
from support.server import Server, cell


def said(world, session):
    return [line["text"] for line in world.journal(session) if line.get("source") == "user"]


def echo(seen):
    return f"Heard {seen.last.split()[-1]}"


@contextlib.asynccontextmanager
async def after_an_edit(world):
    world.write("a.txt", "old")
    with Server([cell("await edit('a.txt', 'old', 'new')"), "Edited."]) as server:
        async with chat(world, server) as user:
            await user.say("Edit.", "Edited.")
            yield user


@pytest.mark.parametrize(
    "command",
    [
        "/new",
        "/resume other",
        *(pytest.param(c, marks=pytest.mark.slow) for c in ("/clear", "/clone")),
    ],
)
@piloted
async def test_messages_go_to_the_session_that_was_meant(world, command):
    with Server(echo) as server:
        other = world.run(server, "--name", "other").result["session"]
        async with chat(world, server) as user:
            for text in ("before", command, "one", "two"):
                user.enter(text)
            assert "✗" not in await user.see("Heard two")
            assert said(world, user.session)[-2:] == ["one", "two"]
            (left,) = {path.stem for path in world.journals()} - {user.session, other}
            assert said(world, left) == ["before"]
            assert (user.session == other) == command.endswith("other")


@piloted
async def test_skills_and_templates_keep_their_place_among_messages(world):
    world.write(".hames/prompts/fix.md", "Fix $1")
    world.write(".hames/skills/greet/SKILL.md", "---\ndescription: Greet\n---\nGreet $ARGUMENTS")
    with Server(echo) as server:
        async with chat(world, server) as user:
            for text in ("/greet bob", "second", "/fix third", "fourth"):
                user.enter(text)
            await user.see("Heard fourth")
            order = [text.split()[-1] for text in said(world, user.session)]
    assert order == ["bob", "second", "third", "fourth"]


@piloted
async def test_a_list_gets_the_search_that_was_typed_before_it_opened(world):
    id = write_journal(world, "abc123", [event for n in range(3) for event in exchange(n)])
    with Server() as server:
        async with chat(world, server, resume=id) as user:
            user.enter("/tree")
            user.enter("question 1")
            user.press(*" Why?", "ctrl+t", "ctrl+t", *"!")
            await user.until(lambda: user.prompt == "Question 1. Why?!")
            assert "Answer 1" not in await user.see("was moved", "Answer 0")
        assert server.requests == []


@pytest.mark.slow
@piloted
async def test_a_reply_from_the_agents_view_is_sent_before_the_view_is_left(world):
    with Server(echo) as server:
        id = world.run(server, prompt="first").result["session"]
        async with chat(world, server, agents=True) as user:
            await user.see("Heard first")
            user.press("r", "enter", "s", "escape", "n", *"named", "enter", "r", *"see ")
            user.paste("pasted")
            user.press("enter", "c", *"hello", "enter")
            await user.see("Heard hello")
            assert said(world, id) == ["first", "see pasted"]
            assert said(world, user.session) == ["hello"]
    assert "named" in world.hames("list").out


@piloted
async def test_what_was_typed_for_a_command_that_fails_is_not_sent(world):
    with Server() as server:
        async with chat(world, server) as user:
            for command in ("/login opnai", "/resume none", "/nwe", "/tree", "/model none/x"):
                user.enter(command)
                user.paste("key-0123456789")
                user.press("enter")
                await user.until(lambda: user.prompt == "key-0123456789")
                user.press("ctrl+u")
                await user.until(lambda: not user.prompt)
    assert world.journals() == []
    assert "0123456789" not in (world.home / "prompt-history").read_text()


@piloted
async def test_nothing_is_rewound_unseen_and_a_removal_is_called_one(world):
    async with after_an_edit(world) as user:
        mine = world.write("mine.txt", "mine")
        user.enter("/rewind all")
        user.enter("fix the test")
        await user.see("This would be undone", "1 before Edit.")
        assert mine.exists() and user.prompt == "fix the test"
        user.press("f")
        await user.see("Put back a.txt. Removed mine.txt. To undo this: /rewind 2")
        assert not mine.exists()
        user.press("ctrl+u")
        user.enter("/rewind 1")
        await user.see("Rewind", "1 before Edit.")
        user.press("f")
        await user.see("No file was changed.")


@pytest.mark.slow
@piloted
async def test_a_rewind_names_the_users_file_and_leaves_it(world):
    async with after_an_edit(world) as user:
        mine = world.write("mine.txt", "mine")
        user.enter("/rewind")
        await user.see("This would be undone", "mine.txt")
        user.press("f")
        await user.see("Put back a.txt.", "1 path still differs")
        assert mine.exists()


@piloted
async def test_a_key_is_void_until_the_user_can_have_seen_the_list(world):
    async with after_an_edit(world) as user:
        user.enter("/rewind")
        while user.app.screen is user.app.chat:
            await asyncio.sleep(0)
        user.press("enter", "x")  # a doubled enter, once the list is there
        await user.see("This would be undone")
        assert user.prompt == "x" and (world.project / "a.txt").read_text() == "new"


@pytest.mark.parametrize("key", ["ctrl+c", "ctrl+d"])
@piloted
async def test_a_key_that_is_held_after_a_failure_still_quits(world, key):
    with Server() as server:
        async with chat(world, server) as user:
            user.enter("/tree")
            while not user.app.chat.typeahead.diverting:
                await asyncio.sleep(0)
            await user.until(lambda: user.press(key) or not user.app.is_running)


@piloted
async def test_tab_the_agents_view_and_quitting_wait_for_what_they_need(world):
    world.write("notes.txt", "Some notes.")
    with Server(echo) as server:
        id = world.run(server, "--name", "other", prompt="first").result["session"]
        async with chat(world, server) as user:
            user.press("ctrl+t", *"/other", "enter", "enter", *"@not", "tab", *"second", "enter")
            await user.until(lambda: said(world, id) == ["first", "@notes.txt second"])
            user.enter("/export out.md")
            user.press("ctrl+d")
            await user.until(lambda: not user.app.is_running)
    assert "first" in (world.project / "out.md").read_text()


@pytest.mark.slow
@piloted
async def test_a_command_that_hangs_says_so_and_can_be_called_off(world):
    with Server() as server:
        async with chat(world, server) as user:
            await user.say("/none", "There is no /none")
            (desk,) = world.desks()
            desk.send_signal(signal.SIGSTOP)
            try:
                user.enter("/resume")
                user.enter("a search")
                await user.see("esc cancels")
                user.press("escape")
                await user.see("Cancelled", "❯ a search")
            finally:
                desk.send_signal(signal.SIGCONT)
            user.press("ctrl+c")
            assert "Resume a" not in await user.say("/other", "There is no /other")
        assert server.requests == []


@pytest.mark.unforked  # a fork could refuse the first before the second is typed
@piloted
async def test_refused_messages_come_back_in_their_order(world):
    with Server() as server:
        async with chat(world, server) as user:
            await user.see("attach a file")
            world.project.rmdir()  # which only a host finds out, as it starts
            user.enter("one")
            user.enter("two")
            await user.until(lambda: user.screen.count("✗") == 2)
            assert user.prompt == "one\ntwo"
