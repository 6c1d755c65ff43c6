"""A cell's time limit: its own waits for the host are free, and those beside it are not."""

import asyncio

import pytest
from support.server import Server, cell, say

LIMIT = ("--cell-timeout", "0.6")
ASK = "def ask(): return asyncio.run(llm('slow'))\n"
BESIDE = {
    "task": "t = asyncio.create_task(llm('never')); await asyncio.sleep(0.05)\n",
    "thread": "import threading\n"
    "threading.Thread(target=lambda: asyncio.run(llm('never')), daemon=True).start()\n",
}
HANGS = [
    "import time; time.sleep(60)",
    "while True: pass",
    "await asyncio.sleep(60)",
    "await asyncio.Event().wait()",
    "await asyncio.gather(asyncio.sleep(60), asyncio.sleep(60))",
    "import time; await asyncio.to_thread(time.sleep, 60)",
    "import threading; threading.Event().wait()",
    "await bash('sleep 60')",
]
WAITS = [
    "await llm('slow')",
    "await llm.map(['slow', 'slow'])",
    "await (await rlm('slow'))",
    "await asyncio.wait([asyncio.create_task(llm('slow'))])",
    "await asyncio.wait_for(llm('slow'), 50)",
    "await asyncio.shield(llm('slow'))",
    "for each in asyncio.as_completed([llm('slow')]): await each",
    "async with asyncio.TaskGroup() as group: group.create_task(llm('slow'))",
    ASK + "ask()",
    ASK + "await asyncio.to_thread(ask)",
    ASK + "import threading; t = threading.Thread(target=ask); t.start(); t.join()",
    ASK + "from concurrent.futures import *; wait([ThreadPoolExecutor().submit(ask)])",
]


def statuses(world, codes, *flags):
    turns = iter(codes)

    async def script(seen):
        if seen.last == "never":
            await asyncio.Event().wait()
        if seen.last.endswith("slow"):
            return say("late", delay=1.5)
        code = next(turns, None)
        return cell(code) if code else "done"

    with Server(script) as server:
        ran = world.run(server, *LIMIT, *flags)
    return [event["status"] for event in ran.of("output")]


def test_a_cell_times_out_beside_a_waiting_task(world):
    assert statuses(world, [BESIDE["task"] + HANGS[0]]) == ["timeout"]


@pytest.mark.slow
@pytest.mark.parametrize("beside", BESIDE)
def test_every_way_to_hang_times_out_beside_a_waiter(world, beside):
    codes = [BESIDE[beside] + hang for hang in HANGS]
    found = statuses(world, [*codes, "[job.kill() for job in jobs.values()]"])
    assert found[:-1] == ["timeout"] * len(HANGS)


def test_awaiting_an_earlier_cells_task_is_free(world):
    assert statuses(world, ["t = asyncio.create_task(llm('slow'))", "await t"]) == ["ok", "ok"]


@pytest.mark.slow
def test_every_way_to_wait_for_the_host_is_free(world):
    assert dict(zip(WAITS, statuses(world, WAITS), strict=True)) == dict.fromkeys(WAITS, "ok")


@pytest.mark.slow
def test_the_gates_time_is_not_the_cells(world):
    flags = ("--goal", "Finish", "--gate", "sleep 1.5")
    assert statuses(world, ["await goal.complete()"], *flags) == ["ok"]
