import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from sagafold import (
    InvalidArgument,
    Limit,
    NewRun,
    PermanentError,
    Schedule,
    Workflow,
    context,
    workflow_id_for,
)
from sagafold.infrastructure.queue import Queue
from sagafold.testing import ManualClock, Simulation
from tests.support.cli import sagafold


def work(state):
    if state.get("fault") == "declined":
        raise PermanentError("declined")
    if state.get("fault") == "lost":
        raise ConnectionError(context().idempotency_key)


job = Workflow("job").then(work, max_attempts=1)
MINUTE = timedelta(minutes=1)


def test_counts_has_runs_by_name_and_status_and_what_needs_attention(engine, clock):
    assert engine.counts().runs == {} and engine.counts().oldest_due_age is None
    runs = [engine.dispatch(job, {"fault": f}) for f in (None, None, "declined", "lost")]
    engine.dispatch(Workflow("review").wait_for_signal("done"))
    engine.signal(workflow_id_for("later"), "paid", early=True)
    engine.run_until_idle()
    engine.dispatch(job)
    clock.advance(MINUTE)
    found = engine.counts()
    assert found.runs == {
        "job": {"completed": 2, "failed": 2, "running": 1},
        "review": {"waiting_for_signal": 1},
    }
    assert found.attention == engine.attention_counts() == {"failed": 1, "unresolved": 1}
    assert (found.needs_attention, found.open_effects, found.unclaimed_signals) == (2, 1, 1)
    assert found.oldest_due_age == MINUTE
    assert [r.workflow_id for r in engine.list_workflows(attention_reason="failed")] == [runs[2]]
    with pytest.raises(InvalidArgument, match="must be among"):
        engine.list_workflows(attention_reason="sad")


def test_work_is_due_from_the_end_of_its_sleep_and_not_while_it_is_held(engine, clock):
    engine.dispatch(job, delay=timedelta(days=30))
    clock.advance(days=29)
    assert engine.counts().oldest_due_age is None
    clock.advance(days=1, minutes=1)
    assert engine.counts().oldest_due_age == MINUTE
    Queue(engine.parts.store).fire_timers(clock.micros())
    assert engine.counts().oldest_due_age == MINUTE
    engine.hold(job)
    engine.dispatch(job)
    assert engine.counts().oldest_due_age is None


def test_work_that_was_held_is_due_from_its_release(engine, clock):
    parent = Workflow("parent").run_workflow(Workflow("child").delay(1).then(work))
    engine.dispatch(parent)
    engine.run_until_idle()
    for held in (job, parent):
        engine.hold(held)
    engine.dispatch(job)
    clock.advance(MINUTE)
    engine.run_until_idle()
    clock.advance(days=30)
    for held in (job, parent):
        engine.release(held)
    clock.advance(MINUTE)
    assert engine.counts().oldest_due_age == MINUTE


def test_many_released_runs_do_not_hide_one_that_is_overdue(open_engine, clock):
    engine = open_engine("memory://")
    engine.hold(job)
    engine.dispatch_many([NewRun(job)] * 501)
    clock.advance(MINUTE)
    engine.dispatch(Workflow("other").then(work))
    clock.advance(9 * MINUTE)
    engine.release(job)
    assert engine.counts().oldest_due_age == 9 * MINUTE


def test_a_parent_is_due_from_when_its_child_ended(durable_url, open_engine, clock):
    child = Workflow("child").wait_for_signal("go")
    engine = open_engine(durable_url)
    engine.dispatch(Workflow("parent").run_workflow(child).then(work))
    engine.run_until_idle()
    clock.advance(days=30)
    engine.cancel_workflow(engine.list_workflows(name="child")[0].workflow_id)
    clock.advance(MINUTE)
    assert engine.counts().oldest_due_age == MINUTE


def test_a_run_with_an_exclusive_key_is_due_from_when_it_came_first(engine, clock):
    first = engine.dispatch(Workflow("review").wait_for_signal("done"), exclusive="a")
    _, _, last = (engine.dispatch(job, exclusive="a") for _ in range(3))
    clock.advance(MINUTE)
    assert engine.counts().oldest_due_age == MINUTE
    engine.run_until_idle()
    clock.advance(days=30)
    assert engine.counts().oldest_due_age is None
    for cancelled, minutes in ((first, 1), (last, 2)):
        engine.cancel_workflow(cancelled)
        clock.advance(MINUTE)
        assert engine.counts().oldest_due_age == minutes * MINUTE


