"""Every name that a release offered is still there."""

import sys

import pytest

from compatibility import facts
from compatibility.freeze import names_of


@pytest.mark.parametrize("release", facts.releases())
def test_no_released_name_flag_or_setting_is_gone(release):
    released, today = facts.load(release, "names"), names_of(sys.executable)
    assert [line for part in released for line in facts.broken(released[part], today[part])] == []


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ({"run": ["a", "b", "c"], "new": ["x"], "new requires": ["x"]}, []),
        ({"run": ["a", "renamed"], "run requires": ["a"]}, ["run lost b"]),
        ({"run": ["a", "b"], "run requires": ["a", "b"]}, ["run requires b"]),
        ({}, ["run lost a", "run lost b"]),
    ],
)
def test_additions_pass_and_losses_do_not(today, expected):
    assert facts.broken({"run": ["a", "b"], "run requires": ["a"]}, today) == expected
