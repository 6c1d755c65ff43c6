"""A shell command that fails looks failed, and one that runs shows its output."""

import asyncio

from support.hosts import by_turn
from support.server import Server, cell

import hames


def test_a_failed_command_is_named_and_leaves_the_status(world):
    codes = [
        "r = await bash('exit 1')\nr = await bash('true')",
        "%%bash\nexit 2",
        "!exit 3\nprint('more')",
        "job = await bash('sleep 0.2; exit 4', background=True)",
        "bash('sleep 60', background=True).kill();",
    ]
    with Server(by_turn(*map(cell, codes))) as server:
        ran = world.hames(*world.flags(server), "-p", "Go.")
    (journal,) = world.journals()
    outputs = [event for event in world.journal(journal.stem) if event["type"] == "output"]
    assert {event["status"] for event in outputs} == {"ok"}
    assert outputs[0]["failed"] == [{"command": "exit 1", "exit_code": 1}]
    codes = [[each["exit_code"] for each in event.get("failed", ())] for event in outputs]
    assert codes == [[1], [2], [3], [4], []]
    assert ran.err.count("\n  failed ") == 4 and "\n  exit 1: exit 1\n" in ran.err
    assert world.hames("export", journal.stem, "-o", world.folder / "page.html").code == 0
    assert '<span class="bad">exit 1</span>' in (world.folder / "page.html").read_text()


def test_output_streams_to_the_user_alone_redacted_and_bounded(world):
    secret = "sk-made-up-0123456789abcdefghij"
    world.write("key", secret)
    command = (
        "printf 'begun '; head -c 12 key; until [ -e seen ]; do sleep 0.02; done; tail -c +13 key;"
        "echo ' whole'; until [ -e again ]; do sleep 0.02; done; seq 1000000"
    )
    live = []

    def watch(event):
        if event.type == "delta" and event.kind == "output":
            live.append(event.text)
            world.write("again" if "whole" in "".join(live) else "seen", "")

    with Server(by_turn(cell(f"r = await bash({command!r})"))) as server:
        options = {"model": "openai-chat/m", "base_url": server.url, "on_event": watch}
        env = world.env | {"HAMES_API_KEY": secret}
        assert asyncio.run(hames.run("Go.", cwd=world.project, env=env, **options)).ok
    shown = "".join(live)
    assert shown.startswith("begun [redacted] whole\n") and shown.endswith("\n1000000\n")
    assert len(shown) < 1_000_000
    assert "(no output)" in server.requests[-1].last
