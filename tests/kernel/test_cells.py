"""What a model can do in a cell, and what it is told."""

import importlib.util
import io
import json
import sys
import venv
import zipfile

import psutil
import pytest
from PIL import Image
from support.server import PROTOCOLS, Server, call, cell

from hames.guest.api import __all__ as names


def test_variables_await_magics_and_the_shell(world):
    told = world.cells(
        "x = 20\nprint('set')",
        "await asyncio.sleep(0)\nx + 22",
        "%%bash\necho from-bash; exit 3",
        "!echo {x}",
        "%time y = 1",
        "r = await bash('echo out; echo err >&2; exit 2')\n(r.exit_code, r.output)",
        "print('a'); os.system('echo b'); print('c')",
        "async def f(): return 5\nasyncio.run(f())",
        "f()",
        "x = 1",
    )
    assert told[:4] == ["set", "42", "from-bash\n[exit code 3]", "20"]
    assert "Wall time" in told[4]
    assert told[5:] == ["(2, 'out\\nerr\\n')", "a\nb\nc", "5", "5", "(no output)"]


def test_text_in_a_cell_reaches_its_file_unchanged(world):
    text = "def f():\n    >>> f()\n    ... 1\n    \nIn [1]: x\n   ...: y\n%d !x ?\n"
    told = world.cells(
        f'Path("plain").write_text("""{text}""");',
        f'!true\nPath("mixed").write_text("""{text}""");',
        f"%%writefile magic\n{text}",
        f"%%bash\ncat > heredoc <<'END'\n{text}END",
        ">>> x = 6\n>>> x * 7",
        "  y = 2\n  x * y",
        "ls -1 plain",
    )
    for name in ("plain", "mixed", "magic", "heredoc"):
        assert (world.project / name).read_text() == text, name
    assert told[4:] == ["42", "12", "plain"]


def test_a_shell_line_gets_pythons_values_and_keeps_its_own_syntax(world):
    lines = {
        "echo {x} $x ${x} {f.upper()} {pair[0]} '{x}'": "5 5 5 PY a 5",
        'echo $f.txt $x.real {2 * x} "$x isn\'t"': "py.txt 5 10 5 isn't",
        "for f in a b; do echo -n $f${f}$x; done": "aa5bb5",
        "f=sh; echo a | while read -r x; do echo $f $x; done": "sh a",
        "x=$x printenv x; echo x=$x": "5\nx=5",
        "echo {x} a | awk '{print}' | awk '{x=$1} {print(x)}'": "5",
        "echo 123 | grep -E '^[0-9]{3}$' | grep -E '[0-9]{2,3}'": "123",
        "echo {x,f}.txt '$x' \\$x $json$os": "x.txt f.txt $x $x",
        """echo '{{.Name}}' '{"a": {"b": 1}}'""": '{{.Name}} {"a": {"b": 1}}',
        """echo '{{"a": {x}}}'""": '{"a": 5}',
        "echo '<<' $((1<<2)); cat <<< $x": "<< 4\n5",
    }
    told = world.cells("x, f, pair = 5, 'py', ['a', 'b']", *(f"!{line}" for line in lines))
    assert told[1:] == list(lines.values())


def test_magics_do_what_was_asked_or_say_that_they_did_not(world):
    kept = world.write("a b/kept.py", "precious")
    told = world.cells(
        "x = 'a b'\n%cd {x}\n%cd -",
        "%cd missing\nprint('went', 'on')",
        "!cat > 'a b/kept.py' <<'END'\nprint('went', 'on')\nEND",
        "%%bash --out text\necho went on",
        "%%bash -e\nfalse\necho went on",
        '%%bash -s "$x" two\necho "$1|$2"',
        "# first a comment\n\n%%bash\necho ran",
        " %%writefile spaced\nif a:\n    b",
        "%%capture c\nprint((await bash('echo awaited')).output)",
        "c.stdout.strip()",
        "edit('spaced', 'b', 'c');",
    )
    assert told[0] == f"{kept.parent}\n{world.project}"
    assert "FileNotFoundError" in told[1] and "Use %%bash" in told[2] and "--out" in told[3]
    assert not any("went on" in text for text in told)
    assert kept.read_text() == "precious"
    assert told[4:7] == ["[exit code 1]", "a b|two", "ran"]
    assert told[9] == "'awaited'"
    assert (world.project / "spaced").read_text() == "if a:\n    c\n"


def test_an_error_shows_while_output_is_captured(world):
    told = world.cells("import io, sys; sys.stdout = io.StringIO(); 1 / 0", "%%capture\n1 / 0")
    assert all("ZeroDivisionError" in text for text in told)


