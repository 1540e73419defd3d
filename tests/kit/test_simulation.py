import asyncio
import time
from datetime import timedelta
from random import Random

import pytest

from sagafold import InvalidArgument, SagafoldError, Step, Workflow, context
from sagafold.testing import Moves, Simulation, assert_steps, assert_undos, random_saga
from tests.kit.gallery import book, creates, deletes, saga, unbook, world

ACCOUNT = saga("user", "plan", "invoice")


@pytest.fixture
def sim(sagafold_simulation):
    world.reset()
    return sagafold_simulation


def ran(sim):
    return [attempt.label for attempt in sim.history if attempt.ran]


def test_one_step_runs_one_handler_and_records_it(sim):
    run = sim.dispatch(ACCOUNT)
    assert world.records == {}
    assert sim.step().result == {"user_id": "r1"}
    assert sim.engine.workflow_status(run).state == {"user_id": "r1"}
    assert world.records == {"r1": "user"}
    sim.run_until_idle()
    assert sim.step() is None
    assert_steps(sim.engine, run, ["create_user", "create_plan", "create_invoice"])


@pytest.mark.parametrize(
    ("when", "calls", "interrupted"),
    [
        ("before_effect", 1, "create_plan"),
        ("after_effect", 2, "create_plan"),
        ("before_commit", 2, "create_plan"),
        ("after_commit", 1, "create_invoice"),
    ],
)
def test_a_crash_reruns_only_what_was_not_recorded(sim, when, calls, interrupted):
    run = sim.dispatch(ACCOUNT)
    sim.crash_at("create_plan", when)
    sim.settle()
    assert ran(sim).count("create_plan") == calls
    assert len({attempt.key for attempt in sim.history if attempt.step == "create_plan"}) == 1
    timeline = sim.engine.workflow_timeline(run)
    assert [e.step for e in timeline if e.event == "execution_interrupted"] == [interrupted]
    sim.assert_nothing_leaked()


@pytest.mark.parametrize("fault", ["lost_ack", "lost_commit"])
def test_a_dropped_connection_neither_reruns_a_step_nor_records_it_twice(sim, fault):
    run = sim.dispatch(ACCOUNT)
    sim.step()
    sim.break_next_commit(fault)
    sim.settle()
    assert sim.store.fault is None
    assert ran(sim) == ["create_user", "create_plan", "create_invoice"]
    assert_steps(sim.engine, run, ran(sim))


def test_another_worker_takes_over_an_expired_lease_and_the_old_result_comes_late():
    answers = iter(["stale", "fresh"])
    workflow = Workflow("w").then(lambda state: {"answer": next(answers)}, name="ask")
    with Simulation(workers=2) as sim:
        run = sim.dispatch(workflow)
        [stale] = sim.poll()
        sim.execute(stale)
        sim.expire_lease(stale.worker)
        assert sim.step().worker is not stale.worker
        sim.settle()
        assert sim.engine.workflow_status(run).state == {"answer": "fresh"}
        assert sim.log()[-1].NAME == "late_result_recorded"


def test_skipping_time_takes_no_run_from_a_live_worker():
    with Simulation(workers=3, seed=1) as sim:
        sim.dispatch(ACCOUNT)
        sim.poll()
        sim.advance(days=1)
        sim.settle()
        assert "execution_interrupted" not in [event.NAME for event in sim.log()]


def test_a_dead_workers_runs_wait_for_its_lease(sim):
    run = sim.dispatch(ACCOUNT)
    sim.poll()
    sim.crash(lapse=False)
    assert sim.step() is None
    sim.settle()
    assert sim.engine.workflow_status(run).status == "completed"


def test_a_named_step_item_or_undo_can_be_made_to_fail(sim):
    trip = saga("user").for_each("legs", book, compensate_item=unbook)
    run = sim.dispatch(trip, {"legs": ["a", "b", "c"]})
    sim.fail("book[1]")
    sim.fail("undo create_user", ConnectionError("down"), times=None)
    sim.settle()
    assert_undos(sim.engine, run, [{"book[0]", "book[2]"}])
    with pytest.raises(AssertionError, match=r"blocked: ConnectionError: down\n.*not been undone"):
        sim.assert_nothing_leaked()


