import os
from urllib.parse import parse_qs, urlsplit

import pytest


@pytest.fixture
def memory_env():
    return {"PERSISTENCE_MODULE": "eventsourcing.popo"}


@pytest.fixture
def sqlite_env(tmp_path):
    return {
        "PERSISTENCE_MODULE": "eventsourcing.sqlite",
        "SQLITE_DBNAME": str(tmp_path / "host.db"),
    }


@pytest.fixture
def postgres_env(postgres_url):
    from psycopg.conninfo import conninfo_to_dict

    parts = conninfo_to_dict(postgres_url)
    return {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_DBNAME": parts["dbname"],
        "POSTGRES_HOST": parts["host"],
        "POSTGRES_PORT": parts.get("port", os.environ.get("PGPORT", "5432")),
        "POSTGRES_USER": parts["user"],
        "POSTGRES_PASSWORD": parts.get("password", "unused"),
        "POSTGRES_SCHEMA": parse_qs(urlsplit(postgres_url).query)["options"][-1].rpartition("=")[2],
    }


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def env(request):
    """A host application's settings, for each kind of recorder in turn."""
    return request.getfixturevalue(f"{request.param}_env")


@pytest.fixture
def open_host():
    opened = []

    def open_one(kind, env):
        opened.append(kind(env=env))
        return opened[-1]

    yield open_one
    for host in opened:
        host.close()
