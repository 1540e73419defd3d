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
        self._tasks: set[asyncio.Task[None]] = set()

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
        async def run() -> None:
            deliver(job, await job.run_async())

        def create() -> None:
            task = asyncio.create_task(run())
            self._tasks.add(task)  # A loop holds its tasks only weakly.
            task.add_done_callback(self._tasks.discard)

        self._loop().call_soon_threadsafe(create, context=contextvars.Context())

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
