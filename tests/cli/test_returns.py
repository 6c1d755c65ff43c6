"""`--returns`."""

import json

import pytest
from support.hosts import by_turn
from support.server import Server, cell

from hames.config import UsageError
from hames.ui.returning import read_schema

SCHEMA = {"type": "object", "properties": {"größe": {"type": "integer"}}, "required": ["größe"]}
TEXT = json.dumps(SCHEMA, ensure_ascii=False, indent=2)


def test_the_checked_answer_is_printed_and_is_in_the_result(world, hosts):
    world.write("schema.json", TEXT.replace("\n", "\r\n").encode("utf-16"))
    steps = ['{"größe": "big"}', 'Here:\n```json\n{"größe": 3}\n```']
    steps += [cell("await rlm.answer({'größe': 4})"), "Set."]
    with Server(steps) as server:
        ran = world.hames(*world.flags(server), "--returns", "schema.json", "-p", "Go.")
        assert (ran.code, json.loads(ran.out)) == (0, {"größe": 3})
        root = world.journals()[0].stem
        sent = world.hames("send", root, "Again.", "--wait", "--json", "--returns", "schema.json")
    assert sent.result["value"] == {"größe": 4}


def test_an_answer_that_never_fits_is_an_error(world):
    untyped = json.dumps({"properties": SCHEMA["properties"]})
    with Server(by_turn(then="I would rather not.")) as server:
        ran = world.hames(*world.flags(server), "--returns", untyped, "-p", "Go.")
    assert (ran.code, ran.out) == (1, "") and "does not fit" in ran.err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n"type": "object",\n}', "is not JSON: .* line [23]"),
        ('{"name": "string"}', "is not a JSON schema: one looks like"),
        ("", "is empty"),
        ("{}", "is not a JSON schema"),
        ('{"type": "dict"}', "is not a JSON schema: 'dict' is not valid.*, at ..type"),
        ('{"items": {"$ref": "other.json"}}', "a .ref to other.json"),
    ],
)
def test_a_wrong_schema_is_refused_before_any_call(world, text, problem):
    with pytest.raises(UsageError, match=problem):
        read_schema(str(world.write("schema.json", text)))


def test_a_schema_of_an_older_draft_is_checked_by_its_rules(world):
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array"}
    pair["items"] = [{"type": "integer"}]
    with Server(['["x"]', "[1]"]) as server:
        assert world.run(server, "--returns", json.dumps(pair)).result["value"] == [1]
