"""What comes back in a new kernel."""

import asyncio
import sys

import pytest
from support.server import Server, cell
from support.world import until


def resumed(world, *codes):
    with Server([*map(cell, codes), "done"]) as server:
        return world.run(server, "-c").outputs, server.requests[0].last


def test_functions_and_classes_come_back_into_the_live_namespace(world):
    world.cells(
        "import dataclasses, functools, xml.dom.minidom as dom\n"
        "n = 1\n"
        "def f(): return n\n"
        "@dataclasses.dataclass\n"
        "class P:\n    x: int\n    def plus(self): return self.x + n\n"
        "p = P(5); same = p; both = {'p': p}\n"
        "def counter():\n    c = [0]\n    def step(k=1): c[0] += k; return c[0]\n    return step\n"
        "step = counter(); step()\n"
        "r = await bash('echo kept')"
    )
    told, news = resumed(
        world,
        "n = 2",
        "f(), p.plus(), isinstance(p, P), same is p is both['p'], step(), r.output, dom.__name__",
        "import inspect; inspect.getsource(f)",
    )
    assert told[1] == "(2, 7, True, True, 2, 'kept\\n', 'xml.dom.minidom')"
    assert told[2] == "def f(): return n"
    assert "Restored: " in news


def test_added_import_paths_and_each_functions_own_source_come_back(world):
    world.write("src/lib.py", "class Thing: size = 3")
    world.cells(
        "import sys; sys.path.insert(0, 'src'); import lib; thing = lib.Thing()",
        "def first(): return 1",
        "def second(): return 1 / 0",
    )
    told, _ = resumed(world, "thing.size", "second()")
    assert told[0] == "3"
    assert '"<cell 3>", line 1, in second\n    def second(): return 1 / 0' in told[1]


def test_restoring_has_no_side_effect_on_the_users_files(world):
    world.write("noisy.py", "open('imported', 'a').write('x')")
    world.cells(
        "out = open('data.txt', 'w'); out.write('precious'); out.flush()\n"
        "import noisy, sqlite3\n"
        "db = sqlite3.connect('a.db')\n"
        "class Opens:\n    def __reduce__(self): return open, ('data.txt', 'w')\n"
        "class Runs:\n    def __reduce__(self): return os.system, ('touch ran',)\n"
        "opens, runs, plain = Opens(), Runs(), 7"
    )
    told, news = resumed(world, "plain")
    assert told == ["7"]
    assert (world.project / "data.txt").read_text() == "precious"
    assert (world.project / "imported").read_text() == "x"
    assert not (world.project / "ran").exists()
    lost = news.partition("Not restored:")[2]
    assert all(f"{name} (" in lost for name in ("out", "db", "noisy", "opens", "runs"))


def test_restoring_may_write_to_a_cache_whose_variable_ends_in_a_slash(world):
    (cache := world.folder / "caches").mkdir()
    options = {"args": ["--sandbox", "off"], "env": {"XDG_CACHE_HOME": f"{cache}/"}}
    world.write("caching.py", f"open({str(cache / 'fonts')!r}, 'w').close()\nsize = 7")
    world.cells("import caching", **options)
    options["args"].append("-c")
    assert world.cells("caching.size", **options) == ["7"]


def test_large_variables_come_back_with_changes_made_by_another_name(world):
    world.cells("big = [[i] for i in range(200_000)]; twin = big; row = big[7]", "row.append('x')")
    told, _ = resumed(world, "len(big), big[7], twin is big", "del big, twin")
    assert told[0] == "(200000, [7, 'x'], True)"
    assert not list(world.home.rglob("*.large"))


def test_a_large_variable_survives_a_crash_once_the_kernel_has_been_idle(world):
    async def script(seen):
        if seen.turn == 1:
            await asyncio.to_thread(until, lambda: list(world.home.rglob("big.*.large")))
        codes = ["big = 'x' * 10**7", "os._exit(1)", "len(big)"]
        return cell(codes[seen.turn]) if seen.turn < 3 else "done"

    with Server(script) as server:
        assert world.run(server).outputs[2] == "10000000"


