"""The worker as others see it. It has no thread: a `Runner` takes its turns and runs its jobs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import SagafoldError, StoreUnavailable
from sagafold.domain.run import Run
from sagafold.domain.steps.reports import Report
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.transaction import Transaction
from sagafold.infrastructure.writes import HostEvents
from sagafold.worker.admission import Admission
from sagafold.worker.callers import Callers
from sagafold.worker.claims import Claims
from sagafold.worker.follow_up import FollowUp
from sagafold.worker.held import Checkpoint
from sagafold.worker.held_runs import HeldRuns
from sagafold.worker.job import Job, current_job
from sagafold.worker.launches import Launches
from sagafold.worker.lease import Lease
from sagafold.worker.registry import Registry
from sagafold.worker.scheduler import Scheduler
from sagafold.worker.settings import Settings
from sagafold.worker.shares import Shares
from sagafold.worker.turns import Ticks, Turns

GatherSaves = Callable[[HostEvents | None, Iterable[Any]], HostEvents]


class Runner(Protocol):
    """Where jobs run and turns are taken: on threads, or one at a time in a simulation."""

    def start(self, jobs: list[Job]) -> None:
        """Run each job whose `begin` allows it, and pass its report to `Worker.deliver`."""

    def wake(self) -> None:
        """Take a turn soon."""

    def wait(self, future: Future[Any], timeout: float | None) -> bool:
        """Keep the worker going until `future` is done. False if it is not."""

    def close(self) -> None: ...


class Worker:
    def __init__(
        self,
        runs: Runs,
        registry: Registry,
        settings: Settings,
        make_runner: Callable[["Worker"], Runner],
        ticks: Ticks | None = None,
        gather_saves: GatherSaves | None = None,
    ) -> None:
        self.settings, self.runs, self.now = settings, runs, runs.clock.micros
        self.journal, self._gather_saves = runs.store.journal, gather_saves
        queue, worker_id = Queue(runs.store), settings.worker_id
        self._callers = callers = Callers()
        self._shares = shares = Shares(runs.store, runs.clock, worker_id)
        self._admission = admission = Admission(callers, registry, settings, shares)
        self._held_runs = held = HeldRuns(runs, admission)
        self.lease = lease = Lease(runs, queue, registry, settings)
        follow_up = FollowUp(
            runs, queue, worker_id, held, lambda jobs: self.runner.start(jobs), callers.tell_fault
        )
        launches = partial(Launches, self, admission, registry, settings, held.resting_bodies)
        scheduler = Scheduler(runs, queue, worker_id, admission, held, follow_up, launches)
        self._claims = claims = Claims(
            runs, queue, lease, held, admission, callers, registry, settings
        )
        self.turns = Turns(runs.clock, lease, callers, held, shares, claims, scheduler, ticks)
        self.commits = 0
        self.runner = make_runner(self)
        runs.listeners.append(self._on_commit)

    # For the engine, from any thread

    def serve(self, caller: Future[Any], run_id: str | None = None) -> None:
        """Take work until `dismiss`: all work, or only what `run_id` needs. A fault in a run
        is set on `caller`."""
        self._callers.add(caller, run_id)
        if run_id:
            caller.add_done_callback(self.dismiss)

    def dismiss(self, caller: Future[Any]) -> None:
        self._callers.remove(caller)
        if self._held_runs.by_id:
            self.runner.wake()

    def dismiss_all(self) -> None:
        """From now on, no new caller is served either."""
        self._callers.close()
        if self._held_runs.by_id:
            self.runner.wake()

    @contextmanager
    def serving(self, caller: Future[Any], run_id: str | None = None) -> Iterator[None]:
        self.serve(caller, run_id)
        try:
            yield
        finally:
            self.dismiss(caller)

    def when_idle(self, future: Future[None]) -> Future[None]:
        """Complete `future` once the worker holds nothing, and has found nothing more to take."""
        self._callers.add_waiter(future)
        self.runner.wake()
        return future

    def begin(self, saga: WorkflowAggregate, *, insist: bool) -> bool:
        """Store a new run with its first step already started, if that jumps no queue or the
        caller insists. False if the caller must store it."""
        return self.turns.begin(saga, self.runner.wake, insist=insist)

    def look(self) -> None:
        """Have the next turn look at the queue."""
        self._claims.look()

    def nudge(self) -> None:
        """`look`, and take that turn soon."""
        self._claims.look()
        if self.is_active:
            self.runner.wake()

    def hear_news(self) -> None:
        """Another process has made work, or changed a run."""
        self._claims.hear_news()
        if self.is_active:
            self.runner.wake()

    def leave(self) -> None:
        """The process is about to end: start nothing, whoever asks."""
        self._callers.suspend()

    def retire(self) -> None:
        """Leave the list of live workers, until there is work again."""
        with suppress(StoreUnavailable):  # The lease runs out by itself.
            self.turns.between(self._give_up_unneeded_lease)

    def _give_up_unneeded_lease(self) -> None:
        if not self.needs_lease:
            self.lease.give_up()

    def close(self) -> None:
        self.runner.close()
        self.close_bodies()
        self.retire()

    def close_bodies(self) -> None:
        self.turns.between(self._held_runs.close_bodies)

    # For jobs

    def deliver(self, job: Job, report: Report) -> None:
        """The caller sees to it that a turn follows."""
        exception, job.exception = job.exception, None
        if exception:
            message = f"{job.workflow} {job.run_id} {job.step} raised"
            log(logging.INFO, message, job.run_id, job.step, exception)
        self._held_runs.post(job, report)

    def note_progress(self, job: Job, checkpoint: bytes) -> None:
        recorded: Future[None] = Future()
        self._held_runs.post(job, Checkpoint(checkpoint, recorded))
        self.runner.wake()
        if not job.on_loop:
            self.runner.wait(recorded, None)

    def collect_saves(self, job: Job, aggregates: tuple[Any, ...]) -> None:
        if self._gather_saves is None:
            raise SagafoldError(
                "context().save needs an engine that was opened on a host application"
            )
        job.saves = self._gather_saves(job.saves, aggregates)

    # What it is doing

    @property
    def is_serving(self) -> bool:
        return self._callers.want_work

    @property
    def holds_work(self) -> bool:
        return bool(self._held_runs.by_id or self._held_runs.unread)

    def owns(self, run_id: str) -> bool:
        held = self._held_runs.by_id.get(run_id)
        return held is not None and held.owned

    @property
    def needs_lease(self) -> bool:
        """A handler that has outlived its run still has its share of a limit."""
        return self.is_serving or self.holds_work or self._shares.are_held

    @property
    def is_active(self) -> bool:
        return self.needs_lease or self._callers.await_idleness

    @property
    def awaits_work(self) -> bool:
        """It stays when there is nothing to do, so news of more is worth listening for."""
        return self._callers.want_future_work

    @property
    def is_handling_here(self) -> bool:
        """The caller is one of this worker's handlers."""
        job = current_job.get()
        return job is not None and job.owner is self

    @property
    def busy_slots(self) -> int:
        return self._admission.busy

    @property
    def unread_reports(self) -> int:
        """Reports and checkpoints that no turn has seen yet."""
        return self._held_runs.unread

    def held_runs(self) -> dict[str, Run | None]:
        """Each as it is in memory, only to be read, or None if it is not loaded."""
        return {
            held.id: saga.run if (saga := held.saga) else None for held in self._held_runs.all()
        }

    def jobs(self) -> list[Job]:
        """The attempts whose results it awaits."""
        return [job for held in self._held_runs.all() for job in list(held.jobs.values())]

    def _on_commit(self, transaction: Transaction) -> None:
        own = self.turns.is_here
        self.commits += own
        if own and len(transaction.sagas) == 1:
            return
        for saga in transaction.sagas.values():
            self._held_runs.tell_jobs(saga.run)
        if not own:
            self.nudge()
