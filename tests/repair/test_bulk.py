import signal
import subprocess
import sys
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from sagafold import InvalidArgument, PermanentError, Step, Workflow
from sagafold.commands import Resolve, Signal
from sagafold.events import BatchStarted
from sagafold.infrastructure.operations import record
from tests.support.mendable import ids_of, times


def statuses(engine, ids):
    return [engine.workflow_status(run).status for run in ids]


def interrupt(done, total):
    raise KeyboardInterrupt


def test_retry_takes_the_failed_runs_with_that_error_and_signs_each(engine, shop):
    declined, lost = shop.place(engine, 3, fault="declined"), shop.place(engine, fault="lost")
    shop.place(engine)
    shop.broken = False
    report = engine.retry_workflows(
        name="order", error="card DECLINED", actor="on-call", reason="x"
    )
    engine.run_until_idle()
    assert (report.applied, report.repaired, report.refused) == (True, declined, {})
    assert statuses(engine, declined + lost) == ["completed"] * 3 + ["failed"]
    (retried,) = (e for e in engine.workflow_timeline(declined[0]) if e.event == "workflow_retried")
    assert (retried.actor, retried.reason, retried.record.batch) == ("on-call", "x", report.batch)


def test_garbage_from_one_build_is_undone_and_run_again(durable_url, open_engine, shop):
    good, bad = open_engine(durable_url, build="41"), open_engine(durable_url, build="42")
    shop.place(good)
    spoiled = shop.place(bad, 2)
    shop.broken, shop.calls[:] = False, []
    choice = {"ran_step": "charge", "ran_build": "42", "compensate": True}
    report = open_engine(durable_url).rewind_workflows("reserve", **choice)
    good.run_until_idle()
    assert (report.repaired, report.undos) == (spoiled, {"charge": 2})
    assert [call for call, n in shop.calls if n == 1] == ["refund", "charge"]
    assert [good.result(run)["total"] for run in spoiled] == [10, 10]
    assert good.rewind_workflows("reserve", batch="another", **choice).repaired == []


def test_step_build_and_time_must_all_describe_one_attempt(open_engine, clock, sqlite_url):
    flow = Workflow("w").then(lambda s: None, name="early").delay(seconds=10)
    flow = flow.parallel([Step(lambda s: None, name="branch")], name="group")
    old, new = open_engine(sqlite_url, build="1"), open_engine(sqlite_url, [flow], build="2")
    run = old.dispatch(flow)
    old.run_until_idle()
    clock.advance(seconds=10)
    new.run_until_idle()

    def chooses(**filters):
        return new.rewind_workflows("start", dry_run=True, **filters).repaired == [run]

    assert chooses(ran_step="early", ran_build="1", ran_until=clock.now())
    assert chooses(ran_step="group", ran_build="2", ran_since=clock.now())
    assert chooses(ran_step="branch", ran_build="2")
    assert not chooses(ran_step="early", ran_build="2")
    assert not chooses(ran_step="early", ran_since=clock.now())
    assert not chooses(ran_step="branch", ran_until=clock.now())


def test_a_dry_run_or_a_declined_plan_writes_nothing(engine, shop):
    ids = shop.place(engine, 2, fault="declined")
    log, shown = engine.read_events(), []
    plan = engine.cancel_workflows(name="order", dry_run=True)
    assert engine.cancel_workflows(name="order", confirm=shown.append) == plan == shown[0]
    assert (plan.applied, plan.repaired, plan.undos) == (False, ids, {"reserve": 2})
    assert plan.standpoints == {("order", "failed", "charge"): 2}
    assert engine.read_events() == log


def test_refusals_are_reported_and_the_rest_go_on(engine, shop):
    (done,), (failed,), unknown = shop.place(engine), shop.place(engine, fault="lost"), uuid4()
    report = engine.retry_workflows(ids=[done, unknown, str(failed), failed])
    assert report.repaired == [failed]
    assert "only a failed one" in report.refused[done]
    assert "no such workflow" in report.refused[unknown]