def test_trivial_cells_do_not_copy_or_save_large_variables(world):
    peak = "import resource; resource.getrusage(resource.RUSAGE_SELF).ru_maxrss"
    count = (
        "class Counted:\n    def __reduce__(self): saves.append(1); return str, ()\nsaves = []\n"
    )
    told = world.cells(
        count + "big = [bytes([i]) * 10**6 for i in range(200)] + [Counted()]",
        peak,
        *(f"y = {n}" for n in range(20)),
        peak,
        "len(saves)",
    )
    assert int(told[-2]) < int(told[1]) * 1.1
    assert told[-1] == "0"


def test_a_snapshot_that_kills_the_kernel_is_given_up(world):
    world.cells("class Bomb:\n    def __reduce__(self): return os._exit, (1,)\nbomb = Bomb()")
    told, news = resumed(world, "1 + 1")
    assert told == ["2"]
    assert "restoring them failed" in news


def test_a_damaged_snapshot_is_reported(world):
    world.cells("x = 1")
    next(world.home.rglob("*.small")).write_bytes(b"junk")
    assert "the snapshot is damaged" in resumed(world, "1")[1]


def test_a_fork_has_the_variables_and_input_and_leaves_the_original_alone(world):
    with Server(
        [cell("x = 1"), "first", cell("x += 1; x, context"), "forked", cell("x"), "end"]
    ) as s:
        first = world.run(s, input="piped").result["session"]
        fork = world.run(s, "--fork", first[:8])
        again = world.run(s, "-r", first)
    assert fork.outputs == ["(2, 'piped')"]
    assert fork.result["session"] != first
    assert fork.result["turns"] == 2
    assert again.outputs == ["1"]
    assert "forked" not in s.requests[-1].text


@pytest.mark.setting("tidy_above")
def test_stale_variables_move_to_disk_and_come_back(world):
    async def script(seen):
        if seen.purpose == "tidy":
            assert "old: bytes, 60.0 MB" in seen.last
            return '["old", "invented"]'
        if seen.turn == 1:
            await asyncio.to_thread(
                until, lambda: b"Moved stale" in world.journals()[0].read_bytes()
            )
        codes = [
            "old = b'o' * 60_000_000; new = b'n' * 60_000_000",
            "old",
            "len(stored.load('old'))",
        ]
        return cell(codes[seen.turn]) if seen.turn < 3 else "done"

    with Server(script) as server:
        ran = world.run(server, "--set", "tidy_above=120MB")
    assert "old was moved to disk. stored.load('old')" in ran.outputs[1]
    assert ran.outputs[2] == "60000000"
    assert "were moved to disk: old (60.0 MB)" in server.requests[-1].text
    assert ran.result["usage"]["input_tokens"] == server.usage.input_tokens


def test_what_cells_commonly_define_comes_back_usable(world):
    define = (
        "import dataclasses, functools, xml.etree.ElementTree\n"
        "@dataclasses.dataclass\n"
        "class P:\n    x: int\n    y: list[int] = dataclasses.field(default_factory=list)\n"
        "    @functools.cached_property\n    def twice(self): return 2 * self.x\n"
        "@functools.cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\n"
        "rows = await llm.map(['a'], returns=P); both = {'rows': rows}\n"
        "os.mkdir('sub'); os.chdir('sub')"
    )
    use = (
        "await llm('a', returns=P) == rows[0], rows[0].twice, both['rows'] is rows, fib(30), "
        "xml.etree.ElementTree.fromstring('<a/>').tag, Path.cwd().name"
    )
    with Server([cell(define), "done", cell(use), "done"], side=lambda _: '{"x": 1}') as server:
        world.run(server)
        assert world.run(server, "-c").outputs == ["(True, 2, True, 832040, 'a', 'sub')"]
    assert "Not restored" not in server.requests[-1].text


def test_a_start_that_is_killed_twice_still_restores(world):
    world.cells("kept = 5")
    script = '#!/bin/sh\necho >> tries\n[ $(wc -l < tries) -gt 2 ] || kill -9 $$\nexec "$@"'
    prefix = world.write("flaky", script)
    prefix.chmod(0o755)
    flags = ["-c", "--set", f"kernel_command={prefix}", "--set", f"kernel_python={sys.executable}"]
    assert world.cells("kept", args=flags) == ["5"]
