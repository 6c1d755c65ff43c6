"""How long an idle host stays."""

import pytest
from support.server import Server
from support.world import until


@pytest.mark.setting("host_linger")
@pytest.mark.slow
def test_a_host_with_a_long_linger_outlives_a_later_one_with_a_short_linger(hosts):
    with Server(["done", "done"]) as server:
        patient = hosts.detach(server, "--set", "host_linger=600")
        until(lambda: hosts.events(patient, "ended"))
        hasty = hosts.detach(server, "--set", "host_linger=0.05")
        until(lambda: hosts.events(hasty, "ended") and not hosts.pid(hasty))
    assert hosts.pid(patient)
