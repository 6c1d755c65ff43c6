"""Cells that hang, crash or leave processes behind."""

import signal
import time

import pytest
from support.server import Server, cell, say
from support.world import cells_then_done, is_running, until

APPEND = "while true; do echo x >> grows; sleep 0.02; done"


def test_control_returns_from_a_hung_cell_and_variables_survive(world):
    world.commit()
    told = world.cells(
        "kept = 'yes'",
        "while True: pass",
        "await asyncio.Event().wait()",
        "import time; time.sleep(1000)",
        "re.match('(a+)+$', 'a' * 60 + 'b')",
        "input('name? ')",
        "await bash('git commit --allow-empty')",
        "await bash('cat')",
        "kept",
        args=["--cell-timeout", "1"],
    )
    for text in told[1:5]:
        assert "timed out at its limit of 1 s" in text
        assert "Variables are kept" in text
    assert "Nobody can type into a cell" in told[5]
    assert "git commit -m" in told[6]
    assert told[7] == "[exit code 0]"
    assert told[8] == "'yes'"


def test_a_cell_that_ignores_the_interrupt_loses_its_kernel(world):
    told = world.cells(
        "kept = 1",
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass",
        "kept",
        args=["--cell-timeout", "1", "--set", "interrupt_grace=0.6"],
    )
    assert "ignored the interrupt" in told[1]
    assert "Restored: kept" in told[1]
    assert told[2] == "1"


@pytest.mark.slow
def test_waiting_for_the_host_does_not_count_against_the_limit(world):
    with Server(
        [cell("await llm('slow')"), "done"], side=lambda _: say("late", delay=2.5)
    ) as server:
        assert world.run(server, "--cell-timeout", "1").outputs == ["'late'"]


def test_a_timeout_ends_what_the_cell_started(world):
    told = world.cells(
        f"import subprocess; subprocess.run('({APPEND}) & wait', shell=True)",
        "a = os.path.getsize('grows'); await asyncio.sleep(0.3); a == os.path.getsize('grows') > 0",
        args=["--cell-timeout", "1"],
    )
    assert told[1] == "True"


PRINTS_FIRST = f"echo $((6 * 700)); ({APPEND}) & wait"


@pytest.mark.parametrize("code", [f"await bash('{PRINTS_FIRST}')", f"%%bash\n{PRINTS_FIRST}"])
@pytest.mark.unforked
def test_ctrl_c_stops_cleanly_and_the_session_resumes(world, code):
    grows = world.project / "grows"
    with Server([cell("kept = 41"), cell(code), cell("kept + 1"), "done"]) as server:
        host = world.start("--mode", "json", *world.flags(server), "-p", "go")
        until(grows.exists)
        host.send_signal(signal.SIGINT)
        ran = world.finish(host)
        size = grows.stat().st_size
        assert (ran.code, ran.result["status"]) == (130, "interrupted")
        assert "interrupted" in ran.outputs[1] and ran.outputs[1].count("4200") == 1
        again = world.run(server, "-c", prompt="go on")
    assert again.outputs == ["42"]
    assert grows.stat().st_size == size


def test_a_crash_is_reported_and_the_cell_is_not_run_again(world):
    told = world.cells(
        "kept = [1]; gone = (i for i in [])",
        "open('log', 'a').write('once\\n'); print('last words'); os._exit(1)",
        "kept",
        "import ctypes; ctypes.string_at(0)",
    )
    assert "last words" in told[1]
    assert "exited with code 1" in told[1]
    assert "Restored: kept." in told[1]
    assert "Not restored: gone (cannot pickle 'generator' object)" in told[1]
    assert told[2] == "[1]"
    assert "Segmentation fault" in told[3]
    assert (world.project / "log").read_text() == "once\n"


def test_a_long_command_becomes_a_job_whose_end_wakes_the_agent(world):
    wait = "until [ -e go ]; do sleep 0.05; done; echo finished"

    def script(seen):
        if seen.turn == 1:
            world.write("go", "")
        return cell(f"r = await bash({wait!r})") if seen.turn == 0 else f"turn {seen.turn}"

    with Server(script) as server:
        ran = world.run(server, "--cell-timeout", "1")
    assert "goes on in the background as jobs[1]" in ran.outputs[0]
    assert "ended with exit code 0" in server.requests[-1].last
    assert "finished" in server.requests[-1].last
    assert ran.result["text"] == "turn 2"


