import io
import json

import pytest
from PIL import Image
from support.counterparts import validate_atif
from support.server import Server, cell, fail, say

from hames.journal.events import VERSION


def busy_script(seen):
    """A root that looks at an image, asks `llm`, starts a child and compacts."""
    if seen.purpose != "turn":
        return f"an answer to {seen.purpose}"
    if "You are the sub-agent" in seen.text:
        return "Six." if seen.turn else cell("2 * 3")
    if "an answer to compact" in seen.text:
        return "Done."
    steps = [
        cell("await attach_image('dot.png')", "1 / 0", text="Looking.", reasoning="First this."),
        cell("await llm('Hm?', system='Be brief.'), await (await rlm('Multiply.')).result()"),
        cell("await compact.run('all')"),
    ]
    return steps[seen.turn]


def busy_run(world):
    Image.new("RGB", (2, 2)).save(picture := io.BytesIO(), "PNG")
    world.write("dot.png", picture.getvalue())
    with Server(busy_script) as server:
        return server, world.run(server, "--gate", "true").result["session"]


def rows(world, *args):
    ran = world.hames("export", "--format", "chat", "-o", "-", *args)
    assert ran.code == 0, ran.err
    return ran.events


def unsigned(message):
    """An export has reasoning as text, where a request has the provider's signed blocks."""
    message = dict(message)
    if blocks := message.pop("reasoning_details", None):
        message["reasoning_content"] = "".join(block["text"] for block in blocks)
    return message


def assert_as_received(found, requests):
    by_id = {seen.headers["x-acp-model-request-id"]: seen for seen in requests}
    assert sorted(row["request"] for row in found) == sorted(by_id)
    for row in found:
        seen = by_id[row["request"]]
        assert (row["messages"][:-1], row["tools"]) == ([*map(unsigned, seen.items)], seen.tools)
        assert (row["session"], row["purpose"]) == (seen.session, seen.purpose)


def test_chat_lines_are_what_the_server_received_and_atif_holds_the_tree(world):
    server, root = busy_run(world)
    found = rows(world)
    assert_as_received(found, server.requests)
    assert sorted(row["purpose"] for row in found) == ["compact", "llm", *["turn"] * 6]
    assert found[0]["messages"][-1] == unsigned(server.requests[1].items[2])
    assert found[0]["messages"][-1]["reasoning_content"] == "First this."
    assert {(row["reward"], row["status"], row["root"]) for row in found} == {(1.0, "done", root)}
    versions = [line for line in world.journal(root) if line["type"] == "harness_version"]
    assert found[0]["harness_version"] == versions[0]["version"]

    merged = [row for row in rows(world, "--merge") if row["purpose"] == "turn"]
    assert [len(row["said"]) for row in merged] == [3, 1, 2]
    assert [row["messages"][: index + 1] for row in merged for index in row["said"]] == [
        row["messages"] for row in found if row["purpose"] == "turn"
    ]

    path = world.project / world.hames("export", root, "--format", "atif").out.strip()
    whole = json.loads(path.read_text())
    assert whole["final_metrics"]["total_prompt_tokens"] == server.usage.input_tokens
    first, second = [step for step in whole["steps"] if step["source"] == "agent"][:2]
    looked, failed = first["observation"]["results"]
    image = world.project / looked["content"][1]["source"]["path"]
    assert image.read_bytes() == (world.project / "dot.png").read_bytes()
    assert failed["extra"]["status"] == "error"
    embedded = {each["trajectory_id"]: each for each in whole["subagent_trajectories"]}
    references = second["observation"]["results"][0]["subagent_trajectory_ref"]
    answers = [embedded[each["trajectory_id"]]["steps"][-1]["message"] for each in references]
    assert answers == ["an answer to llm", "Six."] and len(embedded) == 3


@pytest.mark.slow
def test_text_mode_forks_and_changes_of_model_stay_exact(world):
    script = [say("```python\n6 * 7\n```", reasoning="Easy."), "42.", "Forked.", "Other."]
    with Server(script) as server:
        root = world.run(server, "--tool-mode", "text").result["session"]
        fork = world.run(server, "--fork", root).result["session"]
        world.run(server, "-r", root, "--tool-mode", "native", "-m", "openai-chat/other")
    assert_as_received(rows(world, "--all"), server.requests)
    (row,) = rows(world, fork)
    assert (row["messages"][-1]["content"], row["reward"]) == ("Forked.", None)


