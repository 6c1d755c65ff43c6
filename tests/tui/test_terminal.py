"""The real command in a real terminal."""

import json
import re
import shutil

import psutil
import pytest
from support.server import Server, cell, drip, stall
from support.terminal import Terminal
from support.world import is_running, until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")]

WAIT = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"


def test_type_stream_interrupt_close_the_terminal_and_attach_again(world):
    script = [stall("Half of a reply" + " and more" * 9), cell(WAIT), "Done while you were away."]
    with Server(script) as server:
        with Terminal(world, *world.flags(server)) as term:
            term.type("Typed before it was up. 한글")
            term.see("❯ Typed before it was up. 한글")
            term.press("Enter")
            term.see("Half of a reply")
            term.press("Escape")
            screen = term.see("Interrupted by the user.")
            assert "Half of a reply" in screen and "was cut off" in screen
            term.enter("Now wait.")
            term.see("Running a cell")
            (ui,) = psutil.Process(int(term.tmux("display", "-p", "#{pane_pid}"))).children()
        until(lambda: not is_running(ui.pid))
        (session,) = (path.stem for path in world.journals())

        with Terminal(world, "attach", session) as term:
            term.see("Running a cell")
            term.press("C-d")
            screen = term.see("ended with 0")
            assert "keeps working" in screen and f"hames attach {session}" in screen
        world.write("go", "")
        until(lambda: len(server.requests) == 3)
        with Terminal(world, "agents") as term:
            term.see("Done while you were away.")
            term.press("Enter")
            assert "▌ Now wait." in term.see("context")
            term.press("C-c", "C-c")
            term.see("ended with 0")
        with Terminal(world, "agents") as term:
            term.see("Done while you were away.")
            assert world.desks()
        until(lambda: not world.desks())
    assert server.refusals == []


def test_2000_lines_stream_into_24_rows_while_the_user_types_and_scrolls(world):
    reply = "".join(f"row {number:04}\n" for number in range(2000))
    raw, typed = world.folder / "raw", "the quick brown fox 다람쥐 jumps over the lazy dog"
    with (
        Server([drip(reply, 0.003)]) as server,
        Terminal(world, *world.flags(server), "Count.") as term,
    ):
        until(lambda: re.search(r"row (0[1-9]|1)", term.screen()))
        term.press("PageUp")
        pinned = term.see("more below").split("\n")[:18]
        assert all("row " in row for row in pinned)
        term.tmux("pipe-pane", f"cat > {raw}")
        for word in typed.split():
            term.type(f"{word}xx")
            term.press("BSpace", "BSpace", "Space")
            assert term.screen().split("\n")[:18] == pinned
        assert server.active == 1, "the stream must outlast the typing"
        screen = term.see("esc interrupts", gone=True, timeout=100)
        assert f"❯ {typed}\n" in screen
        assert screen.split("\n")[:18] == pinned
        term.tmux("pipe-pane")
        written = raw.read_bytes()
        assert b"lazy" in written and b"\x1b[2J" not in written
        # Only the prompt and the lines around it were painted, but for when their number changed.
        assert written.count(pinned[0].strip().encode()) <= 2
        term.press("C-End")
        term.see("row 1999")


def test_escape_sequences_from_a_model_a_cell_or_a_paste_command_nothing(world):
    attack = "\x1b]2;owned\x07\x1b]52;c;b3duZWQ=\x07\x1b[?1049l\x1b[2J"
    with (
        Server([cell(f"print('x' + {attack!r})  # {attack}"), f"{attack} End."]) as server,
        Terminal(world, *world.flags(server), size=(120, 30), env={"NO_COLOR": "1"}) as term,
    ):
        term.see("attach a file")
        term.paste("one\ntwo \x07")
        term.see("two \\x07")
        term.press("Enter", "C-o")
        screen = term.see("End.")
        assert "\\x1b]2;owned\\x07" in screen and "▌ one" in screen
        until(lambda: "hames · one two" in term.tmux("display", "-p", "#{pane_title}"))
        assert term.tmux("display", "-p", "#{alternate_on}").strip() == "1"
        assert term.tmux("list-buffers") == ""
        codes = ";".join(re.findall(r"\x1b\[([\d;]*)m", term.screen("-e"))).split(";")
        assert "1" in codes and set(codes) <= {"", "0", "1", "2", "3", "7", "39", "49"}
        term.enter("/copy")
        assert until(lambda: term.tmux("list-buffers")) and "End." in term.tmux("show-buffer")