def test_a_run_that_waits_for_a_limit_is_due_from_when_that_had_room(
    durable_url, open_engine, clock
):
    hourly = Workflow("hourly").then(work, limit=Limit("hourly", per_second=1 / 3600))
    engine = open_engine(durable_url)
    _, second = (engine.dispatch(hourly) for _ in range(2))
    engine.run_until_idle()
    clock.advance(59 * MINUTE)
    assert engine.counts().oldest_due_age is None
    clock.advance(2 * MINUTE)
    assert engine.counts().oldest_due_age == MINUTE
    open_engine(durable_url, queues=["other"]).run_until_idle()  # It only wakes the run.
    clock.advance(2 * MINUTE)
    assert engine.counts().oldest_due_age == 2 * MINUTE
    engine.cancel_workflow(second)
    assert engine.counts().oldest_due_age is None


def test_a_dead_workers_runs_are_due_from_the_end_of_its_lease():
    with Simulation(lease_seconds=10) as sim:
        sim.dispatch(job)
        assert sim.poll() and sim.engine.counts().oldest_due_age is None
        sim.workers[0].stalled = True
        sim.clock.advance(70)
        assert sim.engine.counts().oldest_due_age == MINUTE


def test_check_fails_while_something_needs_attention(durable_url, open_engine):
    engine = open_engine(durable_url)
    engine.run(job)
    well = sagafold("--db", durable_url, "check")
    assert well.code == 0 and "nothing needs attention" in well.out
    run = engine.dispatch(job, {"fault": "declined"})
    engine.run_until_idle()
    ill = sagafold("--db", durable_url, "check", "--json")
    assert ill.code == 1 and json.loads(ill.out)["attention"] == {"failed": 1}
    assert str(run)[:8] in sagafold("--db", durable_url, "list", "--attention-reason", "failed").out
    engine.cancel_workflow(run)
    engine.run_until_idle()
    assert sagafold("--db", durable_url, "check", "--json").json["ok"]


def test_check_fails_for_work_and_ticks_that_no_worker_takes(sqlite_url, open_engine):
    earlier = ManualClock(datetime.now(UTC) - 10 * MINUTE)
    open_engine(sqlite_url, schedules=[Schedule("often", job, every=1)], clock=earlier).dispatch(
        job
    )
    ill = sagafold("--db", sqlite_url, "check")
    assert ill.code == 1 and "due work has waited 60" in ill.out and "tick of 'often'" in ill.out
    assert sagafold("--db", sqlite_url, "check", "--overdue", "1h").code == 0


MEASURED = """
import json, sys, time
from sagafold import Engine, PermanentError, Workflow

def decline(state):
    raise PermanentError("declined")

Engine("memory://").close()
engine = Engine("sqlite:///store.db")
flow = Workflow("order").then(lambda state: time.sleep(0.02), name="pack").then(decline)
engine.dispatch(flow)
engine.run_until_idle()
assert not [name for name in sys.modules if name.startswith("opentelemetry")]

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

reader = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))
engine.dispatch(flow)
engine.run_until_idle()

from sagafold import step, workflow

ping = step(name="ping")(lambda: None)

@workflow
async def pings():
    await ping()
    await ping()

engine.run(pings())
print(reader.get_metrics_data().to_json(indent=None))
"""


def test_counts_and_durations_are_metrics_once_the_host_uses_opentelemetry(tmp_path):
    done = subprocess.run([sys.executable, "-c", MEASURED], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    [scope] = json.loads(done.stdout)["resource_metrics"][0]["scope_metrics"]
    points = {metric["name"]: metric["data"]["data_points"] for metric in scope["metrics"]}

    def by(name, attribute, of_function=False):
        return {
            point["attributes"][f"sagafold.{attribute}"]: point
            for point in points[name]
            if (point["attributes"].get("sagafold.workflow") == "pings") == of_function
        }

    runs, steps = by("sagafold.runs", "status"), by("sagafold.step.duration", "step")
    assert (runs["failed"]["value"], runs["running"]["value"]) == (2, 0)
    assert by("sagafold.runs.attention", "reason")["failed"]["value"] == 2
    for name in ("effects.open", "due.oldest_age", "signals.unclaimed"):
        assert [point["value"] for point in points[f"sagafold.{name}"]] == [0]
    assert steps["pack"]["count"] == 1 and 0.02 <= steps["pack"]["sum"] < 20
    assert by("sagafold.step.duration", "step", of_function=True)["ping"]["count"] == 2
    assert steps["decline"]["attributes"]["sagafold.outcome"] == "raised"
