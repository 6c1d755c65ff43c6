"""Usual packages, from an index on loopback whose small wheels bear their names."""

import base64
import io
import json
import os
import signal
import socket
import threading
import zipfile

import pytest
from support.family import asked, family
from support.lab import experiment, run_trials, sums
from support.plain_server import plain_server
from support.server import Server, call, cell
from support.world import until

PANDAS = """
import importlib.util, mpmath
try:
    import numexpr
except ImportError:
    pass
importlib.util.find_spec("xlrd")
__version__ = "1"

class DataFrame:
    size = 6 * 111

def import_optional_dependency(name, errors="raise"):
    try:
        return importlib.import_module(name)
    except ImportError:
        if errors == "raise":
            raise ImportError("Missing optional dependency")

def read_excel():
    import_optional_dependency("xlsxwriter", errors="ignore")
    return import_optional_dependency("openpyxl").answer

def plot():
    try:
        import seaborn
    except ImportError:
        raise ImportError("It is needed for plots") from None
    return seaborn.answer

def hidden_need():
    try:
        import tabulate
    except ImportError as error:
        failure = error
    raise ImportError("No tables") from failure
"""


def wheel(name, code="answer = 6 * 7", requires=(), version=1):
    data, info = io.BytesIO(), f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return {f"{name}-{version}-py3-none-any.whl": data.getvalue()}


@pytest.fixture
def index(world):
    """Known to uv, the faster installer. Clear `open` to hold up its answers."""
    wheels = wheel("pandas", PANDAS, ["mpmath"]) | wheel("sympy", requires=["mpmath"])
    for name in ("mpmath", "numexpr", "xlrd", "xlsxwriter", "openpyxl", "seaborn", "invented"):
        wheels |= wheel(name)

    def answer(request):
        server.open.wait(60)
        if server.login and request.headers["authorization"] != server.login:
            return 401, {"www-authenticate": "Basic"}, b""
        name = request.path.strip("/").rpartition("/")[2]
        if name in wheels:
            return 200, {}, wheels[name]
        links = [f'<a href="/{file}">{file}</a>' for file in wheels if file.startswith(f"{name}-")]
        return 200 if links else 404, {"content-type": "text/html"}, "".join(links).encode()

    with plain_server(answer) as server:
        server.wheels, server.open, server.login = wheels, threading.Event(), None
        server.open.set()
        world.env = {k: v for k, v in world.env.items() if not k.startswith(("PIP_", "UV_"))}
        world.env["UV_INDEX_URL"] = f"{server.url}/simple"
        yield server
        server.open.set()


def looked_up(index):
    return sorted(r.path.split("/")[2] for r in index.requests if r.path.startswith("/simple"))


def test_a_usual_package_imports_and_its_optional_imports_install_nothing(world, index):
    assert world.cells("import pandas; pandas.DataFrame.size") == ["666"]
    assert looked_up(index) == ["mpmath", "pandas"]


def test_neither_an_unlisted_name_nor_a_probe_is_looked_up(world, index):
    told = world.cells(
        "import invented",
        "import importlib.util; print(importlib.util.find_spec('pandas'))",
        "importlib.util.find_spec('sympy.core')",
        "from hames.guest.link import link; link.ask_now('packages.install', module='invented')",
    )
    assert "%pip install" in told[0]
    assert told[1] == "None"
    assert "not a package that hames installs" in told[3]
    assert index.requests == []


def test_a_forgotten_import_is_named(world):
    told = world.cells("pd.read_csv('a.csv')", "sympy.pi", "unheard_of")
    assert "`import pandas as pd`" in told[0]
    assert "`import sympy`" in told[1]
    assert "import" not in told[2]


@pytest.mark.slow
def test_a_parser_comes_with_the_package_that_looks_for_it_once(world, index):
    index.wheels |= wheel("beautifulsoup4") | wheel("lxml")
    told = world.cells("%pip install beautifulsoup4", "import lxml; lxml.answer")
    assert told == ["[Ready to import.]", "42"]
    assert list(world.home.glob("cache/packages/*/beautifulsoup4/lxml"))


@pytest.mark.slow
def test_what_an_ordinary_call_needs_is_installed(world, index):
    told = world.cells("import pandas; pandas.read_excel(), pandas.plot()", "pandas.hidden_need()")
    assert told[0] == "(42, 42)"
    assert "Run `import tabulate` in a cell" in told[1]
    assert looked_up(index) == ["mpmath", "openpyxl", "pandas", "seaborn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "try:\n    import xlrd\nexcept ImportError:\n    pass\nxlrd.answer",
        "import report; report.xlrd.answer",
        "%pip install -q xlrd\nimport xlrd; xlrd.answer",
        "os.mkdir('xlrd'); import xlrd; xlrd.answer",
        "(await asyncio.to_thread(lambda: __import__('xlrd'))).answer",
    ],
)
def test_each_way_to_ask_fills_the_store(world, index, code):
    world.write("report.py", "import xlrd")
    assert world.cells(code)[0].endswith("42")
    assert list(world.home.glob("cache/packages/*/xlrd/xlrd/__pycache__/*.pyc"))


