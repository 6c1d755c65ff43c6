"""What the kernel and the previews do for a small model."""

import pytest
from support.server import Server, cell

from hames.agent.samples import code_to_read

LEAN = ("--set", "prompt=lean")
LOOP = "def f(rows):\n    for row in rows:\n        print('a', row)\n"


@pytest.mark.parametrize(
    ("old", "new", "body"),
    [
        ("for row in rows:\n    print('a', row)", "for row in rows:\n    print(row)", "print(row)"),
        ('print("a", row)', "print(1)\nprint(2)", "print(1)\n        print(2)"),
        ("  print( 'a', row)", "pass", "print('a', row)"),
    ],
)
def test_an_edit_may_be_off_in_its_indents_and_quotes(world, old, new, body):
    file = world.write("a.py", LOOP)
    world.cells(f"edit('a.py', {old!r}, {new!r})", args=LEAN)
    assert file.read_text() == LOOP.replace("print('a', row)", body)


def test_with_the_full_prompt_an_edit_must_be_exact(world):
    file = world.write("a.py", LOOP)
    world.cells("""edit('a.py', 'print("a", row)', 'pass')""")
    assert file.read_text() == LOOP


def test_an_import_after_an_edit_gets_the_new_code(world):
    world.write("a.py", "size = 1\n")
    codes = ["import a", "edit('a.py', '1', '22')", "import a; a.size"]
    assert world.cells(*codes, args=LEAN)[2] == "22"


def test_an_edit_that_breaks_the_syntax_is_told(world):
    world.write("a.py", "size = (1)\n")
    assert "syntax error" in world.cells("edit('a.py', ')', '')", args=LEAN)[0]


def test_a_cell_that_only_defines_a_function_is_told_that_no_file_changed(world):
    alone, used = world.cells("def f(): pass", "def f(): pass\nf()", args=LEAN)
    assert ("No file has changed" in alone, used) == (True, "(no output)")


def test_a_traceback_has_no_frames_of_a_library(world):
    [told, _] = world.cells("json.loads('{')", "1", args=LEAN)
    assert told.startswith("In: json.loads('{')\njson.decoder.JSONDecodeError")


def test_text_that_is_used_as_a_path_gets_a_hint(world):
    with Server([cell("open(context)"), "Done."]) as server:
        assert "io.StringIO" in world.run(server, input="a,b\n1,2\n").outputs[0]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('a,b\n1,"x,y"\n2,z\n3,', "pd.read_csv(io.StringIO(context))"),
        ("a;b\n1,5;x\n2;z\n3", "sep=';'"),
        ('[\n {"a": 1},\n {"a": 2},\n', "json.loads(context)"),
        ('{"a": 1}\n{"a": 2}\n{"a": 3}\n', "for line in context"),
        ("2030-01-01, up\n2030-01-02, down\n2030-01-03, up\n", "context.splitlines()"),
        ("Words, and more.\nNone here.\nTwo, or, three.\n", "context.splitlines()"),
    ],
)
def test_the_code_to_read_an_input_fits_its_form(text, code):
    assert code in code_to_read(text, "context")


def test_a_long_input_is_shown_in_a_few_lines_with_the_code_that_reads_it(world):
    table = "name,size\n" + "".join(f"row{number},1\n" for number in range(5000))
    with Server([cell("1"), "Done."]) as server:
        world.run(server, *LEAN, input=table)
    shown = server.requests[0].text
    assert "row2,1" in shown and "row3,1" not in shown and "pd.read_csv" in shown


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("def f():\n    return math.pi\n", "uses math, but never imports"),
        ("size = (1\n", "has a syntax error"),
        ("import math\ndef f(n):\n    return [math.pi for _ in range(n)]\n", "return [math.pi"),
    ],
)
def test_a_named_test_is_shown_with_its_module_and_that_modules_plain_fault(world, source, told):
    world.write("test_a.py", "import a\n")
    world.write("a.py", source)
    with Server([cell("1"), "Done."]) as server:
        world.run(server, *LEAN, prompt="See test_a.py.")
    shown = server.requests[0].text
    assert told in shown and ("never imports" in shown) == ("never" in told)
