"""Any kind of step can have an undo."""

import pytest

from sagafold import Workflow
from tests.support.runs import after_work, worked_on

KINDS = {
    "then": (lambda w: w.then(lambda _: {"out": 1}, name="it"), 1),
    "parallel": (lambda w: w.parallel([lambda _: None, lambda _: {"out": 2}], name="it"), 2),
    "for_each": (lambda w: w.for_each("items", lambda _, n: -n, "out", name="it"), [-1, -2]),
    "run_workflow": (
        lambda w: w.run_workflow(Workflow("child").then(lambda _: {"out": 4}), name="it"),
        4,
    ),
    "delay": (lambda w: w.delay(minutes=1, name="it"), "input"),
    "wait_for_signal": (lambda w: w.wait_for_signal("go", result_key="out", name="it"), 6),
    "wait_for_workflow": (
        lambda w: w.wait_for_workflow("other", result_key="out", name="it"),
        {"n": 7},
    ),
}


@pytest.mark.parametrize("cause", ["failure", "cancel", "rewind"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_step_is_undone_with_its_own_snapshot(memory, calls, clock, kind, cause):
    add, out = KINDS[kind]
    workflow = add(calls.saga("a")).compensate_with(calls.undo("it"))
    workflow = workflow.then(lambda _: {"out": "later"}).then(calls.failing("bad"))
    other = memory.dispatch(Workflow("other").delay(60), {"n": 7})
    state = {"items": [1, 2], "other": other, "out": "input"}
    run = memory.dispatch(workflow.compensate_on_failure(cause == "failure"), state)
    if kind == "wait_for_signal":
        memory.signal(run, "go", 6)
    memory.run_until_idle()
    clock.advance(60)
    assert after_work(memory, run).status == "failed"
    if cause == "cancel":
        memory.cancel_workflow(run)
    elif cause == "rewind":
        memory.pause_workflow(run)
        memory.rewind_workflow(run, "start", compensate=True)
    assert (after_work(memory, run).compensation, calls.undos) == ("done", ["it", "a"])
    assert calls.seen["undo_it"][0].state == state | {"a": True, "last": "a", "out": out}


@pytest.mark.parametrize("kind", ["delay", "wait_for_signal", "wait_for_workflow"])
def test_a_wait_that_never_ended_is_not_undone(memory, calls, kind):
    workflow = KINDS[kind][0](calls.saga("a")).compensate_with(calls.undo("it"))
    run = worked_on(memory, workflow, {"other": memory.dispatch(Workflow("other").delay(60))})
    memory.cancel_workflow(run)
    assert (after_work(memory, run).compensation, calls.undos) == ("done", ["a"])