@pytest.mark.slow
def test_filters_and_tampering(world):
    def run(name, step, gate):
        with Server([step, "Done.", "Done."]) as server:
            flags = ("--gate", gate, "--protect", "check", "--set", "gate_retries=0")
            return world.run(server, "--name", name, *flags).result["session"]

    def chosen(*args):
        return {row["root"]: row["reward"] for row in rows(world, "--all", *args)}

    world.write("check", "")
    good, bad = run("good", "Done.", "true"), run("bad", "Done.", "false")
    cheat = run("cheat", cell("Path('check').unlink()"), "true")
    assert chosen() == {good: 1.0, bad: 0.0}
    assert chosen("--gates", "failed") == {bad: 0.0}
    assert chosen("--min-reward", "1", "--include-tampered") == {good: 1.0, cheat: 1.0}

    kept = world.write("out.jsonl", "mine")
    refused = world.hames("export", "cheat", "--format", "chat", "-o", kept)
    assert (refused.code, kept.read_text()) == (2, "mine") and "--include-tampered" in refused.err
    assert world.hames("export", "good", "bad", "--format", "atif", "-o", "many").code == 0
    assert {path.stem for path in (world.project / "many").iterdir()} == {good, bad}
    unwritable = world.hames("export", "good", "--format", "chat", "-o", "no/such/file")
    assert unwritable.code == 2 and "Cannot write no/such/file" in unwritable.err


@pytest.mark.slow
def test_trees_without_exact_lines_are_left_out_and_targets_are_taken_as_meant(world):
    with Server(["Done.", cell("1"), "Done.", "Done.", fail(401)]) as server:
        good, torn, newer, failed = (world.run(server).result["session"] for _ in range(4))
    assert len(rows(world, "--all")) == 4
    version = f'"version":{VERSION}'
    for id, old, new in [(torn, '{"type":"output"', "?"), (newer, version, '"version":99')]:
        path = world.home / "sessions" / id / f"{id}.jsonl"
        path.write_text(path.read_text().replace(old, new, 1))
    ran = world.hames("export", good, torn, newer, failed, "--format", "chat", "-o", "new/")
    assert (ran.code, ran.out) == (0, "new/hames-chat.jsonl\n")
    for words in ("Upgrade hames", "1 with a damaged journal", "1 without an answered"):
        assert words in ran.err
    written = world.project / "new" / "hames-chat.jsonl"
    assert json.loads(written.read_text())["root"] == good

    written.chmod(0o600)
    assert world.hames("export", good, "--format", "chat", "-o", written).code == 0
    assert written.stat().st_mode & 0o777 == 0o600
    (whole,) = world.hames("export", good, "--format", "atif", "-o", "/dev/stdout").events
    assert whole["session_id"] == good
    several = world.hames("export", good, failed, "--format", "atif", "-o", written)
    assert several.code == 2 and "needs a folder" in several.err


@pytest.mark.slow
def test_a_lab_run_is_exported_with_its_scores(world):
    pytest.importorskip("scipy")
    tasks = [{"id": name, "prompt": f"Say {name}.", "answer": name} for name in ("one", "two")]
    world.write("tasks.jsonl", "".join(f"{json.dumps(task)}\n" for task in tasks))
    with Server(lambda seen: "one") as server:
        world.write(
            "trial.toml",
            'tasks = "tasks.jsonl"\nrepeats = 1\n'
            f'[baseline]\nmodel = "openai-chat/m"\nbase_url = "{server.url}"\n'
            '[variants.large]\nmodel = "openai-chat/large"\n',
        )
        assert world.hames("lab", "run", "trial.toml", "--json").code == 0
    assert_as_received(rows(world, "--lab", "trial"), server.requests)
    (row,) = rows(world, "--lab", "trial", "--variant", "large", "--min-reward", "1")
    assert (row["lab"]["task"], row["model"], row["reward"]) == ("one", "openai-chat/large", 1.0)


@pytest.mark.slow
def test_harbors_validator_accepts_trajectories(world):
    _, root = busy_run(world)
    with Server(["Forked."]) as server:
        fork = world.run(server, "--fork", root).result["session"]
    for session in (root, fork):
        validate_atif(world, world.hames("export", session, "--format", "atif").out.strip())
