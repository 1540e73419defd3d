"""The runs that a worker holds, and what makes each of them ready for a decision.

A held run is *ready* when it has something to decide, *waiting for room* when it would start a
handler if a slot were free, and otherwise waits for a job, a timer or a share of a limit.
"""

import logging
from collections import deque

from sagafold.domain.errors import StoreError
from sagafold.domain.run import Run
from sagafold.domain.steps.reports import Report
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.runs import Runs
from sagafold.worker import executions
from sagafold.worker.admission import Admission
from sagafold.worker.held import Checkpoint, HeldRun, Message
from sagafold.worker.job import Job
from sagafold.worker.resting_bodies import RestingBodies


class HeldRuns:
    """Only `post` and `tell_jobs` change anything from outside a turn."""

    def __init__(self, runs: Runs, admission: Admission) -> None:
        self._runs, self._admission, self._shares = runs, admission, admission.shares
        self._posted: deque[tuple[Job, Message]] = deque()
        self.by_id: dict[str, HeldRun] = {}
        self.ready: dict[str, HeldRun] = {}
        self.waiting_for_room: dict[str, HeldRun] = {}
        self.resting_bodies = RestingBodies()
        self.has_freed_slots = False
        self.next_wake: int | None = None
        self.queue_changes = 0
        """It goes up whenever the queue may have come to hold more for this worker."""
        self.has_let_go = False
        """Since the last survey, it has let go of a run."""

    def all(self) -> list[HeldRun]:
        """It is a copy, so any thread may go through it."""
        return list(self.by_id.values())

    @property
    def unread(self) -> int:
        return len(self._posted)

    @property
    def has_more_to_do(self) -> bool:
        return bool(self.ready or (self.has_freed_slots and self.waiting_for_room))

    @property
    def slots_spoken_for(self) -> int:
        """One for each run that is about to want a slot."""
        waiting = (self.ready | self.waiting_for_room).values()
        return sum(len(held.jobs) <= len(held.messages) for held in waiting)

    # What makes a run ready

    def make_ready(self, run_id: str) -> HeldRun:
        held = self.by_id.get(run_id)
        if held is None:
            held = self.by_id[run_id] = HeldRun(run_id)
        self.ready[run_id] = held
        return held

    def post(self, job: Job, message: Message) -> None:
        self._posted.append((job, message))

    def collect(self) -> None:
        """Take in what has been posted."""
        while self._posted:
            job, message = self._posted.popleft()
            if isinstance(message, Report):
                self._release(job)
                if job.adds_nothing(message):
                    continue
            if job.is_void:
                _ignore(message)
            else:
                self.make_ready(job.run_id).messages.append((job, message))

    def take(self, run_ids: dict[str, int]) -> None:
        """Load the runs that have just been claimed."""
        for run_id in run_ids:
            held = self.make_ready(run_id)
            held.owned = True
            held.unload()
        for run_id, saga in self._runs.take_many(run_ids).items():
            self.by_id[run_id].saga = saga

    def reconcile(self, owned: dict[str, int]) -> None:
        """Given the stored version of each run that is ours, notice lost leases, and what others
        have appended."""
        for held in self.by_id.values():
            if held.owned and held.id not in owned:
                log(logging.WARNING, f"lost the lease on workflow {held.id}", held.id)
                held.owned, self.ready[held.id] = False, held
                self.take_back(held, [])
        for run_id, version in owned.items():
            known = self.by_id.get(run_id)
            if known is None or not known.owned:
                self.make_ready(run_id).owned = True
            elif known.postponed:
                if known.postponed.write.expected != version:
                    self.take_back(self.make_ready(run_id), [])
            elif (saga := known.saga) and saga.version != version:
                known.saga = known.details = None
                self.make_ready(run_id)
                try:
                    self._runs.catch_up(saga)
                except StoreError:
                    continue  # Loading it afresh will blame this run alone.
                known.saga = saga
        if buckets := {bucket for held in self.by_id.values() for bucket in held.awaited}:
            for run_id in self._shares.offered(buckets) & self.by_id.keys():
                self.make_ready(run_id)

    def doubt_shares(self) -> None:
        """The store has had trouble, and may have lost what it had not yet synced."""
        self._shares.doubt()
        self.ready |= {held.id: held for held in self.all() if held.awaited}

    def reconsider_all(self) -> None:
        self.ready |= self.by_id

    def reconsider_idle(self) -> None:
        """Those with no job go back to the queue when the worker is no longer wanted."""
        self.ready |= {held.id: held for held in self.all() if held.owned and not held.jobs}

    def wake_timers(self, now: int) -> None:
        if self.next_wake is not None and self.next_wake <= now:
            timed = [(held.wake_at, held.id) for held in self.all() if held.wake_at is not None]
            self.next_wake = min((at for at, _ in timed if at > now), default=None)
            for at, run_id in timed:
                if at <= now:
                    self.make_ready(run_id)

    # Their jobs

    def tell_jobs(self, run: Run) -> None:
        """Set `context().cancelled` for the steps whose results the run no longer wants."""
        if held := self.by_id.get(run.id):
            for job in list(held.jobs.values()):
                if job.started <= run.version:
                    job.cancelled = not executions.is_wanted(run, job)

    def withdraw(self, job: Job, reason: str) -> None:
        if report := job.withdraw(reason):
            self.post(job, report)

    def withdraw_unstarted(self, held: HeldRun, now: int) -> None:
        """Withdraw each job that must no longer begin."""
        for job in held.jobs.values():
            if not held.owned:
                self.withdraw(job, "its worker lost the lease before it began")
            elif job.timeout_at is not None and job.timeout_at <= now:
                self.withdraw(job, "no thread or event loop was free for it within its timeout")

    def abandon(self, held: HeldRun, job: Job) -> None:
        """Its result is no longer awaited, but is still recorded if it comes."""
        del held.jobs[job.started]
        if job.abandon():
            self._admission.abandon(job)
        else:
            self._admission.release(job)
        self.has_freed_slots = True

    def _release(self, job: Job) -> None:
        self.queue_changes += self._admission.release(job)
        self.has_freed_slots = True

    # Giving up what is in memory

    def take_back(self, held: HeldRun, launched: list[Job]) -> None:
        """Go back to what the store knows, since a decision will not be committed."""
        held.unload()
        for job in launched:
            self._release(job)
            held.jobs.pop(job.started, None)
        if held.postponed:
            self._void_postponed(held, *held.postponed.recorded)

    def _void_postponed(self, held: HeldRun, first: Job, report: Report) -> None:
        """The store knows only that the `first` of the pure steps is running."""
        for job in held.jobs.values():
            job.is_void = job.cancelled = True
            self._release(job)
        for job, message in held.messages:
            if job.is_void:
                _ignore(message)
        held.jobs, held.postponed = {first.started: first}, None
        held.contested = True  # The next decision is not postponed, so the run gets further.
        held.messages[:] = [(first, report), *(m for m in held.messages if not m[0].is_void)]

    def close_bodies(self) -> None:
        """Left to the collector, their `finally` blocks would run outside their workflows."""
        self.resting_bodies.close()
        for held in self.all():
            held.close_body()

    def drop(self, held: HeldRun, error: Exception) -> None:
        """Forget a run that cannot be moved. A handler that waits on a checkpoint goes on."""
        for job in list(held.jobs.values()):
            self.abandon(held, job)
        for _, message in held.messages:
            if isinstance(message, Checkpoint):
                message.recorded.set_exception(error)
        for table in (self.by_id, self.ready, self.waiting_for_room):
            table.pop(held.id, None)
        held.lacked_room = ()
        held.close_body()


def _ignore(message: Message) -> None:
    if isinstance(message, Checkpoint):
        message.recorded.set_result(None)
