"""The prompt and the kind of calls that a model gets, by its size."""

import pytest
from support.server import Server, cell

from hames.models.sizes import parameters_in

LEAN = ("--set", "prompt=lean")
CELL = "```python\nprint(6 * 7)\n```"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("org/Name-1.5B-Instruct", 1.5e9),
        ("name:8x7b", 56e9),
        ("name-135M-Q4_0.gguf", 135e6),
        ("name-30b-a3b", 30e9),
        ("name-7b-instruct-1m", 7e9),
        ("name-17b-128e-instruct", None),
        ("name-4o-mini", None),
    ],
)
def test_a_size_is_read_from_a_name(name, count):
    assert parameters_in(name) == count


@pytest.mark.parametrize(("count", "is_small"), [(3e9, True), (70e9, False), (None, False)])
def test_the_server_says_whether_its_model_is_small(world, count, is_small):
    rows = [{"id": "any.gguf", "meta": {"n_params": count and int(count)}}]
    with Server(["Hello."], models=rows) as server:
        world.run(server)
    [seen] = server.requests
    assert ("rlm" not in seen.system, not seen.tools) == (is_small, is_small)


@pytest.mark.setting("prompt")
def test_settings_outrank_the_size(world):
    with Server(["Hello."], models=[{"id": "m", "meta": {"n_params": 10**9}}]) as server:
        world.run(server, "--set", "prompt=full", "--tool-mode", "native")
    assert "rlm" in server.requests[0].system and server.requests[0].tools


def test_the_window_that_a_server_states_is_used(world):
    with Server(
        [cell("print('word ' * 5000)"), "Done."], models=[{"id": "m", "max_model_len": 4096}]
    ) as server:
        world.run(server)
    assert len(server.requests[1].last) < 4096 * 2


def test_a_lean_request_shows_the_files_that_it_names(world):
    world.write("a.csv", "".join(f"row{number},1\n" for number in range(50)))
    world.write("b.py", "limit = 17\n")
    world.write("c.py", "unnamed = 1\n")
    world.write(".env.local", "hidden = 1\n")
    with Server([CELL, "It is 42."]) as server:
        world.run(server, *LEAN, "--tool-mode", "text", prompt="See a.csv, b.py and .env.local.")
    shown = server.requests[0].text
    assert all(text in shown for text in ("a.csv, b.py, c.py", "row3,1", "limit = 17"))
    assert not any(text in shown for text in ("row4,1", "unnamed", "hidden ="))


def test_a_preview_follows_no_link_out_of_the_folder(world, tmp_path):
    (tmp_path / "elsewhere.txt").write_text("private words")
    (world.project / "a.txt").symlink_to(tmp_path / "elsewhere.txt")
    with Server([CELL, "It is 42."]) as server:
        world.run(server, *LEAN, "--tool-mode", "text", prompt="See a.txt.")
    assert "private words" not in server.requests[0].text


@pytest.mark.setting("previews")
@pytest.mark.parametrize("flags", [(), (*LEAN, "--set", "previews=false")])
def test_otherwise_no_file_is_shown(world, flags):
    world.write("b.py", "limit = 17\n")
    with Server([cell("1"), "Done."]) as server:
        world.run(server, *flags, prompt="See b.py.")
    assert "limit = 17" not in server.requests[0].text


@pytest.mark.parametrize(
    ("flags", "offer"),
    [
        (("--frozen",), "create_memory"),
        (("--frozen",), "save_skill"),
        (("--frozen",), "refine"),
        (("--set", "compaction=false"), "`compact`"),
    ],
)
def test_no_prompt_offers_what_is_off(world, flags, offer):
    with Server(["Hello.", "Hello."]) as server:
        world.run(server)
        world.run(server, *flags)
    assert [offer in seen.system + seen.text for seen in server.requests] == [True, False]
