"""A call that arrives as text is run or corrected, and code that an answer quotes is neither."""

import json
import random

import pytest
from support.server import Server, cell, fail, say

from hames.agent.tools import tools_for
from hames.config import Settings
from hames.models.written_calls import find_written_call

CODE = 'x = {"a": [6]}\nprint(x["a"][0] * 7)'
ARGUMENTS = json.dumps({"code": CODE})
CALL = json.dumps({"name": "ipython", "arguments": {"code": CODE}})
FORMS = {
    "hermes": f"I will compute it.\n<tool_call>\n{CALL}\n</tool_call>",
    "hermes, unclosed": f"<tool_call>{CALL}",
    "qwen coder": "<tool_call>\n<function=ipython>\n"
    f"<parameter=code>\n{CODE}\n</parameter>\n</function>\n</tool_call>",
    "glm": "<tool_call>ipython\n<arg_key>code</arg_key>\n"
    f"<arg_value>{CODE}</arg_value></tool_call>",
    "mistral": f"[TOOL_CALLS][{CALL}]",
    "mistral, newer": f"[TOOL_CALLS]ipython[ARGS]{ARGUMENTS}",
    "llama json": json.dumps({"name": "ipython", "parameters": {"code": CODE}}),
    "llama code": f"<|python_tag|>{CODE}<|eom_id|>",
    "llama function": f"<function=ipython>{ARGUMENTS}</function>",
    "pythonic": f"[ipython(code={CODE!r})]",
    "gemma": f"Here goes.\n```tool_code\nipython(code={CODE!r})\n```",
    "deepseek": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>ipython\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.ipython:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    "harmony": "<|channel|>commentary to=functions.ipython <|constrain|>json"
    f"<|message|>{ARGUMENTS}",
    "invoke": '<minimax:tool_call>\n<invoke name="ipython">\n'
    f'<parameter name="code">{CODE}</parameter>\n</invoke>\n</minimax:tool_call>',
    "fenced json": f"```json\n{CALL}\n```",
    "react": f"Thought: compute.\nAction: ipython\nAction Input: {ARGUMENTS}",
    "python's repr": repr({"type": "function", "function": json.loads(CALL)}),
    "another name": json.dumps({"name": "python_repl", "arguments": ARGUMENTS}),
}
QUOTES = [
    f"A call looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nThe server parses it.",
    f"The log has:\n```json\n{CALL}\n```",
    f"It reads `<tool_call>{CALL}</tool_call>` now.",
    f"The file says:\n> <tool_call>{CALL}</tool_call>",
    "It handles <tool_call> tags.",
    '{"name": "Ada", "language": "python"}',
    '{"name": "python", "version": "3.11"}',
    f"You can do it like this:\n```python\n{CODE}\n```",
    f"Here is an example:\n```python\n{CODE}\n```\nOutput:\n```\n42\n```",
]
TOOLS = tools_for(Settings())


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read(form):
    ((_, arguments),) = find_written_call(FORMS[form], TOOLS).calls
    assert arguments == {"code": CODE}


@pytest.mark.parametrize("text", QUOTES)
def test_a_quoted_call_is_none(text):
    assert find_written_call(text, TOOLS) is None


def test_no_damaged_form_raises_or_runs_other_code():
    rng = random.Random(0)
    for _ in range(3000):
        text = rng.choice([*FORMS.values()])
        at = rng.randrange(len(text))
        cut = rng.choice([text[:at], text[:at] + rng.choice('{}[]"<>`\n\\') + text[at:]])
        found = find_written_call(cut, TOOLS)
        if found and found.calls and cut == text[:at] and "python_tag" not in cut:
            assert found.calls[0][1] == {"code": CODE}, cut


@pytest.mark.parametrize("form", ["hermes", "another name"])
def test_a_written_call_runs_and_is_sent_back_as_a_real_one(world, form):
    with Server([FORMS[form], "It is 42."]) as server:
        assert world.run(server).outputs == ["42"]
    assert server.requests[1].body["messages"][-1]["role"] == "tool"


LISTING = "```python\nimport math\ndef area(r):\n    return math.pi * r * r\n```"


@pytest.mark.parametrize("answer", [QUOTES[0], QUOTES[-2], QUOTES[-1], LISTING])
def test_an_answer_that_quotes_code_stands_and_nothing_runs(world, answer):
    with Server([answer]) as server:
        ran = world.run(server)
    assert (ran.result["text"], ran.outputs) == (answer, [])


@pytest.mark.parametrize(
    "reply",
    [
        f"[agent]\n{FORMS['llama json']}\n\n[output]\n{{'result': 9999}}",
        f"<tool_call>{CALL}</tool_call>\nThe answer is 9999.",
        f"Let me run it.\n```python\n{CODE}\n```\nIt prints 9999.",
        f"```python\n{CODE}\n```\nOutput: 9999",
    ],
)
def test_a_guessed_result_is_no_answer_and_leaves_the_history(world, reply):
    with Server([reply, cell(CODE), "It is 42."]) as server:
        ran = world.run(server)
    assert (ran.outputs, ran.result["text"]) == (["42"], "It is 42.")
    assert "9999" not in server.requests[-1].text


def test_the_server_is_asked_to_force_only_the_call_that_mends_a_broken_one(world):
    with Server(['<tool_call>{"name": "ipython", "arguments": {"code": ', cell("1"), "ok"]) as s:
        world.run(s)
    assert [seen.body.get("tool_choice") for seen in s.requests] == [None, "required", None]


def test_when_native_calls_keep_failing_the_mode_changes_and_lasts(world):
    block = f"Let me run it.\n```python\n{CODE}\n```"
    with Server([block, block, block, "It is 42.", "Still 42."]) as server:
        ran = world.run(server)
        world.run(server, "-c")
    assert (ran.outputs, ran.result["text"]) == (["42"], "It is 42.")
    assert "From here on it writes its cells as fenced blocks" in ran.err
    assert [bool(seen.tools) for seen in server.requests] == [True, True, False, False, False]


def test_a_mode_that_the_user_chose_is_kept(world):
    with Server(lambda _: f"Let me run it.\n```python\n{CODE}\n```") as server:
        ran = world.run(server, "--tool-mode", "native")
    assert (ran.code, all(seen.tools for seen in server.requests)) == (1, True)
    assert "--tool-mode text" in ran.result["text"]


@pytest.mark.parametrize(
    "refusal",
    [fail(400, "library/x does not support tools"), fail(500, "tools param requires --jinja flag")],
)
def test_a_server_that_takes_no_tools_gets_text(world, refusal):
    with Server([refusal, f"```python\n{CODE}\n```", "It is 42."]) as server:
        assert world.run(server).outputs == ["42"]


@pytest.mark.parametrize("stop", ["end", "length"])
def test_in_text_mode_what_follows_a_cell_is_dropped(world, stop):
    reply = f"```python\n{CODE}\n```\nThis prints 9999, so:\n```python\nprint(9999 + 1)\n```"
    with Server([say(reply, stop=stop), "It is 42."]) as server:
        assert world.run(server, "--tool-mode", "text").outputs == ["42"]
    assert "9999" not in server.requests[1].text


def test_the_plain_tools_have_a_text_mode_too(world):
    with Server(["```bash\necho $((6 * 7))\n```\nIt is 9999.", "It is 42."]) as server:
        ran = world.run(server, "--tool-mode", "text", "--set", "tools=shell")
    assert (ran.outputs, "9999" in server.requests[1].text) == (["42\n[exit code 0]"], False)
