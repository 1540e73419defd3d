from datetime import date, datetime, timedelta, timezone

import pytest

from sagafold import InvalidArgument, PermanentError, RetryAfter, RetryPolicy, Workflow
from tests.support.runs import after_work, outcome, worked_on
from tests.support.world import Mortal

until = Workflow("w").delay(until="at")


@pytest.mark.parametrize("form", [lambda at: at, datetime.isoformat])
def test_a_delay_ends_at_a_moment_from_the_state(engine, clock, form):
    at = (clock.now() + timedelta(hours=2)).astimezone(timezone(timedelta(hours=-5)))
    workflow_id = worked_on(engine, until, {"at": form(at)})
    clock.advance(minutes=119)
    assert after_work(engine, workflow_id).wakes_at == at
    clock.advance(minutes=1)
    assert after_work(engine, workflow_id).status == "completed"


@pytest.mark.parametrize("at", [datetime(2030, 1, 1), date(2030, 1, 1), "soon", 5, None])
def test_a_moment_needs_a_time_zone(engine, at):
    assert "must be a datetime with a time zone" in outcome(engine, until, {"at": at}).error_message


def test_the_first_and_last_moments_are_moments_too(engine):
    west, east = timezone(timedelta(hours=-5)), timezone(timedelta(hours=5))
    assert outcome(engine, until, {"at": datetime.max.replace(tzinfo=west)}).wakes_at.year == 9999
    assert outcome(engine, until, {"at": datetime.min.replace(tzinfo=east)}).status == "completed"


def test_a_delayed_dispatch_starts_later_and_so_does_its_deadline(engine, clock, world):
    flow = world.then(Workflow("w"), "a").must_complete_within(minutes=1)
    by_delay = worked_on(engine, flow, delay=timedelta(hours=1))
    by_moment = worked_on(engine, flow, start_at=clock.now() + timedelta(hours=1))
    clock.advance(minutes=59)
    engine.run_until_idle()
    assert world.done == []
    clock.advance(minutes=1)
    assert {after_work(engine, each).status for each in (by_delay, by_moment)} == {"completed"}


@pytest.mark.parametrize("options", [{"delay": -1}, {"start_at": datetime(2030, 1, 1)}])
def test_a_bad_start_is_refused(engine, options):
    with pytest.raises(InvalidArgument):
        engine.dispatch(until, **options)


def overdue(world):
    flow = world.then(Workflow("w"), "a").wait_for_signal("go").on_cancel(world.step("cancelled"))
    return flow.must_complete_within(hours=1, on_deadline=world.step("late"))


def test_a_deadline_fails_the_run_and_its_hook_follows_the_undos(engine, clock, world):
    workflow_id = worked_on(engine, overdue(world).compensate_on_failure())
    clock.advance(hours=1)
    assert "deadline of 3600 s" in after_work(engine, workflow_id).error_message
    assert world.log == [("do", "a"), ("undo", "a"), ("do", "late")]


@pytest.mark.parametrize("how", ["retry", "rewind", "fork"])
def test_going_on_after_a_deadline_starts_it_afresh(engine, clock, world, how):
    workflow_id = worked_on(engine, overdue(world))
    clock.advance(hours=1)
    assert (after_work(engine, workflow_id).status, world.standing) == ("failed", ["a", "late"])
    if how == "fork":
        workflow_id = engine.fork_workflow(workflow_id, "a")
    elif how == "rewind":
        engine.rewind_workflow(workflow_id, "a")
    else:
        engine.retry_workflow(workflow_id)
    status = after_work(engine, workflow_id)
    assert status.status == "waiting_for_signal"
    assert status.deadline == clock.now() + timedelta(hours=1)


def test_a_step_that_finishes_past_the_deadline_is_undone(open_engine, clock, world):
    engine = open_engine(runner=Mortal(after_each=lambda count: clock.advance(hours=1)))
    flow = world.then(world.then(Workflow("w"), "a"), "b").must_complete_within(minutes=1)
    assert outcome(engine, flow.compensate_on_failure()).status == "failed"
    assert world.log == [("do", "a"), ("undo", "a")]


def test_a_deadline_reaches_into_a_child(engine, clock, world):
    child = world.then(Workflow("child"), "a").wait_for_signal("never")
    flow = Workflow("w").run_workflow(child).must_complete_within(hours=1)
    workflow_id = worked_on(engine, flow.compensate_on_failure())
    clock.advance(hours=1)
    assert (after_work(engine, workflow_id).compensation, world.undone) == ("done", ["a"])


def pauses(engine, clock, error, **options):
    def flaky(state):
        raise error

    engine.register(Workflow("w").then(flaky, **options))
    workflow_id, found = engine.dispatch("w"), []
    while (status := after_work(engine, workflow_id)).status != "failed":
        found.append((status.wakes_at - clock.now()).total_seconds())
        clock.advance(seconds=found[-1])
    return found


def test_pauses_grow_up_to_their_cap(engine, clock):
    policy = RetryPolicy(max_attempts=5, backoff=2, factor=3, max_backoff=timedelta(seconds=20))
    assert pauses(engine, clock, OSError(), retry=policy) == [2, 6, 18, 20]
    assert pauses(engine, clock, OSError(), retry=policy, max_attempts=2, backoff=7) == [7]


def test_jitter_spreads_pauses_over_its_share(engine, clock):
    policy = RetryPolicy(max_attempts=41, backoff=100, factor=1, jitter=0.5)
    found = pauses(engine, clock, OSError(), retry=policy)
    assert 50 <= min(found) < 70 < 80 < max(found) <= 100


@pytest.mark.parametrize(
    ("error", "retries"),
    [(TimeoutError(), 2), (PermissionError(), 0), (ValueError(), 0), (PermanentError(), 0)],
)
def test_only_the_chosen_exceptions_are_retried(engine, clock, error, retries):
    policy = RetryPolicy(retry_on=(OSError, RuntimeError), give_up_on=PermissionError)
    assert len(pauses(engine, clock, error, retry=policy)) == retries


def test_retry_after_sets_the_pause_whatever_the_policy_and_uses_an_attempt(engine, clock):
    policy = RetryPolicy(retry_on=OSError, max_backoff=1, jitter=1)
    assert pauses(engine, clock, RetryAfter(timedelta(hours=2)), retry=policy) == [7200, 7200]


def test_a_pause_does_not_stop_the_deadline(engine, clock, world):
    workflow_id = worked_on(engine, overdue(world))
    engine.pause_workflow(workflow_id)
    clock.advance(hours=1)
    assert (after_work(engine, workflow_id).status, world.done) == ("failed", ["a", "late"])


def test_a_delay_outlives_its_engine(durable_url, open_engine, clock):
    with open_engine(durable_url) as first:
        run = worked_on(first, Workflow("w").delay(seconds=1, minutes=1, hours=1, days=1))
    second = open_engine(durable_url)
    clock.advance(days=1, hours=1, minutes=1)
    assert after_work(second, run).status == "running"
    clock.advance(1)
    assert after_work(second, run).status == "completed"
