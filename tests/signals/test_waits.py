from datetime import datetime

import pytest
from pydantic import BaseModel

from sagafold import (
    END,
    CommandRefused,
    InvalidArgument,
    SagafoldError,
    StateError,
    VersionConflict,
    Workflow,
    workflow_id_for,
)
from tests.support.runs import after_work, worked_on


class Payment(BaseModel):
    cents: int


def send(engine, workflow_id, name, payload=None, **options):
    engine.signal(workflow_id, name, payload, **options)
    return after_work(engine, workflow_id)


def test_all_needs_every_signal_and_merges_in_the_order_listed(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_signals(["a", "b"]))
    assert send(engine, workflow_id, "b", {"last": "b"}).status == "waiting_for_signal"
    assert send(engine, workflow_id, "b", {"last": "again"}).status == "waiting_for_signal"
    assert send(engine, workflow_id, "a", {"last": "a", "a": 1}).state == {"last": "b", "a": 1}


@pytest.mark.parametrize(
    ("options", "taken"),
    [({"mode": "any"}, {"c": 0}), ({"mode": "quorum", "quorum": 2}, {"a": 1, "c": 0})],
)
def test_any_and_quorum_take_the_earliest_and_leave_the_rest(engine, options, taken):
    flow = Workflow("w").wait_for_signals(["a", "b", "c"], result_key="taken", **options)
    workflow_id = engine.dispatch(flow.wait_for_signal("b", result_key="left"))
    for number, name in enumerate("cab"):
        engine.signal(workflow_id, name, number)
    assert after_work(engine, workflow_id).state == {"taken": taken, "left": 2}


@pytest.mark.parametrize("match", [{"order": 7}, lambda state, paid: paid["order"] == state["id"]])
def test_signals_that_do_not_match_are_kept_for_later_waits(engine, match):
    flow = Workflow("w").wait_for_signal("paid", match=match, result_key="mine")
    workflow_id = worked_on(engine, flow.wait_for_signal("paid", result_key="next"), {"id": 7})
    for stray in ({"order": 1}, {}, None, [7]):
        assert send(engine, workflow_id, "paid", stray).status == "waiting_for_signal"
    state = send(engine, workflow_id, "paid", {"order": 7}).state
    assert (state["mine"], state["next"]) == ({"order": 7}, {"order": 1})


def test_a_match_on_several_signals_keeps_the_fits_so_far_and_sees_each_stray_twice_at_most(engine):
    asked = []

    def match(state, payload):
        asked.append(payload)
        return payload < 0

    flow = Workflow("w").wait_for_signals(["a", "b"], match=match, result_key="got")
    workflow_id = worked_on(engine, flow)
    send(engine, workflow_id, "a", -1)
    for stray in range(10):
        send(engine, workflow_id, "b", stray)
    assert send(engine, workflow_id, "b", -2).state == {"got": {"a": -1, "b": -2}}
    assert max(map(asked.count, range(1, 10))) == 2


def test_the_model_validates_at_the_sender(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_signal("paid", model=Payment))
    version = engine.workflow_status(workflow_id).version
    with pytest.raises(StateError, match="does not fit Payment: cents"):
        engine.signal(workflow_id, "paid", {"cents": "lots"})
    assert engine.workflow_status(workflow_id).version == version
    assert send(engine, workflow_id, "paid", Payment(cents=5)).state == {"cents": 5}


def test_the_worker_validates_for_a_sender_without_the_model(open_engine, sqlite_url):
    engine, sender = open_engine(sqlite_url), open_engine(sqlite_url)
    workflow_id = worked_on(engine, Workflow("w").wait_for_signal("paid", model=Payment))
    sender.signal(workflow_id, "paid", {"cents": "lots"})
    assert after_work(engine, workflow_id).status == "waiting_for_signal"
    assert "does not fit Payment" in engine.workflow_timeline(workflow_id)[-1].error
    sender.signal(workflow_id, "paid", {"cents": "5"})
    assert after_work(engine, workflow_id).state == {"cents": 5}


def test_a_payload_that_cannot_merge_is_refused(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_signal("go"))
    with pytest.raises(StateError, match="merges into the state, must be a mapping"):
        engine.signal(workflow_id, "go", 5)


def test_a_senders_key_delivers_once_even_across_a_rewind(engine):
    flow = Workflow("w").wait_for_signal("tick").wait_for_signal("tick")
    workflow_id = worked_on(engine, flow)
    for _ in range(2):
        assert send(engine, workflow_id, "tick", idempotency_key="hook-1").current_step == 1
    engine.rewind_workflow(workflow_id, "start")
    assert send(engine, workflow_id, "tick", idempotency_key="hook-1").current_step == 0


def test_a_repeated_signal_is_no_error_once_it_has_completed_the_run(engine):
    engine.dispatch(Workflow("w").wait_for_signal("paid"), idempotency_key="order-7")
    for _ in range(2):
        status = send(engine, workflow_id_for("order-7"), "paid", idempotency_key="hook-1")
        assert status.status == "completed"


def test_a_timeout_fails_the_run_and_a_retry_waits_afresh(engine, clock):
    workflow_id = worked_on(engine, Workflow("w").wait_for_signal("go", timeout=60))
    clock.advance(seconds=59)
    assert after_work(engine, workflow_id).status == "waiting_for_signal"
    clock.advance(seconds=1)
    assert after_work(engine, workflow_id).error_message == "the wait 'go' timed out after 60 s"
    engine.retry_workflow(workflow_id)
    clock.advance(seconds=59)
    assert after_work(engine, workflow_id).status == "waiting_for_signal"


