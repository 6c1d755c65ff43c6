"""An `await` too many is harmless, and one too few loses nothing."""

from support.family import asked, family
from support.server import Server, cell


def test_awaiting_a_finished_value_gives_the_value(world):
    cases = {
        "await history.search('no such' + ' text')": "[]",
        "await (await bash('echo a')).output": "'a\\n'",
        "await (await (await write('f', 'x'))).count('+x')": "1",
        "await skills.list(), await rlm.harness.list(), await print(end='')": "({}, [], None)",
        "await asyncio.gather(1, write('g', 'x').count('+x'), *[bash(':').exit_code])": "[1, 1, 0]",
        "(await asyncio.create_task(bash('echo b'))).output": "'b\\n'",
        "await [goal.get(), goal.get()]": "[None, None]",
    }
    outputs = world.cells(*(f"print(repr(({code})))" for code in cases))
    assert outputs == list(cases.values())


def test_a_call_can_be_awaited_twice_and_runs_once(world):
    code = (
        "async def f(): print('ran'); return 7\nc = f()\nawait c, await c, await asyncio.gather(c)"
    )
    assert world.cells(code) == ["ran\n(7, 7, [7])"]


def test_awaiting_a_function_that_was_not_called_is_an_error(world):
    assert "Write await complete(...)" in world.cells("await goal.complete")[0]


def test_an_edit_without_await_is_made_before_the_next_line(world):
    forms = [
        "for _ in [1]: edit('f', 'old', 'new')",
        "[edit(p, 'old', 'new') for p in ['f']]",
        "def fix(): return edit('f', 'old', 'new')\nfix()",
        "async def mend(): await edit('f', 'old', 'new')\nmend()",
        "def outer(): mend()\nouter()",
        "class A:\n    async def go(self): edit('f', 'old', 'new')\nA().go()",
        "list(map(edit, ['f'], ['old'], ['new']))",
        "bash('sleep 0.05; printf new > f')",
        "(lambda: write('f', 'new'))()",
    ]
    codes = [f"write('f', 'old')\n{form}\nprint(open('f').read())" for form in forms]
    assert world.cells(*codes) == ["new"] * len(forms)


def test_a_failure_without_await_is_shown(world):
    world.write("f", "text")
    edit, command, put_off = world.cells(
        "edit('f', 'absent', 'x')\nprint('went', 'on')",
        "bash('echo why; exit 3')\nx = 1",
        "edits = [edit('f', 'absent', 'x')]\nawait asyncio.gather()",
    )
    assert "old_str is not in f" in edit and "went on" not in edit
    assert command.endswith("why\n[exit code 3]")
    assert "old_str is not in f" in put_off


def test_gather_still_collects_the_failures_of_edits(world):
    world.write("f", "a")
    code = """edits = [edit('f', old, 'b') for old in 'xa']
[type(r).__name__ for r in await asyncio.gather(*edits, return_exceptions=True)]"""
    assert world.cells(code) == ["['ValueError', 'Edited']"]


def test_children_and_messages_need_no_await(world):
    root = [
        cell("kid = rlm('Work.', name='kid')\nprint(kid.name, kid.result())"),
        cell("def tell(text): kid.send(text)\ntell('one')\nsent = [kid.send(t) for t in ['two']]"),
        cell("later = [kid.send('three')]\nawait asyncio.gather()"),
        cell("await asyncio.gather(*later)\nawait kid.result()"),
        "done",
    ]
    with Server(family(root=root, kid=["pecan"])) as server:
        outputs = world.run(server).outputs
        heard = asked(server, "kid")[-1].text
    assert outputs[0] == "kid pecan"
    assert "child.send() lacked `await`" in outputs[2]
    assert [heard.count(f"parent]\n{word}") for word in ("one", "two", "three")] == [1, 1, 1]


def test_handles_that_a_later_cell_gathers_are_still_handles(world):
    root = [cell("new = [rlm('Work.', name='kid')]"), cell("await asyncio.gather(*new)"), "done"]
    with Server(family(root=root, kid=["pecan"])) as server:
        assert world.run(server).outputs[1].startswith("[<child 'kid'")


def test_a_cells_own_coroutines_that_never_ran_are_named(world):
    (output,) = world.cells("async def fix(n): write('f', n)\nfixes = [fix(n) for n in 'ab']")
    assert "Not run, as nothing has awaited it: fix() 2 times" in output


def test_a_call_that_never_ran_is_named_once(world):
    (output,) = world.cells("async def fix(): pass\ntype(fix()).__name__")
    assert "Not run" in output and "RuntimeWarning" not in output


def test_a_function_means_the_same_as_a_skill(world):
    code = """
async def stamp(name):
    "Write a file, and read it back."
    bash(f'sleep 0.05; echo new > {name}')
    return await read(name).text
check = "assert await (await stamp(os.environ['TMPDIR'] + '/f')) == 'new\\\\n'"
rlm.harness.save_skill(stamp, check);"""
    assert world.cells(code, "await skills.stamp('f')")[1] == "new"


def test_a_skills_top_level_is_not_given_an_await(world):
    code = "async def f(): return 7\nSEVEN = f() + 0\ndef run(): return SEVEN"
    keep = f"rlm.harness.create_skill('seven', 'Seven.', code={code!r}, check='run() == 7');"
    assert world.cells(keep, "skills.seven()")[1] == "7"


def test_calls_that_are_awaited_later_still_run_together(world):
    code = """
barrier = asyncio.Barrier(2)
async def meet(): await barrier.wait(); return 'met'
async def guarded(call): return await call
first = meet()
second = asyncio.create_task(guarded(meet()))
await first, await second"""
    assert world.cells(code) == ["('met', 'met')"]


def test_write_passes_for_an_async_function(world):
    told = world.cells("put = write; help(put)", "os._exit(1)", "await put('f', 'x'); put is write")
    assert told[0].startswith("async write(path, text") and told[2] == "True"
