"""An event loop on which `asyncio.sleep` takes no real time."""

import asyncio
import selectors
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _Selector(selectors.DefaultSelector):
    skipped = 0.0
    threads = 0

    def select(self, timeout: float | None = None) -> Any:
        # A timeout around real work must stay real. The one descriptor is the loop's own.
        if timeout and not self.threads and len(self.get_map()) == 1:
            self.skipped += timeout
            timeout = 0
        return super().select(timeout)


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._waits = _Selector()
        super().__init__(self._waits)

    def time(self) -> float:
        return super().time() + self._waits.skipped

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> Any:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self._waits.threads += 1
        future.add_done_callback(self._thread_ended)
        return future

    def _thread_ended(self, future: object) -> None:
        self._waits.threads -= 1

    def finish(self, awaitable: Awaitable[T]) -> T:
        task = asyncio.ensure_future(awaitable, loop=self)
        if asyncio._get_running_loop() is None:
            return self.run_until_complete(task)
        with ThreadPoolExecutor(1) as aside:  # An async test's own loop has this thread.
            return aside.submit(self.run_until_complete, task).result()
