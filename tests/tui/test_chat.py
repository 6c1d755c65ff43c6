import asyncio
import re
import threading

import pytest
from PIL import Image
from support.journals import exchange, write_journal
from support.pilot import chat, piloted
from support.server import Server, cell, fail, say
from support.world import is_running

HOSTILE = "[bold red]x[/] [@click=app.quit]y[/] \x1b[2J\x1b]0;owned\x07 <script>z</script>"


def held(step, gate):
    async def answer(seen):
        while not gate.is_set():
            await asyncio.sleep(0.01)
        return step

    return answer


@pytest.mark.slow
@piloted
async def test_looking_and_leaving_keeps_no_session(world):
    with Server() as server:
        async with chat(world, server) as user:
            await user.say("/effort high", "effort is now high", "m · high · workspace")
            await user.say("/effort enormous", "no effort 'enormous'. Choose from off, minimal")
            await user.say("/usage", "needs a session")
            await user.say("/hlep me", "Did you mean 'help'?")
            assert user.prompt == "/hlep me"
            user.press("ctrl+c", *"abx", "backspace", "c", "ctrl+j", *"한글\\", "enter", "d")
            await user.until(lambda: user.prompt == "abc\n한글\nd")
            user.press("ctrl+c", *"/hel", "enter")
            await user.see("Keys and commands", "$EDITOR")
            user.press("escape")
            await user.miss("Keys and commands")
            for word in ("status", "off"):
                await user.say(f"/goal {word}", "There is no goal")
            await user.say("/autonomous ON", "Autonomous mode is on")
            user.paste("line\n" * 30)
            await user.see("[paste-1: 30 lines]")
            user.press("backspace", "?")
            await user.see("Keys and commands")
            assert user.prompt == ""
    assert world.journals() == []
    assert server.requests == []


@pytest.mark.slow
@piloted
async def test_cells_stream_then_fold_and_hostile_text_stays_text(world):
    world.write("a.py", "x = 1\n")
    wait = "import os, time\nprint('so far', flush=True)\n"
    wait += "while not os.path.exists('go'): time.sleep(.02)"
    script = [
        fail(503, "Busy."),
        cell(wait, reasoning="First I wait.\n" + "Then on. " * 20 + "Deep thought."),
        cell("await edit('a.py', '1', '2')", f"print({HOSTILE!r}); 1 / 0"),
        f"## Result\n\n{HOSTILE} &#27;[5m",
    ]
    prices = {"openai-chat/m": {"input": 100, "output": 100}}
    with Server(script) as server:
        async with chat(world, server, size=(120, 50), prices=prices, gates=["true"]) as user:
            user.enter("Go.")
            await user.see("└ so far", "time.sleep", "Running a cell", "Trying again")
            world.write("go", "")
            screen = await user.see("Gate `true` passed", "edit a.py  +1 −1", "ZeroDivisionError")
            assert "└ so far" not in screen and "Deep thought" not in screen
            assert "##" not in screen
            await user.until(lambda: re.search(r"context .* \d+% · \d+ tokens · \$\d", user.screen))
            user.press("ctrl+o")
            screen = await user.see("-x = 1", "+x = 2", "Deep thought.", "└ so far")
            shown = HOSTILE.replace("\x1b", "\\x1b").replace("\x07", "\\x07")
            assert "└ [bold red]x[/] [@click=app.quit]y[/]" in screen and f"   {shown}" in screen
            assert "\x1b" not in screen

            user.press("ctrl+o")
            await user.miss("+x = 2")
            row = next(y for y, line in enumerate(user.screen.split("\n")) if "edit a.py" in line)
            await user.pilot.click(offset=(5, row))
            assert "└ so far" not in await user.see("+x = 2")
            await user.pilot.mouse_down(offset=(3, row))
            await user.pilot.hover(offset=(11, row))
            await user.pilot.mouse_up(offset=(11, row))
            assert user.app.clipboard == "edit a.py"


@piloted
async def test_a_late_arrival_sees_the_output_so_far(world):
    waits = "print(6 * 7)\nwhile not os.path.exists('go'): await asyncio.sleep(0.02)\nprint(7 * 9)"
    with Server([cell(f"{waits}\nawait asyncio.sleep(600)")]) as server:
        async with chat(world, server) as user:
            user.enter("Start.")
            await user.see("└ 42")
            session = user.session
        async with chat(world, server, resume=session) as user:
            await user.see("└ 42")
            world.write("go", "")
            assert len(re.findall(r"(?m)^\W+42$", await user.see("  63"))) == 1


