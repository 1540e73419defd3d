"""The life of an engine's own worker. An engine that only records or reads never makes one."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from uuid import uuid4

from sagafold.api.host_link import HostLink
from sagafold.api.results import Waiting
from sagafold.domain.checks import check_count, check_name, check_seconds
from sagafold.domain.errors import InvalidArgument, SagafoldError, StoreError
from sagafold.infrastructure import forks
from sagafold.infrastructure.deadlines import Timeout
from sagafold.infrastructure.runs import Runs
from sagafold.worker.registry import Registry
from sagafold.worker.settings import Settings
from sagafold.worker.turns import Ticks
from sagafold.worker.worker import Runner, Worker

T = TypeVar("T")


def configured(
    old: Settings,
    concurrency: int | None,
    lease_seconds: float | None,
    queues: Iterable[str] | None,
) -> Settings:
    """`old`, with what is given in place of its own."""
    if concurrency is not None:
        check_count(concurrency, "concurrency", InvalidArgument)
    lease = old.lease_seconds if lease_seconds is None else lease_seconds
    if not check_seconds(lease, "lease_seconds", InvalidArgument):
        raise InvalidArgument("lease_seconds must be more than 0")
    names = [queues] if isinstance(queues, str) else queues or ()
    served = frozenset(check_name(name, "a queue's name", InvalidArgument) for name in names)
    if queues is not None and not served:
        raise InvalidArgument("queues is empty; name at least one, or leave it out for all")
    concurrency, served_queues = concurrency or old.concurrency, served or old.queues
    return replace(old, concurrency=concurrency, lease_seconds=lease, queues=served_queues)


class LocalWorker:
    def __init__(
        self,
        runs: Runs,
        registry: Registry,
        settings: Settings,
        make_runner: Callable[[Worker], Runner],
        link: HostLink | None,
        ticks: Ticks | None,
    ) -> None:
        self.settings = settings
        self.started: Worker | None = None
        self._runs, self._registry, self._link = runs, registry, link
        self._make_runner, self._ticks = make_runner, ticks
        self._lock = threading.Lock()
        self.background: Future[None] | None = None
        """While it works in the background, a fault in a run is set on this."""
        self._closed = False
        forks.renew_in_child(self, LocalWorker._leave_parents_worker)

    def _leave_parents_worker(self) -> None:
        """The parent keeps its lease and its runs. The child works only once it is asked to."""
        if worker := self.started:
            forks.abandon(worker)
            lists: list[list[Any]] = [self._runs.listeners, self._runs.clock.listeners]
            for listeners in lists:
                listeners[:] = [f for f in listeners if getattr(f, "__self__", None) is not worker]
        self.settings = replace(self.settings, worker_id=uuid4().hex[-12:])
        self.started, self.background, self._lock = None, None, threading.Lock()

    def get(self) -> Worker:
        if self.started is None:
            with self._lock:
                if self.started is None:
                    gather = self._link.gather if self._link else None
                    worker = Worker(
                        self._runs,
                        self._registry,
                        self.settings,
                        self._make_runner,
                        self._ticks,
                        gather,
                    )
                    self._runs.clock.listeners.append(worker.nudge)
                    self.started = worker
        return self.started

    def owns(self, run_id: str) -> bool:
        return self.started is not None and self.started.owns(run_id)

    def nudge(self) -> None:
        if self.started:
            self.started.nudge()

    def start(self) -> None:
        worker = self.get()
        with self._lock:
            if self.background is None:
                background: Future[None] = Future()
                worker.serve(background)
                self.background = background
        worker.nudge()

    def stop(self, limit: float | None) -> Waiting[bool]:
        with self._lock:
            worker, background, self.background = self.started, self.background, None
        if worker and background:
            worker.dismiss(background)
        if worker is None or not (background or worker.is_active or worker.turns.is_elsewhere):
            return True
        drained = worker.when_idle(Future())
        timeout = Timeout(limit)
        yield drained, limit
        if drained.done():
            with timeout.applied():
                worker.retire()
        return drained.done()

    def close(self) -> Waiting[None]:
        worker, listeners = self.started, self._runs.clock.listeners
        if worker:
            worker.dismiss_all()
        yield from self.stop(None)
        self._closed = True
        if worker and worker.nudge in listeners:
            listeners.remove(worker.nudge)
            with suppress(StoreError):  # Its lease runs out by itself.
                worker.close()

    def block(self, waiting: Waiting[T]) -> T:
        """See a call that waits through to its end, on this thread."""
        try:
            while True:
                try:
                    future, timeout = next(waiting)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                self.get().runner.wait(future, timeout)
        except KeyboardInterrupt:
            waiting.close()
            if self.started and self.background is None:
                self.started.runner.wait(self.started.when_idle(Future()), None)
            raise
        finally:
            waiting.close()

    def require_open(self) -> None:
        if self._closed:
            raise StoreError("the engine is closed")

    def refuse_in_handler(self, call: str, instead: str = "call it from outside") -> None:
        """A handler that waits keeps its slot, so enough of them leave none for what they await."""
        if self.started and self.started.is_handling_here:
            raise SagafoldError(f"{call}() inside a handler could wait forever; {instead}")
        if self.started and self.started.turns.is_here:
            raise SagafoldError(
                f"{call}() would wait forever here: the worker is itself waiting for this "
                "condition, reducer or policy; use dispatch(), or call it from outside"
            )
