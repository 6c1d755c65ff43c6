"""Editors get token counts, whichever version of the ACP library they and hames have."""

import json
import os
import subprocess
from importlib.metadata import version

import pytest
from support.server import Server


def one_prompt(world, server, env):
    """The messages that an editor reads, as they are on the wire."""
    agent = world.start("--mode", "acp", *world.flags(server), stdin=subprocess.PIPE, env=env)
    heard = []

    def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        agent.stdin.write(json.dumps(request).encode() + b"\n")
        agent.stdin.flush()
        while not heard or heard[-1].get("id") != method:
            heard.append(json.loads(agent.stdout.readline()))
        return heard[-1]["result"]

    ask("initialize", protocolVersion=1)
    session = ask("session/new", cwd=str(world.project), mcpServers=[])["sessionId"]
    response = ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Hi."}])
    world.finish(agent)
    updates = [message["params"]["update"] for message in heard if "params" in message]
    return response, [each for each in updates if each["sessionUpdate"] == "usage_update"][-1]


@pytest.mark.slow
def test_the_response_and_the_usage_update_both_count_tokens(world):
    with Server(["Hello."]) as server:
        response, update = one_prompt(world, server, {})
    assert response["usage"]["totalTokens"] == server.usage.tokens
    if not version("agent-client-protocol").startswith("1.1."):
        assert update["cumulativeUsage"] == response["usage"]


@pytest.mark.slow
def test_the_oldest_allowed_library_counts_tokens_too(world):
    if not (folder := os.environ.get("HAMES_TEST_OLDEST_ACP")):
        pytest.skip("HAMES_TEST_OLDEST_ACP names no folder with agent-client-protocol 1.1")
    with Server(["Hello."]) as server:
        response, update = one_prompt(world, server, {"PYTHONPATH": folder})
    assert response["usage"]["totalTokens"] == server.usage.tokens
    assert "cumulativeUsage" not in update  # so it was the old library that answered
