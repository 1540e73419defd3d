import sqlite3
import threading
from datetime import timedelta

import pytest

from sagafold import (
    CommandRefused,
    InvalidArgument,
    SnapshotNotFound,
    StoreUnavailable,
    Workflow,
    context,
)
from sagafold.audit import chain
from sagafold.infrastructure.sqlite import scrub
from tests.support import auditing as a

SECRET = "4000-1234-5678-9010"


def reasons(report):
    return {kept.workflow_id: kept.reason for kept in report.kept}


def test_prune_takes_whole_old_families_and_leaves_tombstones(engine, clock):
    old = a.finished(engine, idempotency_key="order-1")
    unwound = a.finished(engine, a.saga, {"fault": "declined"})
    family, last = a.run_ids(engine), engine.workflow_timeline(old)[-1].record
    clock.advance(days=31)
    young = a.finished(engine, a.saga)
    planned = engine.prune(timedelta(days=30), dry_run=True)
    assert engine.workflow_status(old).state
    report = engine.prune(timedelta(days=30), actor="retention job")
    assert report == planned and [str(run) for run in report.removed] == family
    (entry,) = engine.workflow_timeline(old)
    tombstone = entry.record
    assert (tombstone.dispatch_key, tombstone.outcome) == ("order-1", "completed")
    assert (tombstone.last_hash, entry.position) == (last.hash, last.originator_version + 1)
    assert engine.workflow_status(unwound).status == "failed"
    assert engine.workflow_status(young).state and engine.verify().ok
    assert engine.prune(timedelta(days=30)).removed == []


@pytest.mark.parametrize("how", ["pruned", "erased"])
def test_a_tombstone_keeps_its_key_taken_and_cannot_be_rewound(engine, how):
    run = a.finished(engine, idempotency_key="order-1")
    engine.prune(0) if how == "pruned" else engine.erase(run)
    a.drop_side_tables(engine)
    engine.rebuild()
    assert a.finished(engine, idempotency_key="order-1") == run
    assert len(engine.read_events()) == 2
    with pytest.raises(SnapshotNotFound, match=how):
        engine.rewind_workflow(run, "start")


def test_prune_says_what_it_kept_and_why(engine):
    waiting = a.finished(engine, a.approval)
    retryable = a.finished(engine, a.order, {"fault": "declined"})
    blocked = a.finished(engine, a.saga, {"fault": "undo"})
    doubtful = a.finished(engine, a.payment.max_attempts(1), {"fault": "lost"})
    engine.cancel_workflow(doubtful)
    damaged = a.finished(engine, a.saga)
    a.delete_events(engine, damaged, 2, 2)
    report = engine.prune(0)
    assert report.removed == []
    assert reasons(report) == {
        waiting: "it is waiting_for_signal",
        retryable: "it is failed and was not unwound",
        blocked: "it has an unwinding that is blocked",
        doubtful: "it has unresolved effects",
        damaged: f"event 2 of {damaged} was removed, and deleting would destroy the evidence",
    }


def test_a_child_keeps_its_whole_family(engine, clock):
    def lose(state, item):
        raise ConnectionError(f"no reply to {context().idempotency_key}")

    parcels = Workflow("parcels").for_each("items", lose, max_attempts=1)
    root = a.finished(engine, Workflow("order").run_workflow(parcels), {"items": [1, 2]})
    engine.cancel_workflow(root)
    engine.run_until_idle()
    child = a.run_ids(engine)[1]
    assert reasons(engine.prune(0)) == {root: "it has unresolved effects"}
    engine.resolve(root, engine.effects(root)[0].key)
    clock.advance(days=2)
    # The other item still stands, so this is no news to the parent.
    engine.resolve(child, engine.effects(child)[0].key, outcome="reversed")
    assert reasons(engine.prune(86400)) == {root: f"its child {child} changed too recently"}
    assert len(engine.prune(0).removed) == 2


def test_a_run_is_kept_until_its_waiter_has_read_it(engine, open_engine):
    both = Workflow("both").wait_for_workflows("others", result_key="seen")
    done, slow = a.finished(engine, a.saga), a.finished(engine, a.approval)
    waiter = a.finished(engine, both, {"others": [done, slow]})
    assert reasons(engine.prune(0))[done] == f"it is awaited by {waiter}"
    engine.signal(slow, "go")
    engine.run_until_idle()
    assert engine.result(waiter)["seen"][0]["charged"]
    assert len(engine.prune(0).removed) == 3


@pytest.mark.parametrize("race", ["rewind", "wait"])
def test_a_run_that_is_wanted_again_during_a_prune_is_kept(engine, monkeypatch, race):
    run, slow = a.finished(engine, a.saga), engine.dispatch(a.approval)
    judge = chain.family

    def judged_too_soon(*arguments):
        members = list(judge(*arguments))
        if race == "rewind":
            engine.rewind_workflow(run, 0)
        else:
            a.finished(engine, Workflow("w").wait_for_workflows("ids"), {"ids": [run, slow]})
        return members

    monkeypatch.setattr(chain, "family", judged_too_soon)
    report = engine.prune(0)
    assert report.removed == [] and run in reasons(report)


