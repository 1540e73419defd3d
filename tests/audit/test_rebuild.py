import itertools
import threading

import pytest

from sagafold import Engine, StoreError, Workflow
from sagafold.audit import rebuild
from sagafold.infrastructure import stored_rows, streams
from sagafold.infrastructure.migrations.migrate import is_stale
from tests.support import auditing as a
from tests.support.processes import FORKS, ended

long = Workflow("long").for_each("items", a.pack, result_key="packed").wait_for_signal("go")


def test_a_store_whose_tables_were_dropped_rebuilds_itself_and_goes_on(
    durable_url, open_engine, clock
):
    first = open_engine(durable_url, a.WORKFLOWS)
    asleep = a.finished(first, a.shipment, {"items": [1]})
    waiting = a.finished(first, a.approval)
    watching = a.finished(first, a.watcher, {"other": waiting})
    first.hold("saga")
    held, queued = first.dispatch(a.saga), first.dispatch(a.order)
    before = a.read_models(first)
    a.drop_side_tables(first)
    first.close()

    engine = open_engine(durable_url, a.WORKFLOWS)
    assert a.read_models(engine) == before
    engine.run_until_idle()
    assert engine.workflow_status(asleep).status == "running"
    clock.advance(hours=1)
    engine.signal(waiting, "go")
    engine.run_until_idle()
    statuses = [engine.workflow_status(run).status for run in (asleep, watching, queued, held)]
    assert statuses == ["completed", "completed", "completed", "running"]
    assert not is_stale(engine.parts.store)


def open_and_count(url, barrier, expected):
    barrier.wait()
    with Engine(url) as engine:
        assert len(engine.list_workflows(limit=999)) == expected


def test_processes_that_open_a_stale_store_together_all_see_every_workflow(
    durable_url, open_engine, processes
):
    engine = open_engine(durable_url, a.WORKFLOWS)
    for _ in range(300):
        engine.dispatch(a.order)
    before = a.read_models(engine)
    a.drop_side_tables(engine)
    barrier = FORKS.Barrier(3)
    openers = [processes.start(open_and_count, durable_url, barrier, 300) for _ in range(3)]
    assert [ended(opener) for opener in openers] == [0] * 3
    assert a.read_models(open_engine(durable_url)) == before


def test_rebuild_and_verify_beside_a_worker_disturb_nothing(durable_url):
    ran, counted = [], Workflow("counted")
    for step in range(5):
        counted = counted.then(
            lambda state, step=step: ran.append((state["n"], step)), name=f"s{step}"
        )
    with Engine(durable_url, [counted]) as worker, Engine(durable_url) as operator:
        for number in range(60):
            worker.dispatch(counted, {"n": number})
        working = threading.Thread(target=worker.run_until_idle)
        working.start()
        reports = []
        while working.is_alive() or not reports:
            reports.append((operator.rebuild().written, operator.verify().problems))
        working.join()
        assert reports == [(0, [])] * len(reports)
    assert sorted(ran) == [(number, step) for number in range(60) for step in range(5)]


def test_rebuild_catches_up_with_what_is_appended_while_it_folds(engine, monkeypatch):
    run = a.finished(engine, a.approval)
    engine.parts.store.execute("UPDATE {runs} SET total_steps = 9")
    row_of, interruptions = stored_rows.row_of, [lambda: engine.pause_workflow(run)]

    def interrupted(*arguments):
        while interruptions:
            interruptions.pop()()
        return row_of(*arguments)

    monkeypatch.setattr(stored_rows, "row_of", interrupted)
    engine.rebuild()
    assert [w.workflow_id for w in engine.list_workflows(status="paused")] == [run]
    assert engine.verify().ok


@pytest.mark.parametrize("failing", [0, 2], ids=["first", "last"])
def test_a_failed_write_stops_the_rebuild_and_the_next_one_finishes(engine, monkeypatch, failing):
    for _ in range(5):
        a.finished(engine, a.saga)
    engine.parts.store.execute("DELETE FROM {runs}")
    monkeypatch.setattr(streams, "STREAMS_A_PAGE", 2)
    put, batches = stored_rows.put, itertools.count()

    def put_or_fail(store, rows):
        if next(batches) == failing:
            raise StoreError("the disk is full")
        put(store, rows)

    monkeypatch.setattr(stored_rows, "put", put_or_fail)
    with pytest.raises(StoreError, match="the disk is full"):
        engine.rebuild()
    assert engine.rebuild().written == 5 - 2 * failing
    assert engine.verify().ok


def test_a_workflow_without_its_first_event_is_reported_and_a_pruned_one_is_not(engine):
    engine.erase(a.finished(engine, a.saga))
    run = a.finished(engine, a.approval)
    engine.parts.store.execute(
        "DELETE FROM {events} WHERE originator_id = ? AND originator_version = 1",
        (engine.parts.store.stream_key(str(run)),),
    )
    assert a.found(engine.rebuild()) == [("unreadable", str(run), 1)]


def test_rebuild_needs_no_thread(engine, monkeypatch):
    a.finished(engine, a.saga)
    engine.parts.store.execute("DELETE FROM {runs}")
    monkeypatch.setattr(rebuild, "spawn", lambda target, name: None)
    assert engine.rebuild().written == 1 and engine.verify().ok


def test_rebuild_mends_rows_holds_and_the_queue(engine):
    done, queued, gone = (
        a.finished(engine, a.saga),
        engine.dispatch(a.saga),
        engine.dispatch(a.saga),
    )
    engine.parts.store.execute("UPDATE {runs} SET status = 'failed' WHERE id = ?", (str(done),))
    engine.parts.store.execute("UPDATE {runs} SET lane = NULL")
    engine.parts.store.execute("INSERT INTO {holds} VALUES ('saga')")
    a.delete_events(engine, gone, 1)
    assert sorted(p.kind for p in engine.verify().problems) == [*["read_model"] * 3, "removed"]
    report = engine.rebuild()
    assert (report.written, report.removed, engine.verify().problems) == (1, 1, [])
    engine.run_until_idle()
    assert engine.workflow_status(queued).status == "completed"


@pytest.mark.parametrize("field", [b"\xff", b'"priority":"x",', b'"priority":9999999999,'])
def test_one_damaged_workflow_does_not_stop_the_rebuild_of_the_others(engine, field):
    damaged, sound = a.finished(engine, a.saga), a.finished(engine, a.saga)
    a.change_event(engine, damaged, 1, state=b"{" + field + a.stored(engine, damaged)[0][2][1:])
    a.drop_side_tables(engine)
    assert a.found(engine.rebuild()) == [("unreadable", str(damaged), None)]
    assert a.run_ids(engine) == [str(sound)]


def test_a_long_run_is_read_in_pages_and_gets_its_snapshot_back(engine, monkeypatch):
    monkeypatch.setattr(streams, "BYTES_A_BATCH", 20_000)
    run = a.finished(engine, long, {"items": list(range(520))})
    before = engine.workflow_status(run)
    assert engine.parts.store.snapshot(str(run)) and engine.verify().ok
    a.drop_side_tables(engine)
    assert engine.rebuild().events == before.version
    assert engine.parts.store.snapshot(str(run)) and engine.verify().ok
    assert engine.workflow_status(run) == before


def test_a_tombstone_with_a_damaged_outcome_is_reported(engine):
    run = a.finished(engine, a.saga)
    engine.erase(run)
    [(version, _, state)] = engine.parts.store.events(str(run))
    a.change_event(engine, run, version, state=state.replace(b'"completed"', b'"complete"'))
    assert a.found(engine.rebuild()) == [("unreadable", str(run), None)]
