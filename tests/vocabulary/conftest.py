import pytest

from tests.vocabulary.support import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def engine(open_engine):
    """In memory. `test_every_construct` takes each construct through the durable stores."""
    return open_engine()
