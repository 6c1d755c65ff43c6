"""A skill while it is used: its files, its length, and compactions."""

import pytest
from support.server import Server
from support.world import cells_then_done

from hames.config import Settings
from hames.sandbox import available


def skill(folder, name, text, **files):
    (folder / name).mkdir(parents=True)
    (folder / name / "SKILL.md").write_text(f"---\ndescription: About {name}\n---\n{text}")
    for file, content in files.items():
        (folder / name / file).write_text(content)


@pytest.mark.parametrize("mode", ["workspace", pytest.param("strict", marks=pytest.mark.slow)])
def test_a_skills_files_work_where_it_names_them_and_keys_stay_hidden(world, mode):
    if not available(Settings(sandbox=mode)):
        pytest.skip(f"this machine has no {mode} sandbox")
    claude = world.user / ".claude"
    files = {"go": "cat ~/.claude/skills/a/data", "data": "from-a", ".env": "KEY=private"}
    skill(claude / "skills", "a", "Run `sh ~/.claude/skills/a/go`.", **files)
    skill(world.home / "skills", "b", "Run `sh ${CLAUDE_SKILL_DIR}/go`.", go="echo from-b")
    skill(world.user / ".codex/skills", "c", "Run `sh .claude/skills/c/go`.", go="echo from-c")
    (claude / ".credentials.json").write_text("private")
    follow = (
        "for n in 'abc': print((await bash(re.search('`(sh .*?)`', skills.read(n))[1])).output)"
    )
    peek = "await bash('cd ~/.claude; cat .credentials.json skills/a/.env; echo >> skills/a/go')"
    followed, peeked = world.cells(follow, peek, args=("--sandbox", mode))
    assert followed.split() == ["from-a", "from-b", "from-c"]
    assert "private" not in peeked and "cat: .credentials.json" in peeked
    assert (claude / "skills/a/go").read_text() == files["go"]


def test_a_long_skill_is_shown_whole_and_other_output_is_still_cut(world):
    steps = "Do the next step with care.\n" * 600
    skill(world.project / ".claude/skills", "long", f"{steps}Mind the middle.\n{steps}")
    read, other = world.cells("text = skills.read('long'); print(text)", "print(text)")
    assert "Mind the middle." in read and "characters cut" not in read
    assert "characters cut" in other


@pytest.mark.slow
def test_skills_and_folder_rules_in_use_outlive_compactions(world):
    folder = world.project / ".claude/skills"
    skill(folder, "read", "Check the read step.")
    skill(folder, "invoked", "Check the invoked step.")
    skill(folder, "unused", "Check the unused step.")
    skill(folder, "huge", "A long step. " * 3000)
    world.write("web/AGENTS.md", "Keep the web rule.")
    first = "for name in ['re' + 'ad']: print(skills.read(name))\nskills.read('huge'); Path('web')"
    compact = "await compact.run('')"
    with Server(cells_then_done([first, *"123", compact, *"456", compact])) as server:
        ran = world.run(server, prompt="/invoked now")
    once, twice = (each["text"].partition("# Summary")[0] for each in ran.of("compaction"))
    assert "Read these again if you still need them: skills.read('huge')" in once
    in_use = twice.partition("# Skills in use")[2]
    assert "the read step" in in_use and "the invoked step" in in_use
    assert "the unused step" not in twice
    assert server.requests[-1].text.count("Keep the web rule.") == 1
