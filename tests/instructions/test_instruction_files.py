"""Instruction files, where people keep them for hames and for other agents."""

import codecs
import re

import pytest
from support.learning import notices
from support.server import Server, cell

from hames.config import Home, Settings
from hames.features.instructions.files import Search
from hames.harness.places import Places


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)


def marks(text):
    return re.findall(r"rule-([\w-]+)", text)


def at_start(world, cwd=None, **settings):
    """The marks in the files that a session would start with, and the problems."""
    places = Places(Home.find(world.env), cwd or world.project, world.env, Settings(**settings))
    found = Search(places).at_start()
    return marks(" ".join(each.text for each in found if not each.globs)), places.problems


@pytest.mark.setting("other_agents_files")
def test_files_come_from_the_widest_to_the_nearest(world):
    users = [".codex/AGENTS.override.md", ".claude/CLAUDE.md", ".claude/rules/a/b.md", "CLAUDE.md"]
    own = ["AGENTS.override.md", "CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/x.md"]
    own += ["CLAUDE.local.md", "sub/TEAM.md"]
    project = world.user / "project"
    put(world.user, {name: f"rule-user{n}" for n, name in enumerate(users)})
    put(world.home, {"AGENTS.md": "rule-hames"})
    put(project, {name: f"rule-own{n}" for n, name in enumerate(own)} | {".git/HEAD": ""})
    put(world.user, {".codex/AGENTS.md": "rule-hidden", "project/AGENTS.md": "rule-hidden"})
    put(world.user, {".codex/config.toml": 'project_doc_fallback_filenames = ["TEAM.md"]'})
    nearer = ["hames", *(f"own{n}" for n in range(6))]
    assert at_start(world, project / "sub") == ([*(f"user{n}" for n in range(4)), *nearer], [])
    assert at_start(world, project / "sub", other_agents_files=False) == (nearer[:-1], [])


def test_an_empty_override_hides_nothing(world):
    put(world.project, {"AGENTS.override.md": "", "AGENTS.md": "rule-plain"})
    assert at_start(world) == (["plain"], [])


@pytest.mark.parametrize(
    ("text", "followed"),
    [
        ("@docs/a.md", True),
        ("See @docs/a.md, and ask @ann.", True),
        ("- style (@./docs/a.md#naming).", True),
        (r"@docs/with\ space.md", True),
        ("```sh\ncode\n```\r\n**@docs/a.md**", True),
        ("ann@docs/a.md", False),
        ("Write `cat @docs/a.md` there.", False),
        ("````\n```\n@docs/a.md\n````", False),
        ("<!--\n@docs/a.md rule-comment\n-->", False),
    ],
)
def test_what_counts_as_an_import(world, text, followed):
    put(world.project, {"CLAUDE.md": text, "docs/a.md": "rule-a", "docs/with space.md": "rule-a"})
    assert at_start(world) == (["a"] * followed, [])


def test_imports_start_at_their_file_and_end(world):
    put(world.project, {f"d/{n}.md": f"rule-{n} @{n + 1}.md @../CLAUDE.md" for n in range(1, 7)})
    put(world.project, {"CLAUDE.md": "@d/1.md"})
    found, (problem,) = at_start(world)
    assert found == ["1", "2", "3", "4"]
    assert "5.md" in problem and "4 deep" in problem


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_a_project_leads_to_nothing_outside_or_hidden(world, sandbox):
    put(world.user, {".claude/a.md": "rule-a", "b.md": "rule-b", "rules/c.md": "rule-c"})
    put(world.project, {"private/d.md": "rule-d", ".claude/x": ""})
    put(world.project, {"CLAUDE.md": "@~/.claude/a.md @../user/b.md @private/d.md @link.md"})
    (world.project / "link.md").symlink_to(world.user / "b.md")
    (world.project / ".claude/rules").symlink_to(world.user / "rules")
    settings = {"sandbox": sandbox, "deny_read": (str(world.project / "private"),)}
    found, problems = at_start(world, **settings)
    assert (found, len(problems)) == ([], 5)
    opened = (str(world.user / ".claude/a.md"),)
    assert at_start(world, allow_read=opened, **settings)[0] == ["a"]


