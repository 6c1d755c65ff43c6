"""`hames doctor` and the user's extensions."""

import json

import pytest


@pytest.mark.parametrize(
    ("source", "state", "detail"),
    [
        (None, "problem", "no such file"),
        ("def setup(:", "problem", "SyntaxError"),
        ("def setup(hames): print('noise')", "ok", "mine.py"),
    ],
)
def test_doctor_says_whether_an_extension_loads(world, source, state, detail):
    world.home.mkdir()
    extension = world.home / "mine.py"
    if source:
        extension.write_text(source)
    (world.home / "config.toml").write_text(f'extensions = ["{extension}"]')
    ran = world.hames("doctor", "--json")
    (found,) = [each for each in json.loads(ran.out) if each["check"] == "Extensions"]
    assert (found["state"], ran.code) == (state, int(state == "problem"))
    assert detail in found["detail"]
