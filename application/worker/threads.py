"""Running a worker on threads.

Any pool thread runs jobs or takes the worker's turn, whichever is waiting. So a single run goes
handler, commit, handler on one thread, with no hand-off. A thread that leaves work behind rouses
one more. If handlers are quick it never gets the GIL in time, and their results share a commit;
if they block, it does, and they run at once.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from sagafold.domain.errors import SagafoldError
from sagafold.domain.moments import SECOND
from sagafold.domain.steps.reports import Report
from sagafold.infrastructure.spawning import spawn
from sagafold.worker.exits import exits
from sagafold.worker.job import Job
from sagafold.worker.worker import Worker

if TYPE_CHECKING:
    from sagafold.worker.loops import Loops

POLL_SECONDS = 0.05
_OUTAGE_SECONDS = 0.25
_IDLE_SECONDS = 5.0
_BEATS_IN_A_LEASE = 12


class Threads:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._mutex = threading.Lock()
        self._jobs: deque[Job] = deque()
        self._parked: list[threading.Lock] = []
        self._rousing = self._turn_wanted = self._closed = False
        self._turning = 0
        """The thread that is taking a turn."""
        self._ticker: threading.Thread | None = None
        self._tick_now = threading.Event()
        self._tick_at = 0
        self._loops: Loops | None = None
        exits.watch(worker)

    @property
    def loops(self) -> "Loops":
        from sagafold.worker.loops import Loops  # asyncio is slow to import.

        with self._mutex:
            if self._loops is None:
                in_real_time = self._worker.runs.clock.runs_by_itself
                self._loops = Loops(self._deliver_from_loop, in_real_time=in_real_time)
            return self._loops

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.binding.is_async:
                self.loops.start(job)
            else:
                self._jobs.append(job)
        with self._mutex:
            self._keep_ticking()
            if self._jobs and self._turning != threading.get_ident():
                self._rouse()

    def wake(self) -> None:
        with self._mutex:
            self._turn_wanted = True
            self._keep_ticking()
            if not self._turning:
                self._rouse()

    def wait(self, future: Future[Any], timeout: float | None) -> bool:
        # In slices, so that Ctrl-C gets through on every platform.
        give_up = None if timeout is None else time.monotonic() + timeout
        while True:
            left = 1.0 if give_up is None else min(give_up - time.monotonic(), 1.0)
            with suppress(TimeoutError):
                future.exception(max(left, 0))
            if future.done():
                return True
            if self._loops and self._loops.is_blocking_a_job():
                raise SagafoldError(
                    "this call blocks the event loop that a handler needs; await `engine.aio`'s"
                )
            if self._closed or (give_up is not None and time.monotonic() >= give_up):
                return False

    def close(self) -> None:
        exits.forget(self._worker)
        with self._mutex:
            self._closed = True
            while self._parked:
                self._parked.pop().release()
        self._tick_now.set()
        if self._loops:
            self._loops.close()

    def _deliver_from_loop(self, job: Job, report: Report) -> None:
        self._worker.deliver(job, report)
        self.wake()

    def _rouse(self) -> None:
        if self._rousing or self._closed:
            return
        self._rousing = True
        if self._parked:
            self._parked.pop().release()
        else:
            self._rousing = spawn(self._work, "sagafold") is not None

    def _work(self) -> None:
        parked = threading.Lock()
        parked.acquire()
        roused = True
        while True:
            job, turn = None, False
            with self._mutex:
                self._rousing &= not roused
                if self._closed:
                    return
                turn_free = self._turn_wanted and not self._turning
                if self._jobs:
                    job = self._jobs.popleft()
                    if self._jobs or turn_free:
                        self._rouse()
                elif turn_free:
                    self._turn_wanted, self._turning, turn = False, threading.get_ident(), True
                else:
                    self._parked.append(parked)
            roused = not (job or turn)
            if job:
                if job.begin():
                    # Or a variable that one handler sets would reach the next on this thread.
                    self._worker.deliver(job, Context().run(job.run, partial(self._await, job)))
                self._turn_wanted = True
            elif turn:
                self._take_turn()
            elif not parked.acquire(timeout=_IDLE_SECONDS):
                with self._mutex:
                    if parked in self._parked:
                        self._parked.remove(parked)
                        return
                parked.acquire()

    def _await(self, job: Job, awaitable: Any) -> Any:
        return self.loops.wait(job, awaitable)

    def _take_turn(self) -> None:
        more = False
        try:
            more = self._worker.turns.take()
        finally:
            with self._mutex:
                self._turning = 0
                if more:  # Another thread may be setting it too, without the mutex.
                    self._turn_wanted = True
        timer = self._worker.turns.next_timer
        if timer is not None and timer < self._tick_at:
            self._tick_now.set()

    def _keep_ticking(self) -> None:
        if self._ticker is None and not self._closed:
            self._ticker = spawn(self._tick, "sagafold-ticker")

    def _tick(self) -> None:
        """Turns that nothing else asks for: to look at the queue, and to fire timers."""
        worker, idle_for, put_off_for = self._worker, 0.0, 0.0
        stop_listening: Callable[[], None] | None = None
        stopped = threading.Event()
        spawn(partial(self._keep_lease, stopped), "sagafold-lease")
        while True:
            now, timer, commits = worker.now(), worker.turns.next_timer, worker.commits
            poll = worker.runs.store.poll_seconds if stop_listening else POLL_SECONDS
            pause = min(poll, worker.settings.lease_seconds / 4)
            if worker.turns.in_outage:
                pause = _OUTAGE_SECONDS
            elif timer is not None and worker.runs.clock.runs_by_itself:
                pause = min(pause, max(timer - now, 1000) / SECOND)
            self._tick_at = now + int(pause * SECOND)
            if self._tick_now.wait(pause) and not self._closed:
                self._tick_now.clear()
                continue
            with self._mutex:
                idle_for = 0.0 if worker.is_active else idle_for + pause
                if self._closed or (idle_for > 1 and not self._turn_wanted):
                    self._ticker = None
                    break
                take = not (idle_for or self._turning)
                if take:
                    self._turning = threading.get_ident()
            if stop_listening is None and worker.awaits_work:
                stop_listening = worker.runs.store.listen(worker.hear_news)
            if self._loops:
                self._loops.reclaim()
            # A look holds up the next commit, so a busy worker looks only as a listener would.
            put_off_for += pause
            if commits == worker.commits or put_off_for >= worker.runs.store.poll_seconds:
                put_off_for = 0.0
                if not idle_for:
                    worker.look()
            if take:
                self._take_turn()
                with self._mutex:
                    if self._jobs or self._turn_wanted:
                        self._rouse()
        stopped.set()
        if stop_listening:
            stop_listening()

    def _keep_lease(self, stopped: threading.Event) -> None:
        """On a thread that does nothing else, so that no turn can hold up a renewal."""
        worker = self._worker
        with worker.lease.beating():
            while not stopped.wait(worker.settings.lease_seconds / _BEATS_IN_A_LEASE):
                if worker.lease.beat(needed=worker.needs_lease):
                    worker.nudge()
