"""Reading and steering schedules. None of it needs their code."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import count, islice
from typing import Unpack
from uuid import UUID

from sagafold.api.arguments import Attributed, attribution, check_limit, optional_moment
from sagafold.api.parts import Parts
from sagafold.domain.checks import check_name
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.events import Event, Signature
from sagafold.domain.schedules import decide
from sagafold.domain.schedules import events as ev
from sagafold.domain.schedules.state import ScheduleState
from sagafold.functions.requests import refuse_in_body
from sagafold.infrastructure.clock import aware_micros
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.infrastructure.transaction import Transaction
from sagafold.projections.schedules import ScheduleStatus, Tick, schedule_status_of, tick_of
from sagafold.worker.live_workers import live_workers

_Decision = Callable[[ScheduleState, Signature, int], Iterable[Event]]


def schedules(parts: Parts) -> list[ScheduleStatus]:
    """Every schedule in the store, by name, whoever declared it."""
    states = ScheduleStore(parts.runs).all()
    workers = live_workers(parts.runs) if states else []

    def declaring(state: ScheduleState) -> list[str]:
        assert state.declaration
        wanted = parts.store.journal.digest(state.declaration.dispatch)
        return [worker.id for worker in workers if worker.schedules.get(state.name) == wanted]

    return [schedule_status_of(state, declaring(state)) for state in states]


def schedule_ticks(parts: Parts, name: str, *, limit: int = 100) -> list[Tick]:
    """What became of a schedule's latest ticks, newest first."""
    state = _load(parts, name)
    ticks = (tick_of(state, event) for event in ScheduleStore(parts.runs).newest_first(state))
    return list(islice(filter(None, ticks), check_limit(limit)))


def pause_schedule(parts: Parts, name: str, **options: Unpack[Attributed]) -> bool:
    """Skip its ticks until it is resumed. False if it was paused."""
    return _change(parts, name, options, lambda state, by, now: decide.pause(state, by))


def resume_schedule(parts: Parts, name: str, **options: Unpack[Attributed]) -> bool:
    """Go on from its next tick. False if it was not paused."""
    return _change(parts, name, options, decide.resume)


def remove_schedule(parts: Parts, name: str, **options: Unpack[Attributed]) -> None:
    """Forget it, until an engine that declares it is next opened. Its runs stay."""
    _change(parts, name, options, lambda state, by, now: [ev.ScheduleRemoved(schedule=name, **by)])


def trigger_schedule(parts: Parts, name: str, **options: Unpack[Attributed]) -> UUID:
    """Ask for one more tick, at this moment. Returns the id of its run."""

    def now_or_just_after(state: ScheduleState, now: int) -> list[int]:
        # On a clock that stands still, this very moment may be a tick already.
        return next(filter(None, (_unstarted(parts, state, [tick]) for tick in count(now + 1))))

    return _request(parts, name, options, ev.ScheduleTriggered, now_or_just_after)[0]


def backfill_schedule(
    parts: Parts,
    name: str,
    since: datetime,
    until: datetime | None = None,
    **options: Unpack[Attributed],
) -> list[UUID]:
    """Ask for the past ticks from `since` and before `until` that have no run, oldest first.

    Returns the ids of their runs.
    """
    first, end = aware_micros(since, "since"), optional_moment(until, "until")
    if first < 0 or first > parts.clock.micros() or (end is not None and end <= first):
        raise InvalidArgument("since must be in the past, after 1970, and before until")

    def without_runs(state: ScheduleState, now: int) -> list[int]:
        assert state.declaration
        ticks = state.declaration.timing.between(first - 1, min(now, (end or now + 1) - 1))
        found: list[int] = []
        while len(found) <= decide.MOST_REQUESTED and (some := list(islice(ticks, 500))):
            found += _unstarted(parts, state, some)
        return found

    return _request(parts, name, options, ev.ScheduleBackfilled, without_runs)


def _unstarted(parts: Parts, state: ScheduleState, ticks: list[int]) -> list[int]:
    ids = {str(state.run_id(tick)): tick for tick in ticks if tick not in state.requested}
    existing = parts.store.phases(ids)
    return [tick for run_id, tick in ids.items() if run_id not in existing]


def _request(
    parts: Parts,
    name: str,
    options: Attributed,
    kind: type[ev.ScheduleTriggered | ev.ScheduleBackfilled],
    choose: Callable[[ScheduleState, int], list[int]],
) -> list[UUID]:
    """The ticks are chosen before the lock is taken, since a long period takes a while."""
    earlier = _load(parts, name)
    ticks = choose(earlier, parts.clock.micros())

    def request(state: ScheduleState, by: Signature, now: int) -> Iterator[Event]:
        if wanted := _unstarted(parts, state, ticks):
            decide.require_room(state, len(wanted))
            yield kind(schedule=name, ticks=tuple(wanted), **by)

    _change(parts, name, options, request)
    if parts.timetable:
        parts.timetable.fire([name])
    return [earlier.run_id(tick) for tick in ticks]


def _change(parts: Parts, name: str, options: Attributed, decision: _Decision) -> bool:
    refuse_in_body("change a schedule")
    by = attribution(options, parts.user)

    def record(transaction: Transaction) -> bool:
        state, now = _load(parts, name), transaction.now
        return ScheduleStore(parts.runs).record([(state, decision(state, by, now))], now)

    changed = parts.runs.exclusively(record)
    if parts.timetable:
        parts.timetable.look()
    return changed


def _load(parts: Parts, name: str) -> ScheduleState:
    stored = ScheduleStore(parts.runs)
    state = stored.load([check_name(name, "a schedule's name", InvalidArgument)])[name]
    if state.declaration is None:
        known = ", ".join(each.name for each in stored.all()) or "none"
        raise InvalidArgument(f"no schedule is named {name!r}; there are: {known:.400}")
    return state
