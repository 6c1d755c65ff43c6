import subprocess

import pytest
from support.chaos import Round


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", [1, 2])
def test_random_kills_lose_nothing_repeat_nothing_and_leave_nothing(tmp_path, seed):
    chaos = Round(tmp_path.resolve(), seed)
    assert chaos.run(kills=25) == []
    assert chaos.kills["host"] and chaos.counts["sessions"] > 1 and chaos.counts["cut off"]

    # The control: the audit does see each kind of damage.
    effects, journal = chaos.world.project / "effects", chaos.world.journals()[0]
    effects.write_text(effects.read_text() + "ran x\nran x\nacknowledged note-x.\n")
    journal.write_bytes(journal.read_bytes().replace(b'"seq":1,', b'"seq":0,'))
    stray = subprocess.Popen(["sleep", "1000"], cwd=chaos.world.project)
    found = "\n".join(chaos.audit())
    stray.wait(10)
    for fault in ("twice: ran x", "note-x. is journaled 0", "is damaged", "left running"):
        assert fault in found
