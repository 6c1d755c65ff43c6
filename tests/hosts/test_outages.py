"""Unattended work waits for its provider, says so, and can be taken up if it did not."""

import itertools
import socket

import pytest
from support.server import Server, cell, cut, fail, hang_up
from support.world import until

QUICK = ("--set", "retry_delay=0.001")
DOWN = fail(503, "upstream unavailable")


class Provider:
    """A script that is down until it is told otherwise."""

    def __init__(self):
        self.up = False

    def __call__(self, seen):
        return "back" if self.up else DOWN


def waiting_row(hosts):
    def row():
        return next((r for r in hosts.json("list") if "Waiting for" in r["outage"]), None)

    return until(row)


def test_a_gated_run_outlasts_every_kind_of_outage(world):
    troubles = [DOWN, hang_up(), cut("half an answer"), fail(429), fail(529)] * 3
    with Server([*troubles, "back"]) as server:
        ran = world.run(server, *QUICK, "--gate", "true", "--max-turns", "1")
    assert (ran.code, ran.result["text"], ran.result["turns"]) == (0, "back", 1)
    assert len(ran.of("notice")) < len(troubles)


@pytest.mark.parametrize(
    "flags, requests",
    [
        ((), 7),
        (("--autonomous", "--set", "retries=6"), 7),
        pytest.param(
            ("--autonomous", "--set", "wait_for_provider=false"), 7, marks=pytest.mark.slow
        ),
    ],
)
def test_a_plain_run_or_one_with_retries_gives_up(world, flags, requests):
    with Server(Provider()) as server:
        ran = world.run(server, *QUICK, *flags)
    assert (ran.code, server.count) == (1, requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    "error",
    [fail(401), fail(400), fail(402), fail(400, code="tool_use_failed")],
    ids=["key", "request", "credit", "garbled"],
)
def test_what_no_wait_mends_ends_an_unattended_run(world, error):
    with Server(lambda _: error) as server:
        assert world.run(server, *QUICK, "--autonomous").code == 1


@pytest.mark.slow
@pytest.mark.parametrize("message", ["Slow down", "Limit of requests per day reached"])
def test_a_long_retry_after_is_waited_out_in_parts(world, message):
    with Server([fail(429, message, headers={"retry-after": "3600"})] * 2 + ["back"]) as server:
        ran = world.run(server, *QUICK, "--autonomous", "--set", "max_retry_wait=0.1")
    assert ran.result["text"] == "back"


@pytest.mark.slow
def test_children_and_side_calls_wait_too(world):
    tries = {name: itertools.count() for name in ("child", "llm", "compact")}
    root = iter([cell("await compact.run(); await llm('Hi'), await (await rlm('Go')).result()")])

    def script(seen):
        who = "child" if "You are the sub-agent" in str(seen.items) else seen.purpose
        if who == "turn":
            return next(root, "done")
        return DOWN if next(tries[who]) < 10 else f"{who} is back"

    with Server(script) as server:
        ran = world.run(server, *QUICK, "--autonomous")
    assert ran.outputs[0].startswith("('llm is back', 'child is back')")
    assert ran.of("compaction")[0]["summary"] == "compact is back"


@pytest.mark.slow
def test_either_model_ends_the_wait(world):
    tries = itertools.count()

    def script(seen):
        return "back" if next(tries) > 20 and seen.body["model"] == "spare" else DOWN

    with Server(script) as server:
        ran = world.run(server, *QUICK, "--autonomous", "--set", "fallback_model=openai-chat/spare")
    assert ran.result["text"] == "back"


@pytest.mark.slow
def test_the_time_limit_ends_a_wait_for_a_server_that_is_not_there(world):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        flags = ("-m", "openai-chat/m", "--base-url", url, *QUICK, "-p", "Go")
        plain, unattended = world.hames(*flags), world.hames(*flags, "--autonomous", "--max-time=2")
    assert plain.code == 1 and "Check the address" in plain.err
    assert unattended.code == 3 and "Waiting for the provider. Cannot connect" in unattended.err


@pytest.mark.slow
def test_a_refinement_after_the_run_does_not_hold_its_end(world):
    with Server([cell("await refine.run('Learn')"), "done"], side=lambda _: DOWN) as server:
        assert world.run(server, *QUICK, "--autonomous").code == 0


def test_a_detached_run_waits_and_the_displays_say_why(world, hosts):
    with Server(provider := Provider()) as server:
        root = hosts.detach(server, *QUICK)
        row = waiting_row(hosts)
        listed, status = world.hames("list"), world.hames("status")
        provider.up = True
        assert world.hames("attach", root).out.splitlines()[-1] == "back"
    assert (row["state"], row["status"], row["needs_person"]) == ("running", "waiting", False)
    assert "waiting" in listed.out
    assert all("upstream unavailable" in text for text in (row["detail"], listed.err, status.out))
    assert hosts.row(root).outage == ""


@pytest.mark.slow
def test_stop_ends_a_wait(world, hosts):
    with Server(lambda _: fail(429, headers={"retry-after": "3600"})) as server:
        root = hosts.detach(server)
        waiting_row(hosts)
        world.hames("stop", root)
    assert (hosts.row(root).status, hosts.row(root).outage) == ("interrupted", "")


@pytest.mark.slow
def test_another_model_ends_a_wait(world, hosts):
    with Server(lambda _: fail(429, headers={"retry-after": "3600"})) as down:
        root = hosts.detach(down)
        waiting_row(hosts)
        with Server(lambda _: "elsewhere") as other:
            ran = world.hames("-r", root, *world.flags(other), "-p")
    assert ran.out.strip() == "elsewhere"


def ended_by_provider(hosts, server):
    root = hosts.detach(server, "--set", "retries=0", "--set", "host_linger=0.05")
    until(lambda: hosts.row(root).status == "error" and hosts.row(root).state == "inactive")
    return root


@pytest.mark.slow
def test_revive_takes_up_a_run_that_its_provider_ended(world, hosts):
    with Server(provider := Provider()) as server:
        root = ended_by_provider(hosts, server)
        provider.up = True
        assert hosts.json("revive")["revived"] == [root]
        until(lambda: hosts.row(root).detail == "back")


@pytest.mark.slow
def test_revive_takes_up_a_headless_run_by_name(world, hosts):
    with Server([fail(402), "back"]) as server:
        root = world.run(server).result["session"]
        assert hosts.json("revive")["revived"] == []
        assert hosts.json("revive", root)["revived"] == [root]
        until(lambda: hosts.row(root).detail == "back")


@pytest.mark.slow
def test_revive_leaves_such_a_run_once_it_is_stopped(world, hosts):
    with Server(Provider()) as server:
        root = ended_by_provider(hosts, server)
        world.hames("stop", root)
        assert hosts.json("revive")["revived"] == hosts.json("revive", root)["revived"] == []
