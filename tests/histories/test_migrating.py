"""A store of the first release is brought up to date once, safely, and only by a writer."""

import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest

from sagafold import Engine, StoreError, Workflow, workflow_id_for
from sagafold.infrastructure.migrations.migrate import VERSION
from tests.histories.stores import FORMATS, restore
from tests.support.cli import sagafold
from tests.support.postgres import changed

RUNS = 12
KILLED_WHILE_REBUILDING = """
import os, sys, sagafold
from sagafold.infrastructure import stored_rows
stored_rows.put = lambda store, rows: os._exit(7)
sagafold.Engine(sys.argv[1])
"""


@pytest.fixture
def old(durable_url):
    restore(FORMATS[0], durable_url)
    return durable_url


def run_sql(url, statement):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        connection = psycopg.connect(url, autocommit=True)
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def version(url):
    return int(run_sql(url, "SELECT value FROM sagafold_meta WHERE name = 'format'")[0][0])


def take_lease(url, seconds):
    """As a worker of the first release does."""
    until = time.time_ns() // 1000 + round(seconds * 10**6)
    run_sql(
        url,
        f"INSERT INTO sagafold_workers VALUES ('veteran', {until}, '{{}}') ON CONFLICT (id) "
        "DO UPDATE SET expires_at = excluded.expires_at, profile = excluded.profile",
    )


def test_an_engine_migrates_on_opening_and_fills_the_new_columns(old, open_engine):
    engine = open_engine(old)
    open_effects = {run.workflow_id: run.open_effects for run in engine.list_workflows()}
    assert (version(old), open_effects[workflow_id_for("rewound")]) == (VERSION, 1)
    assert engine.verify().ok


def test_engines_that_open_an_old_store_together_all_see_it_whole(old):
    def look(_):
        with Engine(old) as engine:
            return len(engine.list_workflows()), engine.verify().problems

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(look, range(4))) == [(RUNS, [])] * 4


def test_a_crash_before_the_rows_are_rebuilt_is_mended_by_the_next_engine(old, open_engine):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_REBUILDING, old]).returncode == 7
    assert version(old) == VERSION
    assert run_sql(old, "SELECT SUM(open_effects) FROM sagafold_runs") == [(0,)]
    assert open_engine(old).verify().ok
    assert run_sql(old, "SELECT SUM(open_effects) FROM sagafold_runs")[0][0] > 0


def test_migrating_is_refused_beside_an_older_worker_that_renews_its_lease(old):
    stopped = threading.Event()

    def renew():
        while not stopped.wait(0.1):
            take_lease(old, 30)

    take_lease(old, 30)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(renew)
        try:
            with pytest.raises(StoreError, match=r"older sagafold hold leases on it \(veteran\)"):
                Engine(old)
        finally:
            stopped.set()
    assert version(old) == 1


def test_migrating_waits_for_the_lease_of_an_older_worker_that_died(old, open_engine):
    began = time.monotonic()
    take_lease(old, 0.6)
    open_engine(old)
    assert time.monotonic() - began > 0.6 and version(old) == VERSION


def test_an_older_worker_can_take_no_lease_on_a_migrated_store(old, open_engine):
    open_engine(old)
    with pytest.raises((sqlite3.Error, psycopg.Error), match="profile"):
        take_lease(old, 30)


@pytest.mark.parametrize(
    "words",
    [["list"], ["verify"], ["workers"], ["hold"], ["cancel", "--name", "order", "--dry-run"]],
    ids=lambda words: words[0],
)
def test_a_reading_command_never_migrates_and_says_how_to(old, words):
    assert "run `sagafold migrate`" in sagafold("--db", old, *words).error
    assert version(old) == 1


def test_a_reading_command_does_not_migrate_through_an_application(old, tmp_path, monkeypatch):
    (tmp_path / "veteran_app.py").write_text(f"import sagafold\nengine = sagafold.Engine({old!r})")
    monkeypatch.syspath_prepend(tmp_path)
    assert "run `sagafold migrate`" in sagafold("--app", "veteran_app:engine", "list").error
    assert "ADD COLUMN" in sagafold("--app", "veteran_app:engine", "migrate", "--sql").out
    assert version(old) == 1


def test_the_migrate_command_migrates(old):
    assert sagafold("--db", old, "migrate", "--json").json == {"version": VERSION}
    assert len(sagafold("--db", old, "list", "--json").json) == RUNS
    assert sagafold("--db", old, "migrate", "--sql").out == ""


def apply_script(url, script):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        run_sql(url, script)


def test_the_printed_script_migrates_when_it_is_applied_by_hand(old, open_engine):
    script = sagafold("--db", old, "migrate", "--sql").out
    assert version(old) == 1
    apply_script(old, script)
    assert version(old) == VERSION
    assert "run `sagafold migrate`" in sagafold("--db", old, "list").error
    assert open_engine(old).verify().ok


def test_the_printed_script_stops_at_a_live_lease_and_not_at_a_dead_one(old):
    script = sagafold("--db", old, "migrate", "--sql").out
    take_lease(old, 30)
    with pytest.raises((sqlite3.Error, psycopg.Error), match="hold leases"):
        apply_script(old, script)
    assert version(old) == 1
    take_lease(old, -2)
    apply_script(old, script)
    assert version(old) == VERSION


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the sqlite3 shell is not installed")
def test_a_live_lease_stops_the_script_in_a_shell_that_goes_on_after_an_error(sqlite_url):
    def shell(text):
        words = ["sqlite3", sqlite_url.removeprefix("sqlite:///")]
        return subprocess.run(words, input=text, text=True, capture_output=True)

    restore(FORMATS[0], sqlite_url)
    take_lease(sqlite_url, 30)
    before = shell(".dump").stdout
    assert "hold leases" in shell(sagafold("--db", sqlite_url, "migrate", "--sql").out).stderr
    assert shell(".dump").stdout == before


@pytest.mark.parametrize("has_old_tables", [False, True], ids=["new", "old"])
def test_a_role_that_may_not_create_works_once_the_owner_has_migrated(database_url, has_old_tables):
    if has_old_tables:
        restore(FORMATS[0], database_url)
    role = f"clerk_{uuid4().hex}"
    grant = "; ".join(
        f"GRANT ALL ON ALL {things} IN SCHEMA public TO {role}"
        for things in ("TABLES", "SEQUENCES")
    )
    run_sql(
        database_url, f"CREATE ROLE {role}; REVOKE CREATE ON SCHEMA public FROM PUBLIC; {grant}"
    )
    as_clerk = changed(database_url, options=f"-crole={role}")
    with pytest.raises(StoreError, match="run `sagafold migrate` as a role that may"):
        Engine(as_clerk)

    assert sagafold("--db", database_url, "migrate").code == 0
    run_sql(database_url, grant)
    with Engine(as_clerk) as engine:
        assert engine.run(Workflow("one").then(lambda state: {"n": 1}, name="only")) == {"n": 1}
