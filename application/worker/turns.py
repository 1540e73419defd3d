"""A worker's turns, which are taken one at a time and on any thread."""

import logging
import threading
from collections.abc import Callable
from typing import Protocol

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import StoreUnavailable
from sagafold.domain.moments import earliest
from sagafold.infrastructure.clock import Clock
from sagafold.infrastructure.deadlines import seconds_left
from sagafold.infrastructure.logs import log
from sagafold.worker.callers import Callers
from sagafold.worker.claims import Claims
from sagafold.worker.drafts import SHORT_PAUSE
from sagafold.worker.held_runs import HeldRuns
from sagafold.worker.lease import Lease
from sagafold.worker.scheduler import Scheduler
from sagafold.worker.shares import Shares


class Ticks(Protocol):
    """The schedules that a worker fires."""

    next_timer: int | None

    @property
    def wants_a_turn(self) -> bool: ...

    def look(self) -> None:
        """Have the next `fire_if_due` read the store."""

    def fire_if_due(self, now: int) -> bool:
        """True if it may have started runs."""


class Turns:
    def __init__(
        self,
        clock: Clock,
        lease: Lease,
        callers: Callers,
        held_runs: HeldRuns,
        shares: Shares,
        claims: Claims,
        scheduler: Scheduler,
        ticks: Ticks | None,
    ) -> None:
        self._clock, self._now, self._lease, self._callers = clock, clock.micros, lease, callers
        self._held_runs, self._shares, self._claims = held_runs, shares, claims
        self._scheduler, self._ticks = scheduler, ticks
        self._lock = threading.RLock()
        self._thread: int | None = None
        """The one that is taking a turn."""
        self.in_outage = False
        self._trouble = ""

    @property
    def is_here(self) -> bool:
        """The caller is code that a turn has called: a condition, or a host's follower."""
        return self._thread == threading.get_ident()

    @property
    def is_elsewhere(self) -> bool:
        """The worker may hold nothing any more, and still be telling listeners of a commit."""
        return self._thread not in (None, threading.get_ident())

    @property
    def next_timer(self) -> int | None:
        ticks = self._ticks_to_fire
        return earliest(self.next_run_timer, ticks.next_timer) if ticks else self.next_run_timer

    @property
    def next_run_timer(self) -> int | None:
        """It leaves out the ticks of schedules, which never end."""
        own = earliest(self._held_runs.next_wake, self._shares.next_notice)
        return earliest(own, self._claims.next_timer) if self._callers.want_work else own

    @property
    def _ticks_to_fire(self) -> Ticks | None:
        """A caller that waits for one run wants no others started."""
        return self._ticks if self._ticks and self._callers.want_all_work else None

    def between(self, work: Callable[[], None]) -> None:
        """Do `work` while no turn is under way, unless the caller's time runs out first."""
        if self._lock.acquire(timeout=seconds_left(threading.TIMEOUT_MAX)):
            try:
                work()
            finally:
                self._lock.release()

    def begin(self, saga: WorkflowAggregate, wake: Callable[[], None], *, insist: bool) -> bool:
        """Take a turn for one new run. `wake` is called if another turn must follow."""
        claims = self._claims
        if self.is_here or not (insist or claims.serves(saga.run.origin.queue)):
            return False
        wait = seconds_left(threading.TIMEOUT_MAX) if insist and not self.in_outage else 0
        if not self._lock.acquire(timeout=wait):
            return False
        try:
            if not (self._callers.want_work and (insist or claims.is_caught_up)):
                return False
            self._thread = threading.get_ident()
            if self._lease.keep():
                claims.look()
            more = self._scheduler.begin(saga, claims.read_holds)
        finally:
            self._thread = None
            self._lock.release()
        if more:
            wake()
        return True

    def take(self) -> bool:
        """Record what has been delivered, and start what is due. True if there is more to do."""
        with self._lock:
            self._thread = threading.get_ident()
            began = self._lease.now()
            try:
                more = self._take()
            except Exception as error:
                self._note_trouble(error)
                return False
            finally:
                self._thread = None
            self._lease.note_wait(began)
            if self.in_outage:
                log(logging.INFO, "the store is back")
                self.in_outage, self._trouble = False, ""
            return more

    def _take(self) -> bool:
        held_runs, claims, callers = self._held_runs, self._claims, self._callers
        ticks = self._ticks_to_fire
        if callers.accept_waiters():
            claims.look()
            if ticks:
                ticks.look()
        serving = callers.want_work
        if serving or held_runs.by_id:
            if self.in_outage:
                self._lease.note_return()
            # First, since a database that is too full for results may still take a renewal.
            if self._lease.keep():
                claims.look()
        self._scheduler.flush()
        if not serving:
            held_runs.reconsider_idle()
        held_runs.collect()
        now = self._now()
        if ticks and ticks.fire_if_due(now):
            claims.look()
        if serving or held_runs.by_id:
            claims.survey_if_due(now)
        held_runs.wake_timers(now)
        if serving:
            claims.claim()
        self._scheduler.move_runs()
        if held_runs.has_more_to_do:
            return True
        serving = callers.want_work
        if not serving:
            claims.rest()
        elif claims.has_more_to_do or (ticks and ticks.wants_a_turn):
            return True
        # `run_until_idle` must not return as if all were done when work has only been left.
        more_soon = serving and (claims.will_reap or self._is_a_share_due_soon(now))
        if not (held_runs.by_id or callers.are_suspended or more_soon):
            callers.tell_idle()
        return False

    def _is_a_share_due_soon(self, now: int) -> bool:
        due = self._claims.limits_due
        return due is not None and self._clock.runs_by_itself and due <= now + 2 * SHORT_PAUSE

    def _note_trouble(self, error: Exception) -> None:
        known, self.in_outage = self.in_outage, True
        self._claims.look()
        self._held_runs.doubt_shares()
        if isinstance(error, StoreUnavailable):
            self._lease.note_outage()
            if not known:
                log(logging.WARNING, f"waiting for the store: {error}")
            return
        trouble = f"the worker cannot use its store: {error!r}"
        if trouble != self._trouble:
            log(logging.ERROR, trouble, exception=error)
        self._trouble = trouble
        self._callers.tell_fault(None, error)
