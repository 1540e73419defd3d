import json
from decimal import Decimal
from hashlib import sha256

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sagafold import (
    CommandRefused,
    Engine,
    InvalidArgument,
    SnapshotNotFound,
    StoreError,
)
from sagafold.audit.findings import InvalidFile
from sagafold.audit.history_file import SCHEMA, parse_history, read_history, verify_export
from sagafold.domain.events import TOPICS
from sagafold.testing import ManualClock
from tests.support import auditing as a
from tests.support.sizes import sized

STATE = {"items": [1, 2], "price": Decimal("1.10"), "name": "Zo\u00eb \U0001f600\0"}


@pytest.fixture(scope="module")
def exported():
    """A shipment, its order and that order's payment, as JSON text."""
    with Engine("memory://", a.WORKFLOWS, clock=ManualClock()) as engine:
        run = a.finished(engine, a.shipment, STATE)
        engine.clock.advance(hours=1)
        engine.run_until_idle()
        engine.rewind_workflow(run, 2, compensate=True, patch={"fault": "lost"}, actor="on-call")
        engine.run_until_idle()
        return json.dumps(engine.export_workflow(run))


@pytest.fixture
def document(exported):
    return json.loads(exported)


def reseal(document):
    heads = ""
    for workflow in document["workflows"]:
        events = [(e["version"], e["topic"], e["body"].encode()) for e in workflow["events"]]
        for event, sealed in zip(
            workflow["events"], a.resealed(workflow["id"], events), strict=True
        ):
            event["hash"] = sealed[3]
        heads += f"{workflow['id']} {event['version']} {event['hash']}\n"
    document["digest"] = sha256(heads.encode()).hexdigest()
    return document


def test_an_export_fits_the_published_schema(document):
    schema = json.loads(SCHEMA.read_text())
    jsonschema.validate(document, schema)
    del document["workflows"][1]["events"][0]["hash"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)


def test_an_import_reads_as_the_original_did(engine, open_engine, clock, tmp_path):
    source = open_engine()
    run = a.finished(source, a.order, STATE)
    source.export_workflow(run, tmp_path / "order.json")
    assert engine.import_workflow(tmp_path / "order.json", actor="auditor") == run
    assert a.run_ids(engine) == a.run_ids(source) and len(a.run_ids(engine)) == 2
    for each in a.run_ids(source):
        *copied, marker = engine.workflow_timeline(each)
        assert [e.record for e in copied] == [e.record for e in source.workflow_timeline(each)]
        assert (marker.event, marker.actor) == ("workflow_imported", "auditor")
        assert engine.effects(each) == source.effects(each)
    assert engine.workflow_status(run).state == source.workflow_status(run).state
    assert engine.verify().ok and verify_export(engine.export_workflow(run)).ok


def test_an_import_never_runs_unless_forked(engine, open_engine):
    source = open_engine()
    run = source.dispatch(a.saga)
    engine.register(a.saga)
    engine.import_workflow(source.export_workflow(run))
    a.drop_side_tables(engine)
    engine.rebuild()
    engine.run_until_idle()
    assert [e.event for e in engine.workflow_timeline(run)][1:] == ["workflow_imported"]
    with pytest.raises(CommandRefused, match="fork"):
        engine.cancel_workflow(run)
    fork = engine.fork_workflow(run, "start")
    engine.run_until_idle()
    assert engine.result(fork) == {"reserved": 1, "charged": True}


def test_importing_twice_is_harmless_and_a_live_workflow_is_never_replaced(engine, document):
    assert engine.import_workflow(document) == engine.import_workflow(document)
    live = a.finished(engine)
    before = engine.read_events()
    with pytest.raises(CommandRefused, match="already in"):
        engine.import_workflow(engine.export_workflow(live))
    assert engine.read_events() == before


def test_an_import_can_be_pruned_whatever_its_status(engine, document):
    run = engine.import_workflow(document)
    assert len(engine.prune(0).removed) == len(document["workflows"])
    assert engine.verify().ok and engine.workflow_status(run).state == {}


