import asyncio
import errno
import os
import socket

import pytest

from hames.config import Redactor
from hames.kernel import Capture, Launcher


@pytest.mark.parametrize("code", [errno.EMSGSIZE, errno.ENOBUFS])
def test_a_launch_is_sent_again_when_macos_reports_a_full_buffer(machine, monkeypatch, code):
    send, refusals = socket.send_fds, [code, code]

    def send_unless_full(*arguments):
        if refusals:
            raise OSError(refusals.pop(), os.strerror(code))
        return send(*arguments)

    async def launch():
        launcher = Launcher(machine.env, warm=False)
        try:
            capture = Capture(100, Redactor())
            return await launcher.run(machine.policy("off"), "exit 7", machine.env, capture, 60)
        finally:
            await launcher.close()

    monkeypatch.setattr(socket, "send_fds", send_unless_full)
    assert (asyncio.run(launch()), refusals) == (7, [])


@pytest.mark.slow
def test_a_process_pool_runs_a_cells_function(world):
    code = "from concurrent.futures import ProcessPoolExecutor as P\ndef f(x): return x * 2\n"
    assert world.cells(code + "with P(1) as pool: print(*pool.map(f, [21]))") == ["42"]
