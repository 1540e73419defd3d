"""A brief run of the seeded simulation. For any range: `python -m tests.simulation 0 100000`."""

import os
import subprocess
import sys
from contextlib import closing
from itertools import islice

import pytest

from sagafold import events as ev
from sagafold.infrastructure import packed, snapshots
from tests.simulation import troubles
from tests.simulation.bodies import Bodies
from tests.simulation.building import Builder
from tests.simulation.schedule import stages
from tests.support.sizes import sized

RARE = [1524, 2800, 3070, 3400, 4040, 7390, 6720, 10050, 12100]
"""Seeds in which something rare happens. Without them a quick run would take longer to find it."""
SEEDS = list(dict.fromkeys([*RARE, *range(0, 15000, 10)]))
"""One for each definition."""
FAILURES = ("deadline", "max_cost", "max_items", "max_transitions", "max_state_bytes")
FAILURES += ("max_passes", "timed out", "rejected", "cannot win", "in a cycle")


def features_of(stage):
    """What really happened in a schedule, not only what its workflow allows."""
    trial, world = stage.trial, stage.world
    yield from stage.troubles.made
    yield from (line for line in trial.story if line.startswith("deploy"))
    for call in world.calls:
        yield from (f"{node.kind} {word}" for node in call.step.lineage for word in node.features())
        yield from (node.kind for node in call.step.lineage)
    yield from (f"ran the {u.step.undo} undo of {u.step.kind}" for u in world.undos.values())
    yield from ("straggler" for effect in world.effects if effect.straggler)
    for command in trial.operator.commands:
        words = (*command.options, command.options.get("outcome"))
        ending = type(command.refusal).__name__ if command.refusal else "accepted"
        yield f"{command.verb} {ending}"
        yield from (f"{command.verb} {word}" for word in words if not command.refusal)
    for event in trial.log:
        yield event.NAME
        if type(event) is ev.WorkflowFailed:
            yield from (words for words in FAILURES if words in event.error)
        elif isinstance(event, ev.AttemptFailed):
            yield event.cause


class Played:
    """A quick run plays the later seeds only while something that a test wants has not happened."""

    def __init__(self, schedules):
        self.failures, self._features, self._schedules = {}, set(), schedules
        for schedule in islice(schedules, sized(60, None)):
            self._play(*schedule)

    def _play(self, seed, stage):
        try:
            stage.play(seed)
        except Exception as error:
            self.failures[seed] = error
        self._features.update(features_of(stage))

    def lacks(self, wanted):
        while wanted - self._features and (schedule := next(self._schedules, None)):
            self._play(*schedule)
            assert schedule[0] not in self.failures
        return wanted - self._features


@pytest.fixture(scope="module")
def played():
    with closing(stages(SEEDS)) as schedules:
        yield Played(schedules)


def test_the_judge_finds_nothing(played):
    assert played.failures == {}


def test_the_judge_finds_nothing_when_runs_come_from_packed_snapshots(monkeypatch):
    monkeypatch.setattr(packed, "LATEST", 1)
    monkeypatch.setattr(
        snapshots, "is_due", lambda saga, _: saga.version > saga.snapshot_version + 2
    )
    with closing(stages([83, 110, 211, *SEEDS[: sized(15, 500)]])) as schedules:
        for seed, stage in schedules:
            stage.play(seed)


def test_every_kind_of_news_about_a_run_occurs(played):
    wanted = {
        *(f"workflow_{what}" for what in ("completed", "failed", "stopped", "stalled", "forked")),
        *(f"signal_{what}" for what in ("consumed", "unfit", "dismissed")),
        *(f"{what}_failed" for what in ("step", "part", "lookup", "compensation", "hook")),
        *("execution_interrupted", "execution_dropped", "late_result_recorded", "effect_not_found"),
        *("child_changed", "undone_by_parent", "timer_moved", "defaults_added", "step_skipped"),
        *("calls_abandoned", "value_drawn", "workflow_checked", "progress_recorded"),
    }
    assert played.lacks(wanted) == set()


def test_every_construct_runs(played):
    wanted = {
        *("task", "branch", "item", "parallel", "items", "child", "children", "loop", "detach"),
        *(f"task {word}" for word in ("keyed", "undeclared", "pure", "bank", "courier")),
        *(f"{kind} lookup" for kind in ("task", "branch", "item")),
        *(f"{kind} pivot" for kind in ("task", "parallel", "items", "child", "children")),
        *("attempt", "block", "helpers", "race"),
        *("items quorum", "children quorum", "straggler"),
        *(
            f"ran the {undo} undo of {kind}"
            for undo in ("plain", "blind")
            for kind in ("task", "branch", "item", "parallel", "items", "child", "children")
        ),
        *(f"ran the plain undo of {kind}" for kind in ("signal", "signals", "approval", "detach")),
        *("error", "permanent", "timeout", "crash", "dropped", "hung"),
        *FAILURES,
    }
    assert played.lacks(wanted) == set()


def test_every_trouble_and_command_occurs(played):
    wanted = {
        *(*troubles.WORK, *troubles.MISHAPS, *troubles.STEERING, *troubles.REPAIRS),
        *(f"deploy {change}" for change in (*Builder.DEPLOYS, *Bodies.DEPLOYS)),
        *(f"resolve {outcome}" for outcome in ("absent", "reversed", "happened")),
        *(f"{verb} DecisionRequired" for verb in ("retry", "rewind", "fork")),
        *(
            f"{verb} {how}"
            for verb in ("retry", "rewind", "fork")
            for how in ("repeat", "compensate")
        ),
        *(
            f"rewind {how}"
            for how in ("force", "patch", "upgrade", "position", "before", "replay_signals")
        ),
        *(f"{verb} accepted" for verb in ("approve", "reject", "skip", "unblock", "dismiss")),
        *("signal idempotency_key", "signal CommandRefused", "approve CommandRefused"),
    }
    assert played.lacks(wanted) == set()


def hashes(seeds):
    return {seed: [event.hash for event in stage.play(seed)] for seed, stage in stages(seeds)}


def test_a_seed_gives_the_same_log_whatever_was_played_before():
    seeds = range(sized(30, 60))
    first = hashes(seeds)
    assert first == hashes(reversed(seeds))
    assert len({tuple(log) for log in first.values()}) > len(seeds) * 11 / 12


def test_a_seed_gives_the_same_log_in_another_process():
    seeds = range(100, 300, sized(20, 5))
    code = f"from {__name__} import hashes; print(hashes({seeds}))"
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(hashes(seeds))
