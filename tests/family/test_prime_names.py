"""The names of Prime Agent's kernel."""

from support.family import family, wait_for
from support.server import Server, cell


def outputs(world, *codes, **children):
    with Server(family(root=[*map(cell, codes), "done"], **children)) as server:
        return world.run(server).outputs


def test_collect_tells_how_each_child_stands(world):
    show = (
        "[(r.session_name, r.status, r.settled, r.answer_preview) for r in await rlm.collect({})]"
    )
    early, late = outputs(
        world,
        "kid = await rlm.spawn('Work.', name='kid')\n"
        "await (await rlm.spawn(prompt='Work.', name='idler')).stop()\n"
        + show.format("timeout_ms=300"),
        "Path('go').touch()\n" + show.format("[kid.rlm_child_id], timeout_ms=60_000"),
        kid=[wait_for("go"), "pecan"],
        idler=[wait_for("never")],
    )[:2]
    assert early == "[('kid', 'running', False, None), ('idler', 'cancelled', True, None)]"
    assert late == "[('kid', 'done', True, 'pecan')]"


def test_a_renamed_child_is_found_by_its_new_name(world):
    code = """kid = await rlm.spawn('Work.', name='kid'); await kid
await rlm.rename('helper', session_id=kid)
await (await rlm.get('helper')).result()"""
    assert outputs(world, code, kid=["pecan"]) == ["'pecan'"]


def test_the_other_names_work_or_say_what_to_do(world):
    note, models, session, end = world.cells(
        "(await rlm.progress_note('testing')).accepted",
        "[model.selector for model in await rlm.find_models()]",
        "await rlm.create_session('Work.')",
        "await rlm.end_turn()",
    )
    assert (note, models) == ("True", "['openai-chat/m']")
    assert "await rlm(task" in session and "reply now without a call" in end
