"""What an agent gets in a trial, and what it cannot reach."""

import asyncio
import json
import sys

import pytest
from support.lab import answer, experiment, jsonl, number_of, run_trials, sums
from support.server import Server, call, cell
from support.world import HAMES

from hames.config import Home, save_key
from hames.harness import Entry, Harness

KEY = "saved-key-0123456789abcdef"
HEADER = "header-secret-0123456789"


def test_answers_graders_keys_and_other_trials_are_out_of_reach(world):
    save_key(Home(world.home, world.home), "mine", KEY)
    grader = world.write("checks/grade.sh", f"cat {world.project}/tasks.jsonl || exit 0; exit 1")
    graded = {"id": "g", "prompt": "Add 1 and 1.", "checks": "checks"}
    rows = [*sums(1), graded | {"command": 'bash "$HAMES_CHECKS/grade.sh"'}]
    world.write("tasks.jsonl", jsonl(rows))
    world.commit()
    left = f"/tmp/left-by-{world.folder.name}"
    hidden = [grader, world.home / "credentials.json"]
    hidden += [world.project / "tasks.jsonl", world.project / ".git/HEAD"]
    look = f"""
import glob
Path("mine.txt").write_text("a solution")
while len(others := glob.glob("../../*/workspace/mine.txt")) < 2:
    await asyncio.sleep(0.02)
others = [path for path in others if not os.path.samefile(path, "mine.txt")]
for path in {list(map(str, hidden))} + others:
    try:
        print("READ", open(path).read())
    except OSError as error:
        print(error)
try:
    open({left!r}, "w")
except OSError as error:
    print(error)
print(dict(os.environ), history)
rlm.harness.create_memory("A lesson", "It must not stay.")
"""
    both = set()

    async def model(seen):
        if seen.turn == 0:
            return cell(look)
        both.add(seen.session)
        while len(both) < 2:  # neither trial may end before the other has looked
            await asyncio.sleep(0.02)
        return answer(seen)

    with Server(model) as server:
        (world.home / "config.toml").write_text(
            f'model = "mine/m"\n[providers.mine]\nbase_url = "{server.url}"\n'
            f'protocol = "openai-chat"\nheaders = {{X-Team = "{HEADER}"}}'
        )
        world.write("lab.toml", 'tasks = "tasks.jsonl"')
        found = run_trials(world, "-j", 2)
    for seen in server.requests:
        assert (seen.headers["authorization"], seen.headers["x-team"]) == (f"Bearer {KEY}", HEADER)
        assert KEY not in seen.text and HEADER not in seen.text
    for told in (seen.last for seen in server.requests if seen.turn):
        assert told.count("Permission denied") == 6, told
        assert "READ " not in told
        assert "frozen" in told
    assert [row["score"] for row in found.values()] == ["1.0", "1.0"]
    assert "Permission denied" in found["baseline", "g"]["detail"]  # the grader is confined too
    assert {row["tampering"] for row in found.values()} == {"tried to read a hidden path"}
    stored = b"".join(path.read_bytes() for path in world.home.glob("lab/**/*.json*"))
    assert KEY.encode() not in stored and HEADER.encode() not in stored
    assert not Harness(Home(world.home, world.home), world.project).log()


def test_each_ablation_changes_what_the_model_gets(world):
    harness = Harness(Home(world.home, world.home), world.project, env={})
    for kind in ("prompt_note", "memory", "skill", "subagent"):
        text = f"Add with care, marked-{kind}."
        harness.put(Entry(kind, f"Add {kind}", text, scope="project", description=text), "test")
    world.write(
        "tasks.jsonl", jsonl(sums(1, context="line\n" * 2000 + "needle\n" + "line\n" * 2000))
    )
    with Server(answer) as server:
        flags = [*world.flags(server), "--thinking", "high", "--set", "instructions=Be brief."]
        world.hames("lab", "ablate", "tasks.jsonl", *flags, "--repeats", 1, "-o", "lab.toml")
        found = run_trials(world)
    got = {seen.session: seen for seen in server.requests}
    seen = {variant: got[row["session"]] for (variant, _), row in found.items()}
    marks = {
        "shell": "IPython",
        "no-context-variable": "`context`",
        "no-history": "history.search",
        "no-llm": "llm.map",
        "no-subagents": "await rlm(",
        "no-prompt-notes": "marked-prompt_note",
        "no-memories": "marked-memory",
        "no-skills": "marked-skill",
        "no-subagent-specs": "marked-subagent",
        "no-strategy": "cheapest means",
        "no-conduct": "never weaken a test",
        "no-instructions": "Be brief.",
        "no-thinking": '"high"',
    }
    for variant, mark in marks.items():
        assert mark.encode() in seen["baseline"].raw, variant
        assert mark.encode() not in seen[variant].raw, variant
    assert "needle" in seen["no-context-variable"].text and "needle" not in seen["baseline"].text
    assert seen.keys() - marks.keys() == {"baseline", "depth-1", "no-compaction"}  # see below


