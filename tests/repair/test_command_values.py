"""Commands as values: executed, planned, and given in bulk."""

import subprocess
import sys

import pytest

from sagafold import CommandRefused, DecisionRequired, InvalidArgument, VersionConflict, Workflow
from sagafold.commands import Approve, Cancel, Fork, Pause, Resolve, Resume, Retry, Rewind, Signal
from tests.support.cli import sagafold
from tests.support.mendable import times


@pytest.mark.parametrize(
    ("command", "status", "undos"),
    [
        (Retry(), "running", []),
        (Cancel(), "cancelled", ["reserve"]),
        (Pause(), "failed", []),
        (Rewind(to_step="start", compensate=True), "running", ["reserve"]),
        (Fork(to_step="reserve"), "running", []),
    ],
    ids=lambda value: getattr(value, "verb", ""),
)
def test_a_plan_changes_nothing_and_says_what_executing_does(engine, shop, command, status, undos):
    (run,) = shop.place(engine, fault="declined")
    log = engine.read_events()
    plan = engine.plan(run, command)
    assert engine.read_events() == log
    assert (plan.workflow_id, plan.version, plan.changes) == (run, len(log), True)
    assert (plan.before.status, plan.status, plan.undos) == ("failed", status, undos)
    left = engine.execute(run, command)
    assert left.status == status
    assert (left.workflow_id == run) != isinstance(command, Fork)


def test_a_plan_is_refused_as_the_command_is_but_shows_a_missing_decision(open_engine, shop):
    engine = open_engine()
    (run,) = shop.place(engine)
    with pytest.raises(CommandRefused, match="only a failed one"):
        engine.plan(run, Retry())
    with pytest.raises(VersionConflict):
        engine.plan(run, Rewind(to_step="start", expected_version=1))
    assert not engine.plan(run, Resume()).changes
    plan = engine.plan(run, Rewind(to_step="start"))
    assert plan.rewind.needs_decision and not plan.changes
    assert plan.rewind == engine.plan_rewind(run, "start")
    with pytest.raises(DecisionRequired):
        engine.execute(run, Rewind(to_step="start"))


def test_a_bulk_plan_is_the_sum_of_the_single_ones(open_engine, shop):
    engine, rewind = open_engine(), Rewind(to_step="start", compensate=True)
    runs = shop.place(engine, 2) + shop.place(engine, fault="declined")
    single = [step for run in runs for step in engine.plan(run, rewind).undos]
    bulk = engine.execute_many(rewind, name="order", dry_run=True)
    assert sorted(bulk.undos.elements()) == sorted(single) == ["charge"] * 2 + ["reserve"] * 3


def test_any_command_but_a_fork_can_be_given_in_bulk(engine):
    flow = Workflow("w").wait_for_signal("go").wait_for_approval()
    runs = [engine.dispatch(flow) for _ in range(3)]
    assert engine.execute_many(Pause(), name="w").repaired == runs
    assert engine.execute_many(Resume(), status="paused").repaired == runs
    signal = Signal(name="go", payload={"n": 1})
    assert engine.execute_many(signal, name="w", limit=2).repaired == runs[:2]
    assert engine.execute_many(signal, name="w").repaired == runs[2:]
    engine.run_until_idle()
    assert [times(engine, run, "signal_received") for run in runs] == [1, 1, 1]
    engine.execute_many(Approve(actor="on-call"), name="w")
    engine.run_until_idle()
    assert [engine.result(run, 0)["n"] for run in runs] == [1, 1, 1]
    for refused in (Fork(to_step="start"), Retry(expected_version=1), Resolve(key="k")):
        with pytest.raises(InvalidArgument, match="one workflow"):
            engine.execute_many(refused, name="w")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Cancel(force="false"), "force must be True or False"),
        (lambda: Retry(force=True), "unknown argument: force"),
        (lambda: Retry(expected_version="3"), "expected_version must be a whole number"),
        (lambda: Retry(idempotency_key=""), "must not be empty"),
        (lambda: Rewind(compensate="no"), "must be True or False"),
        (lambda: Signal(), "Signal needs name="),
        (lambda: Resolve(key=7), "key: Input should be a valid string, not 7"),
    ],
)
def test_a_bad_option_is_refused_when_the_command_is_made(make, cause):
    with pytest.raises(InvalidArgument, match=cause):
        make()


def test_only_a_whole_command_is_executed(open_engine, shop):
    engine = open_engine()
    (run,) = shop.place(engine, fault="lost")
    for wrong in (Retry, "retry"):
        with pytest.raises(InvalidArgument, match="expected a command"):
            engine.execute(run, wrong)
    with pytest.raises(InvalidArgument, match="key"):
        engine.execute(run, Resolve())
    assert engine.workflow_status(run).unresolved


def test_every_command_on_the_command_line_has_a_dry_run(open_engine, sqlite_url, shop):
    engine = open_engine(sqlite_url)
    (run,) = shop.place(engine, fault="lost")
    log, key = engine.read_events(), engine.workflow_status(run).unresolved[0].key
    assert "charge" in sagafold("--db", sqlite_url, "resolve", run, key, "--dry-run").out
    assert "nothing to do" in sagafold("--db", sqlite_url, "resume", run, "--dry-run").out
    plan = sagafold("--db", sqlite_url, "fork", run, "start", "--dry-run", "--json").json
    assert plan["needs_decision"]
    assert [effect["step"] for effect in plan["decisions"]] == ["charge", "reserve"]
    assert engine.read_events() == log


def test_starting_up_builds_no_command_and_imports_no_asyncio():
    code = (
        "import sys, sagafold.cli; from sagafold import commands; "
        "assert not any(getattr(commands, n).__pydantic_complete__ for n in dir(commands) "
        "if n.istitle()); assert 'asyncio' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
