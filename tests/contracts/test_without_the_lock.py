"""On a PostgreSQL store of our own, commits overlap, and all that leaned on their order holds."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psycopg
import pytest

from sagafold import Engine, Workflow, events
from sagafold.infrastructure.postgres.notifier import BURST
from sagafold.infrastructure.precedence import Precedence
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.urls import open_store
from sagafold.infrastructure.writes import Conflict
from tests.contracts.writes import commit, new_id, new_run, write_of
from tests.support.link import Link
from tests.support.processes import eventually

# A commit that has an event with this body stops just before it ends, until the gate opens.
SLOW = b"slow"
GATE = """
CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_RELID::bigint); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON sagafold_events INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.state = 'slow') EXECUTE FUNCTION gate()
"""
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


@pytest.fixture
def store(postgres_url):
    with closing(open_store(postgres_url)) as opened:
        yield opened


@pytest.fixture
def overlapping(store, postgres_url):
    """Within it, `start(call)` returns once that call waits for a lock, or has ended."""

    @contextmanager
    def gate_closed():
        with ThreadPoolExecutor() as pool, psycopg.connect(postgres_url, autocommit=True) as keeper:
            keeper.execute(GATE)
            keeper.execute("SELECT pg_advisory_lock('sagafold_events'::regclass::oid::bigint)")

            def start(call, *arguments):
                before = keeper.execute(WAITING).fetchone()
                future = pool.submit(call, *arguments)
                eventually(lambda: future.done() or keeper.execute(WAITING).fetchone() > before)
                return future

            yield start

    return gate_closed


def test_a_slow_commit_holds_up_no_other_and_a_reader_does_not_pass_it(store, overlapping):
    slow = new_id()
    with overlapping() as start:
        start(commit, store, write_of(slow, bodies=[SLOW]))
        quick = new_run(store)
        read = start(store.log, 0, 10)
        assert not read.done()
    assert [entry.stream for entry in read.result()] == [slow, quick]


@pytest.mark.parametrize("first", ["waiter", "target"])
@pytest.mark.parametrize("waited_before", [False, True], ids=["new wait", "old wait"])
def test_a_wait_that_overlaps_its_targets_end_is_woken(store, overlapping, first, waited_before):
    target = new_run(store)
    waiter = new_run(store, owner="w", watches=(target,) if waited_before else ())
    wait = {"writer": "w", "watches": (target,), "seen": {target: "live"}}
    writes = {
        "waiter": write_of(waiter, 1, [SLOW], **wait),
        "target": write_of(target, 1, [SLOW], phase="settled"),
    }
    with overlapping() as start:
        commits = [start(commit, store, writes.pop(first)), start(commit, store, *writes.values())]
    assert [done.result() for done in commits] == [None, None]
    assert Queue(store).claim("w", ["default"], 10) == {waiter: 2}


def test_commits_on_the_same_runs_in_opposite_orders_do_not_deadlock(store, postgres_url):
    runs = [new_run(store) for _ in range(20)]

    def advance(order):
        landed = 0
        for _ in range(30):
            version = store.run_versions()[runs[0]]
            try:
                commit(store, *(write_of(run, version) for run in order))
                landed += 1
            except Conflict as conflict:
                assert conflict.run_ids and conflict.run_ids <= set(runs)
        return landed

    with ThreadPoolExecutor() as pool:
        landed = sum(pool.map(advance, [runs, runs[::-1]], timeout=20))
    assert set(store.run_versions().values()) == {1 + landed}


def test_a_reserved_run_refuses_younger_writes_until_the_change_is_made(store):
    run, older, change = new_run(store, owner="w"), Precedence(), Precedence(conflicts=3)
    with store.reserving(change), ThreadPoolExecutor() as elsewhere:
        store.histories({run: 0})
        with pytest.raises(Conflict):
            elsewhere.submit(commit, store, write_of(run, 1)).result()
        commit(store, write_of(run, 1))
        elsewhere.submit(commit, store, write_of(run, 2)).result()
        store.histories({run: 0})
        with store.reserving(older):
            commit(store, write_of(run, 3))


def test_a_reservation_ends_with_a_change_that_writes_nothing_or_runs_out(store):
    run = new_run(store, owner="w")
    with store.reserving(Precedence(conflicts=3)):
        store.histories({run: 0})
    commit(store, write_of(run, 1))

    frozen = Precedence()
    with store.reserving(frozen), ThreadPoolExecutor() as elsewhere:
        store.histories({run: 0})
        time.sleep(frozen.length / 10**6)
        elsewhere.submit(commit, store, write_of(run, 2)).result()


def test_a_subscriber_beside_many_writers_sees_every_event_once_and_each_runs_in_order(
    postgres_url,
):
    inbox = Workflow("inbox").wait_for_signal("note").wait_for_signal("never")
    with Engine(postgres_url, [inbox]) as engine:
        shared = engine.dispatch(inbox)

        def write(_):
            for _ in range(15):
                engine.signal(engine.dispatch(inbox), "note")
                engine.signal(shared, "note")

        seen, subscription = [], engine.subscribe()
        with ThreadPoolExecutor(6) as pool:
            writers = [pool.submit(write, number) for number in range(6)]
            while not all(writer.done() for writer in writers):
                seen += subscription.take(wait=False)
        while more := subscription.take(wait=False):
            seen += more
        assert [writer.result() for writer in writers] == [None] * 6
        assert seen == engine.read_events() and len(seen) == 1 + 6 * 15 * 3
        versions = [e.event.originator_version for e in seen if e.workflow_id == shared]
        assert versions == list(range(1, 92)) and engine.verify().ok


def test_new_work_is_announced_to_other_workers_once_for_many_commits(store, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as worker:
        worker.execute("LISTEN sagafold_work")
        worker.execute("INSERT INTO sagafold_workers VALUES ('other', 0, '{}')")
        began = time.monotonic()
        for _ in range(500):
            new_run(store, lane="a")
        took = time.monotonic() - began
        heard = len(list(worker.notifies(timeout=0.3)))
    assert 1 <= heard <= BURST + took / 0.02 + 2


def test_a_command_lands_at_once_against_a_worker_that_never_pauses(postgres_url):
    steps, stop = [], threading.Event()
    busy = (
        Workflow("busy")
        .repeat_until(steps.append, lambda _: stop.is_set(), max_passes=10**6, name="spin")
        .wait_for_signal("note")
    )
    with (
        Engine(postgres_url, [busy]) as worker,
        Link(postgres_url, delay=0.005) as link,
        Engine(link.url) as operator,
    ):
        worker.start()
        run = worker.dispatch(busy)
        try:
            attempts = []
            for _ in range(5):
                steps.clear()
                eventually(lambda: len(steps) > 5)
                operator.parts.runs.change(str(run), lambda *given: note(attempts, *given))
        finally:
            stop.set()
        assert len(attempts) <= 6  # One may be slow enough to outlast its reservation.
        worker.result(run, timeout=30)


def note(attempts, saga, transaction):
    attempts.append(saga.version)
    saga.emit(events.SignalReceived(name="note"), transaction.now)