@pytest.mark.slow
def test_another_project_needs_neither_a_download_nor_the_network(world, index):
    world.cells("import xlrd")
    index.requests.clear()
    (other := world.folder / "other").mkdir()
    assert world.cells("import xlrd; xlrd.answer", args=["--no-network"], cwd=other) == ["42"]
    assert index.requests == []


@pytest.mark.slow
def test_a_later_package_keeps_to_the_dependencies_in_the_store(world, index):
    world.cells("import pandas")
    index.wheels |= wheel("mpmath", "answer = 'newer'", version=2)
    assert world.cells("import sympy, mpmath; mpmath.answer") == ["42"]
    assert len(list(world.home.glob("cache/packages/*/[a-z]*/mpmath"))) == 1


@pytest.mark.slow
def test_a_cell_cannot_change_the_store(world, index):
    told = world.cells(
        "import xlrd; open(xlrd.__file__, 'a')",
        "Path(xlrd.__file__).parents[2].joinpath('pandas').mkdir()",
    )
    assert all("PermissionError" in each for each in told)


@pytest.mark.slow
def test_nothing_in_the_workspace_steers_the_install(world, index):
    world.env["HAMES_HOME"] = str(world.project / "state")
    world.write("uv.toml", f'index-url = "{index.url}/planted"\nno-index = true')
    for program in ("uv", "rustc"):
        world.write(f"bin/{program}", "#!/bin/sh\nexit 1").chmod(0o755)
    world.env["PATH"] = f"{world.project}/bin:{world.env['PATH']}"
    assert world.cells("import xlrd; xlrd.answer") == ["42"]