def test_a_traceback_shows_only_the_models_own_frames(world):
    (told,) = world.cells("def f():\n    return 1 / 0\nf()")
    assert '"<cell 1>", line 2, in f' in told
    assert told.endswith("ZeroDivisionError: division by zero")
    assert "IPython" not in told
    assert "\x1b" not in told


def test_help_teaches_every_name(world):
    told = world.cells("help()", *(f"help({name})" for name in names), "help(llm.map)")
    assert all(name in told[0] for name in names)
    for text in told[1:]:
        assert 60 < len(text) < 3000
        assert "Traceback" not in text


def test_neither_the_project_nor_a_cell_can_break_the_runtime(world):
    for name in ("json", "asyncio", "msgspec", "IPython", "hames", "difflib", "sitecustomize"):
        world.write(f"{name}.py", "raise SystemExit('shadowed')")
    world.write("mine.py", "value = 7")
    told = world.cells(
        "import mine, difflib\nmine.value",
        "bash = 1; print = None; del edit\nimport sys, signal\nsys.stdout = None\n"
        "signal.signal(signal.SIGINT, signal.SIG_IGN); os.close(1); os.close(2)",
        "del print, bash",
        "print((await bash('echo fine')).output, callable(edit))",
        "%reset -f",
        "globals().clear()",
        "import sys; sys.exit(3)",
        "await bash('echo still')",
        env={"PYTHONPATH": str(world.project / "nowhere")},
    )
    assert told[0] == "7"
    assert "hides the kernel's own bash" in told[1]
    assert told[3] == "fine\n True"
    assert "SystemExit: 3" in told[6]
    assert told[7] == "still\n[exit code 0]"


def test_commands_use_the_projects_environment_and_imports_say_so(world):
    venv.create(world.project / ".venv")
    (site,) = world.project.glob(".venv/lib/python*/site-packages")
    (site / "only_here.py").write_text("where = 'project'")
    told = world.cells(
        "await bash('python -c \"import only_here; print(only_here.where)\"')",
        "import only_here",
        "os.system('python -c \"import only_here; print(only_here.where)\"');",
    )
    assert told[2] == "project"
    assert told[0] == "project\n[exit code 0]"
    assert sys.executable.rpartition("/")[0] in told[1]
    assert f"{world.project}/.venv/bin/python" in told[1]
    assert "%pip install" in told[1]


@pytest.mark.slow
def test_pip_installs_for_the_session_alone(world):
    with zipfile.ZipFile(world.project / "tiny_kit-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny_kit.py", "answer = 42")
        info = "tiny_kit-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny-kit\nVersion: 1\n")
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    told = world.cells(
        "%pip install --no-index ./tiny_kit-1-py3-none-any.whl",
        "import tiny_kit; tiny_kit.answer",
        "%pip uninstall -y msgspec",
        args=["--sandbox", "off"],
    )
    assert told[1] == "42"
    assert "only installs" in told[2]
    assert importlib.util.find_spec("tiny_kit") is None


def test_long_output_shows_head_and_tail_and_the_rest_is_at_hand(world):
    told = world.cells(
        "for i in range(50_000): print('line', i)",
        "whole = history.output(1); (len(whole.splitlines()), 'line 25000\\n' in whole)",
        "history.search('line 31337')",
    )
    assert told[0].startswith("line 0\n")
    assert told[0].endswith("line 49999")
    assert "characters cut: history.output(1)[" in told[0]
    assert len(told[0]) < 17_000
    assert told[1] == "(50000, True)"
    assert "line 31337" in told[2]


@pytest.mark.slow
def test_endless_output_is_bounded_in_memory_and_on_disk(world):
    seen = []

    def script(request):
        seen.append(psutil.Process(host.pid).memory_info().rss)
        codes = ["for _ in range(500): print('x' * 10**6)", "while True: print('y' * 10**4)"]
        return cell(codes[request.turn]) if request.turn < 2 else "done"

    with Server(script) as server:
        limits = ["--cell-timeout", "3", "--set", "output_spool=1MB"]
        host = world.start("--mode", "json", *world.flags(server), *limits, "-p", "go")
        told = world.finish(host).outputs
    assert all("only the first 1.0 MB" in text and len(text) < 20_000 for text in told)
    assert "timed out" in told[1]
    assert seen[-1] - seen[0] < 50_000_000
    assert all(path.stat().st_size <= 10**6 for path in world.home.rglob("output-*"))