@pytest.mark.slow
@piloted
async def test_steering_queueing_editing_the_queue_and_interrupting(world):
    gate, never = threading.Event(), threading.Event()
    script = [held(cell("1"), gate), "First done.", "Second done.", held("no", never), "Back."]
    with Server(script) as server:
        async with chat(world, server) as user:
            user.enter("Start.")
            await user.see("Thinking")
            user.enter("Use tabs.")
            user.press(*"Drop me.", "tab", *"Then tests", "tab")
            await user.see("next step  Use tabs.", "afterwards  Then tests")
            user.press("up")
            await user.until(lambda: user.prompt == "Then tests")
            user.press(*" and docs.", "tab")
            await user.see("afterwards  Then tests and docs.")
            user.enter("/queue")
            await user.see("Queued messages")
            user.press("down", "d")
            await user.miss("Drop me.")
            gate.set()
            await user.see("Second done.")
            assert server.requests[1].last.endswith("Use tabs.")
            assert server.requests[2].last == "Then tests and docs."
            assert "Drop me" not in server.requests[2].text

            user.enter("Hang.")
            await user.until(lambda: len(server.requests) == 4)
            user.press("escape")
            await user.see("Interrupted by the user.")
            await user.say("/btw why?", "┆ summary")
            await user.say("Again.", "Back.")
            user.press("up", "up", "up")
            await user.until(lambda: user.prompt == "Hang.")
        async with chat(world, server) as user:
            user.press("ctrl+r")
            await user.see("Earlier prompts")
            user.enter("tabs")
            await user.until(lambda: user.prompt == "Use tabs.")


@pytest.mark.slow
@piloted
async def test_pastes_files_images_and_shell_commands_reach_the_model(world):
    world.write("src/deep/my notes.txt", "the secret is plum")
    Image.new("RGB", (4, 4)).save(world.project / "shot.png")
    script = [cell("log = context['paste-1']; print(len(log))"), "Read.", "Seen."]
    with Server(script, side=lambda seen: "An aside.") as server:
        async with chat(world, server, size=(100, 50)) as user:
            user.press(*"Read @notes")
            await user.see("@src/deep/my\\ notes.txt")
            user.press("enter", *"and shot.png, ask @bob ")
            user.paste("line\r\n" * 5000)
            await user.see("[paste-1: 5,000 lines]")
            await user.say("", "Read.", "attached: paste-1, src/deep/my notes.txt, an image")
            first = server.requests[0]
            assert "plum" in first.text and len(first.images) == 1 and len(first.last) < 5000
            assert server.requests[1].last.strip() == "25000"

            await user.say("!echo $((6 * 7)); exit 3", "exit 3  ", "└ 42")
            user.enter("!echo $$ > pid.new; mv pid.new pid; echo $((7 * 9)); sleep 100")
            await user.see("└ 63")
            await user.until((world.project / "pid").exists)
            user.press("escape")
            await user.see("sleep 100  interrupted")
            await user.until(lambda: not is_running(int((world.project / "pid").read_text())))
            await user.say("/btw what colour?", "An aside.")
            await user.say("/vars", "log   str", "25,000")
            await user.say(" !Look.", "Seen.")
            assert server.requests[-1].last.endswith("\n!Look.")
            assert "42" in server.requests[-1].last
            assert "colour" not in server.requests[-1].text
            await user.say("/copy", "Copied")
            assert user.app.clipboard == "Seen."
            await user.say("/usage", "Own cost", "root")
            await user.say("/export out.md", "Wrote out.md")
            assert "Seen." in (world.project / "out.md").read_text()
            world.write("out.md", "mine")
            user.enter("/export out.md")
            await user.see("out.md exists")
            user.press("n")
            await user.miss("out.md exists")
            await user.say("/export md", f"{user.session}.md")
            assert (world.project / "out.md").read_text() == "mine"
            await user.say("/export no/such/out.html", "Cannot write")
            await user.say("Use [paste-1: 40 lines]", "paste it again")
            assert user.prompt == "Use [paste-1: 40 lines]"


@pytest.mark.slow
@piloted
async def test_a_long_session_is_read_back_a_page_at_a_time(world):
    id = write_journal(world, "abc123", [event for n in range(300) for event in exchange(n)])
    with Server([say("Fresh.")]) as server:
        async with chat(world, server, resume=id) as user:
            await user.see("Answer 299 is ready")
            story = user.app.chat.link.story
            assert len(story.blocks) < 200
            for _ in range(30):
                user.press("pageup")
                await user.pilot.pause(0)
            await user.until(lambda: len(story.blocks) > 200)
            user.press("home")
            await user.see("Question 0.", "more below")
            asked = [block.text for block in story.blocks if block.kind == "user"]
            assert asked == [f"Question {n}." for n in range(300)]
            assert {block.status for block in story.blocks if block.kind == "cell"} == {"ok"}
            user.press("end")
            await user.see("Answer 299 is ready")
