"""Trials on a real Ray cluster, whose nodes cannot see the files of the user who runs them."""

import asyncio
import contextlib
import ipaddress
import json
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading

import psutil
import pytest
from support import lab_cluster
from support.lab import answer, experiment, sums, trials
from support.server import Server, cell
from support.world import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
KEY = "a-key-that-only-the-nodes-have"


@pytest.fixture
def cluster(world):
    pytest.importorskip("ray")
    if not (bwrap := shutil.which("bwrap")):
        pytest.skip("needs bubblewrap, to keep the nodes from the user's files")
    for folder in (world.home, theirs := world.folder / "nodes"):
        folder.mkdir()
    masks = [word for path in (world.project, world.home) for word in ("--tmpfs", path)]
    world.env |= lab_cluster.ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex()}
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # sockets' paths have a limit
        world.env["RAY_TMPDIR"] = short
        process = subprocess.Popen(
            [bwrap, "--dev-bind", "/", "/", *masks, sys.executable, lab_cluster.__file__],
            env=world.env
            | {"HOME": str(theirs), "HAMES_HOME": f"{theirs}/h", "HAMES_API_KEY": KEY},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            process.address = process.stdout.readline().strip()
            assert process.address.startswith("127.0.0.1:")
            yield process
        finally:
            started = psutil.Process(process.pid).children(recursive=True)
            process.communicate(timeout=100)
            for each in started:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()


def open_addresses(pid):
    found = set()
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in process.net_connections():
                found |= {end.ip.removeprefix("::ffff:") for end in (each.laddr, each.raddr) if end}
    return found


def test_a_run_outlasts_the_death_of_a_node(world, cluster):
    killed = threading.Event()

    async def model(seen):
        assert seen.headers["authorization"] == f"Bearer {KEY}"
        while len({each.session for each in server.requests}) > 8 and not killed.is_set():
            await asyncio.sleep(0.05)
        return answer(seen) if seen.turn else cell("Path('in.txt').rename('out.txt')")

    world.write("start/in.txt", "from the user's disk")
    grade = 'grep -q disk out.txt && grep -qx "$HAMES_EXPECTED" "$HAMES_REPLY"'
    with Server(model) as server:
        experiment(world, server, sums(16, workspace="start", command=grade))
        flags = ["--ray", cluster.address, "-j", 4, "--json", "--trials", "trials.csv"]
        process = world.start("lab", "run", "lab.toml", *flags, "--html", "r.html")
        until(lambda: process.poll() is not None or (server.count > 8 and server.active == 4), 200)
        assert process.poll() is None, world.finish(process)
        assert all(ipaddress.ip_address(ip).is_loopback for ip in open_addresses(cluster.pid))
        (log,) = world.home.glob("lab/runs/*/trials.jsonl")
        lines = map(json.loads, log.read_text().splitlines())
        print(
            next(line["node"] for line in lines if "node" in line), file=cluster.stdin, flush=True
        )
        assert cluster.stdout.readline() == "killed\n"
        killed.set()
        ran = world.finish(process)
    assert ran.code == 0, ran.err
    baseline = json.loads(ran.out)["variants"]["baseline"]
    assert (baseline["score"], baseline["scored"]) == (1, 16)
    lost = [row for row in trials(world) if row["failure"]]
    assert len(lost) == baseline["retried"] >= 1
    assert all(row["failure"] == "machine" and "was lost" in row["detail"] for row in lost)
    assert len(list(world.project.glob("r-trials/*.html"))) == 16


def test_a_cluster_that_is_not_there_is_named_at_once(world):
    pytest.importorskip("ray")
    with Server() as server, socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        experiment(world, server, sums(1))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        ran = world.hames("lab", "run", "lab.toml", "--ray", address)
    assert (ran.code, f"Cannot join the Ray cluster at {address}" in ran.err) == (1, True)
