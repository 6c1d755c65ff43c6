import asyncio
import json
import tomllib

import pytest
from support.journals import exchange, write_journal
from support.pilot import chat, piloted
from support.server import Server, cell, fail, stall

from hames.config import Home
from hames.harness import Edit, Entry, Evidence, Harness
from hames.journal import events as e


@pytest.mark.slow
@piloted
async def test_first_run_leads_to_a_working_model_and_remembers_it(world):
    world.home.mkdir()
    config = world.home / "config.toml"
    config.write_bytes(
        b'\xef\xbb\xbf# mine\r\nretries = 1\r\n[providers.x]\r\nbase_url = "http://x"\r\n'
    )
    with Server(["Hello there."]) as server:
        async with chat(world) as user:
            await user.see("Where does your model run?")
            user.press("escape")
            await user.miss("Where does your model run?")
            user.enter("Too early.")
            await user.see("─ Provider")
            user.press("escape")
            await user.see("No model is set yet", "❯ Too early.")
            user.press("ctrl+c")
            user.enter("/login openai-chat")
            await user.see("server's address")
            user.enter("nonsense")
            await user.see("not an http or https address")
            user.press("ctrl+u")
            user.enter(server.url[:-1])
            await user.see("model's name")
            user.enter("small")
            await user.see("API key")
            user.paste('export HAMES_API_KEY="key-0123456789"')
            assert "0123456789" not in await user.see("•••")
            await user.say("", "is your default")
            user.enter("/login openai-chat")  # to mend the address
            await user.see("server's address")
            user.enter(server.url[-1])
            await user.see("model's name")
            user.press("enter")
            await user.see("keep the present one")
            user.press("enter")
            await user.until(lambda: server.url in config.read_text())
            await user.miss("esc back")
            assert server.requests == []
            await user.say("Hi, my key is key-0123456789.", "Hello there.")
    assert server.requests[0].headers["authorization"] == "Bearer key-0123456789"
    assert "0123456789" not in (world.home / "prompt-history").read_text()
    assert "# mine" in config.read_text()
    assert tomllib.loads(config.read_text()) == {
        "model": "openai-chat/small",
        "base_url": server.url,
        "retries": 1,
        "providers": {"x": {"base_url": "http://x"}},
    }


@pytest.mark.slow
@pytest.mark.parametrize("width", [99, 100])
@piloted
async def test_a_question_loses_no_letter_at_the_edge(world, width):
    with Server() as server:
        async with chat(world, server, size=(width, 24)) as user:
            user.enter("/login openai-chat")
            user.press("enter", "enter")
            assert "Leave it empty if there is none." in " ".join(
                (await user.see("API key")).split()
            )


@pytest.mark.slow
@piloted
async def test_a_key_alone_sets_up_a_provider(world):
    async with chat(world) as user:
        await user.see("Where does your model run?")
        user.press("enter")
        await user.see("API key for anthropic")
        await user.say("two words", "Copy it again")
        await user.say("key-0123456789", "The model is now anthropic/")
        user.enter("/model")
        await user.see("make it the default", "anthropic/claude")
        await user.say("openai/other", "needs a key")
        user.enter("/model unlisted")
        await user.see("❯ Use anthropic/unlisted")
        await user.say("", "The model is now anthropic/unlisted.")
        user.enter("/login anthropic")
        await user.see("API key for anthropic")
        user.press("enter")
        await user.until(lambda: user.screen.count("is now anthropic/unlisted.") == 2)
    keys = json.loads((world.home / "credentials.json").read_text())["keys"]
    assert keys == {"anthropic": "key-0123456789"}


