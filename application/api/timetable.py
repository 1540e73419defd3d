"""The schedules that one engine declares, and firing them."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from sagafold.api.arguments import DispatchOptions
from sagafold.api.new_runs import new_run
from sagafold.api.schedule import Schedule
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import DefinitionError, InvalidArgument, SagafoldError
from sagafold.domain.events import Event
from sagafold.domain.moments import SECOND, to_datetime
from sagafold.domain.schedules import decide
from sagafold.domain.schedules.events import TicksSkipped
from sagafold.domain.schedules.state import SCHEDULE_TAG, TICK_TAG, ScheduleState
from sagafold.domain.state import Limits
from sagafold.domain.tags import OwnTags, check_new_tags
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.infrastructure.transaction import Transaction
from sagafold.worker.registry import Registry

_IN_A_COMMIT = 200
_POLL_SECONDS = 1.0
"""How soon it hears of what other processes have done to a schedule."""


def check_schedules(
    given: Iterable[Schedule], registry: Registry, limits: Limits
) -> list[Schedule]:
    """It also registers their workflows."""
    if not isinstance(given, Iterable):
        raise InvalidArgument("schedules must be a list; write schedules=[...]")
    schedules: dict[str, Schedule] = {}
    for each in given:
        if not isinstance(each, Schedule):
            raise InvalidArgument(f"schedules must each be a Schedule, not {each!r:.80}")
        if schedules.setdefault(each.name, each) is not each:
            raise DefinitionError(f"two schedules are named {each.name!r}")
        if not isinstance(workflow := each.target[0], str):
            registry.register(workflow, replace=False)
    for each in schedules.values():
        try:
            _run_for(each, ScheduleState(each.name), 0, registry, limits, 0)
        except SagafoldError as error:
            error.args = (f"schedule {each.name!r}: {error}",)
            raise
    return list(schedules.values())


def _run_for(
    schedule: Schedule, state: ScheduleState, tick: int, code: Registry, limits: Limits, now: int
) -> WorkflowAggregate:
    if not (definition := code.newest(schedule.workflow_name)):
        raise DefinitionError(f"no workflow is named {schedule.workflow_name!r:.80}")
    own = {SCHEDULE_TAG: schedule.name, TICK_TAG: to_datetime(tick).isoformat()}
    options: DispatchOptions = {
        "queue": schedule.queue,
        "priority": schedule.priority,
        "idempotency_key": state.key(tick),
        "tags": OwnTags(check_new_tags(schedule.tags) | own),
    }
    return new_run(
        definition, schedule.target[1], options, new_id=state.run_id(tick), limits=limits, now=now
    )


class Timetable:
    """Any number of workers may fire one schedule. Each reads it again under the write lock, and
    a tick commits with its run."""

    def __init__(
        self,
        schedules: list[Schedule],
        runs: Runs,
        registry: Registry,
        limits: Limits,
        build: str | None,
    ) -> None:
        self._schedules = {each.name: each for each in schedules}
        self._declarations = {each.name: each.declaration() for each in schedules}
        self._runs, self._stored = runs, ScheduleStore(runs)
        self._registry, self._limits, self._build = registry, limits, build
        self._has_declared = False
        self._look_at, self._looked = 0.0, 0
        self._awaited: Collection[str] = ()
        """The runs behind which requested ticks wait."""
        self.next_timer: int | None = None
        runs.listeners.append(self._on_commit)

    def offers(self) -> dict[str, str]:
        """For the list of workers, which is not encrypted."""
        digest = self._runs.store.journal.digest
        return {name: digest(each.dispatch) for name, each in self._declarations.items()}

    def declare(self) -> None:
        if self._has_declared:
            return
        states = self._stored.load(self._declarations)
        new = [
            name
            for name, each in self._declarations.items()
            if decide.is_new(states[name], each, self._build)
        ]
        for some in chunks(new, _IN_A_COMMIT):
            self._runs.exclusively(partial(self._declare, some))
        for name in states.keys() - new:
            if states[name].declaration != self._declarations[name]:
                log(
                    logging.WARNING,
                    f"schedule {name!r} has a newer declaration than this build's, which stays; "
                    "to go back for good, deploy with a new build=, or remove it and start again",
                )
        self._has_declared = True

    def _declare(self, names: Sequence[str], transaction: Transaction) -> None:
        now, states = transaction.now, self._stored.load(names).values()
        changes = (
            (state, decide.declare(state, self._declarations[state.name], self._build, now))
            for state in states
        )
        self._stored.record(changes, now)

    def look(self) -> None:
        """Have the next `fire_if_due` read the store. Any thread may call it."""
        self._look_at = 0.0

    def fire_if_due(self, now: int) -> bool:
        """In a worker's turn. True if it may have started runs."""
        timer, jumped = self.next_timer, abs(now - self._looked) >= _POLL_SECONDS * SECOND
        if time.monotonic() < self._look_at and not jumped and (timer is None or now < timer):
            return False
        self._look_at, self._looked = time.monotonic() + _POLL_SECONDS, now
        try:
            self.declare()
            names, self.next_timer = self._stored.due(now)
            if fired := self.fire(names):
                self.next_timer = self._stored.due(now)[1]
            return fired
        except BaseException:
            self.look()
            raise

    @property
    def wants_a_turn(self) -> bool:
        return not self._look_at

    def fire(self, names: Iterable[str]) -> bool:
        """Those of these that it declares. True if there was anything to do."""
        if not (ours := [name for name in names if name in self._schedules]):
            return False
        # The lock is taken only where there will be something to record.
        now, states = self._runs.clock.micros(), self._load_startable(ours)
        going = self._going(states)
        ready = [state.name for state in states if decide.is_ready(state, now, going)]
        self._awaited = {str(s.last_run) for s in states if s.requested and s.last_run}
        for some in chunks(ready, _IN_A_COMMIT):
            for skipped in self._runs.exclusively(partial(self._fire, some)):
                _log_skipped(skipped)
        if ready and any(state.requested for state in states):
            self.look()
        return bool(ready)

    def _load_startable(self, names: Sequence[str]) -> list[ScheduleState]:
        """An older build follows a newer timing, but cannot dispatch an input that it lacks."""
        return [
            state
            for name, state in self._stored.load(names).items()
            if state.declaration and state.declaration.dispatch == self._declarations[name].dispatch
        ]

    def _going(self, states: list[ScheduleState]) -> set[str]:
        phases = self._runs.store.phases([str(s.last_run) for s in states if s.last_run])
        return {run_id for run_id, phase in phases.items() if phase != "settled"}

    def _fire(self, names: Sequence[str], transaction: Transaction) -> list[TicksSkipped]:
        now, states = transaction.now, self._load_startable(names)
        going, skipped = self._going(states), []
        made: dict[str, WorkflowAggregate] = {}

        def start(state: ScheduleState, tick: int) -> bool:
            schedule = self._schedules[state.name]
            try:
                saga = _run_for(schedule, state, tick, self._registry, self._limits, now)
            except SagafoldError as error:
                log(logging.ERROR, f"schedule {state.name!r} cannot start its run: {error}")
                return False
            made[saga.run.id] = saga
            going.add(saga.run.id)
            return True

        def events_of(state: ScheduleState) -> Iterator[Event]:
            for event in decide.fire(state, now, partial(start, state), going):
                if isinstance(event, TicksSkipped):
                    skipped.append(event)
                yield event

        self._stored.record(((state, events_of(state)) for state in states), now)
        existing = self._runs.store.phases(made)  # A backfill may have come first.
        for run_id, saga in made.items():
            if run_id not in existing:
                transaction.add(saga)
        return skipped

    def _on_commit(self, transaction: Transaction) -> None:
        sagas = transaction.sagas
        if any(i in sagas and sagas[i].run.phase == "settled" for i in self._awaited):
            self.look()


def _log_skipped(event: TicksSkipped) -> None:
    first, last = (to_datetime(tick).isoformat() for tick in (event.first, event.last))
    ticks = f"its tick at {first}" if first == last else f"its ticks from {first} to {last}"
    log(logging.WARNING, f"schedule {event.schedule!r} skipped {ticks}: {event.cause}")
