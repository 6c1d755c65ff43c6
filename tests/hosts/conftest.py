import pytest
from support.hosts import Hosts


@pytest.fixture
def hosts(world):
    made = Hosts(world)
    yield made
    made.close()