def test_a_damaged_or_pruned_workflow_is_not_exported(engine):
    pruned = a.finished(engine, a.saga)
    engine.prune(0)
    with pytest.raises(SnapshotNotFound, match="pruned"):
        engine.export_workflow(pruned)
    run = a.finished(engine)
    a.delete_events(engine, a.run_ids(engine)[-1], 1)
    with pytest.raises(StoreError, match="was removed"):
        engine.export_workflow(run)


def test_an_export_is_private_and_never_overwrites_the_store(sqlite_url, open_engine, tmp_path):
    engine = open_engine(sqlite_url)
    run = a.finished(engine)
    engine.export_workflow(run, tmp_path / "out.json")
    assert (tmp_path / "out.json").stat().st_mode & 0o077 == 0
    for target in ("store.db", "store.db-wal", ".", "missing/out.json", "x" * 300, "\ud800"):
        with pytest.raises(InvalidArgument):
            engine.export_workflow(run, tmp_path / target)
    assert engine.verify().ok


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_again_reads_the_same(document, encoding):
    text = json.dumps(document, indent="\t", sort_keys=True, ensure_ascii=False)
    history = parse_history(text.replace("\n", "\r\n").encode(encoding))
    assert history.events == read_history(document).events


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"format": 1, "format": 2}', "twice"),
        (b"[]", "not a sagafold export"),
        (b'{"format": "sagafold-history", "version": 3}', "upgrade"),
        (b'{"format": "sagafold-history", "version": 1}', "missing required field"),
        (b'{"format": "sagafold-history", "version": 1, "\\ud800": 1}', "damaged"),
    ],
    ids=range(8),
)
def test_garbage_gets_a_clear_error(content, message):
    with pytest.raises(InvalidFile, match=message):
        parse_history(content)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"priority": "high"}, "Expected `int`, got `str` - at .*priority"),
        ({"surprise": 1}, "surprise"),
        ({"format": 99}, "upgrade sagafold"),
        ({"definition": "{}"}, "cannot be folded"),
        ({"patch": '{"a": {"$": {"$": ["pickle", 1]}}}'}, "cannot be read"),
        ({"at": 10**18}, "cannot be"),
        ({"priority": 2**40}, "out of range"),
        ({"queue": "a\0"}, "NUL"),
        ({"parent": "nobody"}, "cannot be read"),
    ],
    ids=str,
)
def test_a_forgery_with_good_hashes_is_still_validated(open_engine, document, fields, message):
    first, engine = document["workflows"][0]["events"][0], open_engine()
    first["body"] = json.dumps(json.loads(first["body"]) | fields)
    with pytest.raises(InvalidFile, match=message):
        engine.import_workflow(reseal(document))
    assert engine.read_events() == []


def test_a_child_cannot_be_left_out_or_slipped_in(document):
    root, *children = document["workflows"]
    for workflows, message in (
        ([root, *children[:-1]], "was removed"),
        ([children[-1], root], "not the child"),
        ([root, *children, children[-1]], "twice"),
    ):
        with pytest.raises(InvalidFile, match=message):
            read_history(reseal(document | {"workflows": workflows}))


odd = st.sampled_from([None, -1, 0, 1, 7, 2**31, 2**70, 1.5, True, "", "x", "{}", "[1]", [], ["x"]])


@settings(max_examples=sized(60, 200))
@given(st.data())
def test_whatever_is_imported_can_be_read(exported, data):
    document = json.loads(exported)
    event = data.draw(st.sampled_from([e for w in document["workflows"] for e in w["events"]]))
    name = data.draw(st.sampled_from(sorted(TOPICS[event["topic"]].DEFAULTS)))
    event["body"] = json.dumps(json.loads(event["body"]) | {name: data.draw(odd)})
    with Engine("memory://") as engine:
        try:
            engine.import_workflow(reseal(document))
        except InvalidFile:
            assert engine.read_events() == []
            return
        for summary in engine.list_workflows():
            engine.workflow_status(summary.workflow_id)
            engine.effects(summary.workflow_id)
            assert all(e.state_after for e in engine.workflow_timeline(summary.workflow_id))
        assert engine.audit() and engine.verify().ok
