"""The agent's task list."""

import json

from support.server import Server
from support.world import cells_then_done


def test_the_list_is_journaled_listed_and_outlasts_a_compaction(world):
    codes = ["await todo(['Read', 'Fix it', 'Test'])", "todo(done=1)", "await compact.run()"]
    with Server(cells_then_done(codes)) as server:
        ran = world.run(server)
    assert "Tasks: 1 of 3 done. Now: 2. Fix it" in ran.outputs[1]
    assert "1. [x] Read\n2. [>] Fix it\n3. [ ] Test" in server.requests[-1].text
    (row,) = json.loads(world.hames("list", "--json").out)
    assert [task["status"] for task in row["tasks"]] == ["done", "doing", "pending"]


def test_it_takes_the_forms_that_models_write(world):
    forms = [
        "await todo('- [x] a\\n\\n- [ ] b')",
        "await todo('1. [done] a', '2. b')",
        "await todo([{'content': 'a', 'status': 'completed'}, {'task': 'b', 'done': False}])",
        "await todo({'a': True, 'b': 'in_progress'})",
        "await todo([('a', 'done'), ('pending', 'b')])",
        "await todo(['a', 'b'], done='A')",
    ]
    outputs = world.cells(*(f"await todo([])\n{form}\nprint(await todo())" for form in forms))
    assert {output.partition("\n[")[0] for output in outputs} == {"1. [x] a\n2. [>] b"}


def test_tasks_with_the_same_words_are_ticked_off_in_turn(world):
    (output,) = world.cells("await todo(['test', 'fix', 'test'], done=['test', 'test'])")
    assert "2 of 3 done" in output


def test_a_wrong_call_says_how_and_the_name_gives_way(world):
    codes = ["await todo(['a']); await todo(done=0)", "await todo(5)", "todo = [1]", "todo"]
    wrong, no_list, _, own = world.cells(*codes)
    assert "ValueError: 0 is not one task's number or text.\n1. [>] a" in wrong
    assert "todo(done=1)" in no_list
    assert own == "[1]"
