import pytest

from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.urls import open_store


@pytest.fixture
def store(url):
    opened = open_store(url)
    yield opened
    opened.close()


@pytest.fixture
def queue(store):
    return Queue(store)
