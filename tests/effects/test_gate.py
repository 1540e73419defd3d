"""Nothing runs again under a new key unasked, and a plan says what will happen."""

import pytest

from sagafold import CommandRefused, DecisionRequired, Workflow
from tests.support.shop import decline, flagged, open_effects, order, settle, start, steps_of

GO_BACK = {
    "rewind": lambda engine, run, **how: engine.rewind_workflow(run, "quote", **how),
    "fork": lambda engine, run, **how: engine.fork_workflow(run, "quote", **how),
}


@pytest.fixture
def shipped(engine, charge, ship):
    """A completed run. Its charge has an undo, and its child's shipment has none."""
    post = ship.after(Workflow("post"), undo=False)
    return start(engine, charge.after(order()).run_workflow(post).then(print, name="note"))


@pytest.mark.parametrize("command", GO_BACK)
def test_a_refusal_lists_every_choice_at_once(engine, shipped, command):
    with pytest.raises(DecisionRequired, match="repeat=") as raised:
        GO_BACK[command](engine, shipped)
    assert steps_of(raised.value.choices) == ["charge", "post", "ship"]
    assert len(engine.list_workflows()) == 2


@pytest.mark.parametrize("command", GO_BACK)
@pytest.mark.parametrize("how", [{"compensate": False}, {"repeat": ["charge", "post"]}], ids=str)
def test_the_caller_can_accept_the_repeats(engine, charge, ship, shipped, command, how):
    GO_BACK[command](engine, shipped, **how)
    settle(engine)
    assert (len(charge.standing), len(ship.standing)) == (2, 2)


def test_undoing_is_no_answer_for_a_step_without_an_undo(engine, charge, ship, shipped):
    with pytest.raises(DecisionRequired) as raised:
        engine.rewind_workflow(shipped, "quote", compensate=True)
    assert steps_of(raised.value.choices) == ["ship"]
    engine.rewind_workflow(shipped, "quote", compensate=True, repeat=["ship"])
    settle(engine)
    assert (len(charge.standing), len(ship.standing)) == (1, 2)


def test_a_bulk_rewind_goes_through_the_same_gate(engine, ship, shipped):
    report = engine.rewind_workflows("quote", name="order", compensate=True)
    assert "ship" in report.refused[shipped]
    report = engine.rewind_workflows("quote", name="order", compensate=True, repeat=["ship"])
    settle(engine)
    assert (report.repaired, len(ship.standing)) == ([shipped], 2)


@pytest.mark.parametrize("bulk", [False, True])
def test_a_parents_retry_does_not_repeat_what_stands_in_its_unwound_child(
    engine, charge, ship, bulk
):
    ship.fault = "declines"
    child = ship.after(charge.after(Workflow("pay"), undo=False)).compensate_on_failure()
    run = start(engine, order().run_workflow(child))
    ship.fault = None
    if bulk:
        assert "charge" in engine.retry_workflows(name="order").refused[run]
        engine.retry_workflows(name="order", repeat=["charge"])
    else:
        with pytest.raises(DecisionRequired, match="charge"):
            engine.retry_workflow(run)
        engine.retry_workflow(run, repeat=["charge"])
    settle(engine)
    assert (engine.workflow_status(run).status, len(charge.standing)) == ("completed", 2)


def test_a_skipped_undo_has_undone_nothing(engine, charge):
    charge.undo_is_down = True
    run = start(engine, charge.after(order()).then(decline).compensate_on_failure())
    engine.skip_compensation(run)
    with pytest.raises(DecisionRequired, match="charge"):
        engine.rewind_workflow(run, "start", compensate=True)


def test_detached_runs_are_not_started_again_unasked(engine):
    run = start(engine, order().start_workflow(order("mail"), "mail", name="send"))
    with pytest.raises(DecisionRequired, match="send"):
        engine.rewind_workflow(run, "quote", compensate=True)


def test_an_undeclared_step_just_runs_again_and_the_plan_names_it(engine):
    notes = []
    run = start(engine, order().then(notes.append, name="note"))
    plan = engine.plan_rewind(run, "quote")
    assert (plan.needs_decision, plan.steps_to_rerun) == (False, ["note"])
    engine.rewind_workflow(run, "quote")
    settle(engine)
    assert len(notes) == 2