@pytest.mark.slow
@piloted
async def test_tree_rewind_fork_and_resume(world):
    world.write("a.txt", "old")
    edit = cell("x = 1; await edit('a.txt', 'old', 'new')")
    script = ["Apples.", edit, "Bananas.", "Cherries.", "Dates.", "Elder."]
    with Server(script) as server:
        async with chat(world, server, size=(100, 40)) as user:
            await user.say("/name fruit", "now named fruit")
            await user.say("One.", "Apples.")
            await user.say("Two.", "Bananas.")
            user.press("escape", "escape")
            await user.see("Session tree")
            user.enter("two")
            await user.until(lambda: user.prompt == "Two.")
            assert "Bananas." not in await user.see("was moved", "Apples.")
            await user.say(" Otherwise.", "Cherries.")
            sent = server.requests[-1].text
            assert "Bananas" not in sent and "The kernel was not moved" in sent
            assert sent.count("Two.") == 1

            await user.say("/compact", "Compacted the context")
            user.enter("/tree")
            await user.see("├─▌ Two.", "│   Bananas.", "≡ Compacted")
            await user.say("bananas", "was moved", "Bananas.")
            assert "Cherries." not in user.screen

            user.enter("/rewind")
            await user.see("Rewind", "before One.")
            user.press("end")
            await user.see("-old", "+new")
            user.press("f")
            await user.see("Put back a.txt", "Bananas.")
            assert (world.project / "a.txt").read_text() == "old"

            first = user.session
            user.enter("/fork")
            await user.see("Fork into")
            await user.say("apples", "was moved", f"new session, forked from {first}")
            await user.until(lambda: user.session != first)
            await user.say("Three.", "Dates.")
            assert "Apples." in server.requests[-1].text
            assert "Two." not in server.requests[-1].text
            await user.say("/clone", "Forked from", "Dates.")
            await user.say("/new", "attach a file")
            user.enter("/resume")
            await user.see("Resume a session")
            await user.say("fruit", "Bananas.")
            await user.until(lambda: user.session == first)
            await user.say("/model openai-chat/other", "model is now")
            await user.say("Four.", "Elder.")
            assert server.requests[-1].model == "other"


@pytest.mark.slow
@piloted
async def test_a_new_default_model_keeps_the_servers_address(world):
    world.home.mkdir()
    config = world.home / "config.toml"
    with Server() as server:
        old = f'# Mine\nbase_url = "{server.url}"\nmodel = "openai-chat/a"  # "the best"\n'
        config.write_text(old)
        config.chmod(0o444)
        async with chat(world) as user:
            for name, outcome in (("c", "is not your default"), ("b", "and is your default")):
                assert config.read_text() == old
                user.enter(f"/model {name}")
                await user.see(f"Use openai-chat/{name}")
                user.press("ctrl+s")
                await user.see(outcome)
                assert config.stat().st_mode & 0o044 == 0o044
                config.chmod(0o644)
    assert config.read_text() == old.replace("chat/a", "chat/b")


@pytest.mark.slow
@piloted
async def test_the_model_can_go_back_to_its_server_and_a_shared_key_is_pointed_out(world):
    with Server(["First.", "Back again."]) as server:
        world.env |= {"HAMES_API_KEY": "made-up-key", "ANTHROPIC_BASE_URL": server.url}
        async with chat(world, server, size=(120, 40)) as user:
            await user.say("One.", "First.")
            await user.say("/model anthropic/other", "it will get HAMES_API_KEY")
            await user.say("/model openai-chat/own", "The model is now openai-chat/own")
            await user.say("Two.", "Back again.")
    assert server.requests[-1].model == "own"


@pytest.mark.slow
@piloted
async def test_a_message_whose_paste_this_terminal_lacks_is_not_taken_back(world):
    with Server([stall("Well")]) as server:
        async with chat(world, server, size=(100, 40)) as user:
            user.enter("One.")
            await user.see("Writing")
            args = ("send", user.session, "--follow-up", "See [paste-1: 101 lines]")
            assert (await asyncio.to_thread(world.hames, *args)).code == 0
            await user.see("See [paste-1")
            user.press("up")
            await user.see("so it stays queued", "See [paste-1")
            assert user.prompt == ""


