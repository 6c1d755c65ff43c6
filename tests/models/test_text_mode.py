"""Fenced blocks as tool calls."""

import json

import pytest
from support.server import CHAT, Server, cell, say, stall


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("So:\n```python\na\n```\nand\n```py\nb\n```", ["a", "b"]),
        ("```IPython\r\n%%bash\r\nls\r\n```\r\n", ["%%bash\nls"]),
        ("````python\ns = '''\n```\n'''\n````", ["s = '''\n```\n'''"]),
        (
            "```python\n%%writefile a.md\n```sh\nls\n```\n```python\nshown\n```\nend\n```\nSo.",
            ["%%writefile a.md\n```sh\nls\n```\n```python\nshown\n```\nend"],
        ),
        ("```python\ns = '''\n```json\n1\n```'''\n```\nSo.", ["s = '''\n```json\n1\n```'''"]),
        ("1. Run\n   ```python\n   if a:\n       b\n   ```", ["if a:\n    b"]),
        ("```bash\nls\n```\n```\nplain\n```\n```python\n\n```", []),
        ("````markdown\n```python\nshown\n```\n````", []),
        ("Use ```python blocks``` for code.", []),
        ("```python\nunclosed", ["unclosed"]),
        ("```python\na\n```\n```output\n42\n```\n```python\nrests_on_42\n```", ["a"]),
    ],
)
def test_python_blocks_become_calls(client, text, codes):
    with Server([text]) as server:
        message = client.use(f"{CHAT}/m", server.url, tool_mode="text").call().message
    assert [json.loads(call.arguments)["code"] for call in message.calls] == codes
    guess = "\n```output" if "```output" in text else "\nSo."
    assert message.text == text.partition(guess)[0]


def test_calls_and_results_are_sent_as_text(client, protocol):
    text = "```python\n6 * 7\n```"
    with Server([cell("native()"), f"{text}\n<output>41</output>", "ok"]) as server:
        client.use(f"{protocol}/m", server.url).turn("Go")
        client.use(f"{protocol}/m", server.url, tool_mode="text").turn(result="42")
        client.turn()
    before, seen = server.requests[1:]
    assert seen.tools == [] and seen.system.startswith("Be brief.\n\nTo use `ipython`")
    assert [role for role, _ in seen.messages] == ["user", "assistant"] * 2 + ["user"]
    assert [seen.messages[i][1] for i in (1, 3)] == ["```python\nnative()\n```", text]
    assert seen.last == "<output>\n42\n</output>"
    assert seen.raw.startswith(before.raw[:-2])


def test_nothing_runs_from_a_cut_reply_or_a_plain_question(client):
    block = "```python\nx\n```"
    with Server([say(block, stop="length"), block]) as server:
        client.use(f"{CHAT}/m", server.url, tool_mode="text")
        assert client.call().message.calls == client.call(tools=()).message.calls == ()
    assert server.requests[1].system == "Be brief."


def test_a_reply_that_goes_on_after_its_cell_is_not_waited_for(client, protocol):
    endless = stall(say("```python\n6 * 7\n```\nThe output of this is, as anyone can see, " * 3))
    with Server([endless]) as server:
        reply = client.use(f"{protocol}/m", server.url, tool_mode="text", retries=0).call()
    assert (reply.message.text, len(reply.message.calls)) == ("```python\n6 * 7\n```", 1)
    assert reply.usage.input_tokens and reply.usage.output_tokens


def test_a_fence_that_a_sentence_follows_ends_the_cell(client):
    with Server(["```python\na\n``` will fail, because there is no a."]) as server:
        message = client.use(f"{CHAT}/m", server.url, tool_mode="text").call().message
    assert (message.text, json.loads(message.calls[0].arguments)) == (
        "```python\na\n```",
        {"code": "a"},
    )
