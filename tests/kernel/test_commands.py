"""How a shell command is followed, with Linux's process descriptors and without."""

import pytest

SYSTEMS = {"pidfd": "pass", "no pidfd": "vars(os).pop('pidfd_open', None);"}


@pytest.mark.parametrize("system", SYSTEMS.values(), ids=SYSTEMS)
def test_quick_slow_late_and_lingering_commands_give_their_results(world, system):
    told = world.cells(
        system,
        "await bash('echo quick; exit 3')",
        "await bash('echo one; sleep 0.1; echo two')",
        "await bash('exec >&- 2>&-; sleep 0.1; exit 4')",
        "await bash('yes | head -c 1', timeout=float('inf'))",
        "(await bash('yes', timeout=0.1)).exit_code",
        "job = await bash('(until [ -e go ]; do sleep 0.02; done; echo late) & echo first')\njob",
        "open('go', 'w').close()\nwhile 'late' not in job.output: await asyncio.sleep(0.02)\njob",
    )
    assert told[1:] == [
        "quick\n[exit code 3]",
        "one\ntwo\n[exit code 0]",
        "[exit code 4]",
        "y\n[exit code 0]",
        "124",
        "first\n[exit code 0]",
        "first\nlate\n[exit code 0]",
    ]


def test_a_timeout_that_is_no_number_is_refused_before_the_command_runs(world):
    [told] = world.cells("await bash('touch ran', timeout='10s')")
    assert told.endswith("TypeError: timeout= takes seconds as a number, not '10s'.")
    assert not (world.project / "ran").exists()


def test_quick_commands_leave_other_tasks_their_turn_and_no_descriptor_open(world):
    code = """
flag = asyncio.create_task(asyncio.sleep(0.05))
before = len(os.listdir('/dev/fd'))
while not flag.done():
    await bash('true')
while len(os.listdir('/dev/fd')) > before:
    await asyncio.sleep(0.02)
'over'
"""
    assert world.cells(code) == ["'over'"]


def test_a_command_can_be_signalled_as_usual(world):
    [told] = world.cells("(await bash('kill -INT $$; sleep 1')).exit_code")
    assert told == "-2"


def test_a_running_command_takes_one_descriptor(world):
    code = """
before = len(os.listdir('/dev/fd'))
running = [bash('sleep 60') for _ in range(20)]
print(len(os.listdir('/dev/fd')) - before)
for job in running: job.kill()
"""
    assert int(world.cells(code)[0]) <= 20
