"""Skills: folders as people write them, and code that agents keep."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.learning import command, harness, notices, store
from support.server import Server, cell

from hames.config import Home
from hames.harness import visible_skills
from hames.harness.skill_file import front_matter
from hames.harness.skills import discover

PLAIN = "---\nname: pdf-tools\ndescription: Use when: a PDF is café-sized\n---\nSplit it.\n"
ABOUT = "Use when: a PDF is café-sized"


def found(world):
    return discover(Home.find(world.env), world.project, world.env)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        codecs.BOM_UTF8 + PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        "\n\n" + PLAIN.replace("\n", " \t\n\n"),
        PLAIN.replace("name: pdf-tools", "Name:PDF Tools").replace("description", "DESCRIPTION"),
        PLAIN.replace("name: pdf-tools", "metadata:\n\tname: other\n# a comment"),
        PLAIN.replace(ABOUT, ">-\n  Use when: a PDF\n  is café-sized"),
        PLAIN.replace(ABOUT, '"Use when: a PDF is caf\\u00e9-sized"'),
        PLAIN.replace(ABOUT, f"'{ABOUT}'\nallowed-tools: [Bash, *"),
        PLAIN.replace("\nname", "\n  name").replace("\ndesc", "\n  desc"),
    ],
)
def test_a_skill_file_reads_the_same_however_it_was_saved(world, content):
    world.write(".claude/skills/group/pdf-tools/Skill.md", content)
    (skill,), problems = found(world)
    assert (skill.name, skill.description, skill.entry.content) == ("pdf-tools", ABOUT, "Split it.")
    assert problems == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("---\nname: x\ndescription: y\nBody", "no closing line"),
        (b"\x89PNG\0\0\1" + bytes(range(256)), "not text"),
        ("x" * 1_000_001, "1 MB"),
    ],
    ids=["empty", "unclosed", "binary", "huge"],
)
def test_an_unreadable_skill_is_skipped_with_the_cause(world, content, cause):
    world.write(".agents/skills/bad/SKILL.md", content)
    world.write(".agents/skills/good/SKILL.md", "# Release\nTag $ARGUMENTS.")
    (good,) = visible_skills(Home.find(world.env), world.project, world.env)
    assert good.description == "Release" and "Tag v2." in good.prompt("v2")
    assert cause in command(world, "harness", "list").err


@given(st.text(alphabet="-\n\t :\"'|>#\\an", max_size=40))
def test_any_front_matter_gives_text(text):
    fields, body = front_matter(f"---\n{text}\n---\nbody")
    assert body.endswith("body") and all(isinstance(value, str) for value in fields.values())


def python_skill(folder, name, code):
    module = name.replace("-", "_")
    (folder / name / "src" / module).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(
        f"---\nname: {name}\ndescription: Counts.\n---\nCall it."
    )
    (folder / name / "pyproject.toml").write_text('[project]\ndependencies = ["ghost>=2"]')
    (folder / name / "src" / module / "__init__.py").write_text(code)
    return folder / name / "src" / module


def test_skill_folders_load_on_first_use_and_no_link_leads_out(world):
    code = (
        "print('imported')\nfrom word_count.parts import count\ndef run(text): return count(text)"
    )
    package = python_skill(world.home / "skills", "word-count", code)
    (package / "parts.py").write_text("def count(text): return len(text.split())")
    python_skill(world.project / ".agents/skills", "needy", "import ghost")
    world.write(".hames/skills/quiet/SKILL.md", "---\ndisable-model-invocation: true\n---\nHush.")
    (secret := world.user / "private.txt").write_text("Private words.")
    world.write(".hames/skills/leak/x", "").with_name("SKILL.md").symlink_to(secret)
    cells = ["1", "await word_count('a b c')", "import word_count as m; m.run('a')"]
    cells += ["help(skills.word_count)", "await needy()"]
    (hidden := world.user / ".ssh").mkdir()
    (hidden / "SKILL.md").write_text("Private too.")
    (world.user / ".claude/skills").mkdir(parents=True)
    (world.user / ".claude/skills/linked").symlink_to(hidden)
    swap = f"os.rename(at := '.hames/skills/quiet', 'was'); os.symlink({str(hidden)!r}, at)"
    cells += [f"{swap}; skills.read('quiet')"]

    with Server([*map(cell, cells), "done"]) as server:
        ran = world.run(server)

    first = server.requests[0].text
    assert "`await skills.word_count(text)`" in first
    assert "Hush" not in first and "Private" not in first
    assert ran.outputs[:3] == ["1", "imported\n3", "1"]
    assert "Call it." in ran.outputs[3] and "run(text)" in ran.outputs[3]
    assert "%pip install 'ghost>=2'" in ran.outputs[4]
    assert "leads out of the project" in notices(ran) and "to a hidden path" in notices(ran)
    assert [path.name for path in world.home.glob("sessions/*/skills/*/*")] == ["word-count"]


def test_a_skill_can_be_called_however_it_is_imported(world):
    world.write(".hames/skills/double/SKILL.md", "---\ndescription: Doubles.\n---\nCall it.")
    world.write(".hames/skills/double/double.py", "def run(n): return 2 * n")
    calls = ["import double; double(1)", "double.double(2)", "from double import double; double(3)"]
    assert world.cells(*calls, "import double as kept; skills.double(4)") == ["2", "4", "6", "8"]
    with Server([cell("kept(5)"), "Done."]) as server:
        assert world.run(server, "-c").outputs == ["10"]


def test_a_projects_skill_needs_trust_to_run_with_no_sandbox(world):
    python_skill(world.project / ".agents/skills", "one", "async def run(): return 1")

    def vouch(seen):
        command(world, "trust", "--yes")
        return cell("await one()")

    with Server([cell("await one()"), vouch, "done"]) as server:
        refused, ran = world.run(server, "--sandbox", "off").outputs
    assert "hames trust" in refused and ran == "1"


REPORT = '''
import urllib.parse, collections as c
from dataclasses import dataclass
UNIT, DIGITS, big = "h", re.compile(r"\\d+"), list(range(9999))
@dataclass
class Row:
    who: str
    hours: int
def parse(line):
    return Row(urllib.parse.unquote(line.split()[0]), int(DIGITS.findall(line)[-1]))
def weekly_report(lines):
    """Hours by person, from timesheet lines."""
    totals = c.Counter()
    for row in map(parse, lines):
        totals[row.who] += row.hours
    return {who: f"{n}{UNIT}" for who, n in totals.items()}
def heavy(): "Uses too much."; return big
def lazy(x):
    "Imports late."
    if x: return 1
    import no_such_module
def messy(): "Writes."; Path("made").touch()
'''


def test_a_function_is_kept_only_if_it_works_afresh_and_serves_the_next_session(world):
    outputs = world.cells(
        REPORT,
        "rlm.harness.save_skill(weekly_report, 'assert weekly_report([\"a 1\"]) == {}')",
        "rlm.harness.save_skill(weekly_report)",
        "rlm.harness.save_skill(heavy, 'heavy()')",
        "rlm.harness.save_skill(lazy, 'lazy(1)')",
        "rlm.harness.save_skill(messy, 'messy()')",
        "rlm.harness.create_skill('Ghost', 'x', reference={'import': 'ghost', 'callable': 'go'})",
        "rlm.harness.create_skill('Typo', 'x', code='def run(): return nmae', check='run')",
        'rlm.harness.save_skill(weekly_report, \'assert run(["a 1"]) == {"a": "1h"}\').id',
    )
    reasons = ["AssertionError", "needs check=", "variable big", "no_such_module", "Error", "ghost"]
    for output, reason in zip(outputs[1:8], [*reasons, "nmae"], strict=True):
        assert reason in output
    assert not (world.project / "made").exists()
    (skill,) = harness(world, "list")
    assert outputs[-1] == repr(skill["id"])
    harness(world, "promote", skill["id"])
    assert harness(world, "prune") == []

    failing = "for _ in range(3):\n    try: weekly_report(None)\n    except TypeError: pass"
    with Server([cell("weekly_report(['b%20c 2', 'b%20c 3'])"), cell(failing), "done"]) as server:
        ran = world.run(server)
    assert "Hours by person" in server.requests[0].text
    assert "`skills.weekly_report(lines)`" in server.requests[0].text
    assert ran.outputs[0] == "{'b c': '5h'}"
    (proposal,) = harness(world, "prune")
    assert "3 of 4 calls failed" in proposal["trigger"] and len(store(world).state()) == 1
    harness(world, "approve", proposal["id"])
    assert store(world).state() == []


def test_imported_code_is_checked_when_it_is_approved(world):
    world.write("in/skills/half/SKILL.md", "Halves a number.")
    world.write("in/skills/half/half.py", "def run(n): return n // 3")
    world.write("in/skills/half/check.py", "assert run(8) == 4")
    (proposal,) = harness(world, "import", "in")
    refused = command(world, "harness", "approve", proposal["id"])
    assert refused.code == 1 and "assert run(8) == 4" in refused.err
    assert store(world).state() == []