@pytest.mark.slow
@piloted
async def test_a_held_message_outlasts_a_rewind_and_is_shown_once_it_is_sent(world):
    with Server([stall("Well"), "Both read."]) as server:
        async with chat(world, server, size=(100, 40)) as user:
            user.enter("One.")
            await user.see("Writing")
            user.press(*"Afterwards.", "tab")
            await user.see("Afterwards.")
            user.press("escape")
            await user.see("held")
            user.enter("/rewind")
            await user.until(lambda: user.app.screen is not user.app.chat)
            user.press("enter")
            await user.see("back at checkpoint 1", "held")
            assert server.count == 1
            user.press("ctrl+u")
            await user.say("Two.", "Both read.")
            session = user.session
        assert "Afterwards." in world.hames("attach", session, "--plain").out
    assert "Afterwards." in world.hames("export", session, "--format", "md", "-o", "-").out


@pytest.mark.slow
@piloted
async def test_goal_gates_heartbeat_templates_and_skills(world):
    template = "---\r\ndescription: Fix an issue\r\n---\r\nFix $1 in $2. All: $ARGUMENTS"
    world.write(".hames/prompts/Fix.MD", template.encode("utf-16"))
    world.write(".hames/skills/tidy/SKILL.md", "---\ndescription: Tidy up\n---\nSort imports.")
    (world.user / "private").write_text("private words")
    (world.project / ".hames/prompts/leak.md").symlink_to(world.user / "private")
    script = ["Fixed.", "Tidied.", cell("await goal.complete()"), "Reached."]
    with Server(script, side=lambda seen: '{"edits": []}') as server:
        async with chat(world, server, size=(100, 50)) as user:
            user.press(*"/fi")
            await user.see("Fix an issue")
            await user.say('x "a b" c', "Fixed.")
            assert server.requests[0].last.endswith('Fix a b in c. All: "a b" c')
            await user.say("/tidy now", "Tidied.")
            assert "Sort imports." in server.requests[1].last
            await user.say("/leak", "There is no /leak")

            await user.say("/autonomous gate test -d .", "is on. Gates: test -d .")
            await user.see("· autonomous")
            await user.say("/goal Ship it", "Goal complete", "Gate `test -d .` passed", "Reached.")
            await user.say("/autonomous off", "is off")
            await user.miss("· autonomous")
            await user.say("/heartbeat soon", "Give an interval")
            await user.say("/heartbeat 1h Rest", "Heartbeat (every 1h)")
            await user.say("/heartbeat 10m Check the build", "(every 10m)", "It replaces: Rest")
            user.enter("/heartbeat")
            await user.see("by the user")
            user.press("d")
            await user.see("Deleted: Check the build")
            user.enter("/refine the imports")
            await user.until(lambda: any(seen.purpose == "refine" for seen in server.requests))


@pytest.mark.slow
@pytest.mark.parametrize("host", ["none", "live", "shut down"])
@piloted
async def test_harness_review(world, host):
    store = Harness(Home.find(world.env), world.project, env=world.env)

    def propose(title, **fields):
        entry = Entry("memory", title, f"All about {title}.", scope="project")
        store.propose([Edit(after=entry, **fields)], "refiner")

    propose("figs", quarantine="It looked odd.")
    propose("pears")
    propose("cheats", quarantine="It changed a test.")
    propose("plums", evidence=(Evidence("abc", 7, "plums were ripe"),))
    with Server() as server:
        async with chat(world, server) as user:
            if host != "none":
                await user.say("!true", "✓ ! true")
            if host == "shut down":
                await asyncio.to_thread(world.hames, "shutdown")
                await user.see("host was shut down")
            user.enter("/harness")
            await user.see("+All about plums.", "plums were ripe", "abc:7")
            user.press("a")
            await user.see("Approved: create memory 'plums'", "+All about cheats.")
            user.press("a")
            await user.see("It changed a test.", "lift the quarantine")
            user.press("escape")
            await user.see("a approve")
            assert [entry.title for entry in store.list()] == ["plums"]
            user.press("r")
            await user.see("Why?")
            await user.say("cheating", "Rejected: create memory 'cheats'", "a approve")
            user.press(*"/plums", "enter", "u")
            await user.see("Rolled back", "a approve", "/ plums", "❯ · rolled back")
            user.press("escape", *"/figs", "enter", "a")
            await user.see("lift the quarantine")
            user.press("y")
            await user.see("Approved: create memory 'figs'")
    assert [entry.title for entry in store.list()] == ["figs"]
    assert [change.entry.title for change in store.pending()] == ["pears"]
    assert len(world.journals()) == (host != "none")


