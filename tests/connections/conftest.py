import psycopg
import pytest

from sagafold import Clock


@pytest.fixture
def clock():
    """Deadlines and other processes go by the real one."""
    return Clock()


@pytest.fixture
def admin(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection
