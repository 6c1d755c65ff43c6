"""Random spawns, sends, stops and restarts lose and double nothing."""

import asyncio
import collections
import itertools
import random
import re

import pytest
from support.server import Server, cell, say

from hames.agent import Opening
from hames.config import Home
from hames.host import embed

ACT = """
for action, number in {actions}:
    try:
        kin = await agent_message.list_agents()
        kids = await rlm.list_subagents()
        if action == "spawn":
            await rlm(f"<{{number}}>")
        elif action == "send" and kin:
            delivery = ("steer", "follow_up")[number % 2]
            to = kin[number % len(kin)]
            await agent_message.send(f"<{{number}}>", None, to, delivery=delivery)
        elif action == "stop" and kids:
            await kids[number % len(kids)].stop()
            continue
        else:
            continue
    except ValueError:
        continue
    with open("receipts", "a") as file:
        file.write(f"{{number}}\\n")
"""


def unfinished(standing):
    return standing["unread"] or standing["status"] != "done"


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20))]
)
def test_no_message_is_lost_or_doubled_and_totals_equal_the_servers(world, seed):
    chance, numbers, budget = random.Random(seed), itertools.count(), itertools.count()
    latest, sent = {}, []

    def script(seen):
        latest[seen.session] = seen.text
        if next(budget) > 60 or (seen.turn and chance.random() < 0.4):
            return say(f"answer<{next(numbers)}>")
        kinds = chance.choices(["spawn", "send", "stop"], [3, 5, 1], k=3)
        return cell(ACT.format(actions=[(kind, next(numbers)) for kind in kinds]))

    async def life(server, root, last):
        settings = {"model": "openai-chat/m", "base_url": server.url, "max_agents": 3}
        settings |= {"answer_delay": 0.05, "inbox_limit": 3, "context_window": 10**7}
        opening = Opening(cwd=str(world.project), settings=settings, resume=root)
        async with await embed(Home.find(world.env), world.env, opening) as client:
            goal = len(server.requests) + chance.randint(5, 15)
            sent.append(next(numbers))
            await client.call("send", text=f"<{sent[-1]}>")
            quiet = asyncio.create_task(client.wait())
            while not quiet.done() and (last or len(server.requests) < goal):
                await asyncio.sleep(0.005)
            quiet.cancel()
            if not last:
                if chance.random() < 0.3:
                    await client.call("stop")
                return client.root
            # Wake whoever was stopped, so that every held message is read.
            while held := [s["id"] for s in await client.call("status") if unfinished(s)]:
                for session in held:
                    await client.call("send", session, text="go on")
                await client.wait()
            return await client.wait()

    with Server(script) as server:
        root = None
        for _ in range(3):
            root = asyncio.run(life(server, root, last=False))
        result = asyncio.run(life(server, root, last=True))

    assert server.refusals == []
    read = collections.Counter(
        n for text in latest.values() for n in re.findall(r"(?<!answer)<(\d+)>", text)
    )
    receipts = (world.project / "receipts").read_text().split() + list(map(str, sent))
    assert len(receipts) > 10
    assert set(receipts) <= set(read)
    assert set(read.values()) == {1}

    journals = {path.stem: world.journal(path.stem) for path in world.journals()}
    for session, events in journals.items():
        if parent := events[0].get("parent"):
            ends = [e["seq"] for e in events if e["type"] == "ended" and not e.get("paused")]
            reports = [e for e in journals[parent] if e.get("source") == "answer"]
            assert [e["answer_seq"] for e in reports if e["sender"] == session] == ends
    charged = [e["usage"] for events in journals.values() for e in events if "usage" in e]
    assert result.usage.input_tokens == sum(usage["input_tokens"] for usage in charged)
    # A stop can cut a call off after the server has answered it; all others must agree exactly.
    cut_off = len(server.requests) - len(charged)
    assert 0 <= cut_off <= 16
    largest = max(len(seen.raw) for seen in server.requests) // 4 + 1
    assert 0 <= server.usage.input_tokens - result.usage.input_tokens <= cut_off * largest


@pytest.mark.slow
def test_ten_busy_children_add_up_to_the_servers_totals(world):
    def script(seen):
        if "sub-agent '" in seen.text:
            return cell("await llm.map(['x'] * 100)") if not seen.turn else "ok"
        if seen.purpose == "llm" or seen.turn:
            return "done"
        return cell("await asyncio.gather(*[await rlm('go') for _ in range(10)])")

    with Server(script) as server:
        usage = world.run(server).result["usage"]
    assert server.count == 1022
    assert all(usage[key] == server.usage[key] for key in ("input_tokens", "output_tokens"))
