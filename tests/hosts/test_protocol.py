"""The socket: who gets in, retries, cursors and slow clients."""

import asyncio
import json
import os
import signal

import pytest
from support.hosts import blocked_on, by_turn
from support.server import Server, cell
from support.world import until

from hames.config import HamesError, Settings, UsageError
from hames.host import join
from hames.host.discovery import PROTOCOL, dial
from hames.journal import Delta
from hames.sandbox import available
from hames.wire.peer import Closed, RemoteError

# What any client does: read the card, connect, show the token, send a command.
CLIENT = """
import glob, json, socket
from hames.wire.frames import Call, pack
(place,) = [path for path in glob.glob({run!r} + '/*.sock') if 'keeper' not in path[-12:]]
try:
    token = json.load(open(place[:-4] + 'card'))['token']
except PermissionError:
    token = 'unreadable'
command = dict(id='1', session=place[-17:-5], op='rename', args=dict(name='commanded'))
try:
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(place)
        line.sendall(pack(Call(1, 'hello', dict(token=token, protocol={protocol}))))
        line.recv(9999)
        line.sendall(pack(Call(2, 'command', command)))
        line.recv(9999)
except OSError:
    pass
print(token == 'unreadable')
"""


@pytest.mark.slow
@pytest.mark.skipif(not available(Settings()), reason="this machine has no sandbox")
@pytest.mark.parametrize(("sandbox", "name"), [("workspace", ""), ("off", "commanded")])
def test_only_a_cell_without_a_sandbox_can_command_its_host(world, hosts, sandbox, name):
    (world.project / "run").symlink_to(world.home / "run")  # short enough for a socket address
    code = CLIENT.format(run="run", protocol=PROTOCOL)
    assert world.cells(code, args=("--sandbox", sandbox)) == [str(not name)]
    assert hosts.row(world.journals()[0].stem).name == name


def test_strangers_and_other_versions_are_told_why_not_and_retries_repeat_nothing(world, hosts):
    async def greeted(root, **changes):
        line, registration = await dial(hosts.home, root)
        await line.call("hello", **{"token": registration.token, "protocol": PROTOCOL} | changes)
        return line

    async def scenario(server):
        async with await hosts.connect(server) as client:
            root = client.root
            with pytest.raises(RemoteError, match="token"):
                await greeted(root, token="guess")
            with pytest.raises(RemoteError, match=r"hames 9\.0 \(protocol 9\).*hames shutdown"):
                await greeted(root, protocol=9, hames="9.0")
            with pytest.raises(UsageError, match="Did you mean 'status'"):
                await client.call("statu")

            slow = "echo x >> count; until [ -e go ]; do sleep 0.02; done; echo over"
            command = {"id": "c1", "session": root, "op": "shell", "args": {"command": slow}}
            first = await greeted(root)
            lost = asyncio.create_task(first.call("command", **command))
            await asyncio.to_thread(until, (world.project / "count").exists)
            first.close()
            with pytest.raises(Closed):
                await lost
            world.write("go", "")
            second = await greeted(root)
            assert (await second.call("command", **command))["output"] == "over"
            assert (world.project / "count").read_text() == "x\n"
            second.close()

            registration = world.home / "run" / f"{root}.card"
            original = registration.read_text()
            registration.write_text(
                json.dumps(json.loads(original) | {"protocol": 9, "hames": "9.0"})
            )
            with pytest.raises(HamesError, match=r"is hames 9\.0 \(protocol 9\)"):
                await join(hosts.home, root)
            registration.write_text(original)

    with Server() as server:
        asyncio.run(scenario(server))


def test_clients_hear_every_line_once_across_a_crash_and_from_any_cursor(world, hosts):
    def recorder(into):
        return lambda _, event: isinstance(event, Delta) or into.append(event.seq)

    async def scenario(server):
        first, late = [], []
        async with await hosts.connect(server, recorder(first)) as client:
            root = client.root
            await client.call("send", text="Do the task. " + "Long. " * 100_000)
            await asyncio.to_thread(until, (world.project / "started").exists)
            async with await join(hosts.home, root, recorder(late), {root: 2}) as second:
                waits = asyncio.gather(client.wait(), second.wait())
                shell = asyncio.create_task(client.call("shell", command="touch began; sleep 99"))
                await asyncio.to_thread(until, (world.project / "began").exists)
                hosts.kill(root)
                assert [result.text for result in await waits] == ["done", "done"]
                with pytest.raises(HamesError, match="took effect is unknown"):
                    await shell
        assert first == list(range(hosts.events(root, "changed")[0]["seq"] + 1))
        assert late == first[2:]

    with Server(by_turn(blocked_on("never"))) as server:
        asyncio.run(scenario(server))


@pytest.mark.slow
def test_a_client_that_stops_reading_holds_up_nobody_and_then_catches_up(world, hosts):
    turns = [blocked_on("go")] + [cell(f"# {'x' * 100_000}\n{n}") for n in range(10)]
    with Server(by_turn(*turns), strict=False) as server:
        root = hosts.detach(server, "--context-window", "9000000")
        slow = world.start("attach", root, "--json", "--from", "0", bufsize=0)
        lines = [slow.stdout.readline()]
        os.kill(slow.pid, signal.SIGSTOP)
        world.write("go", "")
        assert world.hames("attach", root).code == 0
        os.kill(slow.pid, signal.SIGCONT)
        *events, result = map(json.loads, lines + slow.stdout.read().splitlines())
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[-2:]] == ["ended", "changed"]
    assert result["text"] == "done"


def test_a_client_gets_the_live_text_only_of_the_sessions_in_its_focus(hosts):
    async def scenario(server):
        heard = []
        async with await hosts.connect(server, lambda _, event: heard.append(event)) as client:
            for focus in ((), (client.root,)):
                client.transport.focus(*focus)
                await client.call("send", text="Say something.")
                await client.wait()
        return "".join(e.text for e in heard if isinstance(e, Delta) and e.kind == "text")

    with Server(["unseen", "seen"]) as server:
        assert asyncio.run(scenario(server)) == "seen"
