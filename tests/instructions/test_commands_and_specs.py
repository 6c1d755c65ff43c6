"""Other agents' commands and sub-agents, and what `hames doctor` says of all such files."""

import json

import pytest
from support.server import Server, cell

from hames.config import Home
from hames.features.instructions.commands import find_prompts
from hames.harness.places import Places
from hames.harness.spec_files import find_specs


def places(world):
    return Places(Home.find(world.env), world.project, world.env)


def of_user(world, name, text):
    (world.user / name).parent.mkdir(parents=True, exist_ok=True)
    (world.user / name).write_text(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Fix $1 in $2$3.", "Fix a b in FILE=c."),
        ("Fix $0 in $1.", "Fix a b in FILE=c."),
        ("Fix $ARGUMENTS[0] for $0.50.", "Fix a b for $0.50."),
        ("---\narguments: [what, where, how]\n---\nFix $what$how in $HOME.", "Fix a b in $HOME."),
        ("Open $FILE.", "Open c."),
        ("All: $ARGUMENTS", 'All: "a b" FILE=c'),
        ("Fix it.", 'Fix it.\n\n"a b" FILE=c'),
    ],
)
def test_a_commands_placeholders(world, content, message):
    world.write(".claude/commands/Web/Fix.md", content)
    assert find_prompts(places(world))["web:fix"].fill('"a b" FILE=c') == message


def test_which_file_gets_a_name(world):
    for name in "abc":
        world.write(f".claude/commands/{name}.md", "project")
    of_user(world, ".claude/commands/a.md", "user")
    of_user(world, ".codex/prompts/d.md", "codex")
    world.write(".claude/skills/b/SKILL.md", "awk '{print $1}'")
    world.write(".claude/skills/e/SKILL.md", "---\nuser-invocable: false\n---\nBackground.")
    (world.project / ".claude/commands/f.md").symlink_to(world.user / ".codex/prompts/d.md")
    found = {name: each.fill("") for name, each in find_prompts(places(world)).items()}
    assert found.pop("b").endswith("awk '{print $1}'")
    assert found == {"a": "user", "c": "project", "d": "codex"}


@pytest.mark.slow
def test_a_command_works_headless_and_by_name_and_the_host_runs_no_shell(world):
    text = "---\ndescription: Fix one\nargument-hint: [ISSUE]\n---\nState: !`touch ran`\nFix $1."
    world.write(".claude/commands/fix.md", text)
    with Server(["one", "two"]) as server:
        root = world.run(server, prompt="/fix 7").result["session"]
        assert "fix [ISSUE]: Fix one" in world.hames("command", root).out
        world.run(server, "-c", prompt="/etc is a folder")
    assert "Fix 7.\n\nRun each command marked with !" in server.requests[0].last
    assert server.requests[1].last.endswith("/etc is a folder")
    assert not (world.project / "ran").exists()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("model: sonnet\ntools: Read, Bash(git diff:*)", ("", None, None)),
        ("model: openai/gpt-5\neffort: High", ("openai/gpt-5", "high", None)),
        ("tools:\n  - Read\n  - Grep", ("", None, "read-only")),
        ("disallowedTools: [Write, Edit]\nisolation: worktree", ("", None, "read-only")),
        ("permissionMode: plan", ("", None, "read-only")),
        ("isolation: worktree", ("", None, "worktree")),
    ],
)
def test_a_sub_agents_fields(world, fields, expected):
    world.write(".claude/agents/team/x.md", f"---\nname: Checker\n{fields}\n---\nCheck it.")
    world.write(".claude/agents/README.md", "These are our agents.")
    of_user(world, ".claude/agents/checker.md", "---\nname: checker\n---\nThe user's.")
    ((spec, _),) = find_specs(places(world))
    assert (spec.name, spec.content) == ("checker", "Check it.")
    assert (spec.model, spec.thinking, spec.workspace) == expected


@pytest.mark.slow
def test_a_sub_agent_file_is_a_spec_that_agents_cannot_change(world):
    text = "---\nname: critic\ndescription: Finds faults\ntools: Read\nmodel: opus\n---\nBe harsh."
    of_user(world, ".claude/agents/critic.md", text)
    start = "await (await rlm('Review.', spec='critic')).result()"
    steps = [cell(start), cell("Path('x').touch()"), "Bad."]
    steps += [cell("rlm.harness.delete_subagent('critic')"), "done"]
    with Server(steps) as server:
        ran = world.run(server)
    assert "- critic: Finds faults" in server.requests[0].text
    assert "Be harsh." in server.requests[1].last
    assert ran.outputs[0] == "'Bad.'" and not (world.project / "x").exists()
    assert "the user's own file" in ran.outputs[1]


def test_the_doctor_lists_what_is_found_hidden_and_not_honoured(world):
    settings = {"permissions": {"deny": ["Read(./.env)"]}, "env": {"TOKEN": "made-up-value"}}
    world.write(".claude/settings.json", json.dumps(settings))
    world.write(".claude/settings.local.json", "{")
    for name in ("AGENTS.md", "AGENTS.override.md", "web/AGENTS.md", ".cursorrules", "docs/a.md"):
        world.write(name, f"In {name}")
    world.write("CLAUDE.md", "@docs/a.md @docs/gone.md @../user/b.md")
    for name in ("b.md", ".claude/skills/ship/SKILL.md", ".claude/commands/fix.md"):
        of_user(world, name, "Text.")
    world.write(".agents/skills/ship/SKILL.md", "Ship.")
    world.write(".claude/commands/compact.md", "Compact.")
    world.write(".claude/agents/a.md", "---\nname: a\nmodel: opus\n---\nHelp.")
    ran = world.hames("doctor", "--json")
    said = "\n".join(f"{each['check']}: {each['detail']}" for each in json.loads(ran.out))
    said = said.replace(f"{world.project}/", "").replace(str(world.user), "~")
    for line in (
        "Instructions: docs/a.md (12 characters; imported by CLAUDE.md)",
        "Instructions: web/AGENTS.md (16 characters; when work reaches web)",
        "Skill: ship: .agents/skills/ship/SKILL.md",
        "Command: /fix: ~/.claude/commands/fix.md",
        "Sub-agent: a: .claude/agents/a.md",
        "AGENTS.md is hidden by AGENTS.override.md.",
        "~/.claude/skills/ship/SKILL.md is hidden by .agents/skills/ship/SKILL.md.",
        "/compact of .claude/commands/compact.md is hidden by hames's own",
        "CLAUDE.md imports docs/gone.md, which does not exist.",
        "~/b.md, which CLAUDE.md imports: it leads out of the project",
        "Not honoured in .claude/agents/a.md: model.",
        "Not honoured: The deny rules in .claude/settings.json: Read(./.env).",
        "Not honoured: env in .claude/settings.json",
        "Not honoured: .cursorrules is not read.",
        "Cannot tell what .claude/settings.local.json sets",
    ):
        assert line in said
    assert "made-up-value" not in said and ran.code == 0
