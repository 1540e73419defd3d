import asyncio
import time
from itertools import pairwise

import pytest
from pydantic import BaseModel

from sagafold import Clock, DefinitionError, Limit, NewRun, PermanentError, Step, Workflow, context
from sagafold.testing import check_saga
from tests.support.auditing import drop_side_tables
from tests.support.processes import eventually
from tests.support.runs import events_of

ONE = Limit("gateway", concurrent=1)


def gated(gate, limit=ONE, name="pay", **options):
    def pay(state):
        gate.wait(state["n"])

    return Workflow(name).then(pay, limit=limit, **options)


def waiting(engine, *ids):
    for each in ids:
        eventually(lambda each=each: engine.workflow_status(each).waiting_for_limits, 10)


def finish(engine, gate, *ids):
    gate.open()
    for each in ids:
        engine.result(each, timeout=20)


def test_a_limit_holds_over_all_workers(durable_url, open_engine, gate):
    flow = gated(gate, Limit("gateway", concurrent=3))
    engines = [open_engine(durable_url, [flow], concurrency=2) for _ in range(3)]
    ids = engines[0].dispatch_many(NewRun(flow, {"n": n}) for n in range(8))
    for engine in engines:
        engine.start()
    eventually(lambda: [(u.running, u.waiting) for u in engines[1].limit_usage()] == [(3, 5)], 10)
    eventually(lambda: len(gate.inside) == 3)
    gate.let(gate.entered[0])
    eventually(lambda: len(gate.entered) == 4)
    assert len(gate.inside) == 3
    finish(engines[0], gate, *ids)
    eventually(lambda: [(u.running, u.waiting) for u in engines[1].limit_usage()] == [(0, 0)], 10)


def test_waiting_uses_no_attempt_thread_or_event_and_the_status_names_the_limit(engine, gate):
    flow = gated(gate, max_attempts=1)
    engine.start()
    first = engine.dispatch(flow, {"n": 0})
    gate.holds(0)
    second = engine.dispatch(flow, {"n": 1})
    waiting(engine, second)
    assert engine.workflow_status(second).waiting_for_limits == ["gateway"]
    assert engine.workflow_status(first).waiting_for_limits == []
    assert events_of(engine, second) == ["workflow_started"]
    eventually(lambda: engine.workers()[0].runs == 1)
    finish(engine, gate, first, second)
    assert events_of(engine, second) == events_of(engine, first)


def test_undos_go_first_then_priority_then_age(engine, gate):
    def refund(state):
        gate.wait("undo")

    flow = gated(gate)
    booked = Workflow("booked").then(lambda s: None).compensate_with(refund, limit=ONE)
    engine.start()
    ids = [engine.dispatch(flow, {"n": "first"})]
    gate.holds("first")
    for label, priority in [("old", 0), ("young", 0), ("urgent", 5)]:
        ids.append(engine.dispatch(flow, {"n": label}, priority=priority))
    undone = engine.dispatch(booked, priority=-9)
    engine.result(undone, timeout=10)
    engine.cancel_workflow(undone, force=True)
    waiting(engine, undone, *ids[1:])
    finish(engine, gate, *ids)
    assert gate.entered == ["first", "undo", "urgent", "old", "young"]


def test_one_full_key_does_not_hold_up_other_runs(engine, gate):
    flow = gated(gate, Limit("tenant", concurrent=1, key=lambda state: state["n"][0]))
    ids = [engine.dispatch(flow, {"n": n}) for n in ["a1", "a2", "a3", "b1"]]
    engine.start()
    gate.holds("a1", "b1")
    finish(engine, gate, *ids)


def test_one_full_key_does_not_hold_up_other_items(engine, gate):
    def send(state, item):
        gate.wait(item)
        return item

    limit = Limit("tenant", concurrent=1, key=lambda state, item: item[0])
    flow = Workflow("mail").for_each("to", send, "sent", limit=limit)
    items = [*(f"a{n}" for n in range(40)), "b0", "b1"]
    run = engine.dispatch(flow, {"to": items})
    engine.start()
    gate.holds("a0", "b0")
    assert engine.workflow_status(run).waiting_for_limits == ["tenant"]
    gate.let("b0")
    gate.holds("a0", "b1")
    gate.open()
    assert engine.result(run, timeout=20)["sent"] == items


def test_a_limited_branch_does_not_hold_up_its_siblings(engine, gate):
    branches = [
        Step(lambda s: gate.wait("limited"), name="limited", limit=ONE),
        Step(lambda s: gate.wait("free"), name="free"),
    ]
    engine.start()
    first = engine.dispatch(gated(gate), {"n": 0})
    gate.holds(0)
    second = engine.dispatch(Workflow("both").parallel(branches))
    gate.holds(0, "free")
    gate.let(0)
    gate.holds("limited", "free")
    finish(engine, gate, first, second)


