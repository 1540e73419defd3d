"""Child workflows as effects of their parents."""

import pytest

from sagafold import CommandRefused, Workflow
from tests.support.runs import after_work, child_of, fates, worked_on


def family(calls, child):
    return calls.saga("before").run_workflow(child)


def test_a_child_starts_from_its_parents_state_and_merges_back(engine, calls):
    state = engine.run(family(calls, calls.saga("c", called="child")), {"n": 1})
    assert calls.seen["c"][0].state == {"n": 1, "before": True, "last": "before"}
    assert state == {"n": 1, "before": True, "c": True, "last": "c"}


@pytest.mark.parametrize(
    ("ending", "parent_status"),
    [
        (lambda child, calls: child.wait_for_signal("never"), "waiting_for_workflows"),
        (lambda child, calls: child.then(calls.failing("bad")), "failed"),
        (lambda child, calls: child, "completed"),
    ],
    ids=["live", "failed", "completed"],
)
def test_undoing_a_child_cancels_it_and_awaits_its_unwinding(engine, calls, ending, parent_status):
    child = ending(calls.saga("c1", "c2", called="child"), calls).on_cancel(calls.undo("hook"))
    run = worked_on(engine, family(calls, child))
    assert engine.workflow_status(run).status == parent_status
    engine.cancel_workflow(run, force=True)
    assert after_work(engine, run).compensation == "done"
    assert calls.undos == ["c2", "c1", "hook", "before"]
    assert engine.workflow_status(child_of(engine, run)).status == "cancelled"


def test_a_step_running_in_a_grandchild_is_awaited_and_undone_first(by_hand, calls):
    child = calls.saga("c", called="child").run_workflow(calls.saga("g", called="grandchild"))
    bench = by_hand(family(calls, child))
    bench.finish("before", "c")
    bench.engine.cancel_workflow(bench.id)
    assert bench.running == ["g"]
    bench.finish_all()
    assert (calls.undos, calls.seen["g"][0].cancelled) == (["g", "c", "before"], True)


@pytest.mark.parametrize(("fails", "undos"), [(False, ["whole"]), (True, ["c"])])
def test_the_steps_own_undo_stands_for_a_child_only_once_it_completed(memory, calls, fails, undos):
    child = calls.saga("c", called="child").then((calls.failing if fails else calls.handler)("d"))
    run = worked_on(memory, Workflow("p").run_workflow(child).compensate_with(calls.undo("whole")))
    memory.cancel_workflow(run, force=True)
    memory.run_until_idle()
    assert calls.undos == undos


@pytest.mark.parametrize("command", ["retry_compensation", "skip_compensation"])
@pytest.mark.parametrize("through", ["parent", "child"])
def test_a_parent_is_blocked_while_its_childs_undo_is(memory, calls, command, through):
    calls.errors["undo_c2"] = OSError()
    run = worked_on(memory, family(calls, calls.saga("c1", "c2", called="child")))
    memory.cancel_workflow(run, force=True)
    assert after_work(memory, run).compensation == "blocked"
    assert set(calls.undos) == {"c2"}
    calls.errors.clear()
    getattr(memory, command)(run if through == "parent" else child_of(memory, run))
    assert after_work(memory, run).compensation == "done"
    assert calls.undos[-2:] == ["c1", "before"]


def test_a_child_that_its_parent_no_longer_waits_for_is_not_steered(memory, calls):
    run = worked_on(memory, family(calls, calls.saga("c", called="child")))
    child = child_of(memory, run)
    with pytest.raises(CommandRefused, match=str(run)):
        memory.cancel_workflow(child, force=True)
    with pytest.raises(CommandRefused, match=str(run)):
        memory.rewind_workflow(child, "start", compensate=True)


@pytest.mark.parametrize(
    "repair",
    [
        lambda engine, parent, child: engine.retry_workflow(parent),
        lambda engine, parent, child: engine.retry_workflow(child),
        lambda engine, parent, child: engine.rewind_workflow(child, "c"),
    ],
    ids=["retry the parent", "retry the child", "rewind the child"],
)
def test_a_parent_that_failed_on_a_child_gets_the_outcome_of_its_repair(engine, calls, repair):
    run = worked_on(engine, family(calls, calls.saga("c", called="child").then(calls.failing("d"))))
    assert "d broke" in engine.workflow_status(run).error_message
    calls.errors.clear()
    repair(engine, run, child_of(engine, run))
    assert after_work(engine, run).status == "completed"
    assert calls.order == ["before", "c", "d", "d"]
    assert fates(engine, run) == [("before", "standing"), ("child", "standing")]


def test_a_waiting_parent_gets_the_outcome_of_its_childs_rewind(memory, calls):
    run = worked_on(memory, family(calls, calls.saga("c", called="child").wait_for_signal("go")))
    memory.rewind_workflow(child_of(memory, run), "start", compensate=True, patch={"fixed": 1})
    memory.signal(child_of(memory, run), "go")
    assert after_work(memory, run).state["fixed"] == 1
    assert calls.order == ["before", "c", "undo_c", "c"]


def test_cancelling_a_child_fails_its_parent(memory, calls):
    child = calls.saga("c", called="child").wait_for_signal("go")
    run = worked_on(memory, family(calls, child).compensate_on_failure())
    memory.cancel_workflow(child_of(memory, run))
    assert "was cancelled" in after_work(memory, run).error_message
    assert calls.undos == ["c", "before"]


def test_keeping_effects_stops_a_live_child_with_its_ledger(memory, calls):
    child = calls.saga("c", called="child").wait_for_signal("go").on_cancel(calls.undo("hook"))
    run = worked_on(memory, family(calls, child))
    first = child_of(memory, run)
    memory.rewind_workflow(run, "before", compensate=False)
    stopped = after_work(memory, first)
    assert (stopped.status, stopped.pending_compensations, calls.undos) == ("cancelled", ["c"], [])
    memory.cancel_workflow(run)
    memory.run_until_idle()
    assert calls.undos == ["c", "hook", "c", "hook", "before"]
    assert [call.step_key for call in calls.seen["undo_c"]] == calls.keys("c")[::-1]


def test_a_child_that_ran_again_under_its_id_is_undone_whole_with_what_was_kept_in_it(engine):
    done, undone = [], []

    def effect(flow, name):
        def do(state):
            done.append(f"{name} {len(done) // 2 + 1}")
            return {name: done[-1]}

        return flow.then(do, name=name).compensate_with(lambda state: undone.append(state[name]))

    child = effect(Workflow("child"), "reserve").wait_for_signal("go")
    run = engine.dispatch(effect(Workflow("parent").run_workflow(child), "charge"))
    engine.run_until_idle()
    engine.signal(engine.workflow_status(run).waiting_for[0], "go")
    engine.run_until_idle()
    engine.rewind_workflow(run, "start", compensate=False, replay_signals=True)
    engine.run_until_idle()
    engine.cancel_workflow(run, force=True)
    engine.run_until_idle()
    assert undone == ["charge 2", "reserve 2", "reserve 1", "charge 1"]
    assert engine.list_effects() == []
