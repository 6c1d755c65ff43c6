import pytest
from support import internet as support

from hames.config import Settings
from hames.sandbox import available, landlock


@pytest.fixture
def internet(world):
    if 0 < landlock.abi() < landlock.TCP:
        pytest.skip("this Linux cannot close the network")
    with support.internet(world) as server:
        yield server


@pytest.fixture(params=["workspace", "strict"])
def mode(request):
    if not available(Settings(sandbox=request.param)):
        pytest.skip(f"this machine cannot enforce the {request.param} sandbox")
    return request.param
