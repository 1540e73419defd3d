"""The engine, plain and awaitable. Both put the same functions of `api` over one set of parts."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from functools import cached_property, partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast
from uuid import UUID, uuid4

from eventsourcing.application import Application
from eventsourcing.persistence import Cipher

from sagafold.api import (
    auditing,
    counting,
    dispatching,
    limit_use,
    listing,
    open_effects,
    reading,
    repairing,
    running,
    scheduling,
    signatures,
    steering,
    unclaimed,
    watching,
)
from sagafold.api.arguments import WorkflowId, optional_name
from sagafold.api.gauges import gauges
from sagafold.api.joining import Awaited
from sagafold.api.local_worker import configured
from sagafold.api.parts import Parts
from sagafold.api.results import Waiting
from sagafold.api.schedule import Schedule
from sagafold.api.timetable import check_schedules
from sagafold.api.wiring import store_for, wire
from sagafold.domain.definition.compile import Defined
from sagafold.domain.definition.plan import Plan
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.state import Limits
from sagafold.infrastructure.clock import Clock
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.sqlite.store import SQLiteStore
from sagafold.infrastructure.store import Store
from sagafold.projections.log import LogEntry
from sagafold.projections.timeline import TimelineEntry
from sagafold.worker.registry import Registry
from sagafold.worker.settings import DEFAULT_LEASE_SECONDS, Settings
from sagafold.worker.threads import Threads
from sagafold.worker.worker import Runner, Worker

P = ParamSpec("P")
T = TypeVar("T")


def _call(function: Callable[Concatenate[Parts, P], T]) -> Callable[Concatenate["Engine", P], T]:
    @wraps(function)
    def method(self: "Engine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(self.parts, *args, **kwargs)

    return method


def _blocking(
    function: Callable[Concatenate[Parts, P], Waiting[T]],
) -> Callable[Concatenate["Engine", P], T]:
    @wraps(function)
    def method(self: "Engine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.parts.local_worker.block(function(self.parts, *args, **kwargs))

    return method


class Engine:
    """Starts, runs, steers and reads workflows. Safe to share between threads.

    `store` is `sqlite:///path`, `postgresql://...`, `memory://`, or a host application.
    Left out, it is `$SAGAFOLD_DB`, and else `sqlite:///sagafold.db`.
    """

    def __init__(
        self,
        store: str | Application[Any] | Store | None = None,
        workflows: Iterable[Defined] = (),
        *,
        schedules: Iterable[Schedule] = (),
        clock: Clock | None = None,
        concurrency: int | None = None,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        queues: Iterable[str] | None = None,
        build: str | None = None,
        limits: Limits | None = None,
        cipher: Cipher | None = None,
        schema: str | None = None,
        pool_size: int | None = None,
        create: bool = True,
        new_id: Callable[[], UUID] = uuid4,
        runner: Callable[[Worker], Runner] = Threads,
    ) -> None:
        """`create=False` refuses a store that does not exist. `new_id` and `runner` are the
        seams through which a simulation controls ids and scheduling."""
        if clock is not None and not isinstance(clock, Clock):
            raise InvalidArgument(f"clock must be a sagafold Clock or ManualClock, not {clock!r}")
        if limits is not None and not isinstance(limits, Limits):
            raise InvalidArgument(f"limits must be a sagafold.Limits, not {limits!r}")
        if isinstance(workflows, Defined):
            raise InvalidArgument("workflows must be a list; write workflows=[...]")
        clock, limits = clock or Clock(), limits or Limits()
        settings = Settings(new_id().hex[-12:], build=optional_name(build, "build"))
        settings = configured(settings, concurrency, lease_seconds, queues)
        registry = Registry(settings.worker_id)
        for workflow in workflows:
            registry.register(workflow, replace=False)
        declared = check_schedules(schedules, registry, limits)
        opened = store_for(store, create, cipher=cipher, schema=schema, pool_size=pool_size)
        self.parts = wire(
            store, Runs(opened, clock), registry, settings, declared, limits, new_id, runner
        )
        """Its wiring, for the testing kit and for tests. It may change between releases."""
        try:
            auditing.rebuild_if_stale(self.parts)
            # A command that only borrows an application's code is no deploy of it.
            if (timetable := self.parts.timetable) and not running.only_importing.get():
                timetable.declare()
        except BaseException:
            self.close()
            raise
        gauges.add(self.parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def aio(self) -> "AsyncEngine":
        """The same calls, awaitable."""
        return AsyncEngine(self)

    @property
    def clock(self) -> Clock:
        return self.parts.clock

    @property
    def limits(self) -> Limits:
        return self.parts.limits

    @property
    def host(self) -> Application[Any] | None:
        """The application whose log it shares."""
        return self.parts.host

    @property
    def os_user(self) -> str | None:
        """Recorded beside the claimed actor of each command. Unless set, it is the process's."""
        return self.parts.user

    @os_user.setter
    def os_user(self, name: str | None) -> None:
        self.parts.named_user = name

    @property
    def store_description(self) -> str:
        """Where the data is, fit for a log: it holds no password."""
        return self.parts.store.description

    @property
    def store_url(self) -> str | None:
        """The URL of a SQLite store. A server's is never given out, as it may hold a password."""
        if self.host is not None or not isinstance(self.parts.store, SQLiteStore):
            return None
        place = self.store_description
        return place if place == "memory://" else f"sqlite:///{place}"

    @property
    def registered(self) -> dict[str, Plan]:
        """The newest definition of each workflow whose code is here, by name."""
        registry = self.parts.registry
        newest = map(registry.newest, registry.handlers())
        return {definition.plan.name: definition.plan for definition in newest if definition}

    run = cast(signatures.Run, _blocking(running.run))
    run_until_idle = _blocking(running.run_until_idle)
    result = _blocking(running.result)
    stop = _blocking(running.stop)
    close = _blocking(running.close)
    start = _call(running.start)
    subscribe = _call(listing.subscribe)

    dispatch = _call(dispatching.dispatch)
    dispatch_many = _call(dispatching.dispatch_many)
    register = _call(running.register)
    configure_worker = _call(running.configure_worker)
    workers = _call(running.workers)
    limit_usage = _call(limit_use.limit_usage)
    next_timer = _call(running.next_timer)

    execute = _call(steering.execute)
    plan = _call(steering.plan)
    cancel_workflow = _call(steering.cancel_workflow)
    retry_workflow = _call(steering.retry_workflow)
    rewind_workflow = _call(steering.rewind_workflow)
    plan_rewind = _call(steering.plan_rewind)
    fork_workflow = _call(steering.fork_workflow)
    pause_workflow = _call(steering.pause_workflow)
    resume_workflow = _call(steering.resume_workflow)
    signal = cast(signatures.Signal, _call(steering.signal))
    approve = _call(steering.approve)
    reject = _call(steering.reject)
    retry_compensation = _call(steering.retry_compensation)
    skip_compensation = _call(steering.skip_compensation)
    resolve = _call(steering.resolve)

    execute_many = _call(repairing.execute_many)
    retry_workflows = _call(repairing.retry_workflows)
    rewind_workflows = _call(repairing.rewind_workflows)
    cancel_workflows = _call(repairing.cancel_workflows)
    resolve_workflows = _call(repairing.resolve_workflows)
    hold = _call(repairing.hold)
    release = _call(repairing.release)
    holds = _call(repairing.holds)

    schedules = _call(scheduling.schedules)
    schedule_ticks = _call(scheduling.schedule_ticks)
    pause_schedule = _call(scheduling.pause_schedule)
    resume_schedule = _call(scheduling.resume_schedule)
    trigger_schedule = _call(scheduling.trigger_schedule)
    backfill_schedule = _call(scheduling.backfill_schedule)
    remove_schedule = _call(scheduling.remove_schedule)

    workflow_status = _call(reading.workflow_status)
    workflow_timeline = _call(reading.workflow_timeline)
    workflow_history = _call(reading.workflow_history)
    workflow_state_at = _call(reading.workflow_state_at)
    effects = _call(reading.effects)
    watch = _call(watching.watch)
    find_workflow = _call(reading.find_workflow)
    find_workflows = _call(reading.find_workflows)

    list_workflows = _call(listing.list_workflows)
    list_effects = _call(open_effects.list_effects)
    workflow_summaries = _call(listing.workflow_summaries)
    workflow_names = _call(listing.workflow_names)
    workflow_definition = _call(listing.workflow_definition)
    step_statistics = _call(listing.step_statistics)
    counts = _call(counting.counts)
    attention_counts = _call(counting.attention_counts)
    read_events = _call(listing.read_events)
    list_unclaimed = _call(unclaimed.list_unclaimed)
    drop_unclaimed = _call(unclaimed.drop_unclaimed)

    audit = _call(auditing.audit)
    verify = _call(auditing.verify)
    checkpoint = _call(auditing.checkpoint)
    rebuild = _call(auditing.rebuild)
    export_workflow = _call(auditing.export_workflow)
    import_workflow = _call(auditing.import_workflow)
    prune = _call(auditing.prune)
    erase = _call(auditing.erase)


