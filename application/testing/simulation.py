"""The real engine on one thread, with a virtual clock and a seeded schedule."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from random import Random
from typing import Any, Self, Unpack, get_args
from uuid import UUID

from sagafold.api.arguments import DispatchOptions, Input, Runnable, WorkflowId, run_id_of
from sagafold.api.new_runs import workflow_and_input
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument, PermanentError, SagafoldError
from sagafold.domain.events import Event
from sagafold.domain.moments import SECOND
from sagafold.domain.run import Run
from sagafold.domain.steps.reports import Report
from sagafold.engine import Engine
from sagafold.infrastructure.clock import ManualClock, aware_micros
from sagafold.infrastructure.logs import logger
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.transaction import Transaction
from sagafold.testing.internals import RunView, outline_of
from sagafold.testing.leaks import leaks_of
from sagafold.testing.loop import VirtualLoop
from sagafold.testing.replacing import find_handlers
from sagafold.testing.store import CommitFault, FaultyStore
from sagafold.testing.traps import CrashPoint, Trap, spring
from sagafold.testing.workers import Attempt, SimulatedWorker, step_of_call
from sagafold.worker.worker import Runner, Worker

START = datetime(2040, 1, 1, tzinfo=UTC)
LEASE_SECONDS = 0.01
"""Short, so that waiting one out passes none of a workflow's own timeouts."""
_MOST_TURNS = 100_000


class _Clock(ManualClock):
    passes_backoffs = True

    def set(self, micros: int) -> None:
        self._micros = micros
        self.advance()


