"""Input as a variable, plain model calls, and instruction files."""

import json

import pytest
from support.server import Server, cell, fail, say


def test_large_input_is_described_and_small_input_is_shown(world):
    log = "".join(f"line {n}\n" for n in range(300_000))
    with Server([cell("len(context), context.count('\\n')"), "done", "done"]) as server:
        assert world.run(server, input=log).outputs == [f"({len(log)}, 300000)"]
        world.run(server, input="tiny input")
    first = server.requests[0].last
    assert "300,000 lines" in first
    assert "line 0\n" in first
    assert first.endswith("line 299999\n[end of input]")
    assert len(first) < 3000
    assert "tiny input" in server.requests[2].last


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_read_alike_however_they_were_saved(world, encoding):
    world.write("a.txt", "café\r\nthé\r\n".encode(encoding))
    world.write("b.bin", b"\0\1\2\xff\xfe\7\7\7\0")
    (told,) = world.cells("context", args=["@a.txt", "@b.bin"], input="piped")
    assert eval(told) == {
        "stdin": "piped",
        "a.txt": "café\nthé\n",
        "b.bin": b"\0\1\2\xff\xfe\7\7\7\0",
    }


def test_input_alone_is_the_prompt(world):
    with Server(["done"]) as server:
        assert world.hames(*world.flags(server), "-p", input="Say hi").out == "done\n"
    assert server.requests[0].last.endswith("Say hi")


@pytest.mark.setting("input_limit")
def test_bad_input_is_refused_before_any_request(world):
    with Server([]) as server:
        missing = world.run(server, "@nope.txt")
        large = world.run(server, "--set", "input_limit=1kB", input="x" * 5000)
    assert (missing.code, large.code, server.requests) == (2, 2, [])
    assert "no such file" in missing.err
    assert "input_limit" in large.err
    assert not list(world.home.rglob("input-*"))


def test_a_prompt_beyond_the_window_is_cut_and_stays_in_history(world):
    prompt = "start " + "filler " * 10_000 + "needle " + "filler " * 5000
    with Server(
        [cell("'needle' in history.search('start fill')[0].text"), "done"], window=8000
    ) as s:
        assert world.run(s, "--context-window", "8000", prompt=prompt).outputs == ["True"]


def test_llm_map_is_concurrent_ordered_checked_and_survives_a_failure(world):
    def side(seen):
        number = int(seen.last.split()[0])
        if number == 3:
            return fail(400, "no")
        if number == 5 and "did not fit" not in seen.last:
            return '{"n": "five"}'
        return say(f"Here:\n```json\n{json.dumps({'n': number})}\n```", delay=0.3)

    code = "rows = await llm.map([str(i) for i in range(8)], returns={'n': int})\nrows"
    with Server([cell(code), "done"], side=side) as server:
        ran = world.run(server)
    assert ran.outputs[0].startswith("[{'n': 0}, {'n': 1}, {'n': 2}, Failed(")
    assert "{'n': 4}, {'n': 5}, {'n': 6}, {'n': 7}]" in ran.outputs[0]
    assert "1 of 8 prompts failed" in ran.outputs[0]
    assert server.peak >= 6
    assert not any(seen.tools for seen in server.requests if seen.purpose == "llm")
    assert ran.result["usage"]["input_tokens"] == server.usage.input_tokens


def test_llm_returns_types_choices_and_schemas(world):
    codes = [
        "import dataclasses\n@dataclasses.dataclass\nclass P: x: int\n"
        "await llm('{\"x\": 1}', returns=P)",
        "await llm('bug', returns=['bug', 'feature'])",
        "await llm('[1, 2]', returns={'type': 'array', 'items': {'type': 'integer'}})",
        "await llm('never', returns=int)",
        "await llm('x', returns={'type': 'nonsense'})",
        "await llm.map(['x'], model='nobody/x')",
    ]
    with Server([*map(cell, codes), "done"], side=lambda seen: seen.last.split("\n")[0]) as server:
        told = world.run(server).outputs
    assert told[:3] == ["P(x=1)", "'bug'", "[1, 2]"]
    assert "does not fit returns=" in told[3]
    assert "not a JSON schema" in told[4]
    assert "ValueError" in told[5]
    assert "nobody" in told[5]


def test_instruction_files_come_from_the_user_and_from_root_to_folder(world):
    world.commit()
    world.home.mkdir()
    (world.home / "AGENTS.md").write_text("rule-user")
    (world.folder / "AGENTS.md").write_text("rule-above-the-repository")
    (world.folder / "secret").write_text("rule-linked")
    world.write("AGENTS.md", "rule-root".encode("utf-16"))
    (world.project / "CLAUDE.md").symlink_to("AGENTS.md")
    world.write("sub/claude.md", "rule-sub")
    (world.project / "sub/AGENTS.md").symlink_to(world.folder / "secret")
    world.write("other/AGENTS.md", "rule-other")
    with Server(["done"]) as server:
        ran = world.run(server, "--cwd", "sub")
    found = [word for word in server.requests[0].text.split() if word.startswith("rule-")]
    assert found == ["rule-user", "rule-root", "rule-sub"]
    assert "leads out of the project" in ran.of("notice")[0]["text"]
