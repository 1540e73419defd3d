import pytest

from sagafold import Clock
from tests.recovery.rig import Notes
from tests.support import postgres


@pytest.fixture
def clock():
    """Several processes can share only the real one."""
    return Clock()


@pytest.fixture
def notes(tmp_path):
    return Notes(str(tmp_path))


@pytest.fixture
def server_url(server):
    return postgres.fresh_schema(server.url)[0]
