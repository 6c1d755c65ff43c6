"""Messages within a family, and stopping."""

import asyncio
import re
import signal

import pytest
from support.family import asked, family, name_of, wait_for
from support.server import Server, cell, fail, say
from support.world import is_running, until

from hames.agent import Opening
from hames.config import Home
from hames.host import embed


def test_messages_reach_only_the_family_and_carry_their_sender(world):
    root = [cell("for name in ('left', 'right'): await rlm('go', name=name)"), "waiting"]
    left = [
        cell("await (await rlm('go', name='grand')).result()"),
        cell(
            "await agent_message.send('psst', 'sibling', 'right')\n"
            "await agent_message.broadcast('all of you', delivery='follow_up')\n"
            "Path('sent').touch()\n"
            "[(a['name'], a['role']) for a in await agent_message.list_agents()][:2]"
        ),
        cell("(await agent_observe.recent_messages('grand', limit=1))[0]"),
        "ok",
    ]
    grand = [cell("await agent_message.send('hi', receiver_name='right')"), "from grand"]
    script = family(root=root, left=left, right=[wait_for("sent"), "ok"], grand=grand)
    with Server(script) as server:
        world.run(server)
    assert "no parent, child or sibling named 'right'" in asked(server, "grand")[1].last
    steered, followed = (seen.last for seen in asked(server, "right")[1:3])
    assert "[Message from your sibling 'left']\npsst" in steered
    assert "all of you" not in steered
    assert "all of you" in followed
    assert "[Message from your child 'left']\nall of you" in asked(server, "root")[-1].text
    assert "[('grand', 'child'), ('right', 'sibling')]" in asked(server, "left")[2].last
    assert "'role': 'assistant'" in asked(server, "left")[3].last


@pytest.mark.slow
def test_a_full_inbox_drops_nothing_even_while_the_parent_awaits(world):
    root = [
        cell("await asyncio.gather(*[await rlm('go', name=f'kid{i}') for i in range(3)])"),
        "done",
    ]
    flood = "for n in range(40): await agent_message.send(f'<{} {{n}}>', 'parent')"
    kid = [lambda seen: cell(flood.format(name_of(seen))), "ok"]
    with Server(family(root=root, kid=kid)) as server:
        world.run(server, "--set", "inbox_limit=5")
    got = re.findall(r"<(kid\d) (\d+)>", asked(server, "root")[-1].text)
    for name in ("kid0", "kid1", "kid2"):
        assert [int(n) for who, n in got if who == name] == list(range(40))


@pytest.mark.setting("inbox_limit")
def test_a_full_inbox_makes_the_sender_wait_for_a_busy_receiver(world):
    send = (
        "kid = await rlm('go', name='kid'); await asyncio.sleep(0.1)\n"
        "while not os.path.exists('busy'): await asyncio.sleep(0.02)\n"
        "await kid.send('one'); third = asyncio.create_task(kid.send('two'))\n"
        "await asyncio.sleep(0.6); print(third.done())\n"
        "Path('free').touch(); await third; await kid"
    )
    busy = cell("Path('busy').touch()\nwhile not os.path.exists('free'): await asyncio.sleep(0.02)")
    with Server(family(root=[cell(send), "done"], kid=[busy, "ok"])) as server:
        assert world.run(server, "--set", "inbox_limit=1").outputs == ["False\n'ok'"]
    assert "two" in asked(server, "kid")[-1].text


def test_the_sender_learns_that_a_deleted_child_did_not_read_its_message(world):
    code = (
        "kid = await rlm('go', name='kid'); await asyncio.sleep(0.3)\n"
        "await kid.send('unread words'); await rlm.delete_subagent('kid')\n"
        "await rlm.list_subagents()"
    )
    with Server(family(root=[cell(code), "done"], kid=[say("late", delay=500)])) as server:
        ran = world.run(server)
    assert ran.outputs == ["[]"]
    assert "was not read: unread words" in asked(server, "root")[1].last
    assert len(asked(server, "root")) == 2


def test_an_answer_to_an_interrupted_parent_is_held_then_delivered_once(world):
    root = [
        cell("kid = await rlm('go', name='kid'); Path('on').touch(); await kid.result()"),
        "done",
    ]

    async def main(server):
        settings = {"model": "openai-chat/m", "base_url": server.url}
        opening = Opening(cwd=str(world.project), settings=settings)
        async with await embed(Home.find(world.env), world.env, opening) as client:
            await client.call("send", text="go")
            await asyncio.to_thread(until, (world.project / "on").exists)
            await client.call("interrupt")
            world.write("free", "")
            assert (await client.wait()).status == "interrupted"
            assert [standing["unread"] for standing in await client.call("status")] == [1, 0]
            assert len(asked(server, "root")) == 1
            await client.call("send", text="and now?")
            assert (await client.wait()).status == "done"

    with Server(family(root=root, kid=[wait_for("free"), "the answer"])) as server:
        asyncio.run(main(server))
    assert asked(server, "root")[-1].text.count("the answer") == 1


