"""The events of a schedule. Each schedule has a stream of its own, beside the runs'."""

from typing import Literal
from uuid import UUID, uuid5

from sagafold.domain.event_base import Commanded, EarlierEvents, EarlierEventsPruned, Event, event

_SCHEDULES = UUID("3f6b8d21-7c4e-8b90-a5d3-91e0c2f47a6b")
Overlap = Literal["skip", "allow"]
SkipCause = Literal["missed", "overlap", "paused", "invalid"]


def stream_of(name: str) -> str:
    return str(uuid5(_SCHEDULES, name))


@event
class ScheduleDeclared(Event):
    """`dispatch` is a digest of all that a tick dispatches, which only the code holds."""

    schedule: str
    workflow: str
    dispatch: str
    cron: str | None = None
    tz: str = "UTC"
    every: int | None = None
    overlap: Overlap = "skip"
    build: str | None = None
    next_tick: int | None = None


@event
class TickStarted(Event):
    """It commits with its run. A `requested` tick comes from a trigger or a backfill."""

    schedule: str
    tick: int
    requested: bool = False
    next_tick: int | None = None


@event
class TicksSkipped(Event):
    """`count` is None where they were too many to count."""

    schedule: str
    first: int
    last: int
    count: int | None
    cause: SkipCause
    requested: bool = False
    next_tick: int | None = None


@event
class SchedulePaused(Commanded):
    schedule: str


@event
class ScheduleResumed(Commanded):
    schedule: str


@event
class ScheduleTriggered(Commanded):
    schedule: str
    ticks: tuple[int, ...] = ()


@event
class ScheduleBackfilled(Commanded):
    schedule: str
    ticks: tuple[int, ...] = ()


@event
class ScheduleRemoved(Commanded):
    schedule: str


@event
class EarlierTicks(EarlierEvents):
    """`state` is the schedule as the pruned events left it."""

    schedule: str
    state: str


@event
class TicksPruned(EarlierEventsPruned):
    """A stretch of skipped ticks counts as one of its `ticks`."""

    schedule: str
    ticks: int


SCHEDULE_EVENTS = (
    ScheduleDeclared,
    TickStarted,
    TicksSkipped,
    SchedulePaused,
    ScheduleResumed,
    ScheduleTriggered,
    ScheduleBackfilled,
    ScheduleRemoved,
    EarlierTicks,
    TicksPruned,
)
