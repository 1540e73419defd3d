import asyncio
import sqlite3
import threading
from hashlib import blake2b

import pytest
from eventsourcing.cipher import AESCipher
from eventsourcing.utils import Environment

from sagafold import InvalidArgument, Limit, NewRun, PermanentError, Workflow
from sagafold.infrastructure.store import SIDE_TABLES
from tests.support.auditing import drop_side_tables
from tests.support.runs import child_of, events_of

KEY = "customer/42"
waits = Workflow("waits").wait_for_signal("go")
quick = Workflow("quick").then(lambda state: None)


def fail(state):
    raise PermanentError("no")


def line_up(engine, *workflows, **options):
    ids = [engine.dispatch(each, exclusive=KEY, **options) for each in workflows]
    engine.run_until_idle()
    return ids


def ahead(engine, *ids):
    engine.run_until_idle()
    return [engine.workflow_status(each).queued_behind for each in ids]


def statuses(engine, *ids):
    engine.run_until_idle()
    return [engine.workflow_status(each).status for each in ids]


def test_runs_with_one_key_go_one_at_a_time_and_the_status_names_the_run_ahead(engine):
    first, second, third = line_up(engine, waits, waits, quick)
    other = engine.dispatch(quick, exclusive="customer/43")
    assert ahead(engine, first, second, third, other) == [None, first, second, None]
    status = engine.workflow_status(third)
    assert (status.exclusive, status.waiting_for) == (KEY, [str(second)])
    assert events_of(engine, second) == ["workflow_started"]
    assert statuses(engine, other) == ["completed"]
    engine.signal(first, "go")
    assert statuses(engine, first, second, third) == ["completed", "waiting_for_signal", "running"]
    engine.signal(second, "go")
    assert statuses(engine, third) == ["completed"]


def test_the_order_is_that_of_dispatch_whatever_the_priority(engine):
    seen = []
    flow = Workflow("notes").then(lambda state: seen.append(state["n"]))
    engine.dispatch_many(NewRun(flow, {"n": n}, exclusive=KEY, priority=n) for n in range(20))
    engine.run_until_idle()
    assert seen == list(range(20))


def test_runs_dispatched_side_by_side_never_overlap(durable_url, open_engine):
    inside, overlaps = threading.Lock(), []

    def enter(state):
        overlaps.append(not inside.acquire(blocking=False))

    flow = Workflow("alone").then(enter).then(lambda state: inside.release())
    engines, ids = [open_engine(durable_url, [flow]) for _ in range(4)], []

    def dispatch_and_wait(engine):
        engine.start()
        for _ in range(10):
            ids.append(run := engine.dispatch(flow, exclusive=KEY))
            engine.result(run, timeout=30)

    threads = [threading.Thread(target=dispatch_and_wait, args=(each,)) for each in engines]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == [False] * 40


def test_a_failure_that_can_be_retried_keeps_the_key_and_an_unwound_one_does_not(engine):
    failing = Workflow("failing").then(fail)
    unwinding = Workflow("unwinding").then(fail).compensate_on_failure()
    first, second, third = line_up(engine, failing, unwinding, quick)
    engine.retry_workflow(first)
    assert ahead(engine, first, second) == [None, first]
    engine.cancel_workflow(first)
    assert statuses(engine, second, third) == ["failed", "completed"]


def test_a_run_keeps_its_key_through_a_blocked_unwinding(engine):
    stuck = Workflow("stuck").then(lambda s: None).compensate_with(fail).wait_for_signal("go")
    first, second = line_up(engine, stuck, quick)
    engine.cancel_workflow(first)
    assert ahead(engine, second) == [first]
    engine.skip_compensation(first, reason="refunded by hand")
    assert statuses(engine, second) == ["completed"]


def test_children_share_the_key_and_a_detached_run_does_not_hold_it(engine):
    parent = Workflow("parent").start_workflow(waits).run_workflow(waits)
    first, second = line_up(engine, parent, quick)
    child = child_of(engine, first)
    assert statuses(engine, child) == ["waiting_for_signal"]
    assert ahead(engine, second) == [first]
    engine.signal(child, "go")
    assert statuses(engine, first, second) == ["completed", "completed"]


def test_a_run_that_is_cancelled_in_the_line_ends_at_once(engine):
    first, second, third = line_up(engine, waits, quick, quick)
    assert engine.cancel_workflow(second).compensation == "done"
    assert ahead(engine, second, third) == [None, first]


def test_a_finished_run_that_is_rewound_or_forked_goes_to_the_back_and_a_live_one_does_not(engine):
    done, holder, last = line_up(engine, quick, waits, waits)
    engine.rewind_workflow(done, "start")
    engine.rewind_workflow(holder, "start")
    fork = engine.fork_workflow(holder, "start")
    assert ahead(engine, holder, last, done, fork) == [None, holder, last, done]


def test_a_fork_of_a_child_joins_the_line_of_its_family(engine):
    done, holder = line_up(engine, Workflow("parent").run_workflow(quick), waits)
    fork = engine.fork_workflow(child_of(engine, done), "start")
    assert ahead(engine, fork) == [holder]


def test_the_undos_of_a_finished_run_and_of_its_child_wait_for_the_key(engine):
    undone = []
    child = Workflow("child").then(lambda s: None).compensate_with(undone.append)
    done, holder = line_up(engine, Workflow("parent").run_workflow(child), waits)
    engine.cancel_workflow(done, force=True)
    assert (ahead(engine, done), undone) == ([holder], [])
    engine.signal(holder, "go")
    assert (ahead(engine, done), undone) == ([None], [{}])