@pytest.mark.slow
def test_pip_follows_the_users_file_and_login(world, index):
    del world.env["UV_INDEX_URL"]
    index.login = "Basic " + base64.b64encode(b"me:made-up").decode()
    (world.user / ".config/pip").mkdir(parents=True)
    (world.user / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {index.url}/simple")
    (world.user / ".netrc").write_text("machine 127.0.0.1 login me password made-up")
    assert world.cells("import xlrd; xlrd.answer") == ["42"]


@pytest.mark.setting("install_packages")
@pytest.mark.parametrize(
    "args, cause",
    [
        (["--set", "install_packages=false"], "install_packages off"),
        (["--no-network"], "switched the network off"),
    ],
)
def test_a_refusal_gives_its_cause_and_a_way_on(world, index, args, cause):
    (told,) = world.cells("import pandas", args=args)
    assert cause in told
    assert "standard library" in told
    assert index.requests == []


@pytest.mark.slow
def test_with_installs_off_the_store_is_not_used(world, index):
    world.cells("import xlrd")
    (told,) = world.cells("import xlrd", args=["--set", "install_packages=false"])
    assert "No module named 'xlrd'" in told


@pytest.mark.slow
def test_an_index_out_of_reach_costs_one_short_line_and_the_user_gets_the_detail(world, index):
    with socket.socket() as deaf, Server([cell("import xlrd"), "done"]) as server:
        deaf.bind(("127.0.0.1", 0))
        del world.env["UV_INDEX_URL"]
        world.env["PIP_INDEX_URL"] = f"http://127.0.0.1:{deaf.getsockname()[1]}/simple"
        world.env["PIP_CONFIG_FILE"] = os.devnull
        ran = world.run(server)
    (note,) = ran.outputs[0].partition("No module named 'xlrd'\n")[2].splitlines()
    assert "the package index is out of reach" in note
    assert len(note) < 160
    assert any("Connection refused" in notice["text"] for notice in ran.of("notice"))


@pytest.mark.slow
def test_an_interrupted_install_leaves_nothing_in_the_way(world, index):
    index.open.clear()
    with Server([cell("import xlrd"), "done"]) as server:
        first = world.start(*world.flags(server), "-p", "go")
        until(lambda: index.requests)
        first.send_signal(signal.SIGINT)
        assert world.finish(first).code == 130
    index.open.set()
    assert world.cells("import xlrd; xlrd.answer") == ["42"]
    assert not list(world.home.glob("cache/packages/*/.draft*"))


@pytest.mark.slow
def test_a_failed_install_points_to_the_projects_copy(world, index):
    index.wheels.clear()
    project_has(world, "pandas", "1.5")
    (told,) = world.cells("import pandas")
    assert "hames could not install pandas" in told
    assert "The project's Python has it" in told


def project_has(world, name, version):
    world.write(".venv/pyvenv.cfg", "")
    metadata = f".venv/lib/python3.9/site-packages/{name}-{version}.dist-info/METADATA"
    world.write(metadata, f"Name: {name}\nVersion: {version}")


@pytest.mark.slow
def test_another_version_in_the_project_is_named_once(world, index):
    project_has(world, "pandas", "0.25")
    told = world.cells("import pandas", "import pandas")
    assert "has pandas 1; the project's environment has 0.25" in told[0]
    assert told[1] == "(no output)"


@pytest.mark.slow
def test_the_install_is_not_the_cells_time(world, index):
    index.open.clear()
    threading.Thread(target=open_late, args=[index]).start()
    assert world.cells("import xlrd; xlrd.answer", args=["--cell-timeout", "2"]) == ["42"]


def open_late(index):
    until(lambda: index.requests)
    index.open.wait(3)
    index.open.set()


@pytest.mark.slow
def test_hosts_that_wait_for_a_killed_one_install_once(world, index):
    def script(seen):
        return seen.last if seen.turn else cell("import xlrd; xlrd.answer")

    index.open.clear()
    with Server(script) as server:
        command = [*world.flags(server), "-p", "go"]
        first = world.start(*command)
        until(lambda: index.requests)
        others = [world.start(*command) for _ in range(2)]
        until(lambda: len(server.requests) == 3)
        first.send_signal(signal.SIGKILL)
        first.wait()
        index.open.set()
        assert [world.finish(each).out for each in others] == ["42\n"] * 2
    assert looked_up(index) == ["xlrd"] * 2
    assert not list(world.home.glob("cache/packages/*/.draft*"))


@pytest.mark.slow
@pytest.mark.parametrize("store_is_gone", [False, True])
def test_a_snapshot_brings_a_packages_value_back(world, index, store_is_gone):
    world.cells("from pandas import DataFrame; frame = DataFrame()")
    if store_is_gone:
        (world.home / "cache/packages").rename(world.folder / "gone")
    assert world.cells("frame.size", args=["-c"])[0].startswith("666")


@pytest.mark.slow
def test_trials_share_one_download(world, index):
    def script(seen):
        return seen.last if seen.turn else cell("import xlrd; xlrd.answer")

    with Server(script) as server:
        experiment(world, server, [row | {"answer": "42"} for row in sums(3)], top="repeats = 1")
        rows = run_trials(world)
    assert [float(row["score"]) for row in rows.values()] == [1] * 3
    assert looked_up(index) == ["xlrd"]


@pytest.mark.slow
@pytest.mark.parametrize("workspace", ["shared", "worktree", "read-only"])
def test_a_child_has_its_parents_packages_and_values(world, index, workspace):
    world.commit()
    start = "%pip install invented\nimport invented, pandas\n"
    start += f"k = await rlm('w', name='kid', workspace={workspace!r}, context=pandas.DataFrame())"
    kid = [cell("import invented; context.size + invented.answer"), lambda seen: seen.last]
    with Server(family(root=[cell(f"{start}\nawait k.result()"), "done"], kid=kid)) as server:
        assert "'708'" in world.run(server).outputs[0].splitlines()


@pytest.mark.slow
def test_a_live_child_sees_a_later_install_and_the_parent_not_the_childs(world, index):
    root = [
        cell("k = await rlm('w', name='kid', workspace='read-only'); await k.result()"),
        cell("%pip install xlrd==1\nawait k.send('again'); await k.result()"),
        cell("import invented"),
        "done",
    ]
    kid = [
        cell("%pip install invented\nimport invented"),
        "ready",
        cell("import xlrd; xlrd.__file__"),
        "done",
    ]
    with Server(family(root=root, kid=kid)) as server:
        ran = world.run(server)
    assert f"{ran.result['session']}/packages/xlrd" in asked(server, "kid")[-1].last
    assert "No module named 'invented'" in ran.outputs[2]


@pytest.mark.parametrize("folder", ["", "src/"])
def test_an_import_of_hames_copy_of_the_project_says_how_to_get_the_projects(world, folder):
    world.write(f"{folder}pygments/__init__.py", "mine = 6 * 7")

    def follow(seen):
        advice = seen.last.rpartition("For the project's: ")[2].removesuffix(".]")
        return cell(advice.replace("…", "print(pygments.mine)"))

    steps = [cell("import os"), cell("from pygments import mine"), follow, "done"]
    with Server(family(root=steps)) as server:
        told = world.run(server).outputs
    assert told[0] == "(no output)"
    assert "hames's installed copy" in told[1]
    assert told[2] == "42\n[exit code 0]"


def test_the_repository_of_a_usual_package_gets_no_release_of_it(world, index):
    world.write("src/sympy/__init__.py", "")
    assert "sympy is the project's own" in world.cells("import sympy")[0]
    assert index.requests == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["python3 -c 'import os, pandas as pd; print(pd.DataFrame.size)'", "python3 a.py"]
)
def test_the_plain_tools_get_them_too(world, index, command):
    world.write("a.py", "from pandas import DataFrame\nprint(DataFrame.size)\n")
    with Server([call("bash", json.dumps({"command": command})), "Done."]) as server:
        world.run(server, "--set", "tools=shell")
    assert "666" in server.requests[1].last


@pytest.mark.slow
def test_the_real_pandas_writes_and_reads_a_workbook(world):
    """From the index that this machine's pip uses."""
    write = "import pandas as pd; pd.DataFrame({'n': [40, 2]}).to_excel('a.xlsx')"
    assert world.cells(write, "int(pd.read_excel('a.xlsx').n.sum())") == ["(no output)", "42"]
