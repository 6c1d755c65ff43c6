"""What a start loads, and the fork server that a headless run starts ahead of the host."""

import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest
from support.server import Server, cell

pytestmark = pytest.mark.unforked

LIBRARIES = {
    *("IPython", "PIL", "charset_normalizer", "genai_prices", "httpx2", "jsonschema", "mcp"),
    *("psutil", "pygments", "rich", "textual", "tomllib", "yaml"),
}
SELDOM_NEEDED = {
    *("hames.evidence", "hames.lab", "hames.ui.tui", "hames.host.remote"),
    *("hames.features.changes.work", "hames.features.extensions", "hames.features.mcp.connection"),
    *("hames.harness.checking", "hames.harness.refiner", "hames.journal.catalog.rows"),
    *("hames.agent.forking", "hames.features.coaching.previews", "hames.models.local"),
    *("hames.models.anthropic_messages", "hames.models.openai_responses"),
    *(["dataclasses"] if sys.version_info < (3, 14) else []),  # later, asyncio imports it
    *("hames.workspace.guard", "hames.workspace.planning", "hames.workspace.worktrees"),
}


def loaded_by(code):
    program = f"{code}; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_a_headless_run_reaches_its_second_request_without_the_heavy_modules(world):
    log = world.folder / "imports"
    loaded = set()

    def note_imports(seen):
        loaded.update(re.findall(r"^import '([\w.]+)'", log.read_text(), re.M))
        return "Done."

    with Server([cell("print((await bash('echo one')).output)"), note_imports]) as server:
        flags = [*world.flags(server), "--context-window", "100000", "-p", "Go."]
        with log.open("w") as file:
            run = world.start(*flags, env={"PYTHONVERBOSE": "1"}, stderr=file)
            assert run.wait(world.patience) == 0
    assert {"hames.host.registry", "hames.workspace.checkpoints"} <= loaded
    assert loaded & (LIBRARIES | SELDOM_NEEDED) == set()


def test_the_fork_server_loads_neither_the_host_nor_ipythons_terminal():
    warm_up = "kernel.run_dummy_cells(with_ipython=True)"
    loaded = loaded_by(f"from hames.guest import forkserver, kernel; {warm_up}")
    unwanted = {"hames.config", "hames.agent", "jedi", "prompt_toolkit", "sqlite3", "psutil", "PIL"}
    assert loaded & unwanted == set()


def test_a_fork_server_can_be_started_before_the_libraries_are_loaded():
    loaded = loaded_by("import hames.ui.cli, hames.kernel.starting")
    assert loaded & {"asyncio", "msgspec", "hames.config"} == set()


def test_a_refused_run_leaves_no_fork_server(world):
    assert world.hames("-p", "Go.", "--max-turns", "many").code == 2
    servers = (p for p in psutil.process_iter(["cmdline", "environ"]) if p.info["environ"])
    ours = [p for p in servers if p.info["environ"].get("HOME") == str(world.user)]
    assert ours == []


def test_commands_can_be_interrupted_though_the_run_began_with_that_signal_ignored(world):
    def as_a_background_job():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    check = "import signal; assert signal.getsignal(signal.SIGINT) != signal.SIG_IGN"
    with Server(["Done."]) as server:
        gate = ["--gate", shlex.join([sys.executable, "-c", check]), "--set", "evidence=false"]
        ran = world.run(server, *gate, preexec_fn=as_a_background_job)
    assert ran.result["status"] == "done"


def test_the_first_request_takes_the_connection_that_asked_about_the_model(world):
    with Server([cell("1"), "Done."], models=[{"id": "scripted"}]) as server:
        world.run(server)
    assert (server.count, server.connections) == (2, 1)
