import pytest
from hypothesis import HealthCheck, settings
from support import forked
from support.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "setting(*names): fails if one of these settings is ignored")
    config.addinivalue_line(
        "markers", "unforked: every program starts afresh; see support/forked.py"
    )


@pytest.fixture(scope="session", autouse=True)
def forkers():
    with forked.forkers():
        forked.allow(forked.ALL)
        yield


@pytest.fixture(autouse=True)
def forking(request):
    forked.allow(() if request.node.get_closest_marker("unforked") else forked.ALL)
    yield
    forked.allow(forked.ALL)


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path.resolve())
    yield made
    made.close()


@pytest.fixture
def hosts(world):
    from support.hosts import Hosts

    made = Hosts(world)
    yield made
    made.close()
