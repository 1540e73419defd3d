"""One saga, built and written as a function, under the same faults and commands."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from random import Random

import pytest

from sagafold import (
    CommandRefused,
    PermanentError,
    SnapshotNotFound,
    Workflow,
    context,
    sleep,
    step,
    wait_for_signal,
    workflow,
)
from sagafold.testing import Simulation
from tests.support.sizes import sized

SEEDS = sized(25, 100, 3000)
MOVES = 40
FATES = {
    "works": {},
    "refuses": {"error": PermanentError("no")},
    "errs": {"error": ConnectionError("down")},
    "loses its reply": {"error": ConnectionError("no reply"), "after_effect": True},
    "crashes before": {"crash": "before_effect"},
    "crashes after": {"crash": "after_effect"},
    "crashes in its commit": {"crash": "after_commit"},
}


@dataclass
class Part:
    kind: str
    name: str
    options: dict = field(default_factory=dict)
    undo: dict | None = None
    parts: list = field(default_factory=list)


def draw_saga(random, numbers, depth=0):
    parts = []
    for _ in range(random.randint(1, 5 - 2 * depth)):
        kind = random.choice(["step"] * 6 + ["signal", "sleep"] + ["child"] * (depth < 2))
        part = draw_saga(random, numbers, depth + 1) if kind == "child" else None
        parts.append(part or Part(kind, f"{kind}{next(numbers)}"))
        if kind == "step":
            parts[-1].options = {"max_attempts": random.randint(1, 2)}
            if random.random() < 0.75:
                parts[-1].undo = {"if_uncertain": random.random() < 0.5, "max_attempts": 2}
            else:
                parts[-1].options |= random.choice([{}, {"pivot": True}, {"pure": True}])
    options = {"compensate_on_failure": random.random() < 0.6}
    return Part("child", f"saga{next(numbers)}", options, parts=parts)


class World:
    """Keys are noted by their order of appearance, so that a repeat under one key shows."""

    def __init__(self):
        self.log, self._keys = [], {}

    def handler(self, what):
        def handle(given=None):
            keys = context().idempotency_key, context().step_idempotency_key
            numbers = [key and self._keys.setdefault(key, len(self._keys)) for key in keys]
            self.log.append((what, context().attempt, *numbers))

        return handle


def built(saga, world):
    made = Workflow(saga.name).compensate_on_failure(saga.options["compensate_on_failure"])
    for part in saga.parts:
        if part.kind == "step":
            made = made.then(world.handler(part.name), name=part.name, **part.options)
            if part.undo:
                made = made.compensate_with(world.handler(f"undo {part.name}"), **part.undo)
        elif part.kind == "signal":
            made = made.wait_for_signal(part.name, name=part.name, timeout=3600)
        elif part.kind == "sleep":
            made = made.delay(60, name=part.name)
        else:
            made = made.run_workflow(built(part, world), name=part.name)
    return made


def written(saga, world):
    def call_for(part):
        if part.kind == "step":
            made = step(name=part.name, **part.options)(world.handler(part.name))
            if part.undo:
                undo = world.handler(f"undo {part.name}")
                made.undo(**part.undo)(lambda result, given: undo())
            return made
        if part.kind == "signal":
            return lambda: wait_for_signal(part.name, timeout=3600)
        return (lambda: sleep(60)) if part.kind == "sleep" else written(part, world)

    calls = list(map(call_for, saga.parts))

    @workflow(name=saga.name, **saga.options)
    async def body():
        for call in calls:
            await call()

    return body


def draw_command(random, saga):
    steps = [part.name for part in saga.parts if part.kind in ("step", "child")]
    back = {"to_step": random.choice(["start", *steps])}
    choice = {"compensate": random.choice([True, True, False, None])}
    force = {"force": random.random() < 0.5}
    return random.choice(
        [
            ("cancel_workflow", force),
            ("rewind_workflow", back | choice | force),
            ("rewind_workflow", back | choice | force | {"replay_signals": True}),
            ("retry_workflow", {}),
            ("retry_workflow", {"compensate": False}),
            ("retry_compensation", {}),
            ("skip_compensation", {"reason": "given up"}),
            ("pause_workflow", {}),
        ]
    )


def make_move(sim, run, saga, random):
    """It draws the same from `random` whatever the run has done."""
    command, options = draw_command(random, saga)
    fate = random.choice(["works"] * 12 + list(FATES))
    is_command, is_silent = random.random() < 0.25, random.random() < 0.2
    ready = sim.poll()
    waits = [(v.id, name) for v in sim.views() for w in v.waits() for name in w.step.signals]
    if is_command:
        try:
            getattr(sim.engine, command)(run, **options)
        except (CommandRefused, SnapshotNotFound) as refusal:
            return command, options, type(refusal).__name__
        if command == "pause_workflow":
            # A paused body does not run, so a function ends only once it has been resumed.
            for attempt in sim.poll():
                sim.play(attempt, **FATES[fate])
            with suppress(CommandRefused):
                sim.engine.resume_workflow(run)
        return command, options, "obeyed"
    if ready:
        sim.play(ready[0], **FATES[fate])
        return ready[0].label, fate, "played"
    if waits and not is_silent:
        sim.engine.signal(*waits[0])
        return "signal", waits[0][1], "sent"
    return "time", sim.skip_time(), "passed"


def story_of(make, seed):
    random, world = Random(seed), World()
    saga = draw_saga(random, count())
    with Simulation() as sim:
        run = sim.dispatch(make(saga, world))
        for _ in range(MOVES):
            move = make_move(sim, run, saga, random)
            sim.poll()
            status = sim.engine.workflow_status(run)
            ledger = [(e.step, e.outcome, e.fate, e.open) for e in sim.engine.effects(run)]
            world.log.append((move, status.status, status.compensation, ledger))
    return world.log


@pytest.mark.parametrize("first_seed", range(0, SEEDS, 50))
def test_a_saga_written_both_ways_has_the_same_effects_in_the_same_order(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 50):
        story = story_of(built, seed)
        assert story_of(written, seed) == story, f"seed {seed}"
        seen.update(line[0][0] for line in story if line[0][2] == "obeyed")
        seen["undos"] += sum(str(line[0]).startswith("undo") for line in story)
    assert min(seen[each] for each in ("rewind_workflow", "cancel_workflow", "undos")) > 10
