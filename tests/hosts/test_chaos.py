import pytest
from support.chaos import Round


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [1, 2])
def test_random_kills_lose_nothing_repeat_nothing_and_leave_nothing(tmp_path, seed):
    chaos = Round(tmp_path.resolve(), seed)
    assert chaos.run(kills=25) == []
    assert chaos.kills["host"] and chaos.counts["sessions"] > 1 and chaos.counts["cut off"]
