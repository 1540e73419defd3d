"""Whose settings win, and which databases and schemas are refused."""

import socket
import time

import pytest

from sagafold import Engine, InvalidArgument, StoreError, StoreUnavailable, Workflow
from tests.connections.flows import QUICK, note_process, report_setting
from tests.support.postgres import changed, drop_database, fresh_database

CAFE = Workflow("café ☕").then(note_process)


@pytest.mark.parametrize(
    ("options", "name", "value"),
    [
        ("", "lock_timeout", "10s"),
        ("-c lock_timeout=2s", "lock_timeout", "2s"),
        (
            "--idle-in-transaction-session-timeout=1\\ min",
            "idle_in_transaction_session_timeout",
            "1min",
        ),
        ("-csynchronous_commit=remote_apply", "synchronous_commit", "remote_apply"),
        ("-csynchronous_commit=off", "synchronous_commit", "on"),
        ("-cdefault_transaction_isolation=serializable", "transaction_isolation", "read committed"),
    ],
)
def test_the_users_settings_win_unless_they_would_lose_data(
    database_url, pooled_url, admin, monkeypatch, options, name, value
):
    Engine(database_url).close()
    seen = report_setting(admin, name)
    for url in (database_url, pooled_url):
        with Engine(changed(url, options=options)) as engine:
            engine.dispatch(QUICK)
        with monkeypatch.context() as patch:
            patch.setenv("PGOPTIONS", options)
            with Engine(url) as engine:
                engine.dispatch(QUICK)
    assert seen() == {value}


def test_the_environments_connect_timeout_is_kept(monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        started = time.monotonic()
        with pytest.raises(StoreUnavailable, match="timeout expired"):
            Engine(f"postgresql://shop@127.0.0.1:{mute.getsockname()[1]}/shop")
    assert time.monotonic() - started < 4


@pytest.mark.parametrize("source", ["url", "options", "environment"])
def test_a_clients_encoding_damages_no_text(database_url, open_engine, monkeypatch, source):
    given = {
        "url": {"client_encoding": "latin1"},
        "options": {"options": "-cclient_encoding=latin1"},
    }
    with monkeypatch.context() as patch:
        if source == "environment":
            patch.setenv("PGCLIENTENCODING", "latin1")
        engine = open_engine(changed(database_url, **given.get(source, {})))
        engine.dispatch(CAFE)
        engine.run_until_idle()

    (run,) = open_engine(database_url).list_workflows(name="café ☕")
    assert run.status == "completed"


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_is_refused_if_its_encoding_would_damage_text(postgres_server_url, encoding):
    options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
    url, name = fresh_database(postgres_server_url, options)
    try:
        if encoding == "LATIN1":
            with pytest.raises(StoreError, match="has the encoding LATIN1"):
                Engine(url)
        else:
            with Engine(url) as engine:
                engine.dispatch(CAFE, {"note": "日本"})
                engine.run_until_idle()
                (run,) = engine.list_workflows(name="café ☕")
                assert engine.result(run.workflow_id, timeout=0)["note"] == "日本"
    finally:
        drop_database(postgres_server_url, name)


def test_schema_chooses_the_schema_and_makes_it(database_url, admin, open_engine):
    names = ["one", 'Two, "quoted" 100%']
    for name in names:
        open_engine(changed(database_url, options="-csearch_path=public"), schema=name).run(QUICK)

    tables = admin.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'sagafold_events'")
    assert {row[0] for row in tables} == set(names)
    assert len(open_engine(database_url, schema="one").list_workflows()) == 1


def test_reading_makes_no_schema(database_url, admin):
    with pytest.raises(StoreError, match="no sagafold store"):
        Engine(database_url, schema="missing", create=False)
    assert admin.execute("SELECT to_regnamespace('missing')").fetchone() == (None,)


def test_a_search_path_that_would_start_a_second_store_is_refused(database_url, admin, open_engine):
    open_engine(database_url).run(QUICK)
    admin.execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER")  # It comes before public.

    with pytest.raises(
        StoreError, match=r"has a store in the schema 'public'.*schema=.*SAGAFOLD_SCHEMA"
    ):
        Engine(database_url)
    assert len(open_engine(database_url, schema="public").list_workflows()) == 1


def test_a_search_path_with_no_schema_is_named(postgres_server_url):
    with pytest.raises(StoreError, match="no schema on the search path exists"):
        Engine(changed(postgres_server_url, options="-csearch_path=missing"))


@pytest.mark.parametrize(
    "options",
    [
        {"schema": ""},
        {"schema": "é" * 32},
        {"schema": "a\0"},
        {"pool_size": 0},
        {"pool_size": True},
        {"cipher": "the key itself"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidArgument, match=f"{next(iter(options))} must be") as raised:
        Engine("memory://", **options)
    assert "the key itself" not in str(raised.value)