def test_stopping_ends_descendants_and_their_processes(world):
    spawn = "for i in range(3): await rlm('go', name=f'kid{i}')\n"
    spawn += (
        "open('pids', 'a').write(f\"{os.getpid()} {bash('sleep 500', background=True).pid}\\n\")"
    )
    pids = world.project / "pids"
    with Server(family(root=[cell(spawn), "waiting"], kid=[cell(spawn), "waiting"])) as server:
        host = world.start("--mode", "json", *world.flags(server), "--max-depth", "9", "-p", "go")
        until(lambda: pids.exists() and len(pids.read_text().splitlines()) > 5)
        host.send_signal(signal.SIGINT)
        ran = world.finish(host)
    assert ran.code == 130
    assert not any(is_running(int(pid)) for pid in pids.read_text().split())
    kinds = [event["type"] for event in ran.events]
    assert "reply" not in kinds[kinds.index("ended") :]


def test_a_tree_wide_cap_holds_when_every_agent_spawns_three(world):
    spawn = cell("await asyncio.gather(*[await rlm('go', name=f'kid{i}') for i in range(3)])")
    with Server(family(root=[spawn, "done"], kid=[spawn, "ok"])) as server:
        ran = world.run(server, "--max-depth", "9", "--max-turns", "20")
    assert (ran.code, ran.result["status"], ran.result["turns"]) == (3, "limit", 20)
    assert len(server.requests) <= 20  # the stop can cut an admitted call off before it arrives


@pytest.mark.setting("max_tokens")
def test_a_childs_own_caps_stop_a_loop_over_cached_input(world):
    usage = {"input_tokens": 50_000, "cache_read_tokens": 49_000, "output_tokens": 5}
    caps = ["max_turns=2", "max_tokens=120_000", "max_cost=0.19", "max_tokens=10**9"]
    root = [
        cell(f"await (await rlm('go', name='kid{n}', {cap})).result()")
        for n, cap in enumerate(caps)
    ]
    with Server(family(root=root, kid=[cell("1", usage=usage)])) as server:
        price = 'prices."openai-chat/m"={input=1, output=1}'
        ran = world.run(server, "--set", price, "--max-tokens", "700000")
    assert [len(asked(server, f"kid{n}")) for n in range(4)] == [2, 3, 4, 5]
    assert "max_turns=2 of agent kid0" in ran.outputs[0]
    assert (ran.result["status"], ran.result["usage"]["input_tokens"]) == (
        "limit",
        server.usage.input_tokens,
    )


def test_a_rate_limit_is_one_shared_wait(world):
    limited = []

    def kid(seen):
        if not limited:
            limited.append(seen.time)
            return fail(429, "slow down", headers={"retry-after": "1"})
        return "ok"

    code = "first = await rlm('go', name='kid0'); await asyncio.sleep(0.4)\n"
    code += "await asyncio.gather(first, *[await rlm('go', name=f'kid{i}') for i in range(1, 5)])"
    with Server(family(root=[cell(code), "done"], kid=kid)) as server:
        assert world.run(server).outputs == [str(["ok"] * 5)]
    assert all(seen.time >= limited[0] + 1 for seen in server.requests[2:])


def test_a_spent_quota_pauses_the_tree_and_a_resume_goes_on(world):
    spent = True

    async def kid(seen):
        while len(server.requests) < 6:
            await asyncio.sleep(0.01)
        quota = fail(429, "You exceeded your current quota", code="insufficient_quota")
        return quota if spent else "ok"

    root = [
        cell("for i in range(5): await rlm('go', name=f'kid{i}')\nawait asyncio.sleep(9)"),
        "done",
    ]
    with Server(family(root=root, kid=kid)) as server:
        ran = world.run(server)
        assert (ran.code, len(server.requests)) == (1, 6)
        assert "quota" in ran.result["text"]
        assert "paused" in ran.result["text"]
        spent = False
        assert world.run(server, "-c").code == 0
    assert asked(server, "root")[-1].text.count("answered]\nok") == 5


def test_a_word_to_a_sibling_does_not_replace_a_typed_answer(world):
    code = (
        "a = await rlm('count', name='left', returns=int); await a\n"
        "await (await rlm('tell', name='right')); await a.result()"
    )
    right = [cell("await agent_message.broadcast('fyi', 'sibling')"), "ok"]
    with Server(family(root=[cell(code), "done"], left=["42", "Noted."], right=right)) as server:
        assert world.run(server).outputs == ["42"]
    assert len(asked(server, "left")) == 2