def test_odd_bytes_stay_text(world):
    told = world.cells(
        r"os.write(1, b'\xff\x00ok\n'); print('\ud800', '\x1b[31mred\x1b[0m', '한글 😀')",
        r"print('10%\r50%\r100%')",
        r"raise ValueError('\udc80')",
    )
    assert told[0] == "�␀ok\n\\ud800 red 한글 😀"
    assert told[1] == "100%"
    assert "ValueError" in told[2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")],
)
def test_edit_keeps_a_files_encoding_and_line_ends(world, encoding, newline):
    path = world.write("a.txt", f"café{newline}one{newline}two{newline}".encode(encoding))
    (told,) = world.cells(r"await edit('a.txt', 'café\none', 'café\n1\n1b')")
    assert path.read_bytes() == newline.join(["café", "1", "1b", "two", ""]).encode(encoding)
    assert "-one\n+1\n+1b" in told


def test_edit_on_awkward_files(world):
    padding = b"x" * 70_000
    cases = [
        (b"a\r\nb\r\nc\nd\r\n", "b\nc\nd", "B\nD", b"a\r\nB\r\nD\r\n"),
        (b"a\r\nb\r\n", "\nb", "\nB\\1", b"a\r\nB\\1\r\n"),
        (b"a\r\nb\r\n", "a", "a\n1", b"a\r\n1\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (padding + b"\ncaf\xe9 end", "café end", "thé", padding + b"\nth\xe9"),
        (b"\x0c\n}\n}\n}\n", "}\n}\n", "", b"\x0c\n}\n}\n}\n"),
        (b"\x0c\none two\n", "one  two", "", b"\x0c\none two\n"),
    ]
    paths = [world.write(str(number), case[0]) for number, case in enumerate(cases)]
    told = world.cells(*(f"await edit('{n}', *{case[1:3]!r})" for n, case in enumerate(cases)))
    assert [path.read_bytes() for path in paths] == [case[3] for case in cases]
    assert "2 times, at lines 2, 3" in told[-2]
    assert "2|one two" in told[-1]


def test_edit_explains_a_miss_and_changes_nothing(world):
    text = "def add(a, b):\n    return a - b\n\nx = 1\nx = 1\n"
    path = world.write("a.py", text)
    told = world.cells(
        "await edit('a.py', 'return a  -  b', 'return a + b')",
        "await edit('a.py', 'x = 1', 'x = 2')",
        "await edit('b.py', 'x', 'y')",
    )
    assert "2|    return a - b" in told[0]
    assert "2 times, at lines 4, 5" in told[1]
    assert "b.py is not a file" in told[2]
    assert path.read_text() == text


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_an_oversized_image_is_shrunk_and_later_turns_work(world, protocol):
    picture = io.BytesIO()
    Image.effect_noise((9000, 700), 90).save(picture, "PNG", compress_level=0)
    world.write("big.png", picture.getvalue())
    world.write("not.png", "text")
    script = [cell("await attach_image('big.png')"), cell("await attach_image('not.png')"), "done"]
    with Server(script) as server:
        ran = world.run(server, protocol=protocol)
    assert ran.code == 0
    assert "9000" in ran.outputs[0]
    assert "ValueError" in ran.outputs[1]
    assert b"image" in server.requests[-1].raw
    assert len(server.requests[-1].raw) < 5_000_000


def test_a_malformed_call_gets_an_explanation_as_its_result(world):
    script = [
        call("browser", json.dumps({"code": "1"})),
        call("ipython", '{"code": '),
        call("ipython", '{"cell": "1"}'),
        "done",
    ]
    with Server(script) as server:
        told = world.run(server).outputs
    assert "no tool 'browser'" in told[0]
    assert "not valid JSON" in told[1]
    assert "argument `code`" in told[2]


@pytest.mark.setting("tools")
def test_the_read_tool_takes_null_for_a_default_and_counts_lines_as_grep_does(world):
    world.write("a.txt", "a\x0cb\nc\n")
    with Server([call("read", json.dumps({"path": "a.txt", "offset": None})), "done"]) as server:
        assert world.run(server, "--set", "tools=shell").outputs == ["     1\ta\x0cb\n     2\tc"]


@pytest.mark.setting("cell_timeout", "kernel_command")
def test_a_kernel_can_run_under_a_command_prefix(world):
    prefix = ["--set", "kernel_command=env INSIDE=yes", "--set", f"kernel_python={sys.executable}"]
    told = world.cells(
        "x = os.environ['INSIDE']",
        "while True: pass",
        "x",
        args=[*prefix, "--cell-timeout", "1"],
    )
    assert "Variables are kept" in told[1]
    assert told[2] == "'yes'"
