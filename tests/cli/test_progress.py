"""What a headless run tells the user while it works."""

import signal

import pytest
from support.server import Server, cell
from support.terminal import Terminal
from support.world import until


def test_the_lines_are_whole_and_in_order_and_name_a_kernels_end(world):
    with Server([cell("1 + 1"), cell("os.kill(os.getpid(), 9)"), "Done."]) as server:
        lines = world.hames(*world.flags(server), "-p", "Go.").err.splitlines()
    assert [line.split()[0] for line in lines] == ["›", "ok", "›", "died", "hames:"]
    assert lines[3].endswith("[The kernel died: it was killed, perhaps for lack of memory.]")


@pytest.mark.slow
def test_the_status_line_names_a_running_gate(world):
    with Server(["Done."]) as server:
        flags = [*world.flags(server), "--gate", "sleep 60", "-p", "Go."]
        with Terminal(world, *flags) as terminal:
            terminal.see("running the gate sleep 60")


def test_the_summary_names_a_gate_that_was_interrupted(world):
    with Server(["Done."]) as server:
        run = world.start(*world.flags(server), "--gate", "touch begun; sleep 60", "-p", "Go.")
        until((world.project / "begun").exists)
        run.send_signal(signal.SIGINT)
        run.wait(world.patience)
    assert "Gates: not run since its last request" in world.hames("attach", "--summary").out
