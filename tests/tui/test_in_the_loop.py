"""Questions, changes, jobs, worktrees, other sessions and images, under the pilot."""

import asyncio
import os

import pytest
from PIL import Image
from support.journals import exchange, write_journal
from support.pilot import chat, piloted
from support.server import Server, cell

from hames.config import Home
from hames.harness import Edit, Entry, Harness
from hames.journal import events as e


def closed(world, session):
    events = world.journal(session)
    return [(it["outcome"], it.get("text")) for it in events if it["type"] == "question_closed"]


@piloted
async def test_a_request_takes_no_stray_key_and_is_read_whole_before_a_yes(world):
    world.commit()
    hook = "echo harmless\n" * 12 + "echo \u200b\x1b[2J **the end**"
    asks = "await bash('echo pushed', outside=True, reason='[b]trust me')"
    first = f"Path('.git/hooks/pre-push').write_text({hook!r})\n{asks}"
    with Server([cell(first), cell(asks), "Finished."]) as server:
        async with chat(world, server, size=(80, 30)) as user:
            user.enter("Go.")
            async with asyncio.timeout(30):
                while user.app.screen is user.app.chat:
                    await asyncio.sleep(0.005)
            user.press("down", "enter", "1", "enter")  # just as it appears
            await user.see("❯ 1", "ctrl+y answers", "? asking")
            assert user.prompt == "1" and closed(world, user.session) == []

            user.press("ctrl+y")
            assert "│ echo pushed" not in await user.see("│ +echo harmless", "more lines")
            user.press("enter")
            await user.see("Choose with")
            user.enter("yes")
            await user.see("Words mean no")
            user.press("ctrl+u", "1", "enter")
            await user.see("Read it to the end")
            user.press("pagedown")
            await user.see(
                "│ +echo \\u200b\\x1b[2J **the end**", "│ echo pushed", "Its reason: [b]trust me"
            )
            assert closed(world, user.session) == []
            user.press("2")
            assert "› 12" not in await user.see("› 2")  # the 1 has not stayed, to make words of it
            user.press("ctrl+u", *"too long", "enter")
            await user.see("Denied: run", "ctrl+y answers")
            assert "They said: too long" in server.requests[1].last

            user.press("ctrl+y")
            await user.see("Read this first")
            user.press(*"half a reason")
            await user.see("› half a reason")
            await asyncio.to_thread(world.hames, "deny", user.session)
            await user.see("Finished.")
            assert user.prompt == "1\nhalf a reason"
            assert closed(world, user.session) == [("denied", "too long"), ("denied", None)]


@pytest.mark.slow
@piloted
async def test_a_childs_question_is_answered_from_any_chat_of_the_tree_and_the_agents_view(world):
    asks = "print(await ask('How many?', options=['2', '1']), await ask('Which name?'))"

    def script(seen):
        if "Lead." in seen.text:
            spawn = "# Spawn\nawait rlm('Rest.', name='idler')\n"
            spawn += "await (await rlm('Ask.', name='kid')).result()"
            return "Led." if seen.turn > 1 or "kid" in seen.text else cell(spawn)
        return cell(asks) if seen.last.endswith("Ask.") else f"Heard {seen.last[-20:]}"

    with Server(script) as server:
        async with chat(world, server, size=(100, 36)) as user:
            user.enter("Lead.")
            await user.see("─ Agent kid asks", "• 2", "• 1")
            root = user.session
            user.press("escape")
            await user.see("? kid  asks you")
            user.press("ctrl+t")
            await user.see("1 needs you", "? kid", "asks: How many?")
            user.press(*"/kid", "enter", "a")
            await user.see("─ kid asks")
            user.press("down", "down", "enter")
            await user.see("asks: Which name?")
            user.press("escape", *"/idler", "enter", "enter")
            await user.see("─ Another agent asks", "Which name?")
            user.enter("Ada")
            await user.until(lambda: len(closed(world, root)) == 2)
            assert closed(world, root) == [("answered", "1"), ("answered", "Ada")]