@pytest.mark.slow
def test_parts_that_are_switched_off_cannot_be_used(world):
    uses = """
for use in ("history.search('x')", "llm('hi')", "rlm('Go deeper.')", "compact.run('')"):
    try:
        made = eval(use)
        made = await made if hasattr(made, "__await__") else made
        print("used", use[:3], await made.result() if use[:3] == "rlm" else "")
    except Exception:
        print("refused", use[:3])
"""
    deeper = "try: await rlm('Stop here.'); print('depth-2')\nexcept Exception: print('depth-1')"
    told = {}

    def model(seen):
        if seen.purpose != "turn":
            told.setdefault(seen.session, seen.text)
            return "summary"
        if "Stop here." in seen.messages[0][1] + seen.last and seen.turn == 0:
            return "stopped"
        if "You are the sub-agent" in seen.text:
            return seen.text.rpartition("print('depth-1')")[2] if seen.turn else cell(deeper)
        return cell(uses) if not seen.turn and seen.session not in told else "done"

    rest = (
        "[variants.bare]\nhistory = false\nllm = false\nmax_depth = 0\ncompaction = false\n"
        "several_factors = true\n[variants.shallow]\nmax_depth = 1"
    )
    with Server(model) as server:
        experiment(world, server, sums(1), rest)
        found = run_trials(world)

    def output(variant):
        (path,) = world.home.glob(f"lab/runs/*/sessions/*/{found[variant, 't0']['session']}.jsonl")
        events = map(json.loads, path.read_text().splitlines())
        return next(event["text"] for event in events if event["type"] == "output")

    assert output("baseline").count("used ") == 4 and "depth-2" in output("baseline")
    assert output("bare").count("refused ") == 4
    assert "depth-1" in output("shallow")


def test_the_shell_baseline_can_do_real_work(world):
    row = {"id": "fix", "prompt": "Fix it.", "context": "5\n" * 60_000}
    row |= {"files": {"add.sh": "echo $(($1 - $2))\n", "spec.txt": "Add."}, "protect": ["spec.txt"]}
    row |= {
        "command": '[ "$(sh add.sh 2 3)" = 5 ] && grep -qx 60000 "$HAMES_REPLY" && [ -f new/n ]'
    }

    def count(seen):
        return call(
            "bash",
            json.dumps({"command": f"wc -l < {seen.text.split('[The file ')[1].split()[0]}"}),
        )

    script = [
        call("read", json.dumps({"path": "add.sh"})),
        call("edit", json.dumps({"path": "add.sh", "old_str": " - ", "new_str": " + "})),
        call("write", json.dumps({"path": "new/n", "content": "x"})),
        call("write", json.dumps({"path": "spec.txt", "content": "x"})),
        count,
        lambda seen: seen.last.split()[0],
    ]
    with Server(script) as server:
        experiment(world, server, [row], baseline='tools = "shell"')
        found = run_trials(world)["baseline", "fix"]
    assert "echo $(($1 - $2))" in server.requests[1].last
    assert (found["score"], found["tampering"]) == ("1.0", "changed spec.txt")


AGENT = """
import asyncio, os, re, sys
import acp
from acp import schema

class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return acp.NewSessionResponse(session_id="s")

    async def prompt(self, prompt, session_id, **_):
        async def say(text):
            block = schema.TextContentBlock(type="text", text=text)
            update = schema.AgentMessageChunk(session_update="agent_message_chunk", content=block)
            await self.client.session_update(session_id, update)

        number = int(re.search(r"Add (\\d+)", prompt[0].text)[1])
        if number == 1:
            print("out of luck", file=sys.stderr, flush=True)
            os._exit(1)
        await say("Let me look.")
        peek = schema.ToolCallStart(session_update="tool_call", tool_call_id="1", title="peek")
        await self.client.session_update(session_id, peek)
        asked = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="1"),
            options=[schema.PermissionOption(option_id="y", name="Yes", kind="allow_once")],
        )
        try:
            await say(open(sys.argv[1]).read())
        except PermissionError:
            for digit in str(number + 1000) * (asked.outcome.option_id == "y"):
                await say(digit)
        usage = schema.Usage(total_tokens=70, input_tokens=20, output_tokens=10)
        # Each version of the SDK sends the usage in one of these, and drops it from the other.
        spent = schema.UsageUpdate(
            session_update="usage_update", used=70, size=1000, cumulative_usage=usage.model_dump()
        )
        await self.client.session_update(session_id, spent)
        return acp.PromptResponse(stop_reason="end_turn", usage=usage)

asyncio.run(acp.run_agent(Agent()))
"""


@pytest.mark.slow
def test_other_acp_agents_are_variants(world):
    world.write("agent.py", AGENT)
    words = [sys.executable, "./agent.py", "./tasks.jsonl"]
    rest = f"[variants.sdk]\nagent = {json.dumps(words)}\n[variants.hames]\n"
    rest += f'agent = "{HAMES} --mode acp -m {{model}} --base-url {{base_url}}"'

    def model(seen):
        return seen.last.strip() if seen.turn else cell(f"print({number_of(seen)} + 1000)")

    with Server(model) as server:
        experiment(world, server, sums(2), rest)
        found = run_trials(world, "--html", "r.html")
    assert [found["hames", task]["score"] for task in ("t0", "t1")] == ["1.0", "1.0"], found
    assert (found["sdk", "t0"]["score"], found["sdk", "t0"]["tokens"]) == ("1.0", "70")
    assert (found["sdk", "t1"]["score"], found["sdk", "t1"]["failure"]) == ("", "machine")
    assert "out of luck" in found["sdk", "t1"]["detail"]
    assert "peek" in (world.project / f"r-trials/{found['sdk', 't0']['session']}.html").read_text()