@pytest.mark.slow
@piloted
async def test_agents_view_orders_searches_and_acts_on_any_node(world):
    failed = [*exchange(0)[:2], e.Ended("blocked", "Which database?")]
    write_journal(world, "aaa111", failed, name="stuck")
    write_journal(world, "bbb222", exchange(5), name="finished")
    spawn = "for n in ('scout', 'miner'): await rlm(f'Be the {n}.', name=n)"
    dig = "import time\n# Dig\ntime.sleep(100)"

    def script(seen):
        if "Be the " in seen.text and "Lead." not in seen.text:
            if "Report" in seen.last:
                return "Reported."
            return cell(dig) if "miner" in seen.text else "Scouted."
        return cell(spawn) if seen.last.endswith("Lead.") else "Waiting."

    with Server(script) as server:
        async with chat(world, server, size=(100, 36), answer_delay=0.1) as user:
            user.enter("Lead.")
            await user.see("● miner  # Dig   ", "1 agent", "Waiting for agents")
            root = user.session
            user.press("ctrl+t")
            screen = await user.see("1 needs you", "├ ✓ scout", "└ ● miner", "Which database?")
            assert screen.index("stuck") < screen.index("Lead.") < screen.index("finished")

            user.press(*"/finished", "enter")
            assert "stuck" not in await user.see("▌ Question 5.", "Answer 5 is ready")
            user.press("n")
            await user.see("Rename finished")
            user.enter(" [b]work")
            await user.see("✓ finished [b]work")

            user.press("escape", *"/scout", "enter", "r")
            await user.see("Reply to scout")
            user.enter("Report.")
            await user.see("Reported.")
            user.press("escape", *"/miner", "enter", "s")
            await user.see("Stop miner")
            user.press("y")
            await user.see("■ miner", "interrupted")
            user.press("escape", *"/scout", "enter", "enter")
            await user.see("↳ scout", "Be the scout.", "Reported.")
            assert user.session != root
            await user.say("/goal Dig", "Only the root agent has a goal")
            user.press("ctrl+t")
            await user.see("r reply")
            user.press("ctrl+t")
            await user.see("↳ scout")


@piloted
async def test_a_failed_sessions_row_begins_with_what_went_wrong(world):
    with Server([fail(401, "The key has expired.")]) as server:
        world.run(server)
        async with chat(world, server, agents=True) as user:
            await user.see("error       refused access")


@piloted
async def test_a_name_that_another_session_has_is_refused(world):
    write_journal(world, "aaa111", exchange(0), name="early")
    with Server(["Answer 1"]) as server:
        late = world.run(server, "--name", "late").result["session"]
        async with chat(world, server, size=(100, 30)) as user:
            await user.say("/name early", "aaa111 is named 'early' already")
            await user.say("/resume late", "Answer 1")
            await user.say("/name early", "aaa111 is named 'early' already")
            await user.say("/name late", "now named late")
            user.press("ctrl+t")
            await user.see("2 sessions")
            user.press(*"/early", "enter", "escape", "n", "ctrl+u", *"late", "enter")
            screen = await user.see(f"{late} is named 'late' already", "❯ ✓ early")
            assert "✓ late" in screen


