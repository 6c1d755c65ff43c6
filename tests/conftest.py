import pytest
from hypothesis import HealthCheck, settings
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


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path.resolve())
    yield made
    made.close()
