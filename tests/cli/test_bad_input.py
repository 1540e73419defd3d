"""Bad input gets one line on standard error and a non-zero exit, and changes nothing."""

import sqlite3
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from uuid import UUID

import pytest

from sagafold import Engine, Workflow
from tests.support.cli import sagafold


def dump(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database:
        return list(database.iterdump())


def test_a_bad_argument_is_named_and_changes_nothing(shop):
    run = shop.run("gated")
    Path("state.json").write_text("{}")
    Path("latin.json").write_bytes('{"name": "Zoë"}'.encode("latin-1"))
    before = dump(shop.url)
    for words, cause in [
        (["status", "not-an-id"], "starts with 'not-an-id'"),
        (["status", ""], "starts with ''"),
        (["status", "\udcff"], "starts with"),
        (["status"], "Missing argument"),
        (["status", run, "--jsno"], "--json"),
        (["stauts", run], "Did you mean"),
        (["state-at", run, "-1"], "negative"),
        (["state-at", run, "--", "-1"], "no step -1"),
        (["state-at", run, "9"], "no step 9"),
        (["state-at", run, "charge"], "has not completed"),
        (["state-at", run, "chrage"], "chrage"),
        (["state-at", run], "give a step"),
        (["fork", run, "start", "--patch", "[1]"], "must be a JSON object"),
        (["pause", run, "--expected-version", "x"], "--expected-version"),
        (["retry-compensation", run], "no blocked undo"),
        (["signal", run, "paid", "{'a': 1}"], "the payload is not valid JSON"),
        (["dispatch", "nope"], "registered: order"),
        (["dispatch", "order", "{"], "line 1 column 2"),
        (["dispatch", "order", ""], "not valid JSON"),
        (["dispatch", "order", "-"], "not valid JSON"),
        (["dispatch", "order", "null"], "must be a JSON object"),
        (["dispatch", "order", '{"a": NaN}'], "NaN"),
        (["dispatch", "order", '{"a": 1e999}'], "1e999"),
        (["dispatch", "order", '{"a": 1, "a": 2}'], "'a' appears twice"),
        (["dispatch", "order", '{"_next_step": 1}'], "_next_step"),
        (["dispatch", "order", '{"a":' + "[" * 200 + "]" * 200 + "}"], "max_depth"),
        (["dispatch", "order", "[" * 100_000], "not valid JSON"),
        (["dispatch", "order", "state.json"], "write @state.json"),
        (["dispatch", "order", "@missing.json"], "missing.json"),
        (["dispatch", "order", "@latin.json"], "utf-8"),
        (["dispatch", "order", "--delay", "soon"], "such as 90s"),
        (["dispatch", "order", "--delay", "99999999w"], "delay"),
        (["dispatch", "order", "--start-at", "01/02/2030"], "such as 2030"),
        (["dispatch", "order", "--start-at", "2030-01-31", "--delay", "1"], "not both"),
        (["dispatch", "order", "--start-at", "9999-12-31T23:59-14:00"], "such as 2030"),
        (["dispatch", "order", "@~no-such-user/state.json"], "No such file"),
        (["dispatch", "order", "--priority", 2**40], "priority"),
        (["dispatch", "order", "--queue", ""], "queue"),
        (["worker", "--concurrency", "0"], "--concurrency"),
    ]:
        assert cause in shop.app(*words).error, words[:2]
    assert dump(shop.url) == before


def test_an_ambiguous_prefix_lists_what_it_matches(shop):
    numbers = count()
    with Engine(shop.url, new_id=lambda: UUID(int=0xAB << 120 | next(numbers))) as engine:
        ids = [engine.dispatch(Workflow("nap").delay(1)) for _ in range(2)]
    message = shop.db("pause", "ab").error
    assert "ambiguous" in message and all(str(each) in message for each in ids)


@pytest.mark.parametrize("words", [["status", "ab"], ["pause", "ab"], ["workers"], ["list"]])
def test_a_typo_never_creates_a_database(folder, words):
    assert "no sagafold store" in sagafold("--db", "sqlite:///tpyo.db", *words).error
    assert "no sagafold store" in sagafold(*words).error
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("url", ["shop.db", "", "sqlite://shop.db", "mysql://me:secret@/shop"])
def test_a_malformed_url_is_refused_without_its_password(folder, url):
    message = sagafold("--db", url, "workers").error
    assert "not a store URL" in message and "secret" not in message


def test_a_file_that_is_not_a_store_is_left_alone(folder):
    Path("notes.txt").write_text("not a database\n" * 100)
    Path("empty.db").touch()
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE customers (id)")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in before:
        assert "not a sagafold store" in sagafold("--db", f"sqlite:///{path}", "workers").error
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_store_from_a_newer_version_is_refused(shop):
    run = shop.dispatch("order")
    with closing(sqlite3.connect(shop.url.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE sagafold_meta SET value = '99' WHERE name = 'format'")
    assert "newer" in shop.db("status", run).error


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("flows", "", "module:engine"),
        ("flows.py:engine", "", "without .py"),
        ("./flows:engine", "", "module:engine"),
        ("absent:engine", "", "No module named 'absent'"),
        ("flows:engine", "", "no attribute 'engine'"),
        ("flows:engine", "engine = 1", "not a sagafold Engine"),
        ("flows:engine", "\nraise KeyError('TOKEN')", "KeyError: 'TOKEN' (flows.py, line 2)"),
        ("flows:engine", "def (", "flows.py, line 1"),
        ("flows:engine", "import sagafold\nengine = sagafold.Engine('memory://')", "no workflows"),
    ],
)
def test_a_worker_says_why_it_has_no_code(folder, target, source, cause):
    Path("flows.py").write_text(source)
    try:
        assert cause in sagafold("--app", target, "worker").error
    finally:
        sys.modules.pop("flows", None)


def test_only_worker_and_dispatch_need_the_application(shop):
    assert "--app" in shop.db("worker").error
    assert "--app" in shop.db("dispatch", "order").error
    assert "not both" in shop.app("workers", "--db", shop.url).error


def test_a_dispatch_that_would_vanish_with_the_process_is_refused(open_shop):
    assert "memory://" in open_shop("memory://").app("dispatch", "order").error