def test_a_damaged_run_is_refused_and_the_rest_go_on(engine, shop):
    damaged, sound = shop.place(engine, 2, fault="declined")
    store = engine.parts.store
    store.execute(
        "UPDATE {events} SET state = ? WHERE originator_id = ? AND originator_version = 2",
        (b"?", store.stream_key(str(damaged))),
    )
    report = engine.retry_workflows(name="order")
    assert report.repaired == [sound]
    assert "cannot be read" in report.refused[damaged]


def test_only_planned_runs_that_still_match_are_repaired(engine, shop):
    mended, left = shop.place(engine, 2, fault="declined")

    def meanwhile(plan):
        shop.place(engine, fault="declined")
        shop.broken = False
        engine.retry_workflow(mended)
        engine.run_until_idle()
        return True

    report = engine.rewind_workflows("start", status="failed", compensate=True, confirm=meanwhile)
    assert report.repaired == [left]
    assert list(report.refused) == [mended]


def test_a_change_just_before_the_lock_is_taken_is_seen(engine, shop, monkeypatch):
    moved, left = shop.place(engine, 2, fault="declined")
    exclusively = engine.parts.runs.exclusively

    def raced(decide):
        monkeypatch.undo()
        engine.cancel_workflow(moved)
        return exclusively(decide)

    monkeypatch.setattr(engine.parts.runs, "exclusively", raced)
    report = engine.retry_workflows(name="order")
    assert (report.repaired, list(report.refused)) == ([left], [moved])


def test_a_repeated_command_resumes_and_skips_runs_that_failed_again(engine, shop, small_commits):
    ids = shop.place(engine, 5, fault="declined")
    with pytest.raises(KeyboardInterrupt):
        engine.retry_workflows(name="order", progress=interrupt)
    engine.run_until_idle()
    told = []
    resumed = engine.retry_workflows(name="order", progress=lambda *at: told.append(at))
    assert (resumed.already, resumed.repaired, told) == (ids[:2], ids[2:], [(2, 3), (3, 3)])
    assert [times(engine, run, "workflow_retried") for run in ids] == [1] * 5
    engine.run_until_idle()
    anew = engine.retry_workflows(name="order")
    assert anew.repaired == ids
    assert anew.batch != resumed.batch


def test_a_batch_that_was_killed_resumes(durable_url, open_engine, shop):
    engine = open_engine(durable_url)
    ids = shop.place(engine, 130)
    script = (
        "import os, signal, sys, sagafold\n"
        "sagafold.Engine(sys.argv[1]).rewind_workflows('reserve', status='completed', "
        "compensate=True, progress=lambda *_: os.kill(os.getpid(), signal.SIGKILL))"
    )
    assert subprocess.run([sys.executable, "-c", script, durable_url]).returncode == -signal.SIGKILL
    engine.run_until_idle()
    resumed = engine.rewind_workflows("reserve", status="completed", compensate=True)
    engine.run_until_idle()
    assert (resumed.already, resumed.repaired) == (ids[:100], ids[100:])
    assert sorted(n for call, n in shop.calls if call == "refund") == list(range(130))


def test_two_operators_with_the_same_command_repair_each_run_once(engine, shop):
    ids = shop.place(engine, 3, fault="declined")

    def the_other_goes_first(plan):
        assert engine.retry_workflows(name="order").repaired == ids
        engine.run_until_idle()
        return True

    late = engine.retry_workflows(name="order", confirm=the_other_goes_first)
    assert (late.repaired, late.already) == ([], ids)


def test_a_trial_on_a_few_belongs_to_the_full_batch(open_engine, shop):
    engine = open_engine()
    ids = shop.place(engine, 3, fault="declined")
    trial = engine.retry_workflows(name="order", limit=1, batch="incident", reason="a trial")
    engine.run_until_idle()
    rest = engine.retry_workflows(name="order", limit=2)
    assert (trial.repaired, trial.limited) == (ids[:1], True)
    assert (rest.batch, rest.repaired, rest.limited) == ("incident", ids[1:], False)


