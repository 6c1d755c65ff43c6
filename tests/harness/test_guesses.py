"""The kernel's API as a model misremembers it: a guess works, or its error gives the right call."""

from support.learning import harness

GUESSES = {
    "h = rlm.harness; h.create_memory('Port', '8001').title": "'Port'",
    "h.create_memory(content='a fact')": "create_memory() missing 1 required",
    "h.create_memory('Table', {'a': 1})": "content cannot be {'a': 1}. It takes a string",
    "h.create_subagent('a', 'b', workspace='readonly')": "Choose from shared, worktree, read-only",
    "h.create_skill('a', 'b', code='x = 1', check=lambda: True)": "check= is Python source",
    "h.update_memory('Port', '8002')": "update_memory(id, content=…)",
    "h.update_memory('Port', 'Port', '8003').content": "'8003'",
    "h.update_skill('Port', content='x')": "There is no skill 'Port'",
    "h.get('Prot')": "Did you mean 'port'?",
    "h.list_memories()": "It has get, list, search",
    "h.list('notes'), h.search('port', scope='project')": "([], [])",
    "await h.delete_memory('Port'), h.list('memory')": "(True, [])",
    "list(skills), 'sum' in skills, 'other' in skills": "(['sum'], True, False)",
    "skills.read(skills.sum)": "Call it as skills.sum(text)",
    "skills.load('sum')": "skills.read(name)",
    "await mcp.call_tool('a', 'b', '{}')": "is a dict",
    "await mcp.tracker.search()": "call_tool(server, tool, arguments)",
}


def test_a_wrong_guess_works_or_teaches(world):
    world.write(".claude/skills/sum/SKILL.md", "Adds up the numbers in a text.")
    world.write(".claude/skills/sum/sum.py", "def run(text): return sum(map(int, text.split()))")
    for output, lesson in zip(world.cells(*GUESSES), GUESSES.values(), strict=True):
        assert lesson in output


def test_only_the_agents_latest_version_is_up_for_review(world):
    world.cells(
        "for port in '112': rlm.harness.create_memory('Port', port, scope='project')",
        "rlm.harness.create_memory('Host', 'a')",
        "rlm.harness.update_memory('Host', content='b', scope='user')",
        "rlm.harness.update_memory('Host', content='c')",
    )
    waiting = [(c["scope"], c["after"]["content"]) for c in harness(world, "review")]
    assert waiting == [("project", "2"), ("user", "c")]


def test_a_check_that_passes_by_mistake_keeps_no_skill(world):
    checks = [
        ("def run(n): return n", "run(2) == 4"),
        ("def run(n): return n", "def test_it(): assert run(2) == 4"),
        ("async def run(n): return 0", "assert run(2)"),
        ("\n  N = 2\n  def twice(n): return N * n\n", "await asyncio.to_thread(double, 2) == 4"),
    ]
    calls = (f"rlm.harness.create_skill('double', code={c!r}, check={k!r})" for c, k in checks)
    untrue, uncalled, unawaited, kept = world.cells(*calls, args=["--set", "auto_refine=false"])
    assert "run(2) == 4\nAssertionError" in untrue and "prove" not in untrue
    assert "never ran run" in uncalled and "never ran run" in unawaited
    assert kept.startswith("<skill") and len(harness(world, "log")) == 1
