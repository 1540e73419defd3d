"""The engine for asyncio. Each call is the plain engine's own, run off the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sagafold.api.results import Waiting
from sagafold.api.subscription import POLL_SECONDS
from sagafold.domain.errors import InvalidArgument
from sagafold.engine import Engine
from sagafold.projections.log import LogEntry
from sagafold.worker.threads import Threads

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(
    call: Callable[Concatenate[Engine, P], T], *, reads: bool = False
) -> Callable[Concatenate["AsyncEngine", P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def awaitable(self: "AsyncEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._off_loop(partial(call, self.engine, *args, **kwargs), reads=reads)

    return awaitable


def _waiting(
    call: Callable[Concatenate[Engine, P], Waiting[T]], *, works: bool = False, reads: bool = False
) -> Callable[Concatenate["AsyncEngine", P], Coroutine[Any, Any, T]]:
    """For a call that waits: it takes a thread only between its waits."""

    async def awaitable(self: "AsyncEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if works:
            self._lend_loop()
        waiting, running = call(self.engine, *args, **kwargs), threading.Lock()

        def resume() -> tuple[Future[Any] | None, Any]:
            with running:
                try:
                    return next(waiting)
                except StopIteration as finished:
                    return None, finished.value

        def abandon() -> None:
            with running:
                waiting.close()

        woken, watched = asyncio.Event(), None
        try:
            while True:
                future, value = await self._off_loop(resume, reads=reads)
                if future is None:
                    result: T = value
                    return result
                if future is not watched:
                    watched, woken = future, _event_for(future)
                with suppress(TimeoutError):
                    async with asyncio.timeout(value):
                        await woken.wait()
        except asyncio.CancelledError:
            threading.Thread(target=abandon, daemon=True).start()
            raise

    return awaitable


def _event_for(future: Future[Any]) -> asyncio.Event:
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(event.set)

    future.add_done_callback(wake)
    return event


def _opener(make: Callable[P, Engine]) -> Callable[P, Coroutine[Any, Any, "AsyncEngine"]]:
    async def open_engine(*args: P.args, **kwargs: P.kwargs) -> "AsyncEngine":
        return (await asyncio.to_thread(make, *args, **kwargs)).aio

    return open_engine


class AsyncEngine:
    """`Engine`'s calls, awaitable. Get one from `engine.aio` or `await AsyncEngine.open(...)`.

    Once it has been asked to work, coroutine handlers run on the loop that asked.
    """

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):
            raise InvalidArgument("this wraps an Engine; use `await AsyncEngine.open(url)`")
        self.engine = engine
        # Calls that wait for the write lock must hold up neither reads nor the host's own threads.
        self._writers = ThreadPoolExecutor(thread_name_prefix="sagafold-aio")
        self._readers = ThreadPoolExecutor(thread_name_prefix="sagafold-aio-read")

    open = staticmethod(_opener(Engine))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _off_loop(self, call: Callable[[], T], *, reads: bool = False) -> Awaitable[T]:
        threads = self._readers if reads else self._writers
        return asyncio.get_running_loop().run_in_executor(threads, copy_context().run, call)

    def _lend_loop(self) -> None:
        runner = self.engine._worker.runner
        if isinstance(runner, Threads):
            runner.loops.host = asyncio.get_running_loop()

    async def start(self) -> None:
        self._lend_loop()
        await self._off_loop(self.engine.start)

    async def subscribe(self, after: int = 0, *, follow: bool = True) -> AsyncIterator[LogEntry]:
        subscribe = partial(self.engine.subscribe, after, follow=follow)
        take = partial((await self._off_loop(subscribe, reads=True)).take, wait=False)
        while (page := await self._off_loop(take, reads=True)) or follow:
            for entry in page:
                yield entry
            if not page:
                await asyncio.sleep(POLL_SECONDS)

    run = _waiting(Engine._run, works=True)
    run_until_idle = _waiting(Engine._run_until_idle, works=True)
    result = _waiting(Engine._result, reads=True)
    stop = _waiting(Engine._stop)
    close = _waiting(Engine._close)

    dispatch = _in_thread(Engine.dispatch)
    register = _in_thread(Engine.register)
    configure_worker = _in_thread(Engine.configure_worker)
    workers = _in_thread(Engine.workers, reads=True)

    cancel_workflow = _in_thread(Engine.cancel_workflow)
    retry_workflow = _in_thread(Engine.retry_workflow)
    rewind_workflow = _in_thread(Engine.rewind_workflow)
    plan_rewind = _in_thread(Engine.plan_rewind, reads=True)
    fork_workflow = _in_thread(Engine.fork_workflow)
    pause_workflow = _in_thread(Engine.pause_workflow)
    resume_workflow = _in_thread(Engine.resume_workflow)
    signal = _in_thread(Engine.signal)
    approve = _in_thread(Engine.approve)
    reject = _in_thread(Engine.reject)
    retry_compensation = _in_thread(Engine.retry_compensation)
    skip_compensation = _in_thread(Engine.skip_compensation)
    resolve = _in_thread(Engine.resolve)

    workflow_status = _in_thread(Engine.workflow_status, reads=True)
    workflow_timeline = _in_thread(Engine.workflow_timeline, reads=True)
    workflow_state_at = _in_thread(Engine.workflow_state_at, reads=True)
    effects = _in_thread(Engine.effects, reads=True)
    find_workflow = _in_thread(Engine.find_workflow, reads=True)
    workflow_names = _in_thread(Engine.workflow_names, reads=True)
    list_workflows = _in_thread(Engine.list_workflows, reads=True)
    step_statistics = _in_thread(Engine.step_statistics, reads=True)
    read_events = _in_thread(Engine.read_events, reads=True)

    hold = _in_thread(Engine.hold)
    release = _in_thread(Engine.release)
    holds = _in_thread(Engine.holds, reads=True)
    retry_workflows = _in_thread(Engine.retry_workflows)
    rewind_workflows = _in_thread(Engine.rewind_workflows)
    cancel_workflows = _in_thread(Engine.cancel_workflows)
    resolve_workflows = _in_thread(Engine.resolve_workflows)

    audit = _in_thread(Engine.audit, reads=True)
    verify = _in_thread(Engine.verify, reads=True)
    checkpoint = _in_thread(Engine.checkpoint, reads=True)
    rebuild = _in_thread(Engine.rebuild)
    export_workflow = _in_thread(Engine.export_workflow, reads=True)
    import_workflow = _in_thread(Engine.import_workflow)
    prune = _in_thread(Engine.prune)
    erase = _in_thread(Engine.erase)
