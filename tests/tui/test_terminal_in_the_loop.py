"""Asking, allowing, seeing and planning, with the real command in a real terminal."""

import json
import shutil
import time

import psutil
import pytest
from support.server import Server, cell
from support.terminal import Terminal
from support.world import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")]

WAIT = "while not os.path.exists('go'): await asyncio.sleep(0.02)\n"


def read(term, *texts):
    """See a dialog, for as long as a person needs before their keys count."""
    screens = [term.see(text) for text in texts]
    time.sleep(1)
    return screens[-1]


def has_rung(term):
    return term.tmux("display", "-p", "#{window_bell_flag}").strip() == "1"


def test_a_question_spares_the_draft_outlasts_a_crash_and_rings_in_another_chat(world):
    first = cell(WAIT + "print(await ask('Which database?', options=['sqlite', 'postgres']))")
    with Server([first, cell("await ask('Which port?')"), "All set."]) as server:
        flags = world.flags(server)
        with (
            Terminal(world, *flags) as other,
            Terminal(world, *flags, "--name", "db", "Go.") as term,
        ):
            term.see("Running a cell")
            term.type("my draft")
            term.see("❯ my draft")
            assert not has_rung(term) and not has_rung(other)
            world.write("go", "")
            term.see("? The agent asks: Which database?")
            term.type(" 2")
            term.see("❯ my draft 2")
            other.see("? db asks: Which database?")
            until(lambda: has_rung(term) and has_rung(other))
            term.press("C-y")
            term.see("2. postgres")
            term.enter("2")
            term.see("Which database? → postgres")
            assert "❯ my draft 2" in term.see("asks: Which port?")
            assert server.requests[1].last.startswith("postgres")
        (session,) = (path.stem for path in world.journals())
        card = json.loads((world.home / f"run/{session}.card").read_text())
        psutil.Process(card["pid"]).kill()
        with Terminal(world, "attach", session) as term:
            read(term, "─ The agent asks", "Which port?")
            term.enter("5433")
            term.see("All set.")
    assert "5433" in server.requests[2].last and server.refusals == []


def test_the_user_allows_a_folder_and_a_command_and_runs_their_own_outside(world):
    world.commit()
    other, mine = world.user / "other", world.user / "mine"
    writes = f"await permit(write={str(other)!r}, reason='the fix is there')\n"
    writes += f"Path({str(other)!r}, 'fix').touch()\n"
    writes += "Path('.git/hooks/pre-push').write_text('echo hooked')"
    pushes = "print(await bash('echo pushed', outside=True, reason='to publish'))"
    with (
        Server([cell(writes), cell(pushes), "Published.", "Noted."]) as server,
        Terminal(world, *world.flags(server), "Go.", size=(120, 40)) as term,
    ):
        read(term, "2. Allow for this session", f"│ {other}", "Its reason: the fix is there")
        term.enter("2")
        screen = read(term, "asks to run a command outside the sandbox ─").rpartition("this first")[
            2
        ]
        assert screen.index("echo hooked") < screen.index("│ echo pushed")
        term.press("Down", "Enter")
        term.see("Published.")
        assert (other / "fix").exists() and "pushed" in server.requests[2].last
        term.enter("/allow")
        term.see(f"1. write {other} (for this session)")

        term.enter(f"!!touch {mine}")
        read(term, "The sandbox refused your command")
        assert not mine.exists()
        term.enter("1")
        term.see("outside the sandbox, not for the model")
        until(mine.exists)
        term.enter(f"!^echo $((6 * 7)) | tee {mine}")
        term.see("└ 42")
        term.see("esc cancels", gone=True)
        term.enter("Next.")
        term.see("Noted.")
    assert mine.read_text() == "42\n"
    assert "| tee" in server.requests[3].text and f"touch {mine}" not in server.requests[3].text


def test_a_turn_shows_its_commands_its_files_their_diff_and_its_jobs(world):
    world.write("a.py", "x = 1\n")
    world.write(".gitignore", "go\n")
    world.commit()
    world.git("switch", "-qc", "topic")
    fails = "r = await bash('echo $((6 * 7)); until [ -e go ]; do sleep 0.05; done; exit 1')"
    changes = "await bash('sed -i s/1/2/ a.py; echo new > b.txt')\n"
    changes += "job = bash('echo $((7 * 9)); sleep 100', background=True)"
    with (
        Server([cell(fails), cell(changes), "Waiting.", "Changed."]) as server,
        Terminal(world, *world.flags(server), "Go.") as term,
    ):
        term.see("└ 42")
        term.see("on topic")
        world.write("go", "")
        (row,) = (row for row in term.see("Waiting.").split("\n") if "$ echo $((6" in row)
        assert row.startswith(" ✗") and "exit 1" in row
        term.enter("/jobs")
        read(term, "● running", "\n 63")
        term.press("s", "y")
        term.see("Stopped echo")
        term.press("Escape")
        screen = term.see("Turn 1 changed 2 files")
        assert "edited  a.py" in screen and "added   b.txt" in screen
        term.enter("/diff")
        assert "-x = 1" in term.see("1 +x = 2")
        term.press("Enter")
        term.see("a.py · edited")
        term.press("Enter", "n")
        term.see("1 +new")
    assert (world.project / "a.py").read_text() == "x = 2\n"


def test_a_plan_is_revised_rejected_edited_and_carried_out_with_its_tasks(world):
    editor = world.user / "edit.sh"
    editor.write_text('echo "3. Mind the docs" >> "$1"')
    work = "await todo(['Write it', 'Test it'])\nawait write('made', 'x')\n" + WAIT
    script = [
        cell("Path('made').touch()"),
        "1. Rewrite all",
        "1. Rewrite half",
        "1. Write it\n2. Test it",
        cell(work + "await todo(done=1)\nawait todo(done=2)"),
        "Carried out.",
    ]
    with (
        Server(script) as server,
        Terminal(world, *world.flags(server), "--plan", env={"EDITOR": f"sh {editor}"}) as term,
    ):
        term.see("planning")
        term.enter("Port it.")
        read(term, "Accept this plan?", "1. Rewrite all")
        term.enter("Less, please.")
        read(term, "1. Rewrite half", "Accept this plan?")
        assert "Less, please." in server.requests[2].last
        term.enter("3")
        term.see("You rejected the plan.")
        term.enter("/plan Try again.")
        read(term, "2. Test it", "Accept this plan?")
        term.enter("2")
        read(term, "Your version of the plan", "3. Mind the docs")
        assert not (world.project / "made").exists()
        term.enter("1")
        term.see("▸ Write it")
        assert "☐ Test it" in term.see("planning", gone=True)
        world.write("go", "")
        assert "All tasks are done." in term.see("Carried out.")
    assert "Mind the docs" in server.requests[4].last and (world.project / "made").exists()
