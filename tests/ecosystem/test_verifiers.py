import json

import pytest
from support.counterparts import counterpart
from support.server import Server, cell, raw
from support.server_steps import as_step

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def whole(step, seen):
    """verifiers may ask the model for a whole reply, and stream it to the harness itself."""
    step = as_step(step)
    if seen.body.get("stream"):
        return step
    calls = [
        {"id": f"call_{seen.turn}", "type": "function", "function": {"name": n, "arguments": a}}
        for n, a, _ in step.calls
    ]
    message = {"role": "assistant", "content": step.text} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": seen.tokens, "completion_tokens": 5, "total_tokens": seen.tokens + 5}
    body = {"id": "c", "object": "chat.completion", "created": 0, "model": seen.model}
    data = json.dumps(body | {"choices": [choice], "usage": usage}).encode()
    return raw(data, headers={"content-type": "application/json"})


def evaluate(world, script, *args):
    with Server(lambda seen: whole(script(seen), seen), strict=False) as server:
        said = counterpart(
            world,
            "verifiers",
            "vf-eval",
            "sums_taskset",
            *("--env.agent.harness.id", "hames-verifiers"),
            *("--env.agent.runtime.type", "subprocess", "--no-push", "--no-rich"),
            *("--client.base-url", server.url, "--client.api-key-var", "MADE_UP", "-m", "org/m"),
            *args,
            env={"MADE_UP": "made-up"},
        )
    (path,) = world.project.glob("outputs/*/traces.jsonl")
    episodes = map(json.loads, path.read_text().splitlines())
    traces = [trace for episode in episodes for trace in episode["traces"]]
    assert traces and not any(trace["errors"] for trace in traces), said
    return server, traces


def test_vf_eval_scores_hames_and_links_its_sub_agents_calls(world):
    def script(seen):
        if seen.turn:
            return seen.last
        if "Work out" in seen.text:
            return cell("print(await mcp.call_tool('tools', 'add', {'a': 40, 'b': 2}))")
        return cell("print(await (await rlm('Work out the sum.')).result())")

    server, traces = evaluate(world, script, "--env.agent.harness.settings.max-depth", "1")
    rewards = {t["task"]["data"]["answer"]: t["rewards"]["correct"]["score"] for t in traces}
    assert rewards == {"42": 1.0, "2": 0.0}
    assert len(server.requests) == 8
    assert all('Say "digits" only.' in seen.text for seen in server.requests)
    assert sum("You cannot start sub-agents" in seen.text for seen in server.requests) == 4
    for trace in traces:
        first, child, answer, last = (call["node"] for call in trace["calls"])
        links = {
            (link["node"], link["type"], index)
            for index, node in enumerate(trace["nodes"])
            for link in node.get("semantic_parents", ())
        }
        assert links == {
            (first, "subagent_call", child),
            (child, "continuation", answer),
            (answer, "subagent_return", last),
            (first, "continuation", last),
        }
        assert trace["info"]["hames"]["status"] == "done"
    assert list(world.user.rglob("*hames-home*")) == [] and not world.home.exists()


def test_a_rollout_that_verifiers_cuts_short_is_no_error(world):
    server, traces = evaluate(world, lambda seen: cell("1"), "--env.agent.max-turns", "2")
    assert [trace["stop_condition"] for trace in traces] == ["max_turns"] * 2
    assert server.count == 4
    baseline = json.loads(world.hames("lab", "import", "outputs", "--json").out)["variants"][
        "baseline"
    ]
    assert (baseline["score"], baseline["statuses"]) == (0, {"limit": 2})
    written = sum(call["usage"]["completion_tokens"] for each in traces for call in each["calls"])
    assert baseline["tokens"] == sum(seen.tokens for seen in server.requests) + written
