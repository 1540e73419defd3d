"""A brief run of the seeded simulation. For any range: `python -m tests.simulation 0 100000`."""

import os
import subprocess
import sys

import pytest

from sagafold import events as ev
from sagafold.domain.definition.plan import StepPlan
from sagafold.domain.events import TOPICS
from sagafold.domain.fold.evolve import RUN_EVENTS
from tests.simulation.schedule import stages

SEEDS = range(0, 5000, 5)
FAILURES = ("deadline", "max_cost", "max_items", "max_transitions", "max_state_bytes")
FAILURES += ("max_passes", "timed out", "rejected", "cannot win", "in a cycle")


def features_of(reader):
    """What really happened in a run, not only what its definition allows."""
    steps = reader.run.plan.steps
    for event in reader.events:
        yield from (event.NAME, *(f"{event.NAME} {field}" for field in event.fields()))
        if type(event) is ev.StepCompleted and event.step < len(steps):
            step = steps[event.step]
            for field in StepPlan.__struct_fields__:
                yield from (field, f"{step.kind} {field}") if getattr(step, field) else ()
            yield from [f"{step.kind} quorum={step.quorum}", step.kind]
            yield from [f"repeats_on={step.loop.repeats_on}"] if step.loop else []
        elif type(event) is ev.WorkflowFailed:
            yield from (words for words in FAILURES if words in event.error)
        elif isinstance(event, ev.AttemptFailed):
            yield event.cause


@pytest.fixture(scope="module")
def played():
    failures, features = {}, set()
    for seed, stage in stages(SEEDS):
        try:
            stage.play(seed)
        except Exception as error:
            failures[seed] = error
        for reader in stage.audit.readers.values():
            features.update(features_of(reader))
    return failures, features


def test_every_invariant_holds(played):
    assert played[0] == {}


def test_every_event_of_a_live_run_occurs(played):
    live = {kind.NAME for kind in TOPICS.values() if kind in RUN_EVENTS}
    assert live - played[1] == {"workflow_imported", "workflow_pruned"}


def test_every_construct_runs(played):
    wanted = {
        *set(StepPlan.__struct_fields__) - {"targets"},  # Ids in a definition; we use the state's.
        *("task", "parallel", "for_each", "child", "detach", "delay", "signal", "workflows"),
        *(f"{kind} quorum={n}" for kind in ("for_each", "signal", "workflows") for n in (1, 2)),
        *("repeats_on=True", "repeats_on=False", "loop_checked again", "step_completed jump"),
        *("for_each child", "delay source_key", "step_skipped timed_out", "step_completed cost"),
        *("workflow_started not_before", "signal_received key"),
        *(f"workflow_rewound {field}" for field in ("compensate", "force", "patch", "definition")),
        *(f"workflow_started {field}" for field in ("forked_from", "patch", "upgraded")),
        *("error", "permanent", "timeout", "crash", "dropped", "hung"),
        *FAILURES,
    }
    assert wanted - played[1] == set()


def hashes(seeds):
    return {seed: [event.hash for event in stage.play(seed)] for seed, stage in stages(seeds)}


def test_a_seed_gives_the_same_log_whatever_was_played_before():
    first = hashes(range(60))
    assert first == hashes(reversed(range(60)))
    assert len({tuple(log) for log in first.values()}) > 55


def test_a_seed_gives_the_same_log_in_another_process():
    code = f"from {__name__} import hashes; print(hashes(range(100, 300, 5)))"
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(hashes(range(100, 300, 5)))
