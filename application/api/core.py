"""What every group of engine calls stands on: the store, the code, the clock and the worker."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any
from uuid import UUID, uuid4

from eventsourcing.application import Application

from sagafold.api.host_link import HostLink
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.handlers import check_name, check_seconds
from sagafold.domain.definition.plan import Plan
from sagafold.domain.errors import InvalidArgument, SagafoldError
from sagafold.domain.state import Limits
from sagafold.infrastructure.clock import Clock
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.urls import open_store
from sagafold.worker.logs import log_events
from sagafold.worker.registry import Registry
from sagafold.worker.settings import DEFAULT_LEASE_SECONDS, Settings
from sagafold.worker.threads import Threads
from sagafold.worker.worker import Runner, Worker

WorkflowId = UUID | str
DEFAULT_URL = "sqlite:///sagafold.db"


def run_id_of(workflow_id: WorkflowId) -> str:
    try:
        return str(workflow_id if isinstance(workflow_id, UUID) else UUID(workflow_id))
    except (ValueError, TypeError, AttributeError):
        raise InvalidArgument(f"{workflow_id!r:.80} is not a workflow id") from None


class EngineCore:
    def __init__(
        self,
        store: str | Application[Any] | Store | None = None,
        workflows: Iterable[Workflow[Any]] = (),
        *,
        clock: Clock | None = None,
        concurrency: int | None = None,
        lease_seconds: float = DEFAULT_LEASE_SECONDS,
        queues: Iterable[str] | None = None,
        build: str | None = None,
        limits: Limits | None = None,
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
        self.clock, self.limits = clock or Clock(), limits or Limits()
        self.os_user: str | None = None
        """Recorded beside the claimed actor of each command. The command line sets it."""
        self._new_id, self._make_runner = new_id, runner
        self._settings = Settings(new_id().hex[-12:], build=_optional_name(build, "build"))
        self._made_worker: Worker | None = None
        self._lock = threading.Lock()
        self.configure_worker(concurrency=concurrency, lease_seconds=lease_seconds, queues=queues)
        self._registry = Registry()
        if isinstance(workflows, Workflow):
            raise InvalidArgument("workflows must be a list; write workflows=[...]")
        for workflow in workflows:
            self._registry.register(workflow, replace=False)
        self._owns_store = store is None or isinstance(store, str)
        self._host: Any = store if isinstance(store, Application) else None
        self._store = self._open(store, create)
        self._runs = Runs(self._store, self.clock)
        self._runs.listeners.append(log_events)
        if self._host:
            HostLink.of(self._host).follow(self._runs, self._registry, self.limits)
        try:
            self._opened()
        except BaseException:
            if self._owns_store:
                self._store.close()
            raise

    def _open(self, store: object, create: bool) -> Store:
        if isinstance(store, Store):
            return store
        if isinstance(store, Application):
            return HostLink.of(store).store
        if store is None or isinstance(store, str):
            url = os.environ.get("SAGAFOLD_DB") or DEFAULT_URL if store is None else store
            return open_store(url, create=create)
        raise InvalidArgument(
            f"store must be a URL or an application, not a {type(store).__name__}"
        )

    def _opened(self) -> None:
        """For a group of calls that has something to set up."""

    @property
    def store_description(self) -> str:
        """Where the data is, fit for a log: it holds no password."""
        return self._store.description

    @property
    def registered(self) -> dict[str, Plan]:
        """The newest definition of each workflow whose code is here, by name."""
        newest = map(self._registry.newest, self._registry.handlers())
        return {definition.plan.name: definition.plan for definition in newest if definition}

    def register(self, *workflows: Workflow[Any]) -> None:
        """Add workflows' code. One with the name and version of an earlier one replaces it."""
        for workflow in workflows:
            self._registry.register(workflow)
        if self._made_worker:
            self._made_worker.nudge()

    def configure_worker(
        self,
        *,
        concurrency: int | None = None,
        lease_seconds: float | None = None,
        queues: Iterable[str] | None = None,
    ) -> None:
        """Change what is given, before this engine has done any work."""
        if self._made_worker:
            raise SagafoldError("the worker has already started; configure it before any work")
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise InvalidArgument(f"concurrency must be at least 1, not {concurrency!r}")
        old = self._settings
        lease = old.lease_seconds if lease_seconds is None else lease_seconds
        if not check_seconds(lease, "lease_seconds", InvalidArgument):
            raise InvalidArgument("lease_seconds must be more than 0")
        names = [queues] if isinstance(queues, str) else queues or ()
        served = frozenset(check_name(name, "a queue's name", InvalidArgument) for name in names)
        if queues is not None and not served:
            raise InvalidArgument("queues is empty; name at least one, or leave it out for all")
        self._settings = Settings(
            old.worker_id, concurrency or old.concurrency, lease, served or old.queues, old.build
        )

    @property
    def _worker(self) -> Worker:
        if self._made_worker is None:
            with self._lock:
                if self._made_worker is None:
                    worker = Worker(self._runs, self._registry, self._settings, self._make_runner)
                    if self._host:
                        worker.gather_saves = HostLink.of(self._host).gather
                    self.clock.listeners.append(worker.nudge)
                    self._made_worker = worker
        return self._made_worker

    def _load(self, workflow_id: WorkflowId) -> WorkflowAggregate:
        return self._runs.get(run_id_of(workflow_id))


def _optional_name(name: str | None, what: str) -> str | None:
    return None if name is None else check_name(name, what, InvalidArgument)