def test_time_in_the_line_counts_toward_no_deadline(engine, clock):
    hurried = Workflow("hurried").wait_for_signal("go").must_complete_within(60)
    first, second = line_up(engine, waits, hurried)
    clock.advance(days=1)
    assert statuses(engine, second) == ["running"]
    assert engine.workflow_status(second).deadline is None
    engine.signal(first, "go")
    engine.run_until_idle()
    clock.advance(59)
    assert statuses(engine, second) == ["waiting_for_signal"]
    clock.advance(1)
    assert statuses(engine, second) == ["failed"]


@pytest.mark.parametrize("through_a_child", [False, True])
def test_waiting_for_a_run_that_is_behind_oneself_fails_as_a_cycle(engine, through_a_child):
    waiter = Workflow("waiter").wait_for_signal("go", result_key="id").wait_for_workflow("id")
    outer = Workflow("outer").run_workflow(waiter) if through_a_child else waiter
    first, _, third = line_up(engine, outer, quick, quick)
    engine.signal(child_of(engine, first) if through_a_child else first, "go", str(third))
    assert statuses(engine, first) == ["failed"]
    assert "cycle" in engine.workflow_status(first).error_message


def test_a_run_may_wait_for_one_in_another_line(engine):
    first, second = line_up(engine, waits, quick)
    waiter = engine.dispatch(Workflow("waiter").wait_for_workflow(second), exclusive="other")
    assert statuses(engine, waiter) == ["waiting_for_workflows"]
    engine.signal(first, "go")
    assert statuses(engine, waiter) == ["completed"]


def test_run_works_on_the_runs_ahead_from_asyncio_too(engine):
    first = engine.dispatch(quick, exclusive=KEY)
    assert engine.run(quick, exclusive=KEY, timeout=20) == {}
    assert engine.workflow_status(first).status == "completed"
    assert asyncio.run(engine.aio.run(quick, exclusive=KEY, timeout=20)) == {}


def test_the_line_is_rebuilt_from_the_log_in_its_order(durable_url, open_engine):
    engine = open_engine(durable_url)
    done, holder, last = line_up(engine, quick, waits, quick)
    engine.rewind_workflow(done, "start")
    assert engine.verify().ok
    engine.parts.store.execute("DELETE FROM {lines} WHERE run = ?", (str(holder),))
    assert "in the line for its exclusive key" in engine.verify().problems[0].message
    engine.signal(holder, "go")
    drop_side_tables(engine)
    engine.rebuild()
    assert [engine.workflow_status(each).queued_behind for each in (last, done)] == [holder, last]
    assert statuses(engine, holder, last, done) == ["completed"] * 3
    assert engine.verify().ok


def test_a_run_that_is_imported_stands_in_no_line(open_engine, tmp_path):
    source, other = open_engine(), open_engine()
    [holder] = line_up(source, waits)
    source.export_workflow(holder, tmp_path / "run.json")
    other.import_workflow(tmp_path / "run.json")
    assert statuses(other, *line_up(other, quick)) == ["completed"]
    assert other.verify().ok


def test_a_run_dispatched_in_the_callers_transaction_joins_the_line(sqlite_url, open_engine):
    engine = open_engine(sqlite_url)
    [first] = line_up(engine, waits)
    connection = sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))
    with connection:
        second = engine.dispatch(quick, exclusive=KEY, connection=connection)
    connection.close()
    assert ahead(engine, second) == [first]


def test_under_a_cipher_no_key_can_be_read_or_guessed(durable_url, open_engine):
    cipher = AESCipher(Environment(env={"CIPHER_KEY": AESCipher.create_key(32)}))
    limited = Workflow("limited").then(print, limit=Limit("a", per_second=1, key=lambda s: KEY))
    engine = open_engine(durable_url, cipher=cipher)
    first, second = line_up(engine, waits, quick)
    engine.dispatch_many([NewRun(limited), NewRun(limited)])
    other = open_engine(durable_url, [limited], cipher=cipher)
    assert ahead(other, other.dispatch(quick, exclusive=KEY), second) == [second, first]
    assert [(use.keys, use.waiting) for use in other.limit_usage()] == [(1, 1)]
    stored = repr(
        [engine.parts.store.query(f"SELECT * FROM {{{t}}}") for t in (*SIDE_TABLES, "events")]
    )
    assert KEY not in stored
    assert blake2b(KEY.encode(), digest_size=16).hexdigest() not in stored


@pytest.mark.parametrize("key", ["", 42, "x" * 4001, "a\ud800", ["a"]])
def test_a_bad_exclusive_key_is_refused(open_engine, key):
    with pytest.raises(InvalidArgument, match="exclusive must"):
        open_engine().dispatch(quick, exclusive=key)


def test_an_undo_that_a_child_comes_to_owe_after_its_family_has_ended_waits_for_the_key(engine):
    refunds = []

    def charge(state):
        raise ConnectionError("no reply")

    child = Workflow("pay").then(charge, max_attempts=1).compensate_with(refunds.append)
    order = Workflow("order").run_workflow(child).compensate_on_failure()
    failed, holder = line_up(engine, order, waits)
    pay = child_of(engine, failed)
    engine.resolve(pay, engine.effects(pay)[0].key, outcome="happened", result={"cents": 5})
    assert (ahead(engine, pay), refunds) == ([holder], [])
    [last] = line_up(engine, waits)
    assert str(*ahead(engine, last)) == pay and engine.verify().ok
    engine.rebuild()
    engine.signal(holder, "go")
    assert (statuses(engine, last), refunds) == (["waiting_for_signal"], [{"cents": 5}])
    assert engine.list_effects() == []

    engine.rewind_workflow(failed, "start")
    engine.signal(last, "go")
    assert statuses(engine, failed) == ["failed"] and engine.verify().ok
