"""Clocks."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from sagafold.domain.checks import check_seconds
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.moments import Seconds, after, to_datetime, to_micros


class Clock:
    """The system's clock."""

    runs_by_itself = True
    passes_backoffs = True
    """It reaches a backoff's end unasked, so a worker may keep the run and wait for that."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []
        """Called when the time jumps."""

    def micros(self) -> int:
        return time.time_ns() // 1000

    def now(self) -> datetime:
        return to_datetime(self.micros())


class ManualClock(Clock):
    """A clock that moves only when told to. It starts at `start`, or at the present."""

    runs_by_itself = passes_backoffs = False

    def __init__(self, start: datetime | None = None) -> None:
        super().__init__()
        self._micros = aware_micros(start or datetime.now(UTC), "start")
        self._lock = threading.Lock()

    def micros(self) -> int:
        return self._micros

    def advance(
        self, seconds: Seconds = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        total = check_seconds(seconds, "the time", InvalidArgument)
        total += 60 * minutes + 3600 * hours + 86400 * days
        with self._lock:
            self._micros = after(self._micros, check_seconds(total, "the time", InvalidArgument))
        for listener in list(self.listeners):
            listener()


def aware_micros(moment: datetime, what: str) -> int:
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidArgument(f"{what} must be a datetime with a time zone, not {moment!r}")
    try:
        return to_micros(moment.astimezone(UTC))
    except OverflowError:
        raise InvalidArgument(f"{what} is out of range: {moment!r}") from None
