"""Starting workflows, and working on them."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self, TypeVar, Unpack
from uuid import UUID

from pydantic import BaseModel

from sagafold.api.arguments import DispatchOptions, new_run
from sagafold.api.core import EngineCore, WorkflowId, run_id_of
from sagafold.api.filters import criteria_of
from sagafold.api.results import LONGEST_POLL, Results, Waiting
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.handlers import Seconds, check_seconds
from sagafold.domain.errors import (
    CommandRefused,
    DefinitionError,
    InvalidArgument,
    SagafoldError,
    StoreError,
)
from sagafold.domain.fold.run import Run
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.writes import Conflict
from sagafold.projections.summary import SUMMARY_COLUMNS, summary_of
from sagafold.worker.captures import recaptured
from sagafold.worker.context import current_job
from sagafold.worker.lease import WorkerInfo, live_workers

T = TypeVar("T")
Input = Mapping[str, Any] | BaseModel | None
_UNFINISHED = ["running", "waiting_for_signal", "waiting_for_workflows", "paused"]
only_importing = ContextVar("sagafold_only_importing", default=False)
"""Set while the command line loads an application, whose `start()` would run handlers there."""


class Running(EngineCore):
    def _opened(self) -> None:
        super()._opened()
        self._results = Results(self._runs)
        self._background: Future[None] | None = None
        self._closed = False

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
        if only_importing.get():
            return
        worker = self._worker
        with self._lock:
            if self._background is None:
                background: Future[None] = Future()
                worker.serve(background)
                self._background = background
        worker.nudge()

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
        future = self._results.watch(saga.run.id)
        try:
            worker.serve(future, saga.run.id)
            if not self._store_new(saga, drive=True):
                worker.nudge()
                self._results.look_up(saga.run.id, future)
            return (yield from self._results.wait(saga.run.id, future, limit, LONGEST_POLL))
        finally:
            worker.dismiss(future)
            self._results.unwatch(saga.run.id, future)

    def _result(
        self, workflow_id: WorkflowId, timeout: Seconds | None = None
    ) -> Waiting[dict[str, Any]]:
        run_id, limit = run_id_of(workflow_id), _limit(timeout)
        future = self._results.watch(run_id)
        try:
            self._results.look_up(run_id, future)
            if limit is None and not future.done():
                self._refuse_in_handler("result", "use a wait_for_workflow step, or a timeout")
            return (yield from self._results.wait(run_id, future, limit, LONGEST_POLL / 8))
        finally:
            self._results.unwatch(run_id, future)

    def _run_until_idle(self) -> Waiting[None]:
        self._require_open()
        self._refuse_in_handler("run_until_idle")
        idle: Future[None] = Future()
        with self._worker.serving(idle):
            yield self._worker.when_idle(idle), None
        idle.result()

    def _stop(self, timeout: Seconds | None = None) -> Waiting[bool]:
        self._refuse_in_handler("stop")
        limit = _limit(timeout)
        with self._lock:
            worker, background, self._background = self._made_worker, self._background, None
        if worker and background:
            worker.dismiss(background)
        if worker is None or not (background or worker.is_active or worker.is_turning_elsewhere):
            return True
        drained = worker.when_idle(Future())
        yield drained, limit
        if drained.done():
            worker.retire()
        return drained.done()

    def _close(self) -> Waiting[None]:
        self._refuse_in_handler("close")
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
        if self._made_worker and self._made_worker.is_turning_here:
            raise SagafoldError(
                f"{call}() would wait forever here: the worker is itself waiting for this "
                "condition, reducer or policy; use dispatch(), or call it from outside"
            )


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
