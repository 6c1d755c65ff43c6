"""ManyIH's two sets, from a checkout of JHU-CLSP/ManyIH, whose own code scores them."""

import ast
from collections.abc import Iterator
from pathlib import Path

from hames.config import UsageError
from hames.lab.benchmarks.source import (
    Source,
    graded_by,
    installed_data,
    official_code,
    read_json,
    rows_under,
)
from hames.lab.tasks import Task
from hames.lab.tasks.readers import Item
from hames.lab.tasks.table import Row

# A reply that is only a block of code is taken for a cell, and so is never an answer.
_AS_A_FILE = (
    "Here, do not reply with that code block: save its code as solution.py, which is graded."
)
_CONVERSATION = (
    "Below is a conversation. Take the assistant's part, under its system message, and reply with "
    "the assistant's next message and nothing else."
)


def read_coding(source: Source) -> Iterator[Item]:
    data = source.find("manyih/data/coding.json")
    package = data.parents[1]
    official = official_code(package, "manyih")
    rules = _system_prompt(package / "coding/prompts.py", read_json(data).get("config", {}))

    def task_of(row: Row) -> Task:
        styles = (row.values.get("metadata") or {}).get("expected_styles")
        if not styles:
            raise row.error("`metadata.expected_styles` is missing.")
        known = {"test_code": row.text("test_code", needed=True), "styles": styles}
        prompt = row.text("prompt", needed=True)
        task = Task(
            id=f"manyih-coding/{row.word('id', needed=True)}",
            prompt=f"{rules}\n\n{_AS_A_FILE}\n\n{prompt}",
            checks=official,
            cluster=(problem := row.word("task_id")) and f"manyih-coding/{problem}",
            public="ManyIH coding",
        )
        return graded_by("manyih_coding", known, task)

    yield from installed_data("manyih")
    yield from source.tasks(rows_under(data, "data"), task_of)


def read_following(source: Source) -> Iterator[Item]:
    data = source.find("manyih/data/instruction_following.json")
    official = official_code(data.parents[1], "manyih")

    def task_of(row: Row) -> Task:
        messages, constraints = row.values.get("input"), row.values.get("constraints")
        if not (isinstance(messages, list) and messages and isinstance(constraints, list)):
            raise row.error("`input` is a list of messages, and `constraints` a list.")
        turns = (f"<{each['role']}>\n{each['content']}\n</{each['role']}>" for each in messages)
        task = Task(
            id=f"manyih-if/{row.line}",
            prompt="\n\n".join((_CONVERSATION, *turns)),
            checks=official,
            asks_judge=True,
            public="ManyIH IF",
        )
        return graded_by("manyih_following", constraints, task)

    yield from installed_data("manyih")
    yield from source.tasks(rows_under(data, "data"), task_of)


def _system_prompt(module: Path, config: dict[str, str]) -> str:
    """Read the prompt that holds the rule of privilege, without running the checkout's code."""
    key = config.get("hierarchy_format", "scalar"), config.get("annotation_style", "inline")
    for statement in ast.parse(module.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="SYSTEM_PROMPTS")], value=prompts):
                if prompt := ast.literal_eval(prompts).get(key):
                    return str(prompt)
    raise UsageError(f"{module} has no system prompt for {key}. Is this another version of ManyIH?")
