"""Starting workflows, working on them, and waiting for their results."""

import time
from collections.abc import Generator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack
from uuid import UUID

from pydantic import BaseModel

from sagafold.api.arguments import DispatchOptions, new_run
from sagafold.api.core import EngineCore, WorkflowId, run_id_of
from sagafold.api.filters import criteria_of
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.commands import require_history
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.handlers import Seconds, check_seconds
from sagafold.domain.errors import (
    CommandRefused,
    DefinitionError,
    InvalidArgument,
    ResultTimeout,
    SagafoldError,
    StoreError,
    StoreUnavailable,
    WorkflowCancelled,
    WorkflowFailed,
)
from sagafold.domain.fold.run import Run
from sagafold.domain.state import State, decode_state
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.transaction import Transaction
from sagafold.infrastructure.writes import Conflict
from sagafold.projections.summary import SUMMARY_COLUMNS, summary_of
from sagafold.worker.captures import recaptured
from sagafold.worker.context import current_job
from sagafold.worker.lease import WorkerInfo, live_workers

T = TypeVar("T")
Input = Mapping[str, Any] | BaseModel | None
Waiting = Generator[tuple[Future[Any], float | None], None, T]
"""A call that waits, as the futures that it waits on and for how long. The plain engine blocks
on each, and the asyncio one awaits it, so that the logic between is written once."""

_LONGEST_POLL = 0.05
_UNFINISHED = ["running", "waiting_for_signal", "waiting_for_workflows", "paused"]


