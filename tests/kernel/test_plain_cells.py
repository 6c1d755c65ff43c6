"""IPython is loaded on first need. A cell does the same before that as after."""

import subprocess
import sys

import pytest
from support.server import Server, cell

IS_LOADED = "'IPython' in getattr(os, 'sys').modules"  # to name `sys` would load it
BUILTINS = "b = getattr(os, 'sys').modules['builtins']"
IN_A_THREAD = "await asyncio.to_thread(len, 'a')"
PLAIN = [
    "x = 20\nprint('set')",
    "",
    "# only a comment",
    "await asyncio.sleep(0)\nx + 22",
    "_ + 1",
    "x;",
    "for n in range(3): n",
    "'a string first'\n__doc__",
    "if x:\n    5",
    "print('before')\nreturn 1",
    "print('before')\n1 / 0\nprint('after')",
    "def f():\n    {}[1]\ntry:\n    f()\nexcept KeyError as e:\n    raise OSError from e",
    "import inspect; inspect.getsource(f)",
    "raise SystemExit(3)",
    "raise KeyboardInterrupt",
    "raise asyncio.CancelledError",
    "raise StopIteration",
    "import warnings; warnings.warn('again')",
    "import warnings; warnings.warn('again')",
    "x is 1",
    "system = getattr(os, 'sys')\nvars(system)['displayhook'] = print\n7",
    "8",
    "async with asyncio.timeout(1):\n    y = [await asyncio.sleep(0, n) for n in (1, 2)]\ny",
    "r = bash('echo out')\nr.output",
    "class A:\n    b: int\nA.__module__, A.__annotations__, system.modules['__main__'].A is A",
    "In, Out, _ih, _oh, _dh, __, __name__, __IPYTHON__, system.ps1",
    "sorted(n for n in globals() if n[0] == '_' and n != '__warningregistry__')",
    "hasattr(system.modules['builtins'], 'exit')",
    "open(1, 'w')",
    "time = 3",
    "time",
    "del x\nx",
]


def test_plain_cells_give_the_same_results_with_ipython_and_without(world):
    *without, was_loaded = world.cells("pass", *PLAIN, IS_LOADED)
    *under_it, is_loaded = world.cells("get_ipython();", *PLAIN, IS_LOADED)
    assert (was_loaded, is_loaded) == ("False", "True")
    assert without == under_it


def test_loading_ipython_changes_no_variable(world):
    told = world.cells(
        "In = 1; open = 2; exit = 3; kept = 4; before = set(globals())\n5",
        "!true\n(In, open, exit, kept, _), set(globals()) - before - {'_'}",
        "%time kept += 1",
        "import __main__\n__main__.kept",
    )
    assert told[1] == "((1, 2, 3, 4, 5), {'before'})"
    assert told[3] == "5"


def test_code_that_a_cell_does_not_spell_out_finds_the_shell(world):
    for finder in ("getattr(vars(b)['__import__']('IPython'), name)", "globals()[name]"):
        code = f"{BUILTINS}; name = 'get_ipython'\n{finder}().user_ns is globals()"
        assert world.cells(code) == ["True"]
    assert world.cells(f"{BUILTINS}\nvars(b)['display']([1], [2])") == ["[1]\n[2]"]


def test_a_library_finds_ipython_loaded(world):
    (world.project / "looks.py").write_text("import sys\nfound = 'IPython' in sys.modules\n")
    assert world.cells("import looks\nlooks.found") == ["True"]


def test_a_future_import_lasts(world):
    told = world.cells("from __future__ import annotations", "def f(a: Missing): pass\nf.__name__")
    assert told[1] == "'f'"


def test_the_first_magic_works_in_a_deleted_folder(world):
    leave = "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')"
    assert world.cells(leave, f"cd {world.project}")[1] == str(world.project)


def test_the_first_magic_takes_nothing_from_a_folder_that_a_cell_put_on_the_path(world):
    for name in ("traitlets", "argparse"):
        (world.project / f"{name}.py").write_text("raise RuntimeError('the project has this name')")
    told = world.cells("import sys; sys.path.insert(0, '.')", "!echo ran", "sys.path[0]")
    assert told[1:] == ["ran", "'.'"]


DISTURBANCES = {
    "another path": ["import sys; sys.path = ['.']"],
    "modules unloaded": [
        "import sys; before = set(sys.modules)",
        "import mine",
        "for name in set(sys.modules) - before: del sys.modules[name]",
    ],
    "a stub": ["os.sys.modules['pygments'] = None"],
    "a mock": ["from unittest import mock; mock.patch('pathlib.Path.read_text').start();"],
    "an assignment": ["Path.read_text = lambda *_, **__: 'x'"],
    "a script": ["exec('Path.read_text = None')"],
    "the project's queue.py": ["from sys import path; path.insert(0, '.')"],
}


@pytest.mark.parametrize("cells", DISTURBANCES.values(), ids=DISTURBANCES)
def test_what_earlier_cells_did_does_not_disturb_ipython(world, cells):
    for name in ("mine", "queue"):
        (world.project / f"{name}.py").touch()
    told = world.cells(*cells, "!echo ran", IN_A_THREAD)
    assert told[-2:] == ["ran", "1"]


def test_ipython_loads_before_an_alarm_a_thread_or_a_profiler_could_meet_the_load(world):
    for code in ("import signal", "from threading import Thread", IN_A_THREAD, "import cProfile"):
        assert world.cells(code, IS_LOADED)[1] == "True"


def test_a_resumed_kernel_loads_ipython_before_its_variables(world):
    with Server([cell("x = 1"), "Done.", cell(IS_LOADED), "Done."]) as server:
        world.run(server)
        assert world.run(server, "-c").outputs[0].startswith("True")


def test_no_submodule_is_there_only_under_ipython():
    """`import logging` alone gives `logging.handlers`, since IPython has imported it."""
    program = """
import sys
from hames.guest import kernel, plain_cells
kernel.run_dummy_cells(with_ipython=False)
before = set(sys.modules)
kernel.run_dummy_cells(with_ipython=True)
public = (name for name in set(sys.modules) - before if '.' in name and '._' not in name)
added = {name.partition('.')[0] for name in public}
print(len(added), *added & plain_cells.PLAIN_MODULES, file=sys.stderr)
"""
    said = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.STDOUT)
    count, *missed = said.split()
    assert int(count) > 0
    assert missed == []


def test_children_share_one_ipython(world):
    def answer(seen):
        if b"Child task" in seen.raw and b"Go." not in seen.raw:
            return "Found." if seen.turn else cell(f"open('seen', 'w').write(str({IS_LOADED}))")
        return "Done." if seen.turn else cell("await (await rlm('Child task')).result()")

    with Server(answer) as server:
        world.hames(*world.flags(server), "-p", "Go.")
    assert (world.project / "seen").read_text() == "True"


@pytest.mark.slow
def test_the_fork_server_loads_ipython_only_if_a_kernel_would_have_to_compile_it(tmp_path):
    program = """
import sys
from hames.guest import kernel
kernel.run_dummy_cells(with_ipython=False)
sys.exit("IPython" in sys.modules)
"""
    command = [sys.executable, "-I", "-X", f"pycache_prefix={tmp_path}", "-c", program]
    assert [subprocess.call(command), subprocess.call(command)] == [1, 0]
