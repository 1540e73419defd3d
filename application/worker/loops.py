"""Where coroutine handlers run: on the host's event loop, or else on one of the worker's own."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from sagafold.domain.decide.results import Report
from sagafold.worker.job import Job


class Loops:
    def __init__(self) -> None:
        self.host: asyncio.AbstractEventLoop | None = None
        self._own: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._tasks: set[asyncio.Task[Report]] = set()
        self._on_host: set[Job] = set()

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

    def start(self, job: Job, deliver: Callable[[Job, Report], None]) -> None:
        def finish(task: asyncio.Task[Report]) -> None:
            self._tasks.discard(task)
            report = job.report() if task.cancelled() else task.result()
            if task.cancelled() or (task.cancelling() and report.error):
                # That is no fault of the step's, so it uses no attempt.
                report.error, report.cause = "its event loop was shut down", "crash"
            self._on_host.discard(job)
            deliver(job, report)

        def create() -> None:
            task = asyncio.create_task(job.run_async())
            self._tasks.add(task)  # A loop holds its tasks only weakly.
            task.add_done_callback(finish)

        loop = self._loop()
        if loop is self.host:
            self._on_host.add(job)
        loop.call_soon_threadsafe(create, context=contextvars.Context())

    def is_blocking_a_job(self) -> bool:
        """Whether this thread is the host's loop, and a handler is waiting to run on it."""
        return bool(self._on_host) and asyncio._get_running_loop() is self.host

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        """For a plain handler that turns out to return an awaitable."""

        async def result() -> Any:
            return await awaitable

        return asyncio.run_coroutine_threadsafe(result(), self._loop()).result()

    def close(self) -> None:
        with self._lock:
            if self._own:
                self._own.call_soon_threadsafe(self._own.stop)
                self._own = None


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
