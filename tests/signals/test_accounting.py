"""Every signal is consumed, refused, or listed."""

import pytest
from pydantic import BaseModel

from sagafold import CommandRefused, Workflow
from sagafold.testing import skip_time
from tests.support.runs import child_of
from tests.support.shop import flagged, order, settle, start


def unread(engine, run):
    return [(each.name, each.payload) for each in engine.workflow_status(run).unread_signals]


@pytest.mark.parametrize("ending", ["cancel", "deadline"])
def test_a_signal_that_the_wait_would_take_is_judged_before_the_run_ends(engine, clock, ending):
    refunds = []
    flow = (
        order()
        .wait_for_signal("paid", result_key="payment")
        .compensate_with(refunds.append)
        .delay(1)
    )
    run = start(engine, flow.must_complete_within(hours=1).compensate_on_failure())
    engine.signal(run, "paid", 500)
    if ending == "cancel":
        engine.cancel_workflow(run)
    else:
        clock.advance(hours=2)
    settle(engine)
    assert ([state["payment"] for state in refunds], flagged(engine)) == ([500], [])


def test_a_signal_to_an_unwound_run_is_refused(engine):
    run = start(engine, order().wait_for_signal("paid"))
    engine.cancel_workflow(run)
    with pytest.raises(CommandRefused, match=r"cancelled|unwound"):
        engine.signal(run, "paid")


def test_a_signal_that_no_wait_has_the_name_of_is_refused(engine):
    run = start(engine, order().wait_for_signal("paid"))
    with pytest.raises(CommandRefused, match="payed"):
        engine.signal(run, "payed")
    assert unread(engine, run) == []


def test_a_signal_meant_for_a_child_is_refused_with_the_childs_id(engine):
    run = start(engine, order().run_workflow(Workflow("pay").wait_for_signal("paid")))
    [child] = engine.list_workflows(name="pay")
    with pytest.raises(CommandRefused, match=str(child.workflow_id)):
        engine.signal(run, "paid")


def test_a_rewind_keeps_an_unread_signal(engine):
    run = start(engine, order().delay(hours=1).wait_for_signal("paid", result_key="payment"))
    engine.signal(run, "paid", 500)
    engine.rewind_workflow(run, "start")
    assert (unread(engine, run), flagged(engine)) == ([("paid", 500)], [])
    skip_time(engine, hours=2)
    assert (engine.result(run, timeout=0)["payment"], unread(engine, run)) == (500, [])


def paid(engine, flow):
    run = start(engine, flow)
    engine.signal(run, "paid", 500, idempotency_key="webhook")
    settle(engine)
    return run


def test_a_run_that_waits_again_for_a_consumed_signal_needs_attention(engine):
    run = paid(engine, order().wait_for_signal("paid", result_key="payment"))
    assert [signal.name for signal in engine.plan_rewind(run, "start").signals] == ["paid"]
    engine.rewind_workflow(run, "start")
    engine.signal(run, "paid", 500, idempotency_key="webhook")
    settle(engine)
    assert (engine.workflow_status(run).status, flagged(engine)) == ("waiting_for_signal", [run])


def test_replay_signals_delivers_a_consumed_signal_again(engine):
    run = paid(engine, order().wait_for_signal("paid", result_key="payment"))
    engine.rewind_workflow(run, "start", replay_signals=True)
    settle(engine)
    assert (engine.result(run, timeout=0)["payment"], flagged(engine)) == (500, [])


def test_a_signal_whose_wait_is_undone_is_never_replayed(engine):
    refunds = []
    run = paid(
        engine,
        order().wait_for_signal("paid", result_key="payment").compensate_with(refunds.append),
    )
    engine.rewind_workflow(run, "start", compensate=True, replay_signals=True)
    settle(engine)
    assert (engine.workflow_status(run).status, len(refunds)) == ("waiting_for_signal", 1)
    assert flagged(engine) == []


def test_a_signal_unread_when_its_run_is_unwound_needs_attention_until_dismissed(engine):
    run = start(engine, order().delay(hours=1).wait_for_signal("paid", result_key="payment"))
    engine.signal(run, "paid", 500)
    engine.cancel_workflow(run)
    settle(engine)
    [signal] = engine.workflow_status(run).unread_signals
    assert (signal.payload, flagged(engine)) == (500, [run])
    dismissed = engine.resolve(run, signal.key, idempotency_key="once")
    assert (unread(engine, run), flagged(engine)) == ([], [])
    assert engine.resolve(run, signal.key, idempotency_key="once").version == dismissed.version


class Cents(BaseModel):
    amount: int


class Money(BaseModel):
    amount: float


CHECKS = {
    "model": ({"model": Cents}, {"model": Money}),
    "match": ({"match": lambda state, sum: sum["cents"]}, {"match": lambda state, sum: True}),
}


@pytest.mark.parametrize("check", CHECKS)
def test_a_signal_that_the_code_cannot_take_is_offered_again_after_a_deploy(
    open_engine, sqlite_url, check
):
    broken, fixed = (order().wait_for_signal("paid", **options) for options in CHECKS[check])
    worker, sender = open_engine(sqlite_url), open_engine(sqlite_url)
    run = start(worker, broken)
    sender.signal(run, "paid", {"amount": 5.5})
    settle(worker)
    [signal] = sender.workflow_status(run).unread_signals
    assert signal.problem and flagged(sender) == [run]
    worker.close()
    settle(open_engine(sqlite_url, [fixed]))
    assert (sender.result(run, timeout=0)["amount"], flagged(sender)) == (5.5, [])


def test_a_signal_that_only_does_not_match_is_listed_without_an_alert(engine):
    run = start(engine, order().wait_for_signal("paid", match={"cents": 500}))
    engine.signal(run, "paid", {"cents": 5})
    settle(engine)
    assert (unread(engine, run), flagged(engine)) == ([("paid", {"cents": 5})], [])


def test_waiting_for_lists_only_the_signals_that_are_missing(engine):
    run = start(engine, order().wait_for_signals(["paid", "packed"]))
    engine.signal(run, "paid")
    settle(engine)
    assert engine.workflow_status(run).waiting_for == ["packed"]


def test_a_signal_unread_in_a_child_that_is_only_stopped_is_listed(engine):
    child = Workflow("child").delay(hours=1).wait_for_signal("paid")
    parent = start(engine, order().run_workflow(child))
    stopped = child_of(engine, parent)
    engine.signal(stopped, "paid")
    engine.pause_workflow(parent)
    engine.rewind_workflow(parent, "quote", compensate=False)
    settle(engine)
    status = engine.workflow_status(stopped)
    assert (status.status, [each.reason for each in status.attention]) == ("cancelled", ["signal"])
    assert flagged(engine) == [status.workflow_id]