def test_esc_counts_when_the_next_key_follows_quickly(world):
    script = [stall("Half of a reply" + " and more" * 9)]
    with Server(script) as server, Terminal(world, *world.flags(server), "Write.") as term:
        term.see("Half of a reply")
        term.press("Escape", ";", "run-shell", "sleep 0.07", ";", "send-keys", "-l", "no wait")
        term.see("Interrupted by the user.")
        term.see("❯ no wait")
        term.press("M-b", "X", "Left", "Y")
        term.see("❯ no YXwait")


def test_the_users_editor_writes_the_prompt(world):
    script = world.write("edit.sh", 'grep -q fail "$1" && exit 3; printf " and more\\r\\n" >> "$1"')
    with (
        Server() as server,
        Terminal(world, *world.flags(server), env={"EDITOR": f"sh {script}"}) as term,
    ):
        term.type("A draft")
        term.see("❯ A draft")
        term.press("C-g")
        term.see("❯ A draft and more")
        term.type(" fail")
        term.press("C-g")
        assert "❯ A draft and more fail" in term.see("status 3")


def test_the_chat_rides_out_the_death_of_its_host(world):
    with (
        Server([stall("Cut off " * 9), "Whole."]) as server,
        Terminal(world, *world.flags(server), "Go.") as term,
    ):
        term.see("Cut off")
        (card,) = world.home.glob(f"run/{world.journals()[0].stem}.card")
        psutil.Process(json.loads(card.read_text())["pid"]).kill()
        assert "Cut off" not in term.see("Whole.")
        term.see("esc interrupts", gone=True)
        world.hames("shutdown")
        term.see("was shut down")
        server.script.append("Up again.")
        term.enter("More.")
        term.see("Up again.")


def test_a_kill_gives_the_terminal_back(world):
    with Server() as server, Terminal(world, *world.flags(server)) as term:
        term.see("attach a file")
        term.type("?")
        term.see("Keys and commands")
        (ui,) = psutil.Process(int(term.tmux("display", "-p", "#{pane_pid}"))).children()
        ui.terminate()
        term.see("ended with 143")
        assert term.tmux("display", "-p", "#{alternate_on}#{mouse_any_flag}").strip() == "00"


def test_a_wrong_command_line_is_refused_on_the_terminal(world):
    with Terminal(world, "-m", "nobody/m", "Go.") as term:
        assert "Unknown provider 'nobody'" in term.see("ended with 2")
    assert world.journals() == []


def test_quitting_right_after_enter_still_sends_the_message(world):
    with Server(["Got it."]) as server, Terminal(world, *world.flags(server)) as term:
        term.see("attach a file")
        term.press("Hurry.", "Enter", "C-d")
        assert "hames attach" in term.see("ended with 0")
        until(lambda: server.requests)
    assert server.requests[0].last.endswith("Hurry.")


def test_the_screen_is_drawn_again_after_a_suspension(world):
    with Server(["An answer."]) as server, Terminal(world, *world.flags(server), "Go.") as term:
        term.see("An answer.")
        term.see("esc interrupts", gone=True)
        (ui,) = psutil.Process(int(term.tmux("display", "-p", "#{pane_pid}"))).children()
        term.press("C-z")
        until(lambda: ui.status() == psutil.STATUS_STOPPED)
        term.see("An answer.", gone=True)
        ui.resume()
        term.see("An answer.", timeout=10)


def test_the_prompt_is_edited_where_no_cell_can_write(world):
    script = world.write("edit.sh", 'echo "$1" > edited; printf Edited > "$1"')
    with (
        Server() as server,
        Terminal(world, *world.flags(server), env={"EDITOR": f"sh {script}"}) as term,
    ):
        term.see("attach a file")
        term.press("C-g")
        term.see("❯ Edited")
    assert (world.project / "edited").read_text().startswith(f"{world.home}/cache/")


def test_the_status_says_when_the_tests_are_run_again_for_evidence(world):
    world.write("tests/test_it.sh", "sleep 2; test -e fixed\n")
    flags = ["--gate", "sh tests/test_it.sh", "--protect", "tests/**"]
    with (
        Server([cell("!touch fixed tests/test_new.sh"), "done"]) as server,
        Terminal(world, *world.flags(server), *flags, "Go.") as term,
    ):
        term.see("Checking that the tests ran", timeout=20)
