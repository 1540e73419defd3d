import pytest

from tests.behaviour.calls import Calls
from tests.support.by_hand import ByHand


@pytest.fixture
def memory(open_engine):
    return open_engine()


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def by_hand():
    """Starts a workflow whose handlers return only when the test lets them."""
    made = []

    def start(workflow, state=None):
        made.append(ByHand(workflow))
        made[-1].start(state)
        return made[-1]

    yield start
    for bench in made:
        bench.close()
