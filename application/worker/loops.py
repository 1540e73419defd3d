"""Where coroutine handlers run: on the host's event loop, or else on one of the worker's own."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any

from sagafold.domain.decide.results import Report
from sagafold.worker.job import Job
from sagafold.worker.worker import CutOff

_SHUT_DOWN = "its event loop was shut down"
_WATCH_SECONDS = 0.25


class Loops:
    def __init__(self, deliver: Callable[[Job, Report], None]) -> None:
        self._deliver = deliver
        self.host: asyncio.AbstractEventLoop | None = None
        self._own: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._tasks: dict[Job, asyncio.Task[Report]] = {}
        """A loop holds its tasks only weakly."""
        self._on_host: dict[Job, asyncio.AbstractEventLoop] = {}
        self._awaited_on_host: set[Future[Any]] = set()

    def _loop(self) -> asyncio.AbstractEventLoop:
        if self.host and self.host.is_running():
            return self.host
        with self._lock:
            if self._own is None:
                self._own = asyncio.new_event_loop()
                thread = threading.Thread(target=_serve, args=(self._own,), name="sagafold-loop")
                thread.daemon = True
                thread.start()
            return self._own

    def start(self, job: Job) -> None:
        def finish(task: asyncio.Task[Report]) -> None:
            report = job.report() if task.cancelled() else task.result()
            # `cancelling` alone is not enough: a failed TaskGroup can leave it set.
            cut_off = isinstance(job.exception, asyncio.CancelledError) and task.cancelling()
            if task.cancelled() or cut_off:
                job.exception = CutOff(_SHUT_DOWN)
            self._finish(job, report)

        def create() -> None:
            self._tasks[job] = task = asyncio.create_task(job.run_async())
            task.add_done_callback(finish)

        loop = self._loop()
        if loop is not self._own:
            self._on_host[job] = loop
        with suppress(RuntimeError):  # It has just closed, which `reclaim` will notice.
            loop.call_soon_threadsafe(create, context=contextvars.Context())

    def reclaim(self) -> None:
        """Report the jobs that a host's loop was closed on, since it will never finish them."""
        for job, loop in self._on_host.copy().items():
            if loop.is_closed() and job in self._on_host:
                job.exception = CutOff(_SHUT_DOWN)
                self._finish(job, job.report())

    def _finish(self, job: Job, report: Report) -> None:
        self._tasks.pop(job, None)
        self._on_host.pop(job, None)
        self._deliver(job, report)

    def is_blocking_a_job(self) -> bool:
        """Whether this thread is the host's loop, and a handler is waiting to run on it."""
        return (
            bool(self._on_host or self._awaited_on_host)
            and asyncio._get_running_loop() is self.host
        )

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """For a plain handler that turns out to return an awaitable."""

        async def result() -> Any:
            return await awaitable

        loop = self._loop()
        try:
            future = asyncio.run_coroutine_threadsafe(result(), loop)
        except RuntimeError:
            raise CutOff(_SHUT_DOWN) from None
        if loop is not self._own:
            self._awaited_on_host.add(future)
        while not (future.done() or loop.is_closed()):
            with suppress(TimeoutError, CancelledError):
                future.exception(_WATCH_SECONDS)
        self._awaited_on_host.discard(future)
        if future.cancelled() or not future.done():
            raise CutOff(_SHUT_DOWN)
        return future.result()

    def close(self) -> None:
        with self._lock:
            if self._own:
                self._own.call_soon_threadsafe(self._own.stop)
                self._own = None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        while True:
            # asyncio lets these out of a task that a handler made. The handler gets them too.
            with suppress(SystemExit, KeyboardInterrupt):
                return runner.get_loop().run_forever()
