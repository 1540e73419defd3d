from uuid import uuid4

import pytest

from sagafold import END, Workflow, workflow_id_for
from tests.support.runs import after_work, outcome, worked_on

gate = Workflow("gate").wait_for_signal("open")


@pytest.fixture
def engine(open_engine):
    return open_engine()


def waiter(**options):
    return Workflow("waiter").wait_for_workflows("ids", result_key="ends", **options)


def gates(engine, count):
    return [worked_on(engine, gate, {"n": n}) for n in range(count)]


def test_a_detached_workflow_outlives_the_cancel_of_its_starter(engine):
    flow = Workflow("w").start_workflow(gate, "id").wait_for_signal("never")
    starter = worked_on(engine, flow, {"n": 1})
    detached = engine.cancel_workflow(starter).state["id"]
    engine.signal(detached, "open")
    assert (after_work(engine, detached).status, engine.result(detached)) == ("completed", {"n": 1})


def test_an_undo_can_cancel_a_detached_workflow(engine):
    flow = Workflow("w").start_workflow(gate, "id")
    starter = worked_on(engine, flow.compensate_with(lambda s: engine.cancel_workflow(s["id"])))
    detached = engine.cancel_workflow(starter, force=True).state["id"]
    assert after_work(engine, detached).status == "cancelled"


@pytest.mark.parametrize(
    ("options", "winners"),
    [({}, [0, 1, 2]), ({"mode": "any"}, [2]), ({"mode": "quorum", "quorum": 2}, [0, 2])],
)
def test_the_first_to_complete_win_and_are_listed_in_order(engine, clock, options, winners):
    ids = gates(engine, 3)
    early = worked_on(engine, waiter(**options), {"ids": ids})
    for count, n in enumerate((2, 0, 1)):
        waiting = engine.workflow_status(early).status == "waiting_for_workflows"
        assert waiting == (count < len(winners))
        clock.advance(seconds=1)
        engine.signal(ids[n], "open")
        engine.run_until_idle()
    for workflow_id in (early, worked_on(engine, waiter(**options), {"ids": ids})):
        assert [end["n"] for end in engine.result(workflow_id)["ends"]] == winners


def test_the_wait_fails_as_soon_as_too_few_can_complete(engine):
    ids = gates(engine, 3)
    every = worked_on(engine, waiter(), {"ids": ids})
    two = worked_on(engine, waiter(mode="quorum", quorum=2), {"ids": ids})
    engine.cancel_workflow(ids[0])
    assert f"({ids[0]}) was cancelled" in after_work(engine, every).error_message
    assert after_work(engine, two).status == "waiting_for_workflows"
    engine.cancel_workflow(ids[1])
    assert after_work(engine, two).status == "failed"


def test_waiting_for_all_of_none_is_over_at_once(engine):
    assert engine.run(waiter(), {"ids": []})["ends"] == []


@pytest.mark.parametrize(
    ("state", "error"),
    [
        ({}, "no key 'ids'"),
        ({"ids": ["seven", 7]}, "must hold workflow ids"),
        ({"ids": [uuid4()]}, "a quorum of 2 cannot be reached with 1"),
        ({"ids": [uuid4(), uuid4()]}, "does not exist"),
    ],
)
def test_bad_ids_fail_the_wait(engine, state, error):
    assert error in outcome(engine, waiter(mode="quorum", quorum=2), state).error_message


def test_a_wait_for_workflows_can_time_out(engine, clock):
    workflow_id = worked_on(engine, waiter(timeout=60, on_timeout=END), {"ids": gates(engine, 1)})
    clock.advance(minutes=1)
    status = after_work(engine, workflow_id)
    assert (status.status, "ends" in status.state) == ("completed", False)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_ring_of_waits_fails_all_its_members_and_is_named(open_engine, url, size):
    engine, ids = open_engine(url), [workflow_id_for(str(n)) for n in range(size)]
    for n in range(size):
        engine.dispatch(waiter(), {"ids": [ids[(n + 1) % size]]}, idempotency_key=str(n))
    for workflow_id in ids:
        error = after_work(engine, workflow_id).error_message
        assert "in a cycle" in error
        assert all(str(member) in error for member in ids)


def test_a_child_that_waits_for_its_parent_is_a_cycle(engine):
    flow = Workflow("parent").run_workflow(waiter())
    workflow_id = worked_on(engine, flow, {"ids": [workflow_id_for("p")]}, idempotency_key="p")
    assert "in a cycle" in engine.workflow_status(workflow_id).error_message


@pytest.mark.parametrize("opens", [True, False])
def test_a_ring_with_a_way_out_is_a_cycle_only_once_that_is_gone(engine, opens):
    (way_out,) = gates(engine, 1)
    either = waiter(mode="any")
    first = engine.dispatch(either, {"ids": [workflow_id_for("b"), way_out]})
    second = worked_on(engine, either, {"ids": [first]}, idempotency_key="b")
    assert engine.workflow_status(second).status == "waiting_for_workflows"
    engine.signal(way_out, "open") if opens else engine.cancel_workflow(way_out)
    assert after_work(engine, second).status == ("completed" if opens else "failed")


def test_two_paths_to_one_workflow_are_no_cycle(engine):
    (shared,) = gates(engine, 1)
    middle = [worked_on(engine, waiter(), {"ids": [shared]}) for _ in range(2)]
    top = worked_on(engine, waiter(), {"ids": middle})
    engine.signal(shared, "open")
    assert after_work(engine, top).status == "completed"


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_race_of_children_that_hangs_on_a_wait_for_the_parent_is_ended(engine, concurrency):
    child = Workflow("child").wait_for_workflow("item")
    (other,) = gates(engine, 1)
    flow = Workflow("parent").for_each(
        "items", child, mode="first_success", concurrency=concurrency
    )
    parent = worked_on(engine, flow, {"items": [workflow_id_for("p"), other]}, idempotency_key="p")
    engine.cancel_workflow(other)
    assert after_work(engine, parent).status == "failed"


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
def test_waiting_for_a_workflow_follows_its_outcome(open_engine, url, calls, ending):
    engine = open_engine(url)
    last = (calls.failing if ending == "failed" else calls.handler)("last")
    other = engine.dispatch(Workflow("other").wait_for_signal("go").then(last))
    run = worked_on(engine, Workflow("w").wait_for_workflow(other))
    assert engine.workflow_status(run).status == "waiting_for_workflows"
    if ending == "cancelled":
        engine.cancel_workflow(other)
    else:
        engine.signal(other, "go")
    status = after_work(engine, run)
    assert status.status == ("completed" if ending == "completed" else "failed")
    assert ending in (status.error_message or "completed")
