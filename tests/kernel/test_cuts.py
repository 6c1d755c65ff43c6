"""Wherever an output is cut, the mark has an expression for exactly the missing part."""

import re

import pytest
from support.family import family
from support.server import Server, cell

MARK = re.compile(r"\[… [\d,]+ characters cut: (.*?\d\])(?: …)?\]")
LINES = "".join(f"{n} 한글 é 😀\n" for n in range(1500))
LINE = LINES.replace("\n", "|")


def paste(seen):
    found = MARK.search(seen.text)
    return cell(f"Path('cut').write_text({found[1]});") if found else "waiting"


def restored(world, server):
    """What the model was told, with the part that it fetched in place of the mark."""
    told = next(seen.text for seen in server.requests if MARK.search(seen.text))
    before, _, after = MARK.split(told, maxsplit=1)
    part = (world.project / "cut").read_text()
    joints = ((before, after), (before, after[1:]), (before[:-1], after[1:]))
    return [start + part + end for start, end in joints]


@pytest.mark.parametrize(
    ("text", "code", "flags"),
    [
        (LINES, "print(open('f').read())", ()),
        (LINE, "print(open('f').read())", ()),
        (LINES, "print(open('f').read())", ("--set", "history=false")),
        (LINES, "job = bash('sleep 0.1; cat f', background=True)", ()),
        (LINE, "read('f')", ()),
        (LINES, "await rlm('Work.', name='kid');", ()),
    ],
    ids=["lines", "one line", "no history", "job", "read", "answer"],
)
def test_the_marks_expression_gives_the_missing_part(world, text, code, flags):
    world.write("f", text)

    def root(seen):
        if (world.project / "cut").exists():
            return "done"
        return paste(seen) if seen.turn else cell(code)

    with Server(family(root=root, kid=[text])) as server:
        world.run(server, "--set", "output_limit=4000", "--set", "answer_delay=0.01", *flags)
        assert any(text.strip() in each for each in restored(world, server))


def test_a_gates_cut_output_can_be_had_too(world):
    world.write("f", LINES)

    def script(seen):
        return paste(seen) if MARK.search(seen.last) else "done"

    with Server(script) as server:
        world.run(server, "--set", "output_limit=4000", "--gate", "cat f; test -f cut")
        assert any(LINES.strip() in each for each in restored(world, server))


def test_a_held_out_gates_output_is_not_kept_whole(world, tmp_path):
    (held_out := tmp_path / "held-out").mkdir()
    (held_out / "f").write_text(LINES)
    gate = ("--gate", 'cat "$HAMES_HELD_OUT/f"; false', "--set", f"held_out={held_out}")
    with Server(lambda seen: "done") as server:
        world.run(server, "--set", "output_limit=4000", *gate)
        assert "characters cut …]" in server.requests[-1].last
    assert not list(world.home.rglob("gate-*.txt"))
