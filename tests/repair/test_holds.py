import threading

import pytest

from sagafold import ResultTimeout, Workflow
from sagafold.infrastructure.operations import restore_holds


def test_a_hold_stops_present_and_future_runs_until_it_is_released(engine, shop, clock):
    present = engine.dispatch(shop.order, {"n": 0})
    assert engine.hold(shop.order, actor="on-call", reason="bad deploy")
    (future,), (other,) = shop.place(engine), shop.place(engine, 1, shop.define("other"))
    assert len(shop.calls) == 2
    assert engine.workflow_status(other).status == "completed"
    (hold,) = engine.holds()
    assert (hold.name, hold.since, hold.actor) == ("order", clock.now(), "on-call")
    assert engine.release("order")
    engine.run_until_idle()
    assert {engine.workflow_status(run).status for run in (present, future)} == {"completed"}
    assert engine.holds() == []


def test_undos_go_on_under_a_hold(engine, shop):
    (run,) = shop.place(engine)
    engine.hold("order")
    engine.rewind_workflow(run, "start", compensate=True)
    engine.run_until_idle()
    assert [call for call, _ in shop.calls] == ["reserve", "charge", "refund", "unreserve"]


def test_a_running_step_finishes_and_the_next_one_waits(engine):
    later = []
    flow = Workflow("w").then(lambda state: {"held": engine.hold("w")}, name="first")
    run = engine.dispatch(flow.then(later.append, name="second"))
    engine.run_until_idle()
    assert (engine.workflow_status(run).state, later) == ({"held": True}, [])


def test_a_background_worker_sees_a_release_from_elsewhere(durable_url, open_engine):
    ran = threading.Event()
    operator, worker = open_engine(durable_url), open_engine(durable_url)
    operator.hold("w")
    worker.dispatch(Workflow("w").then(lambda state: ran.set()))
    worker.start()
    worker.run_until_idle()
    assert not ran.is_set()
    operator.release("w")
    assert ran.wait(60)


def test_a_satisfied_or_repeated_command_records_nothing(engine):
    assert not engine.release("order")
    assert engine.hold("order", idempotency_key="k")
    assert not engine.hold("order")
    assert engine.release("order")
    assert not engine.hold("order", idempotency_key="k")
    names = [entry.event.NAME for entry in engine.read_events()]
    assert names == ["workflow_held", "workflow_released"]


def test_the_table_of_holds_is_restored_from_the_log(engine, shop):
    engine.hold("order")
    engine.parts.store.execute("UPDATE {holds} SET name = 'other'")
    restore_holds(engine.parts.runs)
    shop.place(engine)
    assert shop.calls == []
    shop.place(engine, 1, shop.define("other"))
    assert len(shop.calls) == 2


def test_a_run_that_is_begun_here_obeys_a_hold_from_elsewhere_at_once(durable_url, open_engine):
    operator, caller, calls = open_engine(durable_url), open_engine(durable_url), []
    flow = Workflow("w").then(calls.append, name="note")
    caller.run(flow, {"n": 1})
    operator.hold("w")
    with pytest.raises(ResultTimeout):
        caller.run(flow, {"n": 2}, timeout=0.05)
    assert caller.run(Workflow("other").then(calls.append, name="note"), {"n": 3}) == {"n": 3}
    operator.release("w")
    caller.run_until_idle()
    assert [state["n"] for state in calls] == [1, 3, 2]
    assert operator.verify().ok