@pytest.mark.parametrize("folder", [".claude", "elsewhere"])
def test_the_users_file_imports_its_neighbours_but_no_key(world, folder):
    world.env["CLAUDE_CONFIG_DIR"] = str(world.user / folder)
    imports = f"@style.md @.credentials.json @~/.ssh/notes.md @{world.project}/notes.md"
    put(world.user, {"dotfiles/mine.md": f"rule-mine {imports}", ".ssh/notes.md": "rule-ssh"})
    put(world.user / folder, {"style.md": "rule-style", ".credentials.json": "rule-key"})
    put(world.user / folder, {"private.md": "rule-private"})
    (world.user / folder / "CLAUDE.md").symlink_to(world.user / "dotfiles/mine.md")
    put(world.project, {"notes.md": f"rule-notes @~/{folder}/private.md"})
    found, problems = at_start(world)
    assert (found, len(problems)) == (["mine", "style", "notes"], 3)


RULE = '---\npaths:\n  - "src/**/*.{ts,tsx}"  # the client\n  - docs/\n---\nrule-typed\n'


@pytest.mark.parametrize(
    "content",
    [
        RULE,
        codecs.BOM_UTF8 + RULE.replace("\n", "\r\n").encode(),
        RULE.encode("utf-16"),
        RULE.replace("  - ", "- ").replace("paths", "Paths"),
        "---\npaths: src/**/*.{ts,tsx}, docs/**\n---\nrule-typed",
        "---\npaths: ['src/**/*.ts', \"*.tsx\", docs]\n---\nrule-typed",
    ],
)
def test_a_rules_paths_read_the_same_however_they_are_written(world, content):
    put(world.project, {".claude/rules/types.md": content})
    (rules,) = Search(Places(Home.find(world.env), world.project, world.env)).at_start()
    names = ["src/a.ts", "src/b/c.tsx", "docs/d.md", "src/a.py", "a.ts", "the", "client"]
    assert [name for name in names if rules.covers(world.project / name)] == names[:3]
    assert rules.text == "rule-typed"


@pytest.mark.slow
def test_a_folders_rules_come_once_when_work_reaches_it(world):
    folders = ["asked", "web", "web/ui", "by diff", "unvisited", "node_modules/lib"]
    for name in folders:
        put(world.project / name, {"AGENTS.md": "rule-" + re.split("[ /]", name)[-1]})
    put(world.project, {"web/ui/a.py": "1", ".claude/rules/types.md": RULE, "src/a.py": ""})
    put(world.user, {"secret.md": "rule-secret"})
    (world.project / "web/CLAUDE.md").symlink_to(world.user / "secret.md")
    cells = [
        "await bash('cd web && cat ui/a.py; ls ../node_modules/lib; cat ../src/a.py')",
        "await edit('web/ui/a.py', '1', '2')",
        "await write('by' + ' diff/new.py', ''); await write('src/b.ts', '')",
    ]
    with Server([*map(cell, cells), "done"]) as server:
        ran = world.run(server, prompt="Look at the web, and at asked/x.py.")
    told = [sorted(marks(seen.last)) for seen in server.requests]
    assert told == [["asked"], ["ui", "web"], [], ["diff", "typed"]]
    assert "web/ui/AGENTS.md, for work in" in server.requests[1].last
    assert "leads out of the project" in notices(ran)
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert after.messages[: len(before.messages)] == before.messages

    put(world.project, {"asked/AGENTS.md": "rule-changed"})
    with Server(["done"]) as server:
        world.run(server, "-c", prompt="Now web/ and asked/.")
    assert marks(server.requests[0].last) == ["changed"]


@pytest.mark.slow
def test_one_long_file_does_not_cut_the_short_ones(world):
    put(world.project, {"AGENTS.md": "long " * 20_000, "CLAUDE.md": "x" * 3000 + " rule-end"})
    put(world.project, {f".claude/rules/{n}.md": f"Rule {n}." for n in range(30)})
    with Server(["done"]) as server:
        ran = world.run(server)
    assert "x" * 3000 in server.requests[0].text
    assert 7000 < server.requests[0].text.count("long ") < 8000
    assert "AGENTS.md is cut" in notices(ran)


@pytest.mark.slow
def test_a_child_in_a_worktree_gets_that_copys_rules(world):
    put(world.project, {"AGENTS.md": "@top.md", "top.md": "rule-top", "web/AGENTS.md": "rule-web"})
    world.commit()
    start = cell("await (await rlm('Look.', workspace='worktree')).result()")
    with Server([start, cell("os.listdir('web')"), "Seen.", "done"]) as server:
        world.run(server)
    assert [marks(seen.last) for seen in server.requests[1:]] == [["top"], ["web"], []]