def test_a_share_is_held_until_a_timed_out_handler_really_returns(engine, gate, clock):
    flow = gated(gate, timeout=5, max_attempts=1)
    engine.start()
    first, second = (engine.dispatch(flow, {"n": n}) for n in range(2))
    gate.holds(0)
    waiting(engine, second)
    clock.advance(6)
    eventually(lambda: engine.workflow_status(first).status == "failed")
    time.sleep(0.1)
    assert gate.entered == [0]
    finish(engine, gate, second)  # It has waited for longer than its timeout.


def test_a_share_is_given_back_during_a_backoff(engine, clock):
    calls = []

    def pay(state):
        calls.append(state["n"])
        if (state["n"], context().attempt) == (0, 1):
            raise OSError

    flow = Workflow("pay").then(pay, limit=ONE, backoff=60)
    for n in range(2):
        engine.dispatch(flow, {"n": n})
    engine.run_until_idle()
    assert calls == [0, 1]
    clock.advance(60)
    engine.run_until_idle()
    assert calls == [0, 1, 0]


@pytest.mark.parametrize(("rate", "pause", "each"), [(3, 1, 3), (0.5, 2, 1), (1000 / 60, 1, 16)])
def test_a_rate_lets_so_many_start_in_any_second(engine, clock, rate, pause, each):
    calls = []
    limit = Limit("gateway", per_second=rate)
    flow = Workflow("pay").then(lambda s: calls.append(s["n"]), limit=limit)
    engine.dispatch_many(NewRun(flow, {"n": n}) for n in range(3 * each))
    for window in (1, 2, 3):
        engine.run_until_idle()
        assert sorted(calls) == list(range(window * each))
        clock.advance(pause - 0.001)
        engine.run_until_idle()
        assert len(calls) == window * each
        clock.advance(0.001)


def test_run_until_idle_and_run_wait_for_a_rate_in_real_time(open_engine):
    limit = Limit("gateway", per_second=4.9)
    flow = Workflow("pay").then(lambda s: {"at": time.monotonic()}, limit=limit)
    engine = open_engine(clock=Clock())
    ids = [engine.dispatch(flow) for _ in range(2)]
    engine.run_until_idle()
    times = [*(engine.workflow_status(each).state["at"] for each in ids), engine.run(flow)["at"]]
    assert all(later - earlier >= 1 / 4.9 for earlier, later in pairwise(times))


@pytest.mark.parametrize("command", ["cancel_workflow", "pause_workflow"])
def test_runs_that_have_stopped_waiting_keep_no_share_from_others(engine, gate, command):
    flow = gated(gate)
    engine.start()
    ids = [engine.dispatch(flow, {"n": n}) for n in range(14)]
    gate.holds(0)
    waiting(engine, *ids[1:])
    for each in ids[1:-1]:
        getattr(engine, command)(each)
    finish(engine, gate, ids[-1])
    assert gate.entered == [0, 13]


def test_a_held_workflow_keeps_shares_from_others_for_one_second_at_most(engine, gate, clock):
    held, other = gated(gate, name="held"), gated(gate, name="other")
    engine.start()
    ids = [engine.dispatch(held, {"n": n}) for n in range(6)]
    gate.holds(0)
    last = engine.dispatch(other, {"n": "other"})
    waiting(engine, last, *ids[1:])
    engine.hold("held")
    gate.let(0)
    engine.result(ids[0], timeout=10)
    clock.advance(1)
    gate.holds("other")
    engine.release("held")
    finish(engine, gate, last, *ids)


def test_waiters_go_on_after_the_tables_are_rebuilt(durable_url, open_engine, clock):
    flow = Workflow("pay").then(lambda s: None, limit=Limit("gateway", per_second=1))
    engine = open_engine(durable_url, [flow])
    ids = [engine.dispatch(flow) for _ in range(3)]
    engine.run_until_idle()
    assert engine.verify().ok
    drop_side_tables(engine)
    engine.rebuild()
    for _ in ids:
        engine.run_until_idle()
        clock.advance(1)
    assert {engine.workflow_status(each).status for each in ids} == {"completed"}


def test_a_deploy_changes_the_limit_for_runs_that_are_waiting(durable_url, open_engine, clock):
    def paying(rate):
        return Workflow("pay").then(lambda s: None, name="pay", limit=Limit("a", per_second=rate))

    old = open_engine(durable_url, [paying(1)])
    old.dispatch_many(NewRun("pay") for _ in range(6))
    old.run_until_idle()
    new = open_engine(durable_url, [paying(5)])
    clock.advance(1)
    new.run_until_idle()
    assert len(new.list_workflows(status="completed")) == 6


