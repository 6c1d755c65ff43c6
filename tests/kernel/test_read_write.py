"""`read` and `write`."""

import re

import pytest
from support.server import Server, cell


def test_following_the_pages_shows_every_line_once_and_uncut(world):
    world.write("long.txt", "".join(f"строка {n} {'x' * 60}\n" for n in range(1, 151)))

    def script(seen):
        if not seen.turn:
            return cell("print(await read('long.txt'))")
        more = re.findall(r"For more: (.*)\]", seen.text)
        return cell(more[-1]) if len(more) == seen.turn else "done"

    with Server(script) as server:
        pages = world.run(server, "--set", "output_limit=4000").outputs
    rows = re.findall(r"^ *(\d+)\tстрока (\d+) x{60}$", "\n".join(pages), re.M)
    assert len(pages) > 2 and rows == [(str(n), str(n)) for n in range(1, 151)]


def test_read_says_what_it_found_instead_of_lines(world):
    for name, data in {"src/main.py": "a\nb\nc", "empty": "", "p.png": b"\x89PNG\0\0\1"}.items():
        world.write(name, data)
    cases = {
        "read('src/main.py', start=-1)": "3\tc",
        "read('src/main.py', offset=2, limit=1)": "2\tb\n[Lines 2 to 2 of 3.",
        "read('src/main.py', 9)": "has only 3 lines",
        "read('empty')": "empty is empty",
        "read('src')": "a folder with main.py",
        "read('src/mian.py')": "Did you mean 'main.py'?",
        "read('p.png')": "attach_image",
    }
    for output, expected in zip(world.cells(*cases), cases.values(), strict=True):
        assert expected in output


def test_a_page_that_is_not_shown_gets_a_caution(world):
    world.write("f", "7\n")
    used = ["len(read('f').splitlines())", "re.findall('[0-9]', read('f'))", "read('f')\nx = 1"]
    shown = ["read('f')", "print(await read('f'))", "print(f'{read(\"f\")}')", "read('f').text"]
    cautioned = ["use Path('f').read_text()" in told for told in world.cells(*used, *shown)]
    assert cautioned == [True] * len(used) + [False] * len(shown)


def test_edit_takes_other_harnesses_names_and_points_to_write(world):
    file = world.write("f", "a")
    *_, empty, short = world.cells(
        "edit('f', old='a', new='b')",
        "edit(path='f', old_string='b', new_string='')",
        "edit('new', '', 'text')",
        "edit('f', 'text')",
    )
    assert file.read_text() == ""
    assert "write(path, text)" in empty and "write(path, text)" in short


def test_write_makes_folders_and_shows_a_diff(world):
    with Server(
        [cell("await write('a/b.py', 'x = 1\\n')\nawait write('a/b.py', 'x = 2\\n')"), "ok"]
    ) as server:
        (output,) = world.run(server).of("output")
    assert output["text"].endswith("-x = 1\n+x = 2") and len(output["diffs"]) == 2
    assert (world.project / "a/b.py").read_text() == "x = 2\n"


def test_write_keeps_encoding_line_ends_mode_and_links(world):
    old, new = "Привет, мир! Это старый текст.\r\n", "Привет, мир! Это новый текст.\r\n"
    encodings = ["utf-8", "utf-8-sig", "utf-16", "cp1251"]
    for encoding in encodings:
        world.write(encoding, old.encode(encoding)).chmod(0o751)
        (world.project / f"{encoding}.link").symlink_to(encoding)
    world.cells(f"for e in {encodings}: await write(e + '.link', {new[:-2]!r} + '\\n')")
    for encoding in encodings:
        file = world.project / encoding
        assert (file.read_bytes(), file.stat().st_mode & 0o777) == (new.encode(encoding), 0o751)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("write('f', read('f').replace('cr', 'x'))", "line numbers that read() adds"),
        ("write('f', 'crème 日本')", "cannot hold '日本'"),
        ("write('f', {'a': 1})", "json.dumps"),
    ],
)
def test_a_write_that_would_spoil_the_file_changes_nothing(world, code, said):
    file = world.write("f", data := "crème brûlée\nà la française\n".encode("cp1252"))
    assert said in world.cells(code)[0]
    assert file.read_bytes() == data


def test_variables_named_read_and_write_are_the_models_own_in_snapshots_too(world):
    own = "read = 5\ndef write(x): return x + read\nwrite(1)"
    first, _, back = world.cells(own, "os._exit(1)", "await write(2)")
    assert (first, back) == ("6", "7")