def test_a_job_that_is_awaited_killed_or_a_service_wakes_nobody(world):
    codes = [
        "j = bash('sleep 0.2; echo a', background=True); (await j).output",
        "k = bash('sleep 100', background=True); k.kill().exit_code",
        "s = bash('sleep 100', background=True, wake=False); s.pid",
        "await bash('echo part; sleep 100', timeout=0.5)",
    ]
    with Server([*map(cell, codes), "done"]) as server:
        ran = world.run(server)
    assert ran.outputs[:2] == ["a", "-9"]
    assert ran.outputs[3] == "part\n\n[killed after timeout=0.5 s]\n[exit code 124]"
    assert len(server.requests) == 5
    assert "ended with exit code" not in server.requests[-1].text
    assert not is_running(int(ran.outputs[2]))


@pytest.mark.setting("job_reminder")
def test_a_job_that_never_ends_is_brought_up(world):
    script = [cell("bash('sleep 100', background=True)"), "waiting", cell("jobs[1].kill()"), "done"]
    with Server(script) as server:
        assert world.run(server, "--set", "job_reminder=0.3").result["text"] == "done"
    assert "Still running: jobs[1] `sleep 100`" in server.requests[2].last


@pytest.mark.parametrize("ending", ["finish", "kill"])
def test_no_process_outlives_the_host(world, ending):
    code = (
        "await bash('setsid env -i sleep 500 >/dev/null 2>&1 & echo $! > daemon')\n"
        "j = bash('sleep 500', background=True, wake=False)\n"
        "pids = f'{os.getpid()} {os.getppid()} {j.pid} ' + open('daemon').read()\n"
        "Path('pids').write_text(pids)\n"
    )
    with Server([cell(code + "await asyncio.sleep(500)" * (ending == "kill")), "done"]) as server:
        host = world.start(*world.flags(server), "-p", "go")
        path = world.project / "pids"
        pids = until(lambda: path.exists() and list(map(int, path.read_text().split())))
        if ending == "kill":
            host.kill()
        world.finish(host)
    until(lambda: not any(map(is_running, pids)), timeout=10)


def test_a_killed_fork_server_is_replaced(world):
    told = world.cells(
        "kept = 3",
        "os.kill(os.getppid(), 9); await asyncio.sleep(30)",
        "kept",
        args=["--sandbox", "off"],
    )
    assert "The kernel died" in told[1]
    assert told[2] == "3"


@pytest.mark.setting("kernel_memory")
@pytest.mark.slow
def test_the_memory_cap_holds(world):
    code = "x = bytearray(900 * 10**6); del x"
    assert "kernel_memory" in world.cells(code, args=["--set", "kernel_memory=500MB"])[0]
    assert world.cells(code) == ["(no output)"]


@pytest.mark.unforked
def test_two_first_runs_at_once_both_finish(world):
    with Server(lambda seen: "done" if seen.turn else cell("1 + 1")) as server:
        hosts = [world.start(*world.flags(server), "-p", "go") for _ in range(2)]
        assert [world.finish(host).out for host in hosts] == ["done\n", "done\n"]


@pytest.mark.setting("max_time")
def test_max_time_ends_a_running_cell(world):
    with Server([cell("import time; time.sleep(90)")]) as server:
        began = time.monotonic()
        ran = world.run(server, "--max-time", "2s")
    assert (ran.code, ran.result["status"]) == (3, "limit")
    assert "--max-time" in ran.result["text"]
    assert time.monotonic() - began < 80


def test_a_job_that_only_a_leftover_task_awaits_still_wakes_the_agent(world):
    code = (
        "j = bash('sleep 1; echo OUT$((1 + 1))', background=True)\n"
        "_ = await asyncio.wait([asyncio.ensure_future(j)], timeout=0.05)"
    )
    with Server(cells_then_done([code])) as server:
        world.run(server)
    assert "OUT2" in server.requests[-1].last


def test_habits_from_scripts_work_or_are_explained(world):
    told = world.cells(
        "exit()",
        "import argparse; argparse.ArgumentParser().parse_args()",
        "asyncio.run(bash('echo a')).output",
        "pid = os.fork()\nif pid: print(os.waitpid(pid, 0)[1])",
        "os.mkdir('x'); os.chdir('x'); os.rmdir('../x'); await bash('pwd')",
    )
    assert "end your turn" in told[0]
    assert told[1:4] == ["Namespace()", "a", "0"]
    assert "The current folder was deleted" in told[4]


def test_a_kernel_outlives_a_cell_that_uses_up_its_descriptors(world):
    fill = "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))\nfiles = []\n"
    told = world.cells(fill + "while True: files.append(open(os.devnull))", "del files\n'alive'")
    assert "Too many open files" in told[0] and "died" not in told[0]
    assert told[1] == "'alive'"