def test_a_named_batch_skips_its_runs_whatever_the_filters(open_engine, shop):
    engine = open_engine()
    ids = shop.place(engine, 2, fault="declined")
    engine.retry_workflows(ids=ids[:1], batch="incident")
    engine.run_until_idle()
    assert engine.retry_workflows(step="charge", batch="incident").repaired == ids[1:]


def test_a_finished_rewind_is_repeated_only_under_a_new_name(open_engine, shop):
    engine = open_engine()
    ids = shop.place(engine, 2)
    assert list(engine.rewind_workflows("reserve", name="order").refused) == ids
    engine.rewind_workflows("reserve", name="order", compensate=False)
    engine.run_until_idle()
    assert engine.rewind_workflows("reserve", name="order", compensate=True).already == ids
    again = engine.rewind_workflows("reserve", name="order", compensate=True, batch="second")
    assert again.repaired == ids


def test_a_rewind_patches_each_run(open_engine, shop):
    engine = open_engine()
    ids = shop.place(engine, 2, fault="declined")
    engine.rewind_workflows("reserve", status="failed", patch={"fault": None})
    engine.run_until_idle()
    assert [engine.result(run)["n"] for run in ids] == [0, 1]


def test_force_alone_does_not_reach_completed_runs(open_engine, shop):
    engine = open_engine()
    done, failed = shop.place(engine), shop.place(engine, fault="declined")
    assert engine.cancel_workflows(name="order", force=True).repaired == failed
    assert list(engine.cancel_workflows(status="completed").refused) == done
    assert engine.cancel_workflows(status="completed", force=True).repaired == done
    assert engine.cancel_workflows(ids=done).already == done


def test_resolve_closes_the_kind_of_effect_that_was_asked_for(engine, shop):
    lost, (kept,) = shop.place(engine, 2, fault="lost"), shop.place(engine)
    (stuck,) = shop.place(engine, fault="declined", stuck=True)
    engine.cancel_workflow(stuck)
    engine.rewind_workflow(kept, "reserve", compensate=False)
    engine.run_until_idle()
    assert engine.resolve_workflows(name="order", effect="reserve").repaired == []
    report = engine.resolve_workflows(name="order")
    assert (report.repaired, report.resolved) == (lost, {"charge": 2})
    assert engine.resolve_workflows(blocked=True, error="offline").repaired == [stuck]
    assert engine.resolve_workflows(left_standing=True).repaired == [kept]
    assert [effect.fate for effect in engine.effects(kept)] == ["standing", "resolved", "standing"]
    assert engine.workflow_status(stuck).compensation == "done"


