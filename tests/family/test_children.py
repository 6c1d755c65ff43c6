"""Spawning children and getting their answers."""

import json
import re

import pytest
from support.family import asked, family, name_of
from support.server import Server, cell, fail, say


def test_a_headless_run_waits_and_many_answers_wake_the_parent_once(world):
    script = family(
        root=[cell("for i in range(50): await rlm('work', name=f'kid{i}')"), "waiting", "done"],
        kid=lambda seen: say(f"answer-{name_of(seen)}.", delay=0.3 + int(name_of(seen)[3:]) / 100),
    )
    with Server(script) as server:
        ran = world.run(server)
    parent = asked(server, "root")
    assert (ran.result["text"], len(parent)) == ("done", 3)
    assert sorted(map(int, re.findall(r"answer-kid(\d+)", parent[-1].text))) == list(range(50))
    assert not list(world.home.glob("sessions/*/scratch/*"))[1:], (
        "a child without cells has no kernel"
    )


def test_an_answer_or_a_failure_arrives_exactly_once(world):
    spawn = "for name in ('good', 'bad'): await rlm('work', name=name)"
    script = family(
        root=[cell(spawn), "waiting", "done"], good=["plain text"], bad=[fail(400, "fatal")]
    )
    with Server(script) as server:
        world.run(server)
        world.run(server, "-c")
    text = asked(server, "root")[-1].text
    assert text.count("[Child 'good' answered]\nplain text") == 1
    assert text.count("[Child 'bad' ended without an answer (error)]") == 1
    assert text.count("fatal") == 1


def test_an_awaited_answer_is_no_message_and_a_failure_raises(world):
    root = [
        cell("good, bad = [await rlm('work', name=name) for name in ('good', 'bad')]"),
        cell("await asyncio.sleep(0.3)"),
        cell("await asyncio.gather(good.result(), bad.result(), return_exceptions=True)"),
        "done",
    ]
    with Server(family(root=root, good=["fine"], bad=[fail(400, "fatal")])) as server:
        ran = world.run(server)
    assert ran.outputs[2].startswith("['fine', ChildFailed(")
    assert len(asked(server, "root")) == 4
    assert "[Child" not in asked(server, "root")[-1].text


def test_an_answer_that_a_failed_gather_dropped_still_arrives(world):
    code = "await asyncio.gather(*[(await rlm('work', name=n)).result() for n in ('slow', 'bad')])"
    script = family(
        root=[cell(code), "waiting", "done"], slow=[say("late", delay=1)], bad=[fail(400)]
    )
    with Server(script) as server:
        world.run(server)
    assert "[Child 'slow' answered]\nlate" in asked(server, "root")[-1].last


def test_values_travel_as_values(world):
    root = [
        cell(
            "import dataclasses\n@dataclasses.dataclass\nclass Box: items: list\n"
            "kid = await rlm('double', name='kid', context=Box(list(range(200_000))))\n"
            "box = await kid.result(); isinstance(box, Box), sum(box.items)"
        ),
        "done",
    ]
    kid = [cell("context.items = [2 * i for i in context.items]; await rlm.answer(context)"), "ok"]
    with Server(family(root=root, kid=kid)) as server:
        assert world.run(server).outputs == [f"(True, {199_999 * 200_000})"]
    assert max(len(seen.raw) for seen in server.requests) < 10_000


def test_returns_is_checked_with_bounded_corrections(world):
    root = [
        cell("await (await rlm('count', name='mends', returns=list[int])).result()"),
        cell("await (await rlm('count', name='never', returns=list[int])).result()"),
        cell(
            "await (await rlm('count', name='large', returns=set[int])).result() == set(range(9))"
        ),
        "done",
    ]
    large = [cell("await rlm.answer(['x'])"), cell("await rlm.answer(set(range(9)))"), "ok"]
    with Server(family(root=root, mends=['["a"]', "[1, 2]"], never=["no"], large=large)) as server:
        told = world.run(server).outputs
    assert told[0] == "[1, 2]"
    assert "$[0]: 'a' is not of type 'integer'" in asked(server, "mends")[1].last
    assert "ChildFailed" in told[1]
    assert len(asked(server, "never")) == 4
    assert "does not fit the schema" in asked(server, "large")[1].last
    assert told[2] == "True"


@pytest.mark.setting("idle_unload")
def test_a_follow_up_finds_history_and_variables_after_unloading_crash_and_resume(world):
    ask = cell("await kid.send('again'); await kid.result()")

    def kid(seen):
        return (
            seen.last.split()[-1]
            if seen.turn % 2
            else cell("n += 1; n" if seen.turn else "n = 1; n")
        )

    steps = iter(
        [
            cell("kid = await rlm('start', name='kid', returns=int); await kid.result()"),
            cell("await asyncio.sleep(1); await compact.run()"),
            ask,
            cell("os._exit(1)"),
            ask,
            "done",
            ask,
            "done",
        ]
    )
    with Server(family(root=lambda _: next(steps), kid=kid)) as server:
        first = world.run(server, "--set", "idle_unload=0.2").outputs
        second = world.run(server, "-c").outputs
    assert [first[0], first[2], first[4], second[0]] == ["1", "2", "3", "4"]
    assert "This is a new kernel. Restored: n." in asked(server, "kid")[2].last