def test_a_plan_names_what_is_undone_and_repeated_in_children_too(engine, charge, ship):
    child = ship.after(charge.after(Workflow("pay")), undo=False)
    run = start(engine, order().run_workflow(child))
    assert steps_of(engine.plan_rewind(run, "quote", compensate=True).decisions) == ["ship"]
    how = {"compensate": True, "repeat": ["ship"]}
    plan = engine.plan_rewind(run, "quote", **how)
    assert "charge" in steps_of(plan.undone) and "ship" not in steps_of(plan.undone)
    assert steps_of(plan.repeated) == ["ship"] and not plan.needs_decision
    bulk = engine.rewind_workflows("quote", name="order", dry_run=True, **how)
    assert (sorted(bulk.undos), bulk.repeated) == (steps_of(plan.undone), {"ship": 1})


def test_a_plan_names_the_branches_of_a_group_that_runs_again(engine):
    def mail(state): ...

    def text(state): ...

    child = Workflow("notify").parallel([mail, text], name="both")
    run = start(engine, order().run_workflow(child))
    assert engine.plan_rewind(run, "quote").steps_to_rerun == ["notify", "both", "mail", "text"]


def test_a_plan_names_the_whole_body_of_a_loop_that_it_goes_back_into(engine):
    body = Workflow("body").then(lambda state: {"page": state["page"] + 1}, name="fetch")
    body = body.then(lambda state: None, name="store")
    flow = order().repeat_until(body, lambda state: state["page"] == 2, max_passes=2)
    run = start(engine, flow, {"page": 0})
    first = next(e for e in engine.workflow_timeline(run) if (e.step, e.event) == _FETCHED)
    assert sorted(engine.plan_rewind(run, position=first.position).steps_to_rerun) == [
        "fetch",
        "store",
    ]


_FETCHED = ("fetch", "step_completed")


@pytest.fixture
def forked(engine, charge, ship):
    """A waiting run, and a fork that rests on its charge."""
    flow = charge.after(order()).wait_for_signal("packed")
    run = start(engine, ship.after(flow).compensate_on_failure())
    return run, engine.fork_workflow(run, "charge")


def test_undoing_what_a_fork_rests_on_needs_force(engine, charge, forked):
    run, fork = forked
    with pytest.raises(CommandRefused, match="force"):
        engine.cancel_workflow(run)
    with pytest.raises(CommandRefused, match="force"):
        engine.rewind_workflow(run, "start", compensate=True)
    engine.cancel_workflow(fork)
    engine.cancel_workflow(run)
    settle(engine)
    assert charge.standing == []


@pytest.mark.parametrize("cause", ["force", "failure"])
def test_a_fork_whose_ground_is_undone_is_paused(engine, charge, ship, forked, cause):
    run, fork = forked
    if cause == "force":
        engine.cancel_workflow(run, force=True)
    else:
        ship.fault = "declines"
        engine.signal(run, "packed")
    settle(engine)
    assert (charge.standing, open_effects(engine)) == ([], [])
    assert (engine.workflow_status(fork).status, flagged(engine)) == ("paused", [fork])


@pytest.mark.parametrize("command", GO_BACK)
def test_naming_every_effect_in_a_child_decides_the_child(engine, ship, shipped, command):
    GO_BACK[command](engine, shipped, repeat=["charge", "ship"])
    settle(engine)
    assert len(ship.standing) == 2


def test_a_child_whose_only_effect_keeps_its_key_needs_no_decision(engine, charge):
    charge.fault = "loses the reply"
    run = start(engine, order().run_workflow(charge.after(Workflow("pay"))))
    charge.fault = None
    assert engine.plan_rewind(run, "quote").repeated == []
    engine.rewind_workflow(run, "quote")
    settle(engine)
    assert (len(charge.standing), flagged(engine)) == (1, [])


def test_a_fork_of_a_child_rests_on_what_its_parent_did_before_it(engine, charge):
    run = start(engine, charge.after(order()).run_workflow(order("post").wait_for_signal("packed")))
    [child] = engine.list_workflows(parent=run)
    fork = engine.fork_workflow(child.workflow_id, "quote")
    with pytest.raises(CommandRefused, match=str(fork)):
        engine.cancel_workflow(run)
    engine.cancel_workflow(run, force=True)
    settle(engine)
    assert (engine.workflow_status(fork).status, flagged(engine)) == ("paused", [fork])


def test_a_completed_fork_still_rests_on_its_original_once_it_is_pruned(engine, charge):
    run = start(engine, charge.after(order()).wait_for_signal("packed"))
    fork = engine.fork_workflow(run, "charge")
    engine.signal(fork, "packed")
    settle(engine)
    assert engine.prune(older_than=1).removed == [fork]
    with pytest.raises(CommandRefused, match=str(fork)):
        engine.cancel_workflow(run)
