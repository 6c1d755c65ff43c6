"""Nothing that a model supplies holds the host. Each of these once took minutes, or for ever."""

import pytest
from support.server import Server, cell

PATTERN = r"{'type': 'string', 'pattern': r'^(\w+\s?)+$'}"
REFERENCES = (
    "{'$ref': '#/$defs/0', '$defs': {'40': {'type': 'null'}} | "
    "{str(n): {'anyOf': [{'$ref': f'#/$defs/{n + 1}'}] * 2} for n in range(40)}}"
)
TITLE = '"Quarterly revenue report for the northern sales region of the company."'


def outputs(world, *codes, flags=()):
    steps = iter(codes)

    def script(seen):
        if seen.purpose != "turn" or "You are the sub-agent" in str(seen.items):
            return TITLE
        return cell(code) if (code := next(steps, None)) else "done"

    with Server(script) as server:
        return world.run(server, "--set", "auto_refine=false", *flags).outputs


@pytest.mark.parametrize("schema", [PATTERN, pytest.param(REFERENCES, marks=pytest.mark.slow)])
def test_a_check_without_end_is_given_up_and_the_next_one_works(world, schema):
    costly, plain = (f"await llm('A title?', returns={s})" for s in (schema, {"type": "string"}))
    first, second = outputs(world, costly, plain)
    assert "Simplify the schema" in first and second.startswith("'Quarterly")


@pytest.mark.slow
def test_so_is_that_of_a_childs_answer(world):
    code = f"await (await rlm('A title?', returns={PATTERN})).result()"
    assert "Simplify the schema" in outputs(world, code, flags=("--set", "corrections=0"))[0]


def test_an_oversized_argument_is_refused_with_its_limit(world):
    deep = (
        "s = {'type': 'string'}\nfor _ in range(200): s = {'const': s}\nawait rlm('x', returns=s)"
    )
    codes = ["await llm('x', model='a ' * 10**7)", "await rlm('ab' * 10**7)", deep]
    name, text, shape = outputs(world, *codes)
    assert "4,096" in name and "16,000,000" in text and "100 levels" in shape


@pytest.mark.slow
def test_a_flood_of_reports_keeps_its_order_and_comes_before_the_cells_end(world):
    code = (
        "from hames.guest.link import link\n"
        "for n in range(3000): link.notify('job.started', id=n, command='x', wakes=False); "
        "link.notify('job.ended', id=n, code=0, tail='', tell=False)"
    )
    with Server([cell(code), "done"]) as server:
        kinds = [event["type"] for event in world.run(server).events]
    during = kinds[kinds.index("cell") : kinds.index("output")]
    assert [kind for kind in during if "job" in kind] == ["job_started", "job_ended"] * 3000


@pytest.mark.slow
def test_an_entry_full_of_near_secrets_is_stored(world):
    codes = [f"rlm.harness.create_memory({s!r}, {s!r} * 24000).title" for s in ("sk-", "-eyJ")]
    assert outputs(world, *codes * 2) == ["'sk-'", "'-eyJ'"] * 2


@pytest.mark.slow
def test_a_reply_full_of_near_fences_is_read(world):
    reply = "```python\n1\n```\n" + " " * 300_000 + "x\n" + "~" * 30_000 + "`"
    with Server([reply, "done"]) as server:
        assert world.run(server, "--tool-mode", "text", "--context-window=999999").outputs == ["1"]


FILES = {
    "comments": (".mcp.json", "'/* ' * 300_000"),
    "quotes": (".mcp.json", r"""'\\"' * 300_000"""),
    "fences": ("web/CLAUDE.md", r"'@ <!--\n' + '`' * 400_000 + 'x`\n' + '~~~ @x\n' * 50_000"),
    "a list": (".claude/agents/a.md", r"'---\nname: a\ntools: [' + '({] ' * 200_000 + '\n---\nx'"),
    "a skill's key": (".agents/skills/s/SKILL.md", r"'---\na' + ' ' * 900_000 + 'x\n---\nText'"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_the_host_reads_is_read_in_one_pass(world, kind):
    path, text = FILES[kind]
    world.write(path, "")
    code = f"Path({path!r}).write_text({text}); skills.read('none')"
    assert "There is no skill" in outputs(world, code)[0]