@pytest.mark.setting("min_free_memory")
def test_idle_children_unload_when_memory_is_short(world):
    root = [
        cell(
            "pids = [int(await (await rlm('go', name=f'kid{i}')).result()) for i in range(3)]\n"
            "[os.path.exists(f'/proc/{pid}') for pid in pids]"
        ),
        "done",
    ]
    with Server(family(root=root, kid=[cell("os.getpid()"), lambda seen: seen.last])) as server:
        told = world.run(server, "--set", "min_free_memory=900TB").outputs
    assert told == ["[False, False, True]"]


@pytest.mark.setting("max_depth", "max_agents")
def test_nesting_cannot_deadlock_and_stops_at_max_depth(world):
    spawn = cell(
        "await asyncio.gather(*[(await rlm('go', name=f'kid{i}')).result() for i in (1, 2)])"
    )
    with Server(family(root=[spawn, "done"], kid=[spawn, say("ok", delay=0.05)])) as server:
        ran = world.run(server, "--max-agents", "1", "--max-depth", "2")
    assert ran.outputs == ["['ok', 'ok']"]
    assert len(world.journals()) == 7
    assert server.peak == 1
    assert sum("--max-depth is 2" in seen.last for seen in server.requests) == 4


def test_bad_input_raises_in_the_cell_and_leaves_no_child(world):
    tries = {
        "await rlm('x', colour=1)": "no option 'colour'. It takes: context, ",
        "await rlm('x', model='nobody/x')": "nobody",
        "await rlm('x', workspace='mine')": "Choose from 'read-only', 'shared', 'worktree'",
        "await rlm('x', workspace='worktree')": "git",
        "await rlm('x', context=(i for i in []))": "cannot be pickled",
        "await rlm('x', returns=object())": "has no JSON form",
        "await rlm('x', max_cost=1)": "price of openai-chat/m is unknown",
        "await rlm('x', max_tokens=-1)": "max_tokens= cannot be -1",
        "await rlm('x', spec='nope')": "nope",
        "await rlm(' ')": "task is empty",
        "await agent_message.send('x', receiver_role='parent')": "You have no parent",
        "await (await rlm('x', name='kid')).result(); await rlm('x', name='kid')": "already have",
        "await agent_message.send('x', 'child', 'kidd')": "Did you mean 'kid'?",
    }
    with Server(family(root=[*map(cell, tries), "done"], kid=["ok"])) as server:
        told = world.run(server).outputs
    for text, remedy in zip(told, tries.values(), strict=True):
        assert "Error" in text
        assert remedy in text
    assert len(world.journals()) == 2


def test_worktree_children_write_apart_and_merge_on_request(world):
    world.write("a.txt", "base\n")
    world.commit()
    root = [
        cell(
            "kids = [await rlm('write', name=f'kid{i}', workspace='worktree') for i in (1, 2)]\n"
            "await asyncio.gather(*kids); open('a.txt').read(), await kids[1].diff()"
        ),
        cell("await kids[0].merge()"),
        cell("await kids[1].merge()"),
        cell("for kid in kids: await rlm.delete_subagent(kid)"),
        "done",
    ]
    write = "open('a.txt', 'w').write('{}\\n'); await bash('git commit -qam work')"
    kid = [lambda seen: cell(write.format(name_of(seen))), "ok"]
    with Server(family(root=root, kid=kid)) as server:
        told = world.run(server).outputs
    assert asked(server, "kid1")[1].last == "[exit code 0]"
    assert told[0].startswith("('base\\n'")
    assert "+kid2" in told[0]
    assert told[1].startswith("['a.txt']\n[The worktree of 'kid1' is removed")
    assert "conflict" in told[2].lower()
    assert (world.project / "a.txt").read_text() == "kid1\n"
    assert len(world.git("worktree", "list").splitlines()) == 1


def test_a_child_has_its_own_model_and_usage_shows_the_tree(world):
    root = [cell("await (await rlm('go', name='kid', model='openai-chat/small')).result()"), "done"]
    with Server(family(root=root, kid=[cell("await llm('x')"), "ok"])) as server:
        world.run(server, "--set", 'prices."openai-chat/small"={input=1, output=2}')
    assert [seen.model for seen in server.requests] == ["m", "small", "small", "small", "m"]
    tree = json.loads(world.hames("usage", "--json").out)
    (kid,) = tree["children"]
    assert tree["total"]["input_tokens"] == server.usage.input_tokens
    assert tree["own"]["input_tokens"] + kid["own"]["input_tokens"] == server.usage.input_tokens
    assert kid["own"]["cost"] > 0
    assert tree["total"]["cost"] is None
    assert "\n  kid " in world.hames("usage").out


def test_usage_counts_a_child_whose_first_line_is_damaged(world):
    root = [cell("await (await rlm('go', name='kid')).result()"), "done"]
    with Server(family(root=root, kid=["ok"])) as server:
        world.run(server)
    (kid,) = (p for p in world.home.glob("sessions/*/*.jsonl") if p.stem != p.parent.name)
    kid.write_bytes(b"damaged\n" + kid.read_bytes().partition(b"\n")[2])
    tree = json.loads(world.hames("usage", "--json").out)
    assert [child["session"] for child in tree["children"]] == [kid.stem]
    assert tree["total"]["input_tokens"] == server.usage.input_tokens