class Simulation:
    """Workers that share a store in memory, and move only when told to.

    With a `seed`, the order of whatever could happen at once is drawn from it. Without one it
    is the order of starting. Either way, the same calls give the same log, ids included.
    Other options go to each `Engine`.
    """

    store_class = FaultyStore

    def __init__(
        self,
        workflows: Iterable[Defined] = (),
        *,
        seed: int | None = None,
        workers: int = 1,
        start: datetime = START,
        **options: Any,
    ) -> None:
        if isinstance(workflows, Defined):
            raise InvalidArgument("workflows must be a list; write Simulation([...])")
        if type(workers) is not int or workers < 1:
            raise InvalidArgument(f"workers must be at least 1, not {workers!r}")
        self._workflows, self._size, self._start = list(workflows), workers, start
        self._options = {"lease_seconds": LEASE_SECONDS, **options}
        self.clock, self.store, self.random = _Clock(start), self.store_class(), Random(0)
        self.clock.listeners.append(self._renew_leases)
        self.workers: list[SimulatedWorker] = []
        self.pending: list[Attempt] = []
        """Attempts that have started, and whose results their workers do not have yet."""
        self._ids = 0
        self._chosen_id: UUID | None = None
        self.engine = self._open_engine(_no_work)
        """For commands and reading. It is another process than the workers, and never crashes."""
        self.engine.parts.runs.listeners.append(lambda done: self._committed(None, done))
        self.reset(seed)

    def reset(self, seed: int | None = None) -> None:
        """Begin again with an empty store, which is much quicker than a new simulation."""
        for worker in self.workers:
            worker.drop()
        self.workers = []
        self.store.wipe()
        self.clock.set(aware_micros(self._start, "start"))
        self.seed, self._ids, self._orphans = seed, 0, False
        self.random.seed(seed or 0)
        self.history: list[Attempt] = []
        """Every attempt that was executed, in that order."""
        self._traps: list[Trap] = []
        self._latest: dict[str, WorkflowAggregate] = {}
        self.workers = [self._new_worker() for _ in range(self._size)]

    def register(self, *workflows: Defined) -> None:
        """Deploy code to every worker. It replaces what has the same name and version."""
        for workflow in workflows:
            if workflow not in self._workflows[-1:]:
                for engine in (self.engine, *(worker.engine for worker in self.workers)):
                    engine.register(workflow)
                self._workflows = [*(w for w in self._workflows if w is not workflow), workflow]

    def dispatch(
        self,
        workflow: Runnable,
        state: Input = None,
        *,
        workflow_id: WorkflowId | None = None,
        **options: Unpack[DispatchOptions],
    ) -> UUID:
        named, _ = workflow_and_input(workflow, state)
        if not isinstance(named, str):
            self.register(named)
        self._chosen_id = None if workflow_id is None else UUID(run_id_of(workflow_id))
        return self.engine.dispatch(workflow, state, **options)

    # Moving

    def step(self) -> Attempt | None:
        """Run one handler and record its result. None if there is none to run at this time."""
        ready = self.poll()
        if not ready:
            return None
        attempt = ready[0] if self.seed is None else self.random.choice(ready)
        trap = spring(self._traps, attempt)
        self.play(attempt, trap.error, after_effect=trap.after_effect, crash=trap.crash)
        return attempt

    def run_until_idle(self) -> None:
        """Run all that is due now."""
        self._repeat(self.step)

    def settle(self) -> None:
        """Run, and skip to each next timer, until only a signal or a command could move things."""
        for worker in self.workers:
            worker.stalled = False
        self._repeat(lambda: self.step() or (self._runs_await_time and self.skip_time()))

    @property
    def _runs_await_time(self) -> bool:
        """A schedule always has a next tick, so its ticks alone are no reason to go on."""
        return self._orphans or any(
            each.core.turns.next_run_timer is not None for each in self.workers
        )

    def advance(
        self, seconds: float = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Move the clock in one jump. No handler runs, so those under way may time out."""
        self.clock.advance(seconds, minutes, hours, days)
        self.poll()

    def elapse(
        self, seconds: float = 0, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Let time pass, running everything when it falls due, in children too."""
        end = ManualClock(self.clock.now())
        end.advance(seconds, minutes, hours, days)
        self._repeat(lambda: self.step() or self.skip_time(end.micros()))
        self.clock.set(max(end.micros(), self.clock.micros()))

    @property
    def next_timer(self) -> int | None:
        """When a timer, timeout or backoff next ends, in the clock's microseconds."""
        timers = (worker.core.turns.next_timer for worker in self.workers if not worker.stalled)
        return min((at for at in timers if at is not None), default=None)

    def skip_time(self, limit: int | None = None) -> bool:
        """Jump to the next timer, if there is one no later than `limit`."""
        if self._orphans:
            self._orphans = False
            self.advance(self._options["lease_seconds"])
            return True
        at = self.next_timer
        if at is None or (limit is not None and at > limit):
            return False
        self.clock.set(max(at, self.clock.micros()))
        return True

    # Faults

    def fail(
        self,
        step: str,
        error: BaseException | None = None,
        *,
        times: int | None = 1,
        after_effect: bool = False,
    ) -> None:
        """Have the next attempts of `step` (`charge`, `undo charge`, `ship[2]`, `charge#2`) raise.

        The default error is a `PermanentError`. With `after_effect` the handler runs first,
        as when a reply is lost, and the default is a `ConnectionError`. `times=None` is always.
        """
        default = ConnectionError if after_effect else PermanentError
        self._set(Trap(step, times, error or default(f"{step} was made to fail"), after_effect))

    def crash_at(self, step: str, when: CrashPoint = "after_effect", *, times: int = 1) -> None:
        """Have the worker that next runs `step` die at that point."""
        if when not in get_args(CrashPoint):
            raise InvalidArgument(f"when must be one of {get_args(CrashPoint)}, not {when!r}")
        self._set(Trap(step, times, crash=when))

    def crash(self, worker: SimulatedWorker | None = None, *, lapse: bool = True) -> None:
        """Kill a worker (the first, by default), start another in its place, and wait out the
        dead one's lease, unless `lapse` is false."""
        worker = worker or self.workers[0]
        if worker.alive:
            worker.drop()
            self.workers[self.workers.index(worker)] = self._new_worker()
            self._orphans |= not lapse
            if lapse:
                self.clock.advance(self._options["lease_seconds"])

    def expire_lease(self, worker: SimulatedWorker | None = None) -> None:
        """Stall a worker until the others have taken its runs. Its attempts stay pending, and
        report late once its `stalled` is cleared, which `settle` does."""
        (worker or self.workers[0]).stalled = True
        self.advance(self._options["lease_seconds"])

    def break_next_commit(self, fault: CommitFault) -> None:
        """The connection drops, or the worker dies, just before or just after the next commit."""
        if fault not in get_args(CommitFault):
            raise InvalidArgument(f"fault must be one of {get_args(CommitFault)}, not {fault!r}")
        self.store.fault = fault

    # The smallest moves, for schedules of one's own

    def poll(self) -> list[Attempt]:
        """Let the workers record and start all they can. Returns the attempts that can go on."""
        for _ in range(_MOST_TURNS):
            awake = [worker for worker in self.workers if worker.awake and not worker.stalled]
            if not awake:
                return [attempt for attempt in self.pending if not attempt.worker.stalled]
            worker = awake[0] if self.seed is None else self.random.choice(awake)
            worker.turn()
            self._orphans |= worker.core.turns.in_outage
        raise AssertionError(f"the workers were still busy after {_MOST_TURNS:,} turns")

    def execute(
        self, attempt: Attempt, error: BaseException | None = None, *, after_effect: bool = False
    ) -> None:
        """Call the handler, or raise `error` in its place, and hold on to the result."""
        job = attempt.job
        if attempt.report is None:
            self.history.append(attempt)
            if error is None or after_effect:
                if job.binding.is_async:
                    self._ran(attempt, self._loop.finish(job.run_async()))
                else:
                    self._ran(attempt, job.run(lambda awaitable: self._loop.finish(awaitable)))
        if error is not None and attempt.error is None:
            attempt.report, attempt.error = job.failed(error), error

    def execute_together(self, attempts: Iterable[Attempt]) -> None:
        """Run the coroutines among these at once, so that they interleave where they await."""
        chosen = [each for each in attempts if each.job.binding.is_async and each.report is None]

        async def together() -> list[Report]:
            return await asyncio.gather(*(attempt.job.run_async() for attempt in chosen))

        self.history += chosen
        for attempt, report in zip(chosen, self._loop.finish(together()), strict=True):
            self._ran(attempt, report)

    def deliver(self, attempt: Attempt) -> None:
        """Hand the result to its worker, which records it in its next turn."""
        self.execute(attempt)
        if attempt.report and not attempt.lost:
            self.pending.remove(attempt)
            attempt.worker.core.deliver(attempt.job, attempt.report)
            attempt.worker.wake()

    def play(
        self,
        attempt: Attempt,
        error: BaseException | None = None,
        *,
        after_effect: bool = False,
        crash: CrashPoint | None = None,
    ) -> None:
        """Take one attempt from its start to its record, or to a crash."""
        if crash != "before_effect":
            self.execute(attempt, error, after_effect=after_effect)
        if crash in ("before_effect", "after_effect"):
            self.crash(attempt.worker)
        else:
            self.deliver(attempt)
            if crash:
                before = crash == "before_commit"
                self.store.fault = "crash_before_commit" if before else "crash_after_commit"
        self.poll()

    # Looking

    def log(self, after: int = 0) -> list[Event]:
        """Every event of every run, in the order of commits, but for the first `after`."""
        read = self.store.journal.open
        rows = self.store.log(after, 2**31 - 1)
        return [read(UUID(row.stream), row.version, row.topic, row.state) for row in rows]

    def runs(self) -> list[Run]:
        """Every run as the engine folds it, children included, oldest first. Only to be read."""
        found = []
        for run_id, version in self.store.versions().items():
            saga = self._latest.get(run_id)
            if saga is None or saga.version != version:
                saga = self._latest[run_id] = self.engine.parts.runs.get(run_id)
            found.append(saga.run)
        return found

    def views(self) -> list[RunView]:
        """Where each of those runs stands."""
        return [RunView(run) for run in self.runs()]

    def assert_nothing_leaked(self) -> None:
        """Every run has completed or been unwound, and no effect waits for a person."""
        __tracebackhide__ = True
        if leaks := [leak for run in self.views() for leak in leaks_of(self.engine, run.id)]:
            raise AssertionError("\n  ".join(["something leaked:", *leaks]))

    def close(self) -> None:
        for worker in self.workers:
            worker.core.close_bodies()
        self.store.close()
        if "_loop" in vars(self):
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _loop(self) -> VirtualLoop:
        return VirtualLoop()

    def _new_id(self) -> UUID:
        chosen, self._chosen_id = self._chosen_id, None
        self._ids += 1
        return chosen or UUID(int=self._ids << 96 | self._ids, version=4)

    def _open_engine(self, runner: Callable[[Worker], Runner]) -> Engine:
        # A schedule that names its workflow looks for it at once.
        named = [getattr(each, "workflow", None) for each in self._options.get("schedules", ())]
        early = {each.name: each for each in self._workflows if named and each.name in named}
        options = {"clock": self.clock, "new_id": self._new_id, "runner": runner, **self._options}
        engine = Engine(self.store, early.values(), **options)
        engine.register(*self._workflows)
        return engine

    def _new_worker(self) -> SimulatedWorker:
        worker = SimulatedWorker(self._open_engine, self.store, self.pending, self._killed)
        worker.core.runs.listeners.append(lambda done: self._committed(worker, done))
        return worker

    def _killed(self, worker: SimulatedWorker) -> None:
        self._latest.clear()  # Its last commit may have landed, with nobody told.
        self.crash(worker)

    def _committed(self, writer: SimulatedWorker | None, transaction: Transaction) -> None:
        if transaction.events:
            self._latest |= transaction.sagas
        for worker in self.workers:
            if worker is not writer and transaction.events:
                worker.core.nudge()

    def _renew_leases(self) -> None:
        """A live worker would have done so all through the time that was skipped."""
        length = round(self._options["lease_seconds"] * SECOND)
        for worker in self.workers if self._size > 1 else ():
            if not worker.stalled:
                Queue(self.store).renew(worker.id, self.clock.micros(), length, None)

    def _ran(self, attempt: Attempt, report: Report) -> None:
        attempt.report, attempt.error, attempt.ran = report, attempt.job.exception, True
        if isinstance(attempt.error, KeyboardInterrupt):
            raise attempt.error

    def _set(self, trap: Trap) -> None:
        step = step_of_call(re.sub(r"\[\d+]$", "", trap.step))
        find_handlers(map(outline_of, self._workflows), step)
        self._traps.append(trap)

    def _repeat(self, move: Callable[[], object]) -> None:
        for _ in range(10 * _MOST_TURNS):
            if not move():
                return
        raise AssertionError("the workflows never came to rest")


def _no_work(core: Worker) -> Runner:
    raise SagafoldError(
        "a simulation's engine only gives commands and reads; "
        "use the simulation's own dispatch, step, run_until_idle or settle"
    )


@contextmanager
def quiet_log() -> Iterator[None]:
    """Thousands of injected failures would bury the report."""
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
