"""The simulation again, with limits on the handlers, runs on few exclusive keys, and a schedule.

The judge reports a deadlock as a stuck run.
"""

from collections import Counter
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from random import Random
from uuid import UUID

from sagafold import Limit, Schedule
from sagafold import events as ev
from sagafold.domain.definition.limit import KeyArguments
from sagafold.testing import Simulation
from sagafold.testing.simulation import START
from tests.simulation.judge import Violation
from tests.simulation.schedule import Stage
from tests.simulation.trial import Trial
from tests.simulation.troubles import Troubles

_RUNS = [UUID(int=digit << 124, version=4) for digit in (0xA, 0xB, 0xC)]
_LOSE_LEASES = {"zombie", "expire_lease", "lose_lease_before_commit", "outage", "restore"}
SCHEDULE = "often"
LIMITS = (
    Limit("one", concurrent=1),
    Limit("two", concurrent=2, per_second=3),
    Limit("slow", per_second=0.5),
    Limit("keyed", concurrent=1, key=lambda state: len(dict(state)) % 2),
    None,
)


class Limited:
    """A generator's workflows, with a limit drawn for each handler."""

    def __init__(self, program, number):
        self.DEPLOYS, self.input, self._number = program.DEPLOYS, program.input, number
        self.workflow = cache(lambda deploy: program.workflow(deploy).with_bindings(self._limit))

    def _limit(self, workflow, name, binding):
        limit = Random(f"{self._number} {workflow} {name}").choice(LIMITS)
        given = KeyArguments(("state",)) if limit and limit.key else KeyArguments()
        return replace(binding, limit=limit, key_arguments=given)


class ContendedTrial(Trial):
    MOST_WAITS = 1000
    """Under the slow rate, each attempt takes a wait of its own."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.most_at_once, self.waits = Counter(), set()

    def notice_calls(self):
        super().notice_calls()
        limits = [each.job.binding.limit for each in self.sim.pending if each.worker.alive]
        self.most_at_once |= Counter(limit for limit in limits if limit and not limit.key)
        self.waits.update(use.name for use in self.sim.engine.limit_usage() if use.waiting)

    def _attend_to(self, run):
        """A failure that can be retried keeps its key, until a person gives up on it."""
        is_failed = run.status == "failed" and not run.parent and run.compensation != "blocked"
        if is_failed and self.sim.engine.workflow_status(run.workflow_id).exclusive:
            statuses = (self.sim.engine.workflow_status(each.workflow_id) for each in self.runs())
            if any(status.queued_behind == run.workflow_id for status in statuses):
                return not self.operator.give("cancel", run, force=True).refusal
        return super()._attend_to(run)


class TimedTroubles(Troubles):
    def _deploy(self):
        """The judge knows only runs that began before a deploy, so none may begin in one."""
        engine, store = self._sim.engine, self._sim.store
        fault, store.fault = store.fault, None
        engine.pause_schedule(SCHEDULE)
        store.fault = fault
        return super()._deploy()

    def _pass_a_second(self):
        self._land_effects()
        self._sim.advance(1)
        return self._tell("let a second pass")


class ContendedStage(Stage):
    def __init__(self, number):
        super().__init__(number)
        self.program, options = Limited(self.program, number), self._open.keywords
        deploys = ["next version", None] if self._upgradable else [None]
        self._open = partial(Simulation, [*map(self.program.workflow, deploys)], **options)

    def play(self, seed):
        self.sim.close()
        schedule = self._schedule(Random(f"schedule {seed}"))
        self.sim = sim = self._open(seed=seed, schedules=[schedule])
        self.world.reset()
        self.trial = trial = ContendedTrial(sim, self.root, self.world)
        self.troubles = troubles = TimedTroubles(trial, self.program, upgradable=self._upgradable)
        for own, peer in zip(_RUNS, [*_RUNS[1:], _RUNS[0]], strict=True):
            state, key = self.program.input(peer=peer), sim.random.choice(["a", "a", "b", None])
            sim.dispatch(self.program.workflow(None), state, workflow_id=own, exclusive=key)
        troubles.work(sim.random.choice([0, 2, 5, 10]))
        for _ in range(sim.random.randint(1, 3)):
            troubles.stir(sim.random.randint(3, 8))
            troubles.make("pass_a_second")
        troubles.calm()
        sim.engine.pause_schedule(schedule.name)
        self._check_held_runs()
        trial.judge(trial.come_to_rest(troubles.bad_luck()))
        trial.judge(trial.cancel_all())
        self._check_all_is_put_away()
        if findings := [*_overlaps(sim.log()), *self._excesses(), *_wrong_ticks(sim, schedule)]:
            raise Violation(findings)

    def _schedule(self, random):
        for_any_model = {} if self.root.is_function else {"required_by_a_deploy": 1}
        return Schedule(
            SCHEDULE,
            self.root.name,
            every=random.choice([1, 2]),
            state=self.program.input(peer=_RUNS[0]) | for_any_model,
            overlap=random.choice(["skip", "allow"]),
        )

    def _excesses(self):
        if self.troubles.made.isdisjoint(_LOSE_LEASES):
            for limit, most in self.trial.most_at_once.items():
                if most > (limit.concurrent or most):
                    yield "limit", f"{most} attempts ran at once under {limit.name}"
        for use in self.sim.engine.limit_usage():
            if use.running or use.waiting:
                yield "limit", f"every run has ended, but {use}"


def _overlaps(log):
    """A run starts attempts only while it, or an ancestor, was the last to take their key."""
    line_of, key_of, holder = {}, {}, {}
    for event in log:
        run = str(event.originator_id)
        if isinstance(event, ev.WorkflowStarted):
            line_of[run] = [*line_of.get(event.parent, ()), run]
            key_of[run] = key_of.get(event.parent, event.exclusive)
        elif isinstance(event, ev.ExclusiveKeyTaken):
            holder[key_of[run]] = run
        elif isinstance(event, ev.AttemptStarted):
            key = key_of[run]
            if key and holder.get(key) not in line_of[run]:
                yield "exclusive", f"{event.NAME} in {run}, while {holder.get(key)} had its key"


def _wrong_ticks(sim, schedule):
    """Each tick so far is on record once, and has a run if and only if it was started."""
    ticks = sim.engine.schedule_ticks(schedule.name, limit=10_000)[::-1]
    ends = pairwise([(None, START), *((tick.at, tick.until) for tick in ticks)])
    for (_, before), (after, _) in ends:
        if (after - before).total_seconds() != schedule.every:
            yield "schedule", f"the tick at {after} follows that at {before}"
    key = f"schedule/{schedule.name}/"
    starts = (event for event in sim.log() if isinstance(event, ev.WorkflowStarted))
    runs = [event.originator_id for event in starts if (event.key or "").startswith(key)]
    if runs != [tick.workflow_id for tick in ticks if tick.outcome == "started"]:
        yield "schedule", f"the runs {runs} are not those of the ticks {ticks}"