@pytest.mark.slow
@piloted
async def test_a_huge_change_is_shown_file_by_file_and_reviewed(world):
    many = "os.mkdir('z')\nfor n in range(600): Path(f'z/{n}').write_text('x')\n"
    many += "Path('big').write_text(''.join(f'row {n}\\n' for n in range(90_000)))\n"
    many += "Path('one-line').write_text('w' * 300_000 + 'END')"
    script = [cell(many), "Many.", cell("await write('last', 'x')"), "One.", "**A flaw** in big."]
    with Server(script) as server:
        async with chat(world, server) as user:
            await user.say("Write.", "Turn 1 changed 602 files")
            await user.say("More.", "Turn 2 changed 1 file")
            user.enter("/diff turn")
            await user.see("─ Turn 2 changed 1 file", "1 +x")
            user.press("tab")
            await user.see("This session changed 603 files", "first 500", "+row 0")
            user.press("enter")
            await user.see("big · added · 1 of 500")
            user.press("end")
            await user.see(f"more lines; `hames diff {world.journals()[0].stem}` shows all")
            user.press("n", "n")
            await user.see("one-line · added")
            user.press("end")
            await user.see("END")
            user.press("escape", "escape")
            await user.say("/diff nowhere", "changed no file there")
            await user.say("/review turn 2", "┆ Review", "A flaw in big.")
    assert (world.project / "last").read_text() == "x"


@pytest.mark.slow
@piloted
async def test_a_session_in_a_worktree_keeps_the_users_folder_and_merges(world):
    world.write("a.txt", "old\n")
    world.commit()
    with Server([cell("await edit('a.txt', 'old', 'new')"), "Edited."]) as server:
        async with chat(world, server, size=(120, 40), modes=("worktree",)) as user:
            await user.see("· worktree")
            await user.say("Edit.", "Edited.", "edited  a.txt", "on hames-")
            world.write("a.txt", "mine\n")
            await user.say("/merge", "Nothing was merged", "/merge take a.txt")
            await user.say("/merge take a.txt", "Merged 1 file")
            assert (world.project / "a.txt").read_text() == "new\n"
            await user.say("/export out.md", "Wrote out.md")
            assert (world.project / "out.md").exists()
            await user.say("/new", "attach a file", "· worktree")


@piloted
async def test_a_new_chat_tells_the_news_once_and_attaching_gives_an_account(world):
    tasks = e.Tasks((e.Task("Port it", "done"), e.Task("Test it", "doing")))
    failed = [*exchange(0)[:2], tasks, e.Ended("blocked", "Which database?")]
    lesson = Entry("memory", "plums", "All about plums.", scope="project")
    Harness(Home.find(world.env), world.project, env=world.env).propose([Edit(after=lesson)], "r")
    with Server() as server:
        model = e.Configured({"model": "openai-chat/m", "base_url": server.url})
        write_journal(world, "aaa111", [model, *failed], name="stuck")
        async with chat(world, server) as user:
            await user.see("! stuck · blocked · Which database?", "1 proposal for /harness")
        async with chat(world, server) as user:
            assert "stuck" not in await user.see("Since you last looked", "attach a file")
            user.press("ctrl+t")
            await user.see("1/2 Which database?", "☑ Port it", "▸ Test it")
            user.press("enter")
            await user.see("This session: blocked", "Tasks: 1 of 2 done", "Spend:", "▸ Test it")


@piloted
async def test_dropped_and_copied_images_are_attached(world, monkeypatch):
    shot = world.user / "Shot (1) at 9.41\u202fAM.png"
    Image.new("RGB", (4, 3)).save(shot)
    tool = world.write("bin/xclip", f"#!/bin/sh\nexec cat '{shot}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tool.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with Server(["Seen."]) as server:
        async with chat(world, server) as user:
            user.press("ctrl+v")
            await user.see("There is no clipboard here")
            user.press(*"/ini")
            await user.see("/init", "AGENTS.md")
            user.press("ctrl+u", *"/auto")
            await user.see("/autonomous", "protect paths")
            world.env["DISPLAY"] = "made-up"
            user.press("ctrl+u", "ctrl+v")
            user.paste(str(shot).replace(" ", "\\ ").replace("(", "\\(").replace(")", "\\)") + " ")
            await user.see("[image-1: 4x3] [image-2: Shot-1-at-9.41-AM.png]")
            await user.say("Compare.", "Seen.")
    assert len(server.requests[0].images) == 2 and str(shot) in server.requests[0].text
    assert not list(world.home.glob("cache/input-*"))


@pytest.mark.slow
@piloted
async def test_a_jobs_whole_log_and_the_whole_task_list_can_be_read(world):
    start = "await todo([f'Step {n}' for n in range(1, 10)])\n"
    start += "bash(\"seq -f 'line %g.' 200; sleep 100\", background=True, wake=False);"
    with Server([cell(start), "Started."]) as server:
        async with chat(world, server, size=(80, 24)) as user:
            await user.say("Go.", "Started.", "/tasks")
            await user.say("/tasks", "Step 1", "Step 9")
            user.enter("/jobs")
            await user.see("● running", "line 200.")
            user.press("enter")
            await user.see("sleep 100 · running", "line 200.")
            user.press("home")
            await user.see("line 1.")