def _in_thread(
    function: Callable[Concatenate[Parts, P], T], *, reads: bool = False, works: bool = False
) -> Callable[Concatenate["AsyncEngine", P], Coroutine[Any, Any, T]]:
    @wraps(function)
    async def method(self: "AsyncEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if works:
            self._awaiter.lend_loop(self.engine.parts.worker.runner)
        call = partial(function, self.engine.parts, *args, **kwargs)
        return await self._awaiter.call(call, reads=reads)

    return method


def _joining(
    function: Callable[Concatenate[Parts, P], T],
) -> Callable[Concatenate["AsyncEngine", P], Coroutine[Any, Any, T]]:
    """For a call that takes `connection=`. With one, the engine's own connections only read."""
    writing, preparing = _in_thread(function), _in_thread(function, reads=True)

    @wraps(function)
    async def method(self: "AsyncEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("connection") is None:
            return await writing(self, *args, **kwargs)
        kwargs["connection"] = awaited = Awaited(kwargs["connection"])
        result = await preparing(self, *args, **kwargs)
        await awaited.finish(partial(self._awaiter.call, reads=True))
        return result

    return method


def _waiting(
    function: Callable[Concatenate[Parts, P], Waiting[T]],
    *,
    reads: bool = False,
    works: bool = False,
) -> Callable[Concatenate["AsyncEngine", P], Coroutine[Any, Any, T]]:
    @wraps(function)
    async def method(self: "AsyncEngine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if works:
            self._awaiter.lend_loop(self.engine.parts.worker.runner)
        return await self._awaiter.wait(function(self.engine.parts, *args, **kwargs), reads=reads)

    return method


def _opener(make: Callable[P, Engine]) -> Callable[P, Coroutine[Any, Any, "AsyncEngine"]]:
    async def open_engine(*args: P.args, **kwargs: P.kwargs) -> "AsyncEngine":
        from asyncio import to_thread  # asyncio is slow to import.

        return (await to_thread(make, *args, **kwargs)).aio

    return open_engine


class AsyncEngine:
    """`Engine`'s calls, awaitable. Get one from `engine.aio` or `await AsyncEngine.open(...)`.

    Once it has been asked to work, coroutine handlers run on the loop that asked.
    """

    def __init__(self, engine: Engine) -> None:
        from sagafold.aio import Awaiter  # asyncio is slow to import.

        if not isinstance(engine, Engine):
            raise InvalidArgument("this wraps an Engine; use `await AsyncEngine.open(url)`")
        self.engine, self._awaiter = engine, Awaiter()

    open = staticmethod(_opener(Engine))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def subscribe(self, after: int = 0, *, follow: bool = True) -> AsyncIterator[LogEntry]:
        """Every event after a position. It waits for more, unless `follow=False`."""
        subscribe = partial(self.engine.subscribe, after, follow=follow)
        async for entry in self._awaiter.follow(subscribe):
            yield entry

    async def watch(self, workflow_id: WorkflowId, after: int = 0) -> AsyncIterator[TimelineEntry]:
        """The run's timeline entries after a position, as they happen, until it has ended."""
        async for entry in self._awaiter.follow(partial(self.engine.watch, workflow_id, after)):
            yield entry

    run = cast(signatures.AwaitedRun, _waiting(running.run, works=True))
    run_until_idle = _waiting(running.run_until_idle, works=True)
    result = _waiting(running.result, reads=True)
    stop = _waiting(running.stop)
    close = _waiting(running.close)
    start = _in_thread(running.start, works=True)

    dispatch = _joining(dispatching.dispatch)
    dispatch_many = _joining(dispatching.dispatch_many)
    register = _in_thread(running.register)
    configure_worker = _in_thread(running.configure_worker)
    workers = _in_thread(running.workers, reads=True)
    limit_usage = _in_thread(limit_use.limit_usage, reads=True)
    next_timer = _in_thread(running.next_timer, reads=True)

    execute = _in_thread(steering.execute)
    plan = _in_thread(steering.plan, reads=True)
    cancel_workflow = _in_thread(steering.cancel_workflow)
    retry_workflow = _in_thread(steering.retry_workflow)
    rewind_workflow = _in_thread(steering.rewind_workflow)
    plan_rewind = _in_thread(steering.plan_rewind, reads=True)
    fork_workflow = _in_thread(steering.fork_workflow)
    pause_workflow = _in_thread(steering.pause_workflow)
    resume_workflow = _in_thread(steering.resume_workflow)
    signal = cast(signatures.AwaitedSignal, _joining(steering.signal))
    approve = _in_thread(steering.approve)
    reject = _in_thread(steering.reject)
    retry_compensation = _in_thread(steering.retry_compensation)
    skip_compensation = _in_thread(steering.skip_compensation)
    resolve = _in_thread(steering.resolve)

    execute_many = _in_thread(repairing.execute_many)
    retry_workflows = _in_thread(repairing.retry_workflows)
    rewind_workflows = _in_thread(repairing.rewind_workflows)
    cancel_workflows = _in_thread(repairing.cancel_workflows)
    resolve_workflows = _in_thread(repairing.resolve_workflows)
    hold = _in_thread(repairing.hold)
    release = _in_thread(repairing.release)
    holds = _in_thread(repairing.holds, reads=True)

    schedules = _in_thread(scheduling.schedules, reads=True)
    schedule_ticks = _in_thread(scheduling.schedule_ticks, reads=True)
    pause_schedule = _in_thread(scheduling.pause_schedule)
    resume_schedule = _in_thread(scheduling.resume_schedule)
    trigger_schedule = _in_thread(scheduling.trigger_schedule)
    backfill_schedule = _in_thread(scheduling.backfill_schedule)
    remove_schedule = _in_thread(scheduling.remove_schedule)

    workflow_status = _in_thread(reading.workflow_status, reads=True)
    workflow_timeline = _in_thread(reading.workflow_timeline, reads=True)
    workflow_history = _in_thread(reading.workflow_history, reads=True)
    workflow_state_at = _in_thread(reading.workflow_state_at, reads=True)
    effects = _in_thread(reading.effects, reads=True)
    find_workflow = _in_thread(reading.find_workflow, reads=True)
    find_workflows = _in_thread(reading.find_workflows, reads=True)

    list_workflows = _in_thread(listing.list_workflows, reads=True)
    list_effects = _in_thread(open_effects.list_effects, reads=True)
    workflow_summaries = _in_thread(listing.workflow_summaries, reads=True)
    workflow_names = _in_thread(listing.workflow_names, reads=True)
    workflow_definition = _in_thread(listing.workflow_definition, reads=True)
    step_statistics = _in_thread(listing.step_statistics, reads=True)
    counts = _in_thread(counting.counts, reads=True)
    attention_counts = _in_thread(counting.attention_counts, reads=True)
    read_events = _in_thread(listing.read_events, reads=True)
    list_unclaimed = _in_thread(unclaimed.list_unclaimed, reads=True)
    drop_unclaimed = _in_thread(unclaimed.drop_unclaimed)

    audit = _in_thread(auditing.audit, reads=True)
    verify = _in_thread(auditing.verify, reads=True)
    checkpoint = _in_thread(auditing.checkpoint, reads=True)
    rebuild = _in_thread(auditing.rebuild)
    export_workflow = _in_thread(auditing.export_workflow, reads=True)
    import_workflow = _in_thread(auditing.import_workflow)
    prune = _in_thread(auditing.prune)
    erase = _in_thread(auditing.erase)