@pytest.mark.parametrize(("sent_after", "state"), [(59, {"paid": True}), (61, {})])
def test_the_time_of_sending_decides_however_late_the_worker_is(engine, clock, sent_after, state):
    workflow_id = worked_on(engine, Workflow("w").wait_for_signal("go", timeout=60, on_timeout=END))
    clock.advance(seconds=sent_after)
    engine.signal(workflow_id, "go", {"paid": True})
    clock.advance(days=1)
    status = after_work(engine, workflow_id)
    assert (status.status, status.state) == ("completed", state)


def test_only_a_wait_that_got_its_signal_is_undone(engine, clock):
    undone = []
    flow = Workflow("w").wait_for_signal("go", timeout=60, on_timeout=END)
    flow = flow.compensate_with(undone.append)
    answered, ignored = worked_on(engine, flow), worked_on(engine, flow)
    send(engine, answered, "go", {"ticket": 1})
    clock.advance(minutes=1)
    engine.run_until_idle()
    for workflow_id in (answered, ignored):
        engine.cancel_workflow(workflow_id, force=True)
    engine.run_until_idle()
    assert undone == [{"ticket": 1}]


def test_an_approval_records_who_why_and_when(engine, clock):
    class Decision(BaseModel):
        approved: bool
        by: str
        reason: str | None
        at: datetime

    class Claim(BaseModel):
        manager: Decision | None = None

    workflow_id = worked_on(engine, Workflow("w", state=Claim).wait_for_approval("manager"))
    engine.approve(workflow_id, actor="team-lead", reason="within policy")
    decision = {"approved": True, "by": "team-lead", "reason": "within policy", "at": clock.now()}
    assert after_work(engine, workflow_id).state == {"manager": decision}


def test_a_rejection_fails_the_run_and_a_retry_asks_again(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_approval())
    engine.reject(workflow_id, actor="team-lead", reason="no receipt")
    error = after_work(engine, workflow_id).error_message
    assert error == "'approval' was rejected by team-lead: no receipt"
    engine.retry_workflow(workflow_id)
    assert after_work(engine, workflow_id).status == "waiting_for_signal"


def test_a_decision_needs_an_actor_and_the_name_of_an_approval(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_approval("one").wait_for_approval("two"))
    with pytest.raises(InvalidArgument, match="needs an actor"):
        engine.approve(workflow_id, "one")
    with pytest.raises(InvalidArgument, match="is an approval"):
        engine.signal(workflow_id, "one", {"approved": "no"}, actor="team-lead")
    for name in (None, "three"):
        with pytest.raises(InvalidArgument, match="approvals: one, two"):
            engine.reject(workflow_id, name, actor="team-lead")
    with pytest.raises(CommandRefused, match="no wait_for_approval"):
        engine.approve(worked_on(engine, Workflow("x").wait_for_signal("go")), actor="team-lead")


def test_a_payload_cannot_say_who_decided(engine):
    workflow_id = worked_on(engine, Workflow("w").wait_for_approval())
    status = send(engine, workflow_id, "approval", {"approved": True, "by": "cfo"}, actor="intern")
    assert status.state["approval"]["by"] == "intern"


def test_expected_version_keeps_a_second_decision_from_approving_the_next_pass(engine):
    body = Workflow("round").wait_for_approval()
    workflow_id = worked_on(engine, Workflow("w").repeat_while(body, lambda s: True, max_passes=3))
    shown = engine.workflow_status(workflow_id).version
    engine.approve(workflow_id, actor="team-lead", expected_version=shown)
    with pytest.raises(VersionConflict):
        engine.approve(workflow_id, actor="deputy", expected_version=shown)


def test_a_payload_that_does_not_fit_the_state_never_unwinds_the_run(
    open_engine, sqlite_url, world, caplog
):
    class Order(BaseModel):
        cents: int = 0

    flow = world.then(Workflow("w", Order), "reserve").wait_for_signal("paid")
    engine, without_code = open_engine(sqlite_url), open_engine(sqlite_url)
    workflow_id = worked_on(engine, flow.compensate_on_failure())
    with pytest.raises(StateError, match="does not fit Order"):
        engine.signal(workflow_id, "paid", {"cents": "lots"})
    without_code.signal(workflow_id, "paid", {"cents": "lots"})
    engine.run_until_idle()
    assert "signal_unfit" in caplog.text and "does not fit Order" in caplog.text

    without_code.signal(workflow_id, "paid", {"cents": 5})
    engine.run_until_idle()
    assert (engine.result(workflow_id, 1), world.undone) == ({"cents": 5}, [])


def test_a_payload_sent_early_is_not_judged_by_an_earlier_wait_of_its_name(engine):
    class Order(BaseModel):
        cents: int = 0
        note: str = ""

    flow = Workflow("w", Order).wait_for_signal("go", result_key="cents")
    workflow_id = worked_on(engine, flow.wait_for_signal("go", result_key="note"))
    engine.signal(workflow_id, "go", "thanks")
    engine.signal(workflow_id, "go", 5)
    engine.run_until_idle()
    assert engine.result(workflow_id, 1) == {"cents": 5, "note": "thanks"}


def test_early_signals_are_kept_in_order(open_engine, url):
    engine = open_engine(url)
    run = engine.dispatch(Workflow("w").wait_for_signal("go", result_key="a").wait_for_signal("go"))
    engine.signal(run, "go", {"n": 1})
    engine.signal(run, "go", {"n": 2})
    assert after_work(engine, run).state == {"a": {"n": 1}, "n": 2}


@pytest.mark.parametrize("ending", ["completed", "cancelled"])
def test_a_signal_to_an_ended_run_is_refused(memory, ending):
    run = worked_on(memory, Workflow("w").delay(0 if ending == "completed" else 60))
    if ending == "cancelled":
        memory.cancel_workflow(run)
    with pytest.raises(SagafoldError, match=ending):
        memory.signal(run, "go")
