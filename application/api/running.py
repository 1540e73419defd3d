"""Working on workflows, and waiting for them."""

from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Unpack

from sagafold.api.arguments import DispatchOptions, Input, Runnable, WorkflowId, run_id_of
from sagafold.api.dispatching import prepare, store_new
from sagafold.api.gauges import gauges
from sagafold.api.local_worker import configured
from sagafold.api.parts import Parts
from sagafold.api.results import LONGEST_POLL, Waiting
from sagafold.domain.checks import check_seconds
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument, SagafoldError
from sagafold.domain.moments import Seconds, to_datetime
from sagafold.infrastructure.deadlines import Timeout
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.worker import metrics
from sagafold.worker.live_workers import WorkerInfo, live_workers

only_importing = ContextVar("sagafold_only_importing", default=False)
"""Set while the command line loads an application, whose `start()` would run handlers there."""


def register(parts: Parts, *workflows: Defined) -> None:
    """Add workflows' code. One with the name and version of an earlier one replaces it."""
    for workflow in workflows:
        parts.registry.register(workflow)
    parts.local_worker.nudge()


def configure_worker(
    parts: Parts,
    *,
    concurrency: int | None = None,
    lease_seconds: float | None = None,
    queues: Iterable[str] | None = None,
) -> None:
    """Change what is given, before this engine has done any work."""
    local = parts.local_worker
    if local.started:
        raise SagafoldError("the worker has already started; configure it before any work")
    local.settings = configured(local.settings, concurrency, lease_seconds, queues)


def workers(parts: Parts) -> list[WorkerInfo]:
    """The workers whose leases are alive, in any process."""
    return live_workers(parts.runs)


def next_timer(parts: Parts) -> datetime | None:
    """The next moment at which a delay, backoff, timeout, deadline, rate or tick makes work due."""
    now = parts.clock.micros()
    tick = ScheduleStore(parts.runs).due(now)[1] if parts.timetable else None
    survey = Queue(parts.store).survey("", now)
    at = min(filter(None, [survey.next_timer, survey.limits_due, tick]), default=None)
    return None if at is None else to_datetime(at)


def run(
    parts: Parts,
    workflow: Runnable,
    state: Input = None,
    *,
    timeout: Seconds | None = None,
    **options: Unpack[DispatchOptions],
) -> Waiting[Any]:
    """Dispatch, work on that run and those it waits for, and return its result or final state."""
    parts.local_worker.require_open()
    parts.local_worker.refuse_in_handler("run", "use a run_workflow step")
    limit, results = Timeout(_limit(timeout)), parts.results
    with limit.applied():
        saga, worker = prepare(parts, workflow, state, options), parts.worker
    future = results.watch(saga.run.id, parts.registry)
    try:
        worker.serve(future, saga.run.id)
        with limit.applied():
            if not store_new(parts, saga, drive=True):
                worker.nudge()
                results.look_up(saga.run.id, future)
        ending = yield from results.wait(saga.run.id, future, limit, LONGEST_POLL)
        return ending.value(parts.registry)
    finally:
        worker.dismiss(future)
        results.unwatch(saga.run.id, future)


def result(parts: Parts, workflow_id: WorkflowId, timeout: Seconds | None = None) -> Waiting[Any]:
    """Wait for some worker to finish the run, and return its result or final state."""
    run_id, limit, results = run_id_of(workflow_id), Timeout(_limit(timeout)), parts.results
    future = results.watch(run_id)
    try:
        with limit.applied():
            results.look_up(run_id, future)
        if timeout is None and not future.done():
            instead = "use a wait_for_workflow step, or a timeout"
            parts.local_worker.refuse_in_handler("result", instead)
        ending = yield from results.wait(run_id, future, limit, LONGEST_POLL / 8)
        return ending.value(parts.registry)
    finally:
        results.unwatch(run_id, future)


def run_until_idle(parts: Parts) -> Waiting[None]:
    """Work until nothing is due. On the real clock that includes backoffs of up to 1 s."""
    parts.local_worker.require_open()
    parts.local_worker.refuse_in_handler("run_until_idle")
    idle: Future[None] = Future()
    with parts.worker.serving(idle):
        yield parts.worker.when_idle(idle), None
    idle.result()


def start(parts: Parts) -> None:
    """Work in the background until `stop`."""
    parts.local_worker.require_open()
    if not only_importing.get():
        parts.local_worker.start()
    metrics.offer()


def stop(parts: Parts, timeout: Seconds | None = None) -> Waiting[bool]:
    """Start nothing more, record the handlers that are running, and let go of their runs.

    False if some were still running after `timeout`.
    """
    parts.local_worker.refuse_in_handler("stop")
    return (yield from parts.local_worker.stop(_limit(timeout)))


def close(parts: Parts) -> Waiting[None]:
    """Stop, and close the store."""
    parts.local_worker.refuse_in_handler("close")
    yield from parts.local_worker.close()
    gauges.remove(parts)
    if parts.owns_store:
        parts.store.close()


def _limit(timeout: Seconds | None) -> float | None:
    return None if timeout is None else check_seconds(timeout, "timeout", InvalidArgument)