def test_a_lost_reply_leaves_the_effect_and_is_reported_as_a_leak(sim):
    sim.dispatch(ACCOUNT)
    sim.fail("create_plan", after_effect=True, times=None)
    sim.settle()
    assert list(world.records.values()) == ["plan"]
    with pytest.raises(AssertionError, match="create_plan is unresolved"):
        sim.assert_nothing_leaked()


def test_a_run_that_still_waits_and_an_effect_left_by_a_rewind_are_leaks(sim):
    run = sim.dispatch(saga("user").wait_for_signal("go"))
    sim.settle()
    sim.engine.rewind_workflow(run, "start", compensate=False)
    sim.settle()
    with pytest.raises(AssertionError, match=r"waiting_for_signal at go\n.*left standing"):
        sim.assert_nothing_leaked()


def test_elapsing_time_runs_each_timer_of_each_child_when_it_is_due(sim):
    child = Workflow("child").delay(hours=1).then(creates("a")).delay(hours=1).then(creates("b"))
    run = sim.dispatch(Workflow("parent").run_workflow(child).delay(hours=1))
    began = sim.clock.now()
    sim.elapse(minutes=150)
    assert list(world.records.values()) == ["a", "b"]
    assert sim.clock.now() - began == timedelta(minutes=150)
    assert sim.engine.workflow_status(run).wakes_at - began == timedelta(hours=3)


def test_coroutines_sleep_in_virtual_time_but_a_timeout_on_real_work_stays_real(sim):
    async def slow(state):
        await asyncio.sleep(86400)
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.01), 600)
        context().progress("done")
        return {"step": context().step}

    run = sim.dispatch(Workflow("w").then(slow).then(lambda state: slow(state), name="wrapped"))
    sim.settle()
    assert sim.engine.workflow_status(run).state == {"step": "wrapped"}


def test_it_works_inside_an_async_test(sim):
    async def answer(state):
        return {"answer": 42}

    async def test():
        run = sim.dispatch(Workflow("w").then(answer))
        sim.settle()
        return sim.engine.workflow_status(run).state

    assert asyncio.run(test()) == {"answer": 42}


def test_the_seed_chooses_the_order_of_branches():
    steps = [Step(creates(name), compensate_with=deletes(name)) for name in "abc"]
    orders = set()
    with Simulation() as sim:
        for seed in range(40):
            sim.reset(seed)
            sim.dispatch(saga().parallel(steps))
            sim.settle()
            orders.add(tuple(ran(sim)))
    assert len(orders) == 6


def wander(sim, seed):
    random = Random(seed)
    made = random_saga(random, sound=False)
    sim.dispatch(made.workflow, made.state)
    moves = Moves(sim, random, made.signals)
    moves.wander(60)
    moves.finish()
    return sim.log()


def test_the_same_seed_gives_the_same_log_also_in_a_simulation_that_was_reset():
    logs = []
    with Simulation(workers=3) as reused:
        for seed in range(12):
            reused.reset(seed)
            with Simulation(workers=3, seed=seed) as fresh:
                logs.append(wander(fresh, seed))
            assert wander(reused, seed) == logs[-1]
    assert len({log[-1].hash for log in logs}) == len(logs)


def test_mistakes_are_named(sim):
    sim.dispatch(ACCOUNT)
    with pytest.raises(InvalidArgument, match=r"no handler is named 'create_usr'.*create_user"):
        sim.fail("create_usr")
    with pytest.raises(InvalidArgument, match="after_effect"):
        sim.crash_at("create_user", "later")
    with pytest.raises(InvalidArgument, match="lost_ack"):
        sim.break_next_commit("somehow")
    with pytest.raises(SagafoldError, match="settle"):
        sim.engine.run_until_idle()
