"""Whatever is killed, the work goes on, and nothing happens twice."""

import asyncio
import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest
from support.hosts import blocked_on, by_turn
from support.server import Server, cell, stall
from support.world import is_running, until

from hames.host import embed
from hames.journal import catalog

KEY = "sk-only-in-the-environment-0123456789"


def test_a_killed_host_comes_back_with_all_that_it_had(world, hosts):
    parent = by_turn(
        cell("kept = 41; await rlm('Count sheep', name='kid')"),
        blocked_on("never", "bash('sleep 300', background=True)"),
        cell("print(kept + 1, await (await rlm.get('kid')).result()); await goal.complete()"),
    )

    def script(seen):
        assert seen.headers["authorization"] == f"Bearer {KEY}"
        if seen.session == server.requests[0].session:
            return parent(seen)
        return "nine" if (world.project / "killed").exists() else stall("one, two")

    with Server(script) as server:
        flags = ("--goal", "Count", "--max-turns", "20")
        root = hosts.detach(server, *flags, env={"HAMES_API_KEY": KEY})
        until(lambda: (world.project / "started").exists() and server.active)
        assert world.hames("send", root, "Mind the gap").code == 0
        world.write("killed", "")
        family = hosts.kill(root)
        ran = world.hames("attach", root, "--json")
    assert len(family) >= 3 and not any(map(is_running, family))
    assert (ran.code, ran.result["status"]) == (0, "done")
    _, cut_off, last = hosts.events(root, "output")
    assert cut_off["status"] == "unknown" and "not run again" in cut_off["text"]
    assert (world.project / "started").read_text() == "x"
    assert last["text"].startswith("42 nine")
    assert server.requests[-1].raw.count(b"Mind the gap") == 1
    assert hosts.events(root, "goal")[-1]["status"] == "complete"
    assert hosts.events(root, "configured")[-1]["settings"]["max_turns"] == 20
    assert ran.result["usage"]["output_tokens"] == server.usage.output_tokens
    assert server.refusals == []
    files = [path for path in world.folder.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.setting("host_restarts")
@pytest.mark.slow
def test_a_crash_loop_ends_in_a_failed_state_that_a_message_clears(world, hosts):
    with Server([stall("a"), stall("b"), stall("c"), "done"]) as server:
        root = hosts.detach(server, "--set", "host_restarts=2")
        for number in (1, 2, 3):
            until(lambda number=number: server.count == number)
            hosts.kill(root)
        until(lambda: not hosts.processes())
        listed = world.hames("list")
        assert "inactive  failed" in listed.out and "3 times in a row" in listed.err
        assert hosts.row(root).needs_person
        assert hosts.json("revive", "--boot")["revived"] == []
        assert world.hames("send", root, "--wait", "Try again").out == "done\n"


@pytest.mark.slow
def test_after_a_reboot_one_command_revives_all_but_what_was_stopped(world, hosts):
    def script(seen):
        return "done" if (world.project / "rebooted").exists() else stall("hm")

    with Server(script) as server:
        going, stopped = hosts.detach(server), hosts.detach(server)
        until(lambda: server.count == 2)
        hosts.reboot()
        world.write("rebooted", "")
        assert world.hames("stop", stopped).code == 0
        assert f"{going}: left without a host" in world.hames("status").out
        assert hosts.json("revive", "--boot")["revived"] == [going]
        until(lambda: hosts.row(going).status == "done")
        assert (hosts.row(stopped).status, server.count) == ("interrupted", 3)


@pytest.mark.slow
def test_a_shutdown_stands_until_a_person_says_otherwise(world, hosts):
    async def scenario(server):
        notices = []
        async with await hosts.connect(server, lambda _, event: notices.append(event)) as client:
            await client.call("send", text="Do the task.")
            await asyncio.to_thread(until, lambda: server.count)
            await asyncio.to_thread(hosts.json, "shutdown")
            with pytest.raises(Exception, match="shut down"):
                await client.call("status")
            assert "shut down" in notices[-1].text and not hosts.processes()
            assert hosts.json("revive", "--boot")["revived"] == []
            assert hosts.row(client.root).status == "unfinished"
            await client.call("resume")
            assert (await client.wait()).text == "done"

    with Server([stall("hm"), "done"]) as server:
        asyncio.run(scenario(server))


@pytest.mark.slow
def test_shutdown_kills_a_host_that_does_not_answer(world, hosts):
    with Server([stall("hm")]) as server:
        root = hosts.detach(server)
        os.kill(hosts.pid(root), signal.SIGSTOP)
        assert hosts.json("list")[0]["state"] == "running"
        assert hosts.json("shutdown", "--force") == {
            "ended": [root],
            "waiting": [root],
            "headless": [],
        }
        until(lambda: not hosts.processes())


@pytest.mark.slow
def test_two_clients_that_resume_a_killed_session_at_once_share_one_writer(world, hosts):
    def script(seen):
        return stall("hm") if server.count == 1 else "done"

    with Server(script) as server:
        run = world.start(*world.flags(server), "-p", "Do the task.")
        until(lambda: server.count)
        run.kill()
        run.wait()
        root = world.journals()[0].stem
        both = [world.start("send", root, "--wait", text) for text in ("From A", "From B")]
        assert [world.finish(process).out for process in both] == ["done\n"] * 2
    journal = world.journal(root)
    assert [event["seq"] for event in journal] == list(range(len(journal)))
    assert len(hosts.events(root, "opened")) == 1 and server.refusals == []
    assert b"From A" in server.requests[-1].raw and b"From B" in server.requests[-1].raw


def _paused_then_resumed(world, hosts, server, root, fill, free, reason):
    until((world.project / "started").exists)
    fill()
    world.write("go", "")
    row = until(lambda: [row for row in hosts.json("list") if row["status"] == "paused"])[0]
    assert reason in row["detail"] and row["needs_person"]
    refused = world.hames("send", root, "Lost? " * 3000)
    assert refused.code == 1 and reason in refused.err
    assert world.journals()[0].read_bytes().endswith(b"\n") and server.count == 1
    free()
    assert world.hames("send", root, "--wait", "There is room now").out == "done\n"
    assert (world.project / "started").read_text() == "x"
    assert server.refusals == [] and b"Lost?" not in server.requests[-1].raw
    journal = world.journal(root)
    assert [event["seq"] for event in journal] == list(range(len(journal)))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@pytest.mark.slow
def test_a_journal_that_cannot_grow_pauses_the_session(world, hosts):
    def limit(size):
        psutil.Process(hosts.pid(root)).rlimit(resource.RLIMIT_FSIZE, (size, -1))

    with Server([blocked_on("go", "print('y' * 9000)"), "done"]) as server:
        root = hosts.detach(server, "--set", "host_linger=0.1")
        fill, free = lambda: limit(world.journals()[0].stat().st_size + 50), lambda: limit(-1)
        _paused_then_resumed(world, hosts, server, root, fill, free, "File too large")


def test_a_full_disk_pauses_the_session(world, hosts):
    world.home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", world.home]
    if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")

    def fill():
        with pytest.raises(OSError, match="No space"):
            (world.home / "ballast").write_bytes(bytes(5_000_000))

    try:
        with Server([blocked_on("go", "print('y' * 9000)"), "done"]) as server:
            root = hosts.detach(server)
            free = (world.home / "ballast").unlink
            _paused_then_resumed(world, hosts, server, root, fill, free, "No space left")
    finally:
        hosts.close()
        subprocess.run(["umount", "-l", world.home], check=True)


def test_a_journal_of_a_newer_format_is_refused_by_name_and_left_alone(world, hosts):
    (path := world.home / "sessions" / "abcdef" / "abcdef.jsonl").parent.mkdir(parents=True)
    path.write_bytes(content := b'{"type":"session","version":99,"id":"abcdef","cwd":"/"}\n')
    for command in ("send abc Hello", "attach abc", "rename abc x"):
        ran = world.hames(*command.split())
        assert ran.code == 1 and "format version 99" in ran.err
    assert catalog.sessions(hosts.home)[0].status == "unreadable"
    assert path.read_bytes() == content


@pytest.mark.slow
def test_a_terminated_host_comes_back_and_all_leave_when_their_home_is_deleted(world, hosts):
    with Server([stall("a"), stall("b")]) as server:
        root = hosts.detach(server)
        until(lambda: server.count)
        hosts.kill(root, signal.SIGTERM)
        until(lambda: server.count == 2)
        assert hosts.events(root, "closed")
        pids = hosts.processes()
        world.home.rename(world.folder / "trash")
        until(lambda: not any(map(is_running, pids)))


def test_stopping_a_root_at_rest_is_not_undone_by_the_end_of_its_working_child(world, hosts):
    async def scenario(server):
        async with await embed(hosts.home, world.env, hosts.opening(server)) as client:
            await client.call("send", text="Do the task.")
            await client.wait()
            await client.call("send", (await client.call("status"))[1]["id"], text="More.")
            await asyncio.to_thread(until, lambda: server.count == 4)
            await client.call("stop")
            return await client.wait()

    script = [cell("await (await rlm('Count')).result()"), "one", "done", stall("hm")]
    with Server(script) as server:
        assert (asyncio.run(scenario(server)).status, server.count) == ("interrupted", 4)


@pytest.mark.slow
@pytest.mark.parametrize("reboots", [False, True])
def test_revive_does_not_claim_to_resume_what_was_stopped(world, hosts, reboots):
    with Server([stall("hm")]) as server:
        root = hosts.detach(server, "--set", "host_linger=60")
        until(lambda: server.count)
        assert world.hames("stop", root).code == 0
        if reboots:
            hosts.reboot()
        assert "hames revive" not in world.hames("status").out
        assert hosts.json("revive")["revived"] == []
        ran = world.hames("revive", root)
        assert (ran.code, ran.out) == (0, "There is nothing to resume.\n")
        assert f"hames send {root}" in ran.err and server.count == 1


@pytest.mark.slow
def test_revive_does_not_claim_to_resume_what_is_done(world, hosts):
    with Server(["Done."]) as server:
        root = hosts.detach(server, "--set", "host_linger=60")
        until(lambda: hosts.row(root).status == "done")
        assert hosts.json("revive")["revived"] == hosts.json("revive", root)["revived"] == []
