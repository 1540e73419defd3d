"""A schedule as its events leave it."""

from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

import msgspec

from sagafold.domain.events import Event
from sagafold.domain.moments import to_datetime
from sagafold.domain.schedules import events as ev
from sagafold.domain.schedules.timing import Timing
from sagafold.domain.start import id_for_key

SCHEDULE_TAG = "sagafold.schedule"
TICK_TAG = "sagafold.tick"
_DECLARATIONS_REMEMBERED = 500


class Declaration(NamedTuple):
    workflow: str
    dispatch: str
    timing: Timing
    overlap: ev.Overlap

    def fingerprint(self, build: str | None) -> str:
        return sha256(msgspec.json.encode([self, build])).hexdigest()[:16]


class ScheduleState(msgspec.Struct):
    """An `EarlierTicks` event stores it by the names of its fields."""

    name: str
    version: int = 0
    hash: str = ""
    declaration: Declaration | None = None
    """None before the first, and after a removal."""
    known: list[str] = []
    """The fingerprints of the declarations so far, by which an old build is recognised."""
    timed_since: int = 0
    """The timing has no ticks before this. `next_tick` may be left from the one before."""
    next_tick: int | None = None
    """The earliest that has been neither started nor skipped."""
    paused: bool = False
    requested: list[int] = []
    """Triggered or backfilled, and yet to start."""
    last_tick: int | None = None
    """The one whose run was started last."""
    skipped: int = 0

    @property
    def due_at(self) -> int | None:
        return 0 if self.requested else None if self.paused else self.next_tick

    @property
    def last_run(self) -> UUID | None:
        return None if self.last_tick is None else self.run_id(self.last_tick)

    def key(self, tick: int) -> str:
        """The idempotency key of a tick's run. Part of the format."""
        return f"schedule/{self.name}/{to_datetime(tick).isoformat()}"

    def run_id(self, tick: int) -> UUID:
        return id_for_key(self.key(tick))

    def apply(self, event: Event) -> None:
        self.version, self.hash = event.originator_version, event.hash
        match event:
            case ev.EarlierTicks():
                earlier = msgspec.json.decode(event.state, type=ScheduleState)
                for name in self.__struct_fields__:
                    setattr(self, name, getattr(earlier, name))
            case ev.ScheduleDeclared():
                self._declare(event)
            case ev.TickStarted():
                self.last_tick = event.tick
                self._pass(event, event.tick)
            case ev.TicksSkipped():
                self.skipped += event.count or 1
                self._pass(event, event.last)
            case ev.SchedulePaused() | ev.ScheduleResumed():
                self.paused = isinstance(event, ev.SchedulePaused)
            case ev.ScheduleTriggered() | ev.ScheduleBackfilled():
                self.requested += event.ticks
            case ev.ScheduleRemoved():
                self.declaration, self.next_tick, self.paused = None, None, False
                self.known, self.requested = [], []

    def _declare(self, event: ev.ScheduleDeclared) -> None:
        timing = Timing(event.cron, event.tz, event.every)
        if not self.declaration or self.declaration.timing != timing:
            self.timed_since = event.at
        self.declaration = Declaration(event.workflow, event.dispatch, timing, event.overlap)
        self.known.append(self.declaration.fingerprint(event.build))
        del self.known[:-_DECLARATIONS_REMEMBERED]
        self.next_tick = event.next_tick

    def _pass(self, event: ev.TickStarted | ev.TicksSkipped, tick: int) -> None:
        if event.requested:
            self.requested.remove(tick)
        else:
            self.next_tick = event.next_tick