def test_positions_in_the_log_are_never_used_twice(engine):
    a.finished(engine)
    end = engine.parts.store.log(0, 1000)[-1].position
    engine.prune(0)
    assert len(engine.parts.store.log(end, 1000)) == 2


def test_erase_refuses_what_is_unfinished_or_part_of_a_family(engine):
    root, waiting = a.finished(engine), a.finished(engine, a.approval)
    before = engine.read_events()
    with pytest.raises(CommandRefused, match=f"parent {root}"):
        engine.erase(a.run_ids(engine)[1])
    with pytest.raises(CommandRefused, match="waiting_for_signal"):
        engine.erase(waiting)
    assert engine.read_events() == before


@pytest.mark.parametrize("age", [-1, "30d", None, float("nan")])
def test_prune_refuses_an_age_that_is_not_one(open_engine, age):
    with pytest.raises(InvalidArgument, match="older_than"):
        open_engine().prune(age)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize("pruned_first", [False, True])
def test_erased_data_is_gone_from_the_file_and_its_wal(
    sqlite_url, open_engine, tmp_path, pruned_first
):
    long = Workflow("long").for_each("items", a.pack).wait_for_signal("go").run_workflow(a.payment)
    engine = open_engine(sqlite_url)
    engine.parts.store.query("PRAGMA secure_delete = OFF")  # Builds of SQLite differ in this.
    state = {"card": SECRET, "scan": SECRET * 1000, "items": list(range(520))}
    run = a.finished(engine, long, state, idempotency_key=SECRET)
    other = a.finished(engine, a.approval)
    engine.signal(run, "go", {"said": SECRET}, reason=f"card {SECRET}", actor="support")
    engine.run_until_idle()
    snapshot, places = engine.parts.store.snapshot(str(run)), engine.parts.store.log(0, 9999)
    assert SECRET.encode() in on_disk(tmp_path) and snapshot[20:60] in on_disk(tmp_path)
    if pruned_first:
        engine.prune(0)

    engine.erase(run)

    assert SECRET.encode() not in on_disk(tmp_path) and snapshot[20:60] not in on_disk(tmp_path)
    assert engine.parts.store.log(0, 9999)[:-2] == [e for e in places if e.stream == str(other)]
    assert [i.actor for i in engine.audit(run, command="signal")] == [None]
    assert engine.verify().ok


def test_erase_says_so_when_a_reader_keeps_the_bytes_alive(
    sqlite_url, open_engine, tmp_path, monkeypatch
):
    engine = open_engine(sqlite_url)
    run = a.finished(engine, a.saga, {"card": SECRET})
    monkeypatch.setattr(scrub, "BUSY_SECONDS", 0.05)
    reader = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
    reader.executescript("BEGIN; SELECT * FROM stored_events")
    with pytest.raises(StoreUnavailable, match="erase again"):
        engine.erase(run)
    reader.close()
    assert engine.erase(run) == [run]
    assert SECRET.encode() not in on_disk(tmp_path)


def test_a_result_that_arrives_after_an_erasure_does_not_bring_the_data_back(open_engine, clock):
    entered, release, calls = threading.Event(), threading.Event(), []

    def slow_at_first(state):
        calls.append(state)
        if len(calls) == 1:
            entered.set()
            release.wait(60)
            return {"late": state["card"]}

    engine = open_engine()
    run = engine.dispatch(
        Workflow("slow").then(slow_at_first, timeout=5, backoff=0), {"card": SECRET}
    )
    reported, deliver = threading.Event(), engine.parts.worker.deliver
    engine.parts.worker.deliver = lambda *report: (
        deliver(*report),
        release.is_set() and reported.set(),
    )
    engine.start()
    assert entered.wait(60)
    clock.advance(6)
    engine.result(run, timeout=60)
    engine.erase(run)
    release.set()
    assert reported.wait(60)
    engine.run_until_idle()
    assert len(engine.read_events()) == 1 and engine.verify().ok


def test_prune_keeps_a_run_until_its_open_effect_is_resolved(engine, clock):
    run = a.finished(engine, a.approval)
    engine.rewind_workflow(run, "start", compensate=False)
    kept = engine.effects(run)[0]
    engine.signal(run, "go")
    engine.run_until_idle()
    clock.advance(days=1)
    assert [k.reason for k in engine.prune(60).kept] == ["it has kept effects"]

    engine.resolve(run, kept.key)
    clock.advance(days=1)
    assert engine.prune(60).removed == [run]


def test_an_erasure_asks_the_inbox_once_for_many_families(engine, monkeypatch):
    runs = [a.finished(engine, tags={"customer": 7}) for _ in range(3)]
    inbox, asked = engine.parts.runs.inbox, []
    addressees = inbox.addressees
    monkeypatch.setattr(inbox, "addressees", lambda ids: asked.append(ids) or addressees(ids))
    assert set(runs) <= set(engine.erase(tags={"customer": 7}))
    assert len(asked) == 1
