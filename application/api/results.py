"""Waiting for runs to end, whichever process ends them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Generator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.commands import require_history
from sagafold.domain.definition.plan import Plan
from sagafold.domain.errors import (
    CommandRefused,
    ResultTimeout,
    SagafoldError,
    StoreUnavailable,
    WorkflowBlocked,
    WorkflowCancelled,
    WorkflowFailed,
)
from sagafold.domain.run import Run
from sagafold.domain.state import State, decode_state
from sagafold.infrastructure import forks
from sagafold.infrastructure.deadlines import Timeout
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.transaction import Transaction
from sagafold.worker import delivery
from sagafold.worker.registry import Registry

T = TypeVar("T")
Waiting = Generator[tuple[Future[Any], float | None], None, T]
"""A call that waits, as the futures that it waits on and for how long. The plain engine blocks
on each, and the asyncio one awaits it, so that the logic between is written once."""

LONGEST_POLL = 0.05
_MOST_REMEMBERED = 1000
_LARGEST_REMEMBERED = 4096


class Completion(NamedTuple):
    plan: Plan
    state: State
    result: bytes | None

    @classmethod
    def of(cls, run: Run) -> "Completion":
        return cls(run.plan, dict(run.history.state), run.result)

    def value(self, registry: Registry) -> Any:
        """A function's result has its annotated type wherever the function is registered."""
        if self.result is None:
            return decode_state(self.state)
        function = registry.function(self.plan)
        return function.result_from(self.result) if function else values.decode(self.result)


class Results:
    def __init__(self, runs: Runs, is_held_here: Callable[[str], bool]) -> None:
        self._runs, self._is_held_here, self._lock = runs, is_held_here, threading.Lock()
        self._awaited: dict[str, list[Future[Completion]]] = {}
        self._unclaimed: OrderedDict[str, tuple[int, str, Completion]] = OrderedDict()
        """Small runs that completed here with nobody waiting, each with its last version and hash.
        Asking for one then reads one event and folds none, which saves a tenth of its cost."""
        self._working: dict[Future[Completion], Registry] = {}
        """The callers that work on their runs, and so would wait in vain for other code."""
        runs.listeners.append(self._on_commit)
        forks.renew_in_child(self, Results._leave_parents_waiters)

    def _leave_parents_waiters(self) -> None:
        self._lock, self._awaited, self._working = threading.Lock(), {}, {}

    def wait(
        self, run_id: str, future: Future[Completion], timeout: Timeout, pause: float
    ) -> Waiting[Completion]:
        """This process's commits complete `future` at once. Other processes' are polled for."""
        while not future.done():
            left = timeout.left
            if left <= 0:
                raise ResultTimeout(f"workflow {run_id} had not ended after {timeout.seconds:g} s")
            yield future, min(pause, left)
            # Many waiters poll less often, so that together they cost no more than a few.
            pause = min(2 * pause, LONGEST_POLL * max(1, len(self._awaited) / 20), 2)
            if not future.done():
                with suppress(StoreUnavailable), timeout.applied():
                    self._poll(run_id, future)
        return future.result()

    def look_up(self, run_id: str, future: Future[Completion]) -> None:
        if remembered := self._unclaimed.pop(run_id, None):
            version, last_hash, completion = remembered
            if [event.hash for event in self._runs.events(run_id, version - 1)] == [last_hash]:
                with suppress(InvalidStateError):
                    future.set_result(completion)
                return
        saga = delivery.load(self._runs, run_id)
        _tell_result(saga, future)
        self._tell_bug(saga.run)

    def _poll(self, run_id: str, future: Future[Completion]) -> None:
        if not (self._is_held_here(run_id) or RunListing(self._runs.store).is_moving(run_id)):
            self.look_up(run_id, future)

    def watch(self, run_id: str, working_with: Registry | None = None) -> Future[Completion]:
        future: Future[Completion] = Future()
        if working_with:
            self._working[future] = working_with
        with self._lock:
            self._awaited[run_id] = [*self._awaited.get(run_id, ()), future]
        return future

    def unwatch(self, run_id: str, future: Future[Completion]) -> None:
        self._working.pop(future, None)
        with self._lock:
            if others := [other for other in self._awaited.pop(run_id) if other is not future]:
                self._awaited[run_id] = others

    def _on_commit(self, transaction: Transaction) -> None:
        for run_id, saga in transaction.sagas.items():
            if saga.run.outcome or saga.run.blocked is not None:
                waiting = self._awaited.get(run_id, ())
                for future in waiting:
                    _tell_result(saga, future)
                if not waiting:
                    self._remember(saga)
            if saga.run.stall:
                with suppress(StoreUnavailable):
                    self._tell_bug(saga.run)

    def _remember(self, saga: WorkflowAggregate) -> None:
        run = saga.run
        is_small = run.history.size + len(run.result or b"") <= _LARGEST_REMEMBERED
        if run.outcome == "completed" and is_small and run.is_settled and not run.inert:
            self._unclaimed[run.id] = run.version, saga.hash, Completion.of(run)
            if len(self._unclaimed) > _MOST_REMEMBERED:
                with suppress(KeyError):  # Other threads may have taken them all.
                    self._unclaimed.popitem(last=False)

    def _tell_bug(self, stalled: Run) -> None:
        """Tell those who work on a function, or on a run above it, that their code stops it."""
        stall, run = stalled.stall, stalled
        if not (self._working and stall and stall.cause == "code" and stalled.plan.body):
            return
        message = f"workflow {run.id} ({run.plan.name}) waits for a fix: {stall.error}"
        while True:
            for future in self._awaited.get(run.id, ()):
                if (code := self._working.get(future)) and code.id in stall.tried:
                    with suppress(InvalidStateError):
                        future.set_exception(WorkflowBlocked(message, UUID(run.id)))
            if run.origin.parent is None:
                return
            run = delivery.load(self._runs, run.origin.parent).run


def _tell_result(saga: WorkflowAggregate, future: Future[Completion]) -> None:
    run = saga.run
    if run.phase != "settled" and not run.inert and run.blocked is None:
        return
    blocked = "" if run.blocked is None else f"; its unwinding is blocked: {run.blocked}"
    name = f"workflow {run.id} ({run.plan.name})"
    with suppress(InvalidStateError):
        try:
            require_history(run)
            if run.outcome == "failed":
                raise WorkflowFailed(f"{name} failed: {run.error}{blocked}", saga.id)
            if run.outcome == "cancelled":
                raise WorkflowCancelled(f"{name} was cancelled{blocked}", saga.id)
            if run.outcome is None and run.inert:
                raise CommandRefused(f"{name} was imported unfinished, and never runs")
            if run.outcome is None:
                raise WorkflowBlocked(f"{name} cannot go on{blocked}", saga.id)
            future.set_result(Completion.of(run))
        except SagafoldError as error:
            future.set_exception(error)
