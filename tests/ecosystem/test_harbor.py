import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.counterparts import PLUGINS, counterpart, validate_atif
from support.server import Server, cell, fail

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

KEY = "made-up-key-0123456789"
CHECK = '[ "$(cat /app/answer.txt)" = 42 ] && echo 1 || echo 0'


def run(world, server, tasks, *args):
    """A real job with one trial for each task. Returns their folders, by task."""
    probe = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true"]
    if not shutil.which("bwrap") or subprocess.run(probe).returncode:
        pytest.skip("bubblewrap does not work here")
    for name, (instruction, seconds) in tasks.items():
        world.write(f"tasks/{name}/instruction.md", instruction)
        world.write(f"tasks/{name}/task.toml", f"[agent]\ntimeout_sec = {seconds}\n")
        world.write(f"tasks/{name}/environment/Dockerfile", "FROM scratch\n")
        test = f"#!/bin/bash\n({CHECK}) >/logs/verifier/reward.txt\n"
        world.write(f"tasks/{name}/tests/test.sh", test).chmod(0o755)
    shared = [sys.base_prefix, PLUGINS, Path(shutil.which("uv") or "/usr").parent]
    shared += [value for name, value in world.env.items() if name.startswith("SSL_")]
    env = {"BUBBLE_ROOTS": str(world.folder / "roots"), "OPENAI_API_KEY": KEY}
    env["BUBBLE_SHARED"] = os.pathsep.join(map(str, shared))
    counterpart(
        world,
        "harbor",
        "harbor",
        *("run", "--path", "tasks", "--env", "bubble_environment:Bubble", "--yes", "--quiet"),
        *("--agent", "hames.integrations.harbor:Hames", "--model", "openai/m"),
        *("--base-url", server.url, "--job-name", "job", *args),
        env=env,
    )
    assert server.refusals == []
    return {name: next(world.project.glob(f"jobs/job/{name}__*")) for name in tasks}


def result(trial):
    return json.loads((trial / "result.json").read_text())


def test_harbor_installs_runs_and_grades_hames(world):
    instruction = "-- Write 42 to answer.txt; mind $HOME, `this` and 'that'. é"

    def script(seen):
        if "Refuse" in seen.text:
            return fail(401, "bad key")
        if "Hang" in seen.text:
            return cell("await asyncio.sleep(600)")
        if "Tell me" in seen.last:
            return "42"
        code = "Path('answer.txt').write_text(await (await rlm('Tell me.')).result())"
        code += "\nprint(await mcp.call_tool('near', 'greet', {'name': 'Harbor'}))"
        return "Written." if seen.turn else cell(code)

    tasks = {"solved": (instruction, 200), "refused": ("Refuse.", 200), "slow": ("Hang.", 20)}
    start = f"exec /var/tmp/hames/*/venv/bin/python {shlex.quote(str(PLUGINS))}/mcp_server.py"
    near = {"command": "sh", "args": ["-c", start]}
    world.write("servers.json", json.dumps({"mcpServers": {"near": near}}))
    world.write(
        "skills/knots/SKILL.md", "---\nname: knots\ndescription: Tying a bowline\n---\nLoop."
    )
    options = ("--ak", 'settings={"max_turns": 5}', "--effort", "low")
    with Server(script) as server:
        given = ("--mcp-config", "servers.json", "--skill", "./skills")
        trials = run(world, server, tasks, *options, *given)
    solved, refused, slow = map(result, trials.values())
    assert solved["exception_info"] is None
    assert solved["verifier_result"]["rewards"] == {"reward": 1.0}
    assert "Tying a bowline" in server.requests[0].text
    assert any("Hello, Harbor" in seen.last for seen in server.requests)
    assert any(instruction in seen.last for seen in server.requests)
    assert {seen.headers["authorization"] for seen in server.requests} == {f"Bearer {KEY}"}
    assert {seen.body["reasoning"]["effort"] for seen in server.requests} == {"low"}
    spent = [trial["agent_result"]["n_input_tokens"] for trial in (solved, refused, slow)]
    assert sum(spent) == server.usage.input_tokens
    assert solved["agent_result"]["model_usage"]["openai/m"]["n_input_tokens"] == spent[0]
    assert refused["exception_info"]["exception_type"] == "AgentAuthenticationError"
    assert slow["exception_info"]["exception_type"] == "AgentTimeoutError"
    baseline = json.loads(world.hames("lab", "import", "jobs", "--json").out)["variants"][
        "baseline"
    ]
    assert (baseline["score"], baseline["statuses"]) == (0.5, {"done": 1, "limit": 1})
    assert baseline["failures"] == {"provider": 1, "machine": 0}
    for trial in trials.values():
        validate_atif(world, trial / "agent" / "trajectory.json")
        files = [path for path in trial.rglob("*") if path.is_file()]
        assert not any(KEY.encode() in path.read_bytes() for path in files)