def test_coroutines_are_limited_too(open_engine):
    inside, most = set(), []

    async def call(state, item):
        inside.add(item)
        most.append(len(inside))
        await asyncio.sleep(0.002)
        inside.remove(item)

    flow = Workflow("calls").for_each("items", call, limit=Limit("gateway", concurrent=3))

    async def main():
        engine = open_engine().aio
        await engine.run(flow, {"items": list(range(30))})
        return await engine.limit_usage()

    assert [use.name for use in asyncio.run(main())] == ["gateway"]
    assert (len(most), max(most)) == (30, 3)


def test_the_undos_of_items_and_branches_take_a_limit_whose_key_gets_the_model(open_engine):
    class Order(BaseModel):
        shop: str = "s"
        items: list[int] = [1, 2]

    keys = []
    limit = Limit("a", concurrent=1, key=lambda order, item=None: keys.append((order.shop, item)))

    def refuse(order):
        raise PermanentError("no")

    flow = (
        Workflow("order", Order)
        .for_each("items", lambda o, i: i, compensate_item=lambda o, i, r: 0, undo_limit=limit)
        .parallel([Step(lambda o: None, compensate_with=lambda o: 0, undo_limit=limit)])
        .then(refuse)
        .compensate_on_failure()
    )
    engine = open_engine()
    run = engine.dispatch(flow)
    engine.run_until_idle()
    assert engine.workflow_status(run).compensation == "done"
    assert set(keys) == {("s", None), ("s", 1), ("s", 2)}


def test_a_key_that_raises_fails_its_step_and_says_so(open_engine, gate):
    engine = open_engine()
    run = engine.dispatch(gated(gate, Limit("tenant", 1, key=lambda state: state["tenant"])))
    engine.run_until_idle()
    assert (
        "the key of the limit 'tenant' raised KeyError" in engine.workflow_status(run).error_message
    )
    assert gate.entered == []


@pytest.mark.usefixtures("some_faults")
def test_check_saga_plays_a_limited_saga():
    world = set()
    limit = Limit("gateway", concurrent=1, per_second=1)
    flow = (
        Workflow("order")
        .then(lambda s: world.add(1), name="charge", limit=limit)
        .compensate_with(lambda s: world.discard(1), if_uncertain=True, limit=limit)
        .then(lambda s: None, name="mail", limit=limit)
        .compensate_on_failure()
    )
    checked = check_saga(flow, {}, reset=world.clear, observe=world.copy, scenarios=60)
    assert checked.never_ran == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"concurrent": 0}, "concurrent of the limit 'a' must be a whole number from 1"),
        ({"concurrent": 1.5}, "whole number"),
        ({"concurrent": True}, "whole number"),
        ({"per_second": 0}, "per_second of the limit 'a' must be a number above 0"),
        ({"per_second": float("nan")}, "above 0"),
        ({"per_second": "10"}, "above 0"),
        ({}, "limits nothing"),
        ({"concurrent": 1, "key": "customer"}, "must be a plain function"),
        ({"concurrent": 1, "key": asyncio.sleep}, "must be a plain function"),
    ],
)
def test_a_bad_limit_is_refused_when_it_is_declared(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        Limit("a", **options)


def test_a_limit_that_does_not_fit_its_step_is_refused():
    with pytest.raises(DefinitionError, match=r"takes a sagafold\.Limit, not 5"):
        Workflow("a").then(print, limit=5)
    with pytest.raises(DefinitionError, match=r"is called with \(state\)"):
        Workflow("a").then(print, limit=Limit("a", 1, key=lambda state, item: item))
    with pytest.raises(DefinitionError, match="set limit= on the steps of the child"):
        Workflow("a").for_each("items", Workflow("b").then(print), limit=ONE)


@pytest.mark.parametrize("other", [Limit("gateway", 2), Limit("gateway", 1, key=len)])
def test_two_different_limits_under_one_name_are_refused(open_engine, other):
    first, second = Workflow("a").then(print, limit=ONE), Workflow("b").then(print, limit=other)
    with pytest.raises(DefinitionError, match="two different limits are named 'gateway'"):
        open_engine(workflows=[first, second])
    engine = open_engine(workflows=[first, Workflow("c").then(print, limit=Limit("gateway", 1))])
    with pytest.raises(DefinitionError, match="two different limits are named 'gateway'"):
        engine.dispatch(second)
    assert set(engine.registered) == {"a", "c"}
