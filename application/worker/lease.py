"""A worker's one lease, which covers every run it holds."""

import os
import socket
import time
from dataclasses import dataclass
from datetime import datetime

import msgspec

from sagafold.domain.moments import SECOND, to_datetime
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.writes import ConnectionLost
from sagafold.worker.registry import Registry
from sagafold.worker.settings import Settings

_GRACE = SECOND
"""Enough for a live worker to renew, once the store is back."""


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    host: str
    pid: int
    build: str | None
    queues: list[str] | None
    """None for all queues."""
    concurrency: int
    handlers: dict[str, list[str]]
    runs: int
    lease_expires_at: datetime


def live_workers(runs: Runs) -> list[WorkerInfo]:
    return [
        WorkerInfo(
            id=worker,
            runs=held,
            lease_expires_at=to_datetime(expires),
            **msgspec.json.decode(profile),
        )
        for worker, expires, profile, held in Queue(runs.store).live_workers(runs.clock.micros())
    ]


def _monotonic() -> int:
    return time.monotonic_ns() // 1000


class Lease:
    def __init__(self, runs: Runs, queue: Queue, registry: Registry, settings: Settings) -> None:
        self._queue, self._registry, self._settings = queue, registry, settings
        self._clock, by_store = runs.clock, runs.store.has_clock
        self.now = _monotonic if by_store else runs.clock.micros
        self.in_real_time = by_store or runs.clock.runs_by_itself
        self._length = round(settings.lease_seconds * SECOND)
        self._renewed: int | None = None
        self._advertised = -1
        self._wary_until = 0

    def keep(self) -> bool:
        """Renew it once a third has gone. True if it had run out, so that runs may be lost."""
        began, revision = self.now(), self._registry.revision
        known = self._renewed is not None and revision == self._advertised
        if known and 0 <= began - (self._renewed or 0) < self._length // 3:
            return False
        try:
            self._renew(known)
        except ConnectionLost:
            self._renew(known)  # An idle connection finds out about a restart only when used.
        lapsed = self._renewed is not None and self.now() - self._renewed >= self._length
        if lapsed or self._renewed is None:
            self.note_return()
        self._renewed, self._advertised = began, revision
        self.note_wait(began)
        return lapsed

    def _renew(self, known: bool) -> None:
        worker, now = self._settings.worker_id, self._clock.micros()
        if self._renewed is None:
            self._queue.forget_departed(now)
        if not (known and self._queue.renew(worker, now, self._length, None)):
            self._queue.renew(worker, now, self._length, self._profile())

    def note_wait(self, began: int) -> None:
        """After calls to the store that may have been slow, with `now` from before them."""
        if self.now() - began > self._length // 3:
            self.note_outage()

    def note_outage(self) -> None:
        """What kept this worker from the store kept the others from renewing, too."""
        self._wary_until = self.now() + self._length // 2

    def note_return(self) -> None:
        """A worker that is new, or has been away, cannot tell whether the store was away too."""
        if self.in_real_time:
            grace = min(_GRACE, self._length // 2)
            self._wary_until = max(self._wary_until, self.now() + grace)

    @property
    def may_reap(self) -> bool:
        return self.now() >= self._wary_until

    def give_up(self) -> None:
        if self._renewed is not None:
            self._renewed = None
            self._queue.retire(self._settings.worker_id)

    def _profile(self) -> str:
        settings = self._settings
        profile = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "build": settings.build,
            "queues": settings.queues and sorted(settings.queues),
            "concurrency": settings.threads,
            "handlers": self._registry.handlers(),
        }
        return msgspec.json.encode(profile).decode()
