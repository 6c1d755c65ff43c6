"""`/jobs`."""

from support.family import asked, family, wait_for
from support.hosts import blocked_on
from support.server import Server, cell
from support.world import is_running, until

JOB = "echo $$ > pid; printf '\\033[31mcompiling\\n'; touch ready; sleep 99"


def test_a_jobs_log_is_shown_and_its_agent_hears_that_it_was_stopped(world, hosts):
    start = cell(f"bash({JOB!r}, background=True);")
    with Server(family(root=[start, "waiting", "heard"])) as server:
        root = hosts.detach(server)
        until(lambda: (world.project / "ready").exists() and len(server.requests) == 2)
        assert world.hames("command", root, "jobs").out.startswith("1  running for 0:")
        assert world.hames("command", root, "jobs", "1").out.endswith("\ncompiling\n")
        assert "Stopped" in world.hames("command", root, "jobs", "stop", "1").out
        (ended,) = until(lambda: hosts.events(root, "ended"))
        assert "ended already" in world.hames("command", root, "jobs", "stop", "1").out
    assert ended["text"] == "heard" and "The user has stopped jobs[1]" in server.requests[-1].last
    assert not is_running(int((world.project / "pid").read_text()))


def test_a_childs_job_is_stopped_while_its_cell_blocks(world, hosts):
    blocking = blocked_on("go", "bash('sleep 99', background=True, wake=False)")
    script = family(
        root=[cell("await rlm('x', name='kid')"), wait_for("go"), "done"], kid=[blocking, "done"]
    )
    with Server(script) as server:
        root = hosts.detach(server)
        until((world.project / "started").exists)
        assert "Stopped" in world.hames("command", root, "jobs", "stop", "kid:1").out
        assert world.hames("command", root, "jobs").out.startswith("kid:1  exit -9  sleep 99\n")
        world.write("go", "")
        hosts.outputs(root)
    assert "The user has stopped jobs[1]" in asked(server, "kid")[-1].text