@pytest.mark.slow
@piloted
async def test_commands_bring_back_a_host_that_was_shut_down_but_not_its_work(world):
    with Server(["Apples.", stall("Half")]) as server:
        async with chat(world, server, size=(100, 30)) as user:
            await user.say("One.", "Apples.")
            user.enter("Two.")
            await user.until(lambda: len(server.requests) == 2)
            await asyncio.to_thread(world.hames, "shutdown")
            await user.see("host was shut down")
            user.enter("/usage")
            user.enter("/name again")
            await user.see("Own cost", "now named again")
            assert "unfinished" in world.hames("list").out

            await asyncio.to_thread(world.hames, "shutdown")
            assert world.hames("delete", "again", "--yes").code == 0
            user.enter("Three.")
            await user.see("has been deleted", "❯ Three.")
    assert len(server.requests) == 2 and list((world.home / "sessions").iterdir()) == []


@pytest.mark.slow
@piloted
async def test_a_preview_shows_text_as_it_streams_and_a_narrow_row_its_name_and_state(world):
    with Server([stall("Half of a reply" + " and more" * 9)]) as server:
        world.hames("--detach", "--name", "writer", *world.flags(server), "Write.")
        async with chat(world, server, size=(30, 24), agents=True) as user:
            await user.see("● writer    working", "Half of a reply")


@piloted
async def test_the_cursor_stays_on_what_a_search_found(world):
    write_journal(world, "aaa111", exchange(0), name="top")
    for number in range(9):
        write_journal(world, f"bbb{number}", exchange(1), root="aaa111", name=f"kid{number}")
    with Server() as server:
        async with chat(world, server, size=(100, 40), agents=True) as user:
            await user.see("top")
            user.press(*"/kid3", "enter", "escape")
            await user.see("❯ ├ ✓ kid3", "kid8", "kid0")


@piloted
async def test_an_export_does_not_take_the_place_of_a_folder_that_has_gone(world):
    with Server(["Hello."]) as server:
        async with chat(world, server) as user:
            await user.say("Hi.", "Hello.")
            world.project.rename(world.folder / "moved")
            await user.say("/export", "There is no folder")
    assert not world.project.exists()


@piloted
async def test_an_export_from_the_chat_is_that_of_the_command(world):
    write_journal(world, "aaa111", [*exchange(0), *exchange(1), e.Branched(7), *exchange(2)])
    write_journal(world, "bbb222", exchange(3), root="aaa111", name="kept")
    write_journal(world, "ccc333", [*exchange(4), e.Removed()], root="aaa111", name="dropped")
    with Server() as server:
        async with chat(world, server, resume="aaa111") as user:
            await user.say("/export out.html", "Wrote out.html")
            wanted = world.hames("export", "aaa111", "-o", "-").out
    assert (world.project / "out.html").read_text() == wanted
    assert "dropped" in wanted and "Question 2." in wanted and "Question 1." not in wanted


@piloted
async def test_skills_that_cannot_be_read_cost_no_other_command(world):
    (world.home / "harness").mkdir(parents=True)
    (world.home / "harness/user.ledger").write_text('{"type":"ledger","version":9,"project":""}\n')
    with Server() as server:
        async with chat(world, server, size=(200, 30)) as user:
            user.enter("/help")
            await user.see("Keys and commands")
            user.press("escape")
            await user.miss("Keys and commands")
            await user.say("/rename mine", "now named mine")
            assert user.screen.count("user.ledger") == 1


@pytest.mark.parametrize("args", [(), ("--json",)])
def test_agents_without_a_terminal_prints_the_tree(world, args):
    write_journal(world, "aaa111", exchange(0), name="top")
    write_journal(world, "bbb222", exchange(1), root="aaa111", name="below")
    ran = world.hames("agents", *args, input="not a prompt")
    assert ran.code == 0 and "top" in ran.out and "below" in ran.out


@pytest.mark.slow
@piloted
async def test_an_extensions_command_may_have_capitals(world):
    file = world.write("../e.py", "def setup(h): h.command(lambda s, text: 'All there.', 'aStub')")
    with Server() as server:
        async with chat(world, server, extensions=[str(file)]) as user:
            await user.say("/aStub now", "All there.")