class Running(EngineCore):
    def _opened(self) -> None:
        super()._opened()
        self._awaited: dict[str, list[Future[State]]] = {}
        self._background: Future[None] | None = None
        self._closed = False
        self._runs.listeners.append(self._tell_results)

    def dispatch(
        self, workflow: Workflow[Any] | str, state: Input = None, **options: Unpack[DispatchOptions]
    ) -> UUID:
        """Record a new run, for a worker to take. Returns its id."""
        saga = self._new_run(workflow, state, options)
        self._store_new(saga, drive=False)
        return saga.id

    def run(
        self,
        workflow: Workflow[Any] | str,
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> dict[str, Any]:
        """Dispatch, work on that run and those it waits for, and return its final state."""
        return self._block(self._run(workflow, state, timeout=timeout, **options))

    def result(self, workflow_id: WorkflowId, timeout: Seconds | None = None) -> dict[str, Any]:
        """Wait for some worker to finish the run, and return its final state."""
        return self._block(self._result(workflow_id, timeout))

    def run_until_idle(self) -> None:
        """Work until nothing is due. On the real clock that includes backoffs of up to 1 s."""
        self._block(self._run_until_idle())

    def start(self) -> None:
        """Work in the background until `stop`."""
        self._require_open()
        if self._background is None:
            self._background = Future()
            self._worker.serve(self._background)
            self._worker.nudge()

    def stop(self, timeout: Seconds | None = None) -> bool:
        """Start nothing more, record the handlers that are running, and let go of their runs.

        False if some were still running after `timeout`.
        """
        return self._block(self._stop(timeout))

    def close(self) -> None:
        self._block(self._close())

    def workers(self) -> list[WorkerInfo]:
        """The workers whose leases are alive, in any process."""
        return live_workers(self._runs)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()

    def _block(self, waiting: Waiting[T]) -> T:
        try:
            while True:
                try:
                    future, timeout = next(waiting)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                self._worker.runner.wait(future, timeout)
        except KeyboardInterrupt:
            waiting.close()
            if self._made_worker and self._background is None:
                self._worker.runner.wait(self._worker.when_idle(Future()), None)
            raise
        finally:
            waiting.close()

    def _new_run(
        self, workflow: Workflow[Any] | str, state: Input, options: DispatchOptions
    ) -> WorkflowAggregate:
        if not isinstance(workflow, str):
            if isinstance(workflow, Workflow):
                self._refuse_captured_data(workflow)
            definition = self._registry.register(workflow)
        elif newest := self._registry.newest(workflow):
            definition = newest
        else:
            known = ", ".join(self._registry.handlers()) or "none"
            raise InvalidArgument(f"no workflow is named {workflow!r:.80}; registered: {known}")
        return new_run(
            definition,
            state,
            options,
            new_id=self._new_id(),
            limits=self.limits,
            now=self.clock.micros(),
            user=self.os_user,
        )

    def _refuse_captured_data(self, workflow: Workflow[Any]) -> None:
        """Runs share code by name, so the unfinished ones would go on with this one's values."""
        plan = workflow.definition.plan
        if handler := next(recaptured(workflow.definition, self._registry), None):
            live = criteria_of({"name": plan.name, "version": plan.version, "status": _UNFINISHED})
            for _, row in RunListing(self._store).page(live, None, 1, SUMMARY_COLUMNS):
                if summary_of(row).definition_version == plan.version:
                    raise DefinitionError(
                        f"{handler!r} of {plan.name!r} holds other values than in an unfinished "
                        "run, which would get these too; put each run's data in its state, or "
                        "call register() to replace the code of them all"
                    )

    def _store_new(self, saga: WorkflowAggregate, *, drive: bool) -> bool:
        """False if its idempotency key had been used already."""
        try:
            worker = self._worker if drive else self._made_worker
            if not (worker and worker.begin(saga, insist=drive)):
                transaction = self._runs.begin()
                transaction.add(saga)
                self._runs.commit(transaction, transaction.unit())
        except Conflict:
            require_same_workflow(self._runs.get(saga.run.id).run, saga.run)
            return False
        return True

    def _run(
        self,
        workflow: Workflow[Any] | str,
        state: Input = None,
        *,
        timeout: Seconds | None = None,
        **options: Unpack[DispatchOptions],
    ) -> Waiting[dict[str, Any]]:
        self._require_open()
        self._refuse_in_handler("run", "use a run_workflow step")
        limit = _limit(timeout)
        saga, worker = self._new_run(workflow, state, options), self._worker
        future = self._watch(saga.run.id)
        worker.serve(future, saga.run.id)
        try:
            if not self._store_new(saga, drive=True):
                worker.nudge()
                self._look_up(saga.run.id, future)
            return (yield from self._await_result(saga.run.id, future, limit, _LONGEST_POLL))
        finally:
            worker.dismiss(future)
            self._unwatch(saga.run.id, future)

    def _result(
        self, workflow_id: WorkflowId, timeout: Seconds | None = None
    ) -> Waiting[dict[str, Any]]:
        run_id, limit = run_id_of(workflow_id), _limit(timeout)
        future = self._watch(run_id)
        try:
            self._look_up(run_id, future)
            if limit is None and not future.done():
                self._refuse_in_handler("result", "use a wait_for_workflow step, or a timeout")
            return (yield from self._await_result(run_id, future, limit, _LONGEST_POLL / 8))
        finally:
            self._unwatch(run_id, future)

    def _await_result(
        self, run_id: str, future: Future[State], limit: float | None, pause: float
    ) -> Waiting[dict[str, Any]]:
        """This process's commits complete `future` at once. Other processes' are polled for."""
        give_up = None if limit is None else time.monotonic() + limit
        while not future.done():
            left = pause if give_up is None else give_up - time.monotonic()
            if left <= 0:
                raise ResultTimeout(f"workflow {run_id} had not ended after {limit:g} s")
            yield future, min(pause, left)
            # Many waiters poll less often, so that together they cost no more than a few.
            pause = min(2 * pause, _LONGEST_POLL * max(1, len(self._awaited) / 20), 2)
            if not future.done():
                with suppress(StoreUnavailable):
                    self._look_up(run_id, future)
        return decode_state(future.result())

    def _look_up(self, run_id: str, future: Future[State]) -> None:
        if self._store.phases([run_id]).get(run_id, "settled") == "settled":
            _tell_result(self._runs.get(run_id), future)

    def _watch(self, run_id: str) -> Future[State]:
        future: Future[State] = Future()
        with self._lock:
            self._awaited[run_id] = [*self._awaited.get(run_id, ()), future]
        return future

    def _unwatch(self, run_id: str, future: Future[State]) -> None:
        with self._lock:
            if others := [other for other in self._awaited.pop(run_id) if other is not future]:
                self._awaited[run_id] = others

    def _tell_results(self, transaction: Transaction) -> None:
        for run_id, saga in transaction.sagas.items():
            if saga.run.outcome:
                for future in self._awaited.get(run_id, ()):
                    _tell_result(saga, future)

    def _run_until_idle(self) -> Waiting[None]:
        self._require_open()
        self._refuse_in_handler("run_until_idle")
        idle: Future[None] = Future()
        with self._worker.serving(idle):
            yield self._worker.when_idle(idle), None
        idle.result()

    def _stop(self, timeout: Seconds | None = None) -> Waiting[bool]:
        worker, background, self._background = self._made_worker, self._background, None
        if worker and background:
            worker.dismiss(background)
        if worker is None or not (background or worker.is_active):
            return True
        self._refuse_in_handler("stop")
        drained = worker.when_idle(Future())
        yield drained, _limit(timeout)
        if drained.done():
            worker.retire()
        return drained.done()

    def _close(self) -> Waiting[None]:
        worker = self._made_worker
        if worker:
            worker.dismiss_all()
        yield from self._stop()
        self._closed = True
        if worker and worker.nudge in self.clock.listeners:
            self.clock.listeners.remove(worker.nudge)
            with suppress(StoreError):  # Its lease runs out by itself.
                worker.close()
        if self._owns_store:
            self._store.close()

    def _require_open(self) -> None:
        if self._closed:
            raise StoreError("the engine is closed")

    def _refuse_in_handler(self, call: str, instead: str = "call it from outside") -> None:
        """A handler that waits keeps its slot, so enough of them leave none for what they await."""
        job = current_job.get()
        if job and job.desk is self._made_worker:
            raise SagafoldError(f"{call}() inside a handler could wait forever; {instead}")


def _limit(timeout: Seconds | None) -> float | None:
    return None if timeout is None else check_seconds(timeout, "timeout", InvalidArgument)


def require_same_workflow(stored: Run, new: Run) -> None:
    if stored.inert == "imported":
        raise CommandRefused(
            f"the idempotency key {new.dispatch_key!r} belongs to {stored.id}, "
            "which was imported for inspection and never runs; use another key"
        )
    if stored.plan.name != new.plan.name:
        raise CommandRefused(
            f"the idempotency key {new.dispatch_key!r} already started {stored.plan.name!r} "
            f"({stored.id}), not {new.plan.name!r}; a key is unique across workflows"
        )


def _tell_result(saga: WorkflowAggregate, future: Future[State]) -> None:
    run = saga.run
    if run.phase != "settled" and not run.inert:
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
            if run.outcome is None:
                raise CommandRefused(f"{name} was imported unfinished, and never runs")
            future.set_result(dict(run.history.state))
        except SagafoldError as error:
            future.set_exception(error)