def test_a_run_is_resolved_whole_or_not_at_all(open_engine, monkeypatch):
    from sagafold import CommandRefused
    from sagafold.domain.decide import resolving

    def lose(state, item):
        raise OSError

    engine, resolve, calls = open_engine(), resolving.resolve, []
    flow = Workflow("w").for_each("items", lose, compensate_item=lambda *_: None, max_attempts=1)
    ids = [engine.dispatch(flow, {"items": [1, 2]}) for _ in range(2)]
    engine.run_until_idle()

    def refuse_the_second(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise CommandRefused("not this one")
        resolve(*arguments)

    def confirm(plan):
        monkeypatch.setattr(resolving, "resolve", refuse_the_second)
        return True

    report = engine.resolve_workflows(name="w", confirm=confirm)
    assert (report.refused, report.repaired) == ({ids[0]: "not this one"}, ids[1:])
    assert [len(engine.workflow_status(run).unresolved) for run in ids] == [2, 0]


def test_a_child_is_left_to_its_parents_repair(engine, shop):
    (parent,) = shop.place(engine, 1, Workflow("outer").run_workflow(shop.order), fault="lost")
    (child,) = ids_of(engine.list_workflows(parent=parent))
    report = engine.retry_workflows(status="failed")
    assert (report.repaired, report.with_parent, report.refused) == ([parent], [child], {})
    assert times(engine, child, "workflow_retried") == 1
    engine.run_until_idle()
    assert engine.resolve_workflows(ids=[parent, child]).repaired == [parent, child]


def test_resolving_a_parent_closes_what_is_open_in_its_child(engine, shop):
    (parent,) = shop.place(engine, 1, Workflow("outer").run_workflow(shop.order), fault="lost")
    report = engine.resolve_workflows(name="outer", outcome="absent", actor="ada")
    assert (report.repaired, report.already, report.resolved) == ([parent], [], {"order": 1})
    assert engine.list_effects() == []
    assert [(each.command, each.actor) for each in engine.audit(parent)] == [("resolve", "ada")]
    assert engine.resolve_workflows(ids=[parent], batch=report.batch).already == [parent]
    assert engine.verify().ok


@pytest.mark.parametrize("listed_for", ["outer", "order"])
def test_a_resolve_that_a_child_records_can_be_planned_and_repeated(engine, shop, listed_for):
    (parent,) = shop.place(engine, 1, Workflow("outer").run_workflow(shop.order), fault="lost")
    (effect,) = engine.list_effects(name=listed_for)
    plan = engine.plan(parent, Resolve(key=effect.key))
    assert plan.resolved == [effect.step]
    command = Resolve(key=effect.key, idempotency_key="once", expected_version=plan.version)
    assert engine.execute(parent, command).version == engine.execute(parent, command).version
    assert engine.list_effects() == []


def test_siblings_that_revive_each_other_are_retried_once(open_engine, small_commits):
    def fail(state):
        raise PermanentError("no")

    engine = open_engine()
    parent = engine.dispatch(
        Workflow("outer").for_each("items", Workflow("inner").then(fail)), {"items": [1, 2, 3]}
    )
    engine.run_until_idle()
    failed = ids_of(engine.list_workflows(name="inner", status="failed"))
    assert len(failed) == 3
    report = engine.retry_workflows(name="inner", progress=lambda *_: engine.run_until_idle())
    assert report.refused == {}
    assert [times(engine, run, "workflow_retried") for run in (parent, *failed)] == [1] * 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "no filter"),
        ({"name": None, "ids": None, "limit": 5, "batch": "b"}, "no filter"),
        ({"error": " "}, "error must be text"),
        ({"ids": str(uuid4())}, "must be a list"),
        ({"ids": ["1234"]}, "not a workflow id"),
        ({"name": "order", "limit": 0}, "limit"),
        ({"name": "order", "batch": ""}, "batch"),
        ({"name": "order", "dry_run": "no"}, "dry_run"),
        ({"name": "order", "progress": True}, "progress must be a function"),
        ({"name": "order", "satus": "failed"}, "unknown argument: satus"),
    ],
)
def test_a_bad_bulk_command_changes_nothing(open_engine, shop, arguments, cause):
    engine = open_engine()
    shop.place(engine, fault="lost")
    log = engine.read_events()
    for call in (engine.retry_workflows, engine.cancel_workflows, engine.resolve_workflows):
        with pytest.raises(InvalidArgument, match=cause):
            call(**arguments)
    with pytest.raises(InvalidArgument, match=cause):
        engine.rewind_workflows("start", **arguments)
    assert engine.cancel_workflows(ids=[]).repaired == []
    assert engine.read_events() == log


@pytest.mark.parametrize(("error", "chosen"), [(PermanentError, 0), (TimeoutError, 1)])
def test_a_retried_attempt_selects_its_run_only_if_it_may_have_had_an_effect(
    open_engine, sqlite_url, error, chosen
):
    def fail(state):
        raise error("the gateway")

    def deploy(build, handler):
        workflow = Workflow("order").then(handler, name="charge", max_attempts=1)
        return open_engine(sqlite_url, [workflow], build=build)

    bad, good = deploy("v42", fail), deploy("v43", lambda state: None)
    bad.dispatch("order")
    bad.run_until_idle()
    assert len(good.retry_workflows(ran_build="v42").repaired) == 1
    good.run_until_idle()
    assert len(good.rewind_workflows("start", ran_build="v42").repaired) == chosen


