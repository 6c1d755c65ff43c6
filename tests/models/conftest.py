import pytest
from support.server import PROTOCOLS
from support.server_client import Client


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def client(tmp_path):
    with Client(tmp_path) as client:
        yield client
