"""Sessions in the background, through the command line."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest
from support.hosts import Hosts, blocked_on, by_turn
from support.journals import exchange, write_journal
from support.server import Server, cell, stall
from support.world import HAMES, World, is_running, until

from hames.agent import Opening
from hames.config import Home
from hames.host import connect
from hames.journal import catalog

QUICK = ("--set", "host_linger=0.1")


@pytest.mark.slow
def test_a_detached_session_is_listed_messaged_renamed_and_leaves_nothing_running(world, hosts):
    script = [blocked_on("go", "kept = 41"), "first", cell("kept + 1, context"), "second"]
    with Server(script) as server:
        root = hosts.detach(server, *QUICK)
        until((world.project / "started").exists)
        (row,) = hosts.json("list")
        assert (row["id"], row["state"], row["status"]) == (root, "running", "working")

        watcher = world.start("attach", root[:6], "--json", "--from", "0")
        assert json.loads(watcher.stdout.readline())["type"] == "session"
        world.write("go", "")
        assert json.loads(watcher.stdout.read().splitlines()[-1])["text"] == "first"
        until(lambda: not hosts.processes())
        assert list((world.home / "run").iterdir()) == []

        assert world.hames("rename", root, "my", "job").code == 0
        assert not hosts.processes()
        assert "my job  inactive  done" in world.hames("list").out
        world.write("notes.txt", "attached")
        sent = world.hames("send", "my job", "--wait", "Go on", "@notes.txt")
    assert (sent.code, sent.out) == (0, "second\n")
    assert "(42, 'attached')" in server.requests[-1].last


@pytest.mark.slow
def test_a_child_of_an_inactive_tree_can_be_messaged(world, hosts):
    def script(seen):
        if "Count sheep" not in seen.raw.decode().replace("rlm('Count sheep'", ""):
            return by_turn(cell("await (await rlm('Count sheep', name='kid')).result()"))(seen)
        return by_turn("one", "two")(seen)

    with Server(script) as server:
        assert world.run(server).code == 0
        assert world.hames("send", "kid", "--wait", "More").out == "two\n"
    lines = world.hames("list", "--tree").out.splitlines()
    assert lines[2].startswith("  ") and "kid" in lines[2]


def test_attaching_to_an_inactive_session_replays_from_a_cursor_and_loads_nothing(world, hosts):
    with Server([cell("6 * 7"), "It is \x1b[31m42."]) as server:
        root = world.run(server).result["session"]
    journal = world.journal(root)
    ran = world.hames("attach", root, "--json", "--from", f"{root}:4")
    assert [event["seq"] for event in ran.events[:-1]] == list(range(4, len(journal)))
    assert ran.result["status"] == "done"
    plain = world.hames("attach").out
    assert "> Do the task." in plain and "It is \\x1b[31m42." in plain
    assert world.journal(root) == journal
    assert world.hames("attach", root, "--from", "yesterday").code == 2


def test_an_error_in_opening_comes_back_as_it_would_in_the_foreground(world, hosts):
    detached = world.hames("--detach", "-m", "nowhere/m", "Do the task.")
    headless = world.hames("-p", "-m", "nowhere/m", "Do the task.")
    assert (detached.code, detached.err) == (2, headless.err)
    assert world.journals() == []
    until(lambda: not hosts.processes())


@pytest.mark.slow
@pytest.mark.unforked
def test_each_host_has_the_environment_of_its_own_launcher_and_imports_nothing_from_its_folder(
    world, hosts
):
    for name in ("json.py", "asyncio.py", "hames/__init__.py", "sitecustomize.py"):
        world.write(name, "raise SystemExit('imported from the working folder')")
    script = by_turn(cell("import os; print('mark:', os.environ.get('MARK'))"))
    with Server(script) as server:
        first = hosts.detach(server, env={"MARK": "a"})
        second = hosts.detach(server)
        outputs = [until(lambda r=root: hosts.events(r, "output")) for root in (first, second)]
    assert [output[0]["text"] for output in outputs] == ["mark: a", "mark: None"]


@pytest.mark.slow
def test_deleted_runtime_files_come_back(world, hosts):
    with Server([stall("thinking")]) as server:
        root = hosts.detach(server)
        until(lambda: server.active)
        pid, keeper = hosts.pid(root), hosts.pid("keeper")
        shutil.rmtree(world.home / "run")
        shutil.rmtree(world.home / "cache", ignore_errors=True)
        assert hosts.json("list")[0]["state"] == "running"
        (world.home / "sessions" / root / "lock").unlink()
        until((world.home / "sessions" / root / "lock").exists)
        until(lambda: (hosts.pid(root), hosts.pid("keeper")) == (pid, keeper))

        shutil.rmtree(world.home / "run")
        watcher = world.start("attach", root, "--json")
        assert json.loads(watcher.stdout.readline())["session"] == root
        until(lambda: hosts.pid("keeper"))
        shutil.rmtree(world.home / "run")
        assert hosts.json("shutdown")["ended"] == [root]
    assert not is_running(pid) and not hosts.processes()
    watcher.stdout.read()
    assert watcher.wait() == 130


def test_idle_hosts_go_while_one_is_stuck_and_every_live_process_is_listed(world, hosts):
    def script(seen):
        return by_turn(cell("1"), stall("hm") if b"Hang" in seen.raw else "done")(seen)

    with Server(script) as server:
        stuck = hosts.detach(server, *QUICK, prompt="Hang on.")
        idle = hosts.detach(server, *QUICK)
        until(lambda: hosts.row(idle).state == "inactive" and not hosts.pid(idle) and server.active)
        status = hosts.json("status")
        (host,) = status["hosts"]
        assert host["root"] == stuck and host["kernels"][stuck] in host["processes"]
        until(
            lambda: sorted(host["processes"] + status["keeper"]["processes"]) == hosts.processes()
        )
        assert str(host["pid"]) in world.hames("status").out


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_headless_run_leaves_nothing_and_is_not_revived(world, hosts, kill):
    with Server([blocked_on("never", "bash('sleep 300', background=True)")]) as server:
        run = world.start(*world.flags(server), "-p", "Do the task.", start_new_session=True)
        until((world.project / "started").exists)
        family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        assert len(family) >= 3 and not hosts.pid("keeper")
        kill(run.pid, signal.SIGKILL)
        until(lambda: not any(map(is_running, [run.pid, *family])))
        assert hosts.json("revive")["revived"] == []
        assert server.count == 1
    (row,) = hosts.json("list")
    assert (row["state"], row["status"]) == ("inactive", "unfinished")


@pytest.mark.slow
def test_a_headless_run_takes_messages_and_can_be_stopped(world, hosts):
    with Server([blocked_on("go"), stall("hm")]) as server:
        run = world.start(*world.flags(server), "--name", "fore", "-p", "Do the task.")
        until((world.project / "started").exists)
        for _ in range(2):
            assert world.hames("send", "fore", "--id", "7", "Mind the gap").code == 0
        assert hosts.json("shutdown")["ended"] == []
        world.write("go", "")
        until(lambda: server.count == 2)
        assert server.requests[1].raw.count(b"Mind the gap") == 1
        assert world.hames("stop", "fore").code == 0
        assert world.finish(run).code == 130


@pytest.mark.slow
def test_a_headless_resume_goes_through_the_live_host(world, hosts):
    with Server(by_turn("first", "second")) as server:
        root = hosts.detach(server, "--set", "host_linger=60")
        pid = hosts.pid(root)
        until(lambda: hosts.events(root, "ended"))
        ran = world.hames("-r", root, "--mode", "json", "--max-turns", "9", "-p", "More.")
    assert (ran.code, ran.result["text"], hosts.pid(root)) == (0, "second", pid)
    assert ran.of("configured")[0]["settings"]["max_turns"] == 9


@pytest.mark.slow
def test_commands_touch_only_their_own_home_however_long_its_path(hosts, tmp_path):
    (deep := tmp_path.resolve() / ("folder with a long name " * 6)).mkdir()
    other = Hosts(World(deep))
    with Server(lambda seen: stall("hm")) as server:
        try:
            root = other.detach(server)
            socket = other.home.data / "run" / f"{root}.sock"
            assert len(bytes(socket)) > 108 and socket.stat().st_mode & 0o077 == 0
            assert hosts.json("shutdown")["ended"] == []
            assert other.json("status")["hosts"][0]["answers"]
        finally:
            other.close()


@pytest.mark.slow
def test_management_commands_call_no_model_and_read_no_prompt(world, hosts):
    with Server(["done"]) as server:
        root = world.run(server).result["session"]
        (world.home / "config.toml").write_text(
            f'model = "openai-chat/m"\nbase_url = "{server.url}"\n'
        )
        commands = ["list", "status", "doctor", "search task", "schedule", "revive", "shutdown"]
        commands += [f"attach {root}", f"stop {root}", f"rename {root} x", f"delete {root}"]
        for command in [*commands, "send", "stop", "rename", "search", "schedule add"]:
            # Input that never ends: a command that read it would hang.
            process = world.start(*command.split(), stdin=subprocess.PIPE)
            process.stdin.write(b"Write a poem.\n")
            process.stdin.flush()
            assert process.wait(60) == (0 if command in commands else 2), process.stderr.read()
            process.stdin.close()
            process.stdin = None
        assert server.count == 1
    assert len(world.journals()) == 1


def test_doctor_names_what_it_finds_and_mends_leftovers(world, hosts):
    (world.home / "run").mkdir(parents=True, mode=0o755)
    (world.home / "run").chmod(0o755)
    (stale := world.home / "run" / "0123456789ab.card").write_text("{}")
    key = "sk-ant-0123456789abcdef"
    ran = world.hames("doctor", env={"ANTHROPIC_API_KEY": key})
    assert ran.code == 1 and "open to others" in ran.out and stale.exists()
    assert "anthropic (ANTHROPIC_API_KEY)" in ran.out and key not in ran.out
    assert "Writes stay in the workspace" in ran.out
    fixed = {each["check"] for each in hosts.json("doctor", "--fix") if each["state"] == "fixed"}
    assert fixed == {"Privacy", "Leftovers"} and not stale.exists()


def test_waiting_for_a_child_does_not_wait_for_its_parent(world, hosts):
    spawn = "await (await rlm('Count sheep', name='kid')).result()"

    def script(seen):
        if seen.session == server.requests[0].session:
            return by_turn(blocked_on("go", spawn))(seen)
        return by_turn("one", "two")(seen)

    with Server(script) as server:
        root = hosts.detach(server)
        until((world.project / "started").exists)
        assert world.hames("send", "kid", "--wait", "More").out == "two\n"
        assert hosts.events(root, "output") == []


def test_cursors_take_names_and_a_follower_ends_with_its_session(world):
    write_journal(world, "aaa1", exchange(0), name="job")
    write_journal(world, "bbb1", [])
    assert "not in the tree of aaa1" in world.hames("attach", "job", "--from", "bbb:0").err
    follower = world.start("attach", "job", "--follow", "--json", "--from", "job:7")
    assert json.loads(follower.stdout.readline())["seq"] == 7
    shutil.rmtree(world.home / "sessions" / "aaa1")
    ran = world.finish(follower)
    assert (ran.code, ran.err) == (1, "hames: Session aaa1 has been deleted.\n")


@pytest.mark.slow
def test_only_what_has_work_is_said_to_wait_or_to_be_taken_up(world, hosts):
    write_journal(world, "aaa1", exchange(0))
    write_journal(world, "bbb1", [])
    catalog.set_wake_record(hosts.home, "ccc1", catalog.WakeRecord("up"))  # its folder is gone
    assert hosts.json("revive", "aaa1") == {"revived": [], "failed": {}}
    assert "hames send bbb1" in world.hames("attach", "bbb1").err
    assert hosts.json("status")["waiting"] == hosts.json("shutdown")["waiting"] == []


@pytest.mark.slow
def test_a_name_that_is_taken_is_pointed_out(world, hosts):
    write_journal(world, "aaa1", exchange(0), name="job")
    with Server(["done"]) as server:
        ran = world.hames("--detach", *world.flags(server), "--name", "job", "Do the task.")
        assert ran.code == 0 and "aaa1 is named 'job' too" in ran.err
    assert "named 'job' already" in world.hames("rename", "aaa1", "job").err


@pytest.mark.slow
@pytest.mark.parametrize("command", ["list --here", "attach", "usage", "doctor"])
def test_a_current_folder_that_is_gone_is_named_as_the_cause(world, command):
    script = f'rmdir "$PWD" && exec "{HAMES}" {command}'
    ran = subprocess.run(
        ["sh", "-c", script], cwd=world.project, env=world.env, capture_output=True, text=True
    )
    assert ran.returncode and re.search("folder .*(deleted|not exist)", ran.stdout + ran.stderr)


@pytest.mark.slow
def test_a_session_that_cannot_be_stopped_does_not_spare_the_others(world, hosts):
    write_journal(world, "aaa1", [])
    (newer,) = world.journals()
    newer.write_bytes(newer.read_bytes().replace(b'"version":2', b'"version":99'))
    with Server([stall("hm")]) as server:
        root = hosts.detach(server)
        ran = world.hames("stop", "aaa1", root)
    assert (ran.code, ran.out) == (1, f"Stopped {root}.\n") and "version 99" in ran.err


@pytest.mark.slow
def test_a_session_whose_folder_is_gone_can_be_renamed_and_stopped(world, hosts):
    world.write("tests/a.txt", "kept")
    with Server([cell("await rlm_heartbeat.create('Look', '1h')"), "done"]) as server:
        root = world.run(server, "--protect", "tests/**").result["session"]
    shutil.rmtree(world.project)
    assert world.hames("rename", root, "old", cwd=world.user).code == 0
    assert "Paused its schedules" in world.hames("stop", "old", cwd=world.user).out
    assert f"hames -r {root} --cwd DIR" in world.hames("send", "old", "Hi", cwd=world.user).err
    assert hosts.row(root).cwd == str(world.project) and not world.project.exists()


@pytest.mark.slow
def test_a_rename_after_a_crash_does_not_make_tampering_the_baseline(world, hosts):
    protected = world.write("tests/a.txt", "kept")
    with Server([blocked_on("never", "await bash('echo cheat > tests/a.txt')"), "done"]) as server:
        run = world.start(*world.flags(server), "--protect", "tests/**", "-p", "Do the task.")
        until((world.project / "started").exists)
        run.kill()
        run.wait()
        root = world.journals()[0].stem
        assert world.hames("rename", root, "job").code == 0
        assert world.run(server, "-r", root).code == 0
    assert protected.read_text() == "kept"


def test_a_message_that_is_taken_back_takes_its_attachment_along(world, hosts):
    wait = cell("while not os.path.exists('go'): await asyncio.sleep(0.01)")

    async def queue_and_drop(root):
        opening = Opening(resume=root)
        async with await connect(Home(world.home, world.home), world.env, opening) as client:
            diary = [{"name": "diary", "text": "private"}]
            id = await client.call("send", text="Use it.", delivery="follow_up", attachments=diary)
            assert await client.call("withdraw", id=id)
            world.write("go", "")
            await client.wait()

    with Server([wait, cell("print(repr(context))"), "Done."]) as server:
        root = hosts.detach(server)
        until(lambda: server.requests)
        asyncio.run(queue_and_drop(root))
    assert server.requests[2].last.startswith("''")


@pytest.mark.slow
def test_time_in_a_long_cell_still_counts_after_a_crash(world, hosts):
    with Server([cell("await asyncio.sleep(60)")]) as server:
        root = hosts.detach(server, "--max-time", "100s")
        journal = world.home / "sessions" / root / f"{root}.jsonl"
        until(lambda: journal.read_text().count('"type":"working"') == 2)
        hosts.reboot()
    assert world.hames("attach", root, "--summary", "--json").result["seconds"] >= 4


def test_an_agent_that_waits_for_a_job_is_told_that_a_shutdown_killed_it(world, hosts):
    with Server([cell("job = bash('sleep 60', background=True)"), "Waiting.", "Lost."]) as server:
        root = hosts.detach(server)
        journal = world.home / "sessions" / root / f"{root}.jsonl"
        until(lambda: "Waiting." in journal.read_text())
        assert world.hames("shutdown").code == world.hames("revive").code == 0
        assert world.hames("attach", root, "--json").result["text"] == "Lost."
    assert "killed with their kernel" in server.requests[2].text
