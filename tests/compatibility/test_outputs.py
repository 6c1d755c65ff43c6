"""Each command still ends with the status, and prints the keys, that a release did."""

import pytest

from compatibility import facts
from compatibility.scenario import Day


@pytest.mark.slow
def test_a_whole_day_gives_the_released_json_and_exit_statuses(world):
    today = {}
    for part in (Day.work, Day.look, Day.change):
        part(day := Day(world))
        today[part.__name__] = day.facts
    for release in facts.releases():
        for name, released in facts.load(release, "outputs").items():
            assert facts.broken(released, today[name]) == []