def test_an_applied_batch_reports_the_steps_that_its_plan_did(engine):
    def count(state):
        return {"n": 1}

    flow = Workflow("counting").then(count)
    for _ in range(2):
        engine.run(flow)
    plan = engine.rewind_workflows("start", name="counting", dry_run=True)
    report = engine.rewind_workflows("start", name="counting")
    assert report.steps_to_rerun == plan.steps_to_rerun == {"count": 2}


def test_a_repeated_rewind_finds_its_batch_although_its_patch_prints_otherwise(engine):
    def note(state):
        ran.append(state["seen"])

    ran, one, other = [], {0, 8}, {8, 0}
    assert repr(one) != repr(other)  # As with any set of text, from one process to the next.
    run = engine.dispatch(Workflow("w").then(note), {"seen": None})
    engine.run_until_idle()
    for seen in (one, other):
        report = engine.rewind_workflows("start", name="w", patch={"seen": seen})
        engine.run_until_idle()
    assert (report.already, ran) == ([run], [None, {0, 8}])


def test_a_resumed_batch_sends_no_second_signal_for_a_default_drawn_afresh(engine, small_commits):
    class Notice(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    flow = Workflow("w").delay(hours=1).wait_for_signal("go", result_key="notice")
    ids = [engine.dispatch(flow) for _ in range(5)]
    with pytest.raises(KeyboardInterrupt):
        engine.execute_many(Signal(name="go", payload=Notice()), name="w", progress=interrupt)
    engine.execute_many(Signal(name="go", payload=Notice()), name="w")
    assert [times(engine, run, "signal_received") for run in ids] == [1] * 5


def test_a_repeated_rewind_finds_its_batch_whatever_the_order_of_its_keys(engine):
    ran = []
    run = engine.dispatch(Workflow("w").then(ran.append, name="note"))
    engine.run_until_idle()
    for patch in ({"b": [{"y": 1, "x": 2}], "a": 3}, {"a": 3, "b": [{"x": 2, "y": 1}]}):
        report = engine.rewind_workflows("start", name="w", patch=patch)
        engine.run_until_idle()
    assert (report.already, len(ran)) == ([run], 2)
    other = {"a": 3, "b": [{"x": 1, "y": 2}]}
    assert engine.rewind_workflows("start", name="w", patch=other).repaired == [run]


def test_a_resumed_batch_sends_no_second_signal_for_another_order_of_keys(engine, small_commits):
    flow = Workflow("w").delay(hours=1).wait_for_signal("go", result_key="notice")
    ids = [engine.dispatch(flow) for _ in range(5)]
    with pytest.raises(KeyboardInterrupt):
        first = Signal(name="go", payload={"b": 1, "a": 2})
        engine.execute_many(first, name="w", progress=interrupt)
    engine.execute_many(Signal(name="go", payload={"a": 2, "b": 1}), name="w")
    assert [times(engine, run, "signal_received") for run in ids] == [1] * 5


def test_a_rewind_goes_on_with_the_batch_that_format_1_stored_for_it(engine):
    # Release 0.1.0 gave this very command this stream and this name.
    stream, name = "67fad3eb-bb43-5a5d-af4c-0366ca1daa9f", "rewind-12013bcca83b"
    runs, started = engine.parts.runs, BatchStarted(command="rewind", selection="{}", batch=name)
    runs.exclusively(lambda transaction: record(runs, transaction, stream, started))
    assert engine.rewind_workflows("start", name="w", patch={"b": 1, "a": 2}).batch == name
    last = engine.read_events()[-1].event
    assert (last.NAME, str(last.originator_id)) == ("batch_finished", stream)
