"""Opening an engine's store, and putting its parts together."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from uuid import UUID

from eventsourcing.application import Application

from sagafold.api.host_link import HostLink
from sagafold.api.local_worker import LocalWorker
from sagafold.api.parts import Parts
from sagafold.api.results import Results
from sagafold.api.schedule import Schedule
from sagafold.api.timetable import Timetable
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.state import Limits
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.urls import open_store
from sagafold.worker.logs import log_events
from sagafold.worker.registry import Registry
from sagafold.worker.settings import Settings
from sagafold.worker.worker import Runner, Worker

DEFAULT_URL = "sqlite:///sagafold.db"


def store_for(store: object, create: bool, **options: Any) -> Store:
    if store is None or isinstance(store, str):
        url = os.environ.get("SAGAFOLD_DB") or DEFAULT_URL if store is None else store
        return open_store(url, create=create, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise InvalidArgument(f"{given[0]}= goes with a URL; a host application has its own")
    if isinstance(store, Store):
        return store
    if isinstance(store, Application):
        return HostLink.of(store).store
    raise InvalidArgument(f"store must be a URL or an application, not a {type(store).__name__}")


def wire(
    store: object,
    runs: Runs,
    registry: Registry,
    settings: Settings,
    declared: list[Schedule],
    limits: Limits,
    new_id: Callable[[], UUID],
    runner: Callable[[Worker], Runner],
) -> Parts:
    """`store` is what the caller gave, and `runs` is on the store that was opened for it."""
    runs.listeners.append(log_events)
    link = HostLink.of(store) if isinstance(store, Application) else None
    if link:
        link.follow(runs, registry, limits)
    timetable = None
    if declared:
        timetable = Timetable(declared, runs, registry, limits, settings.build)
        settings = replace(settings, schedules=timetable.offers())
    local_worker = LocalWorker(runs, registry, settings, runner, link, timetable)
    return Parts(
        store=runs.store,
        owns_store=store is None or isinstance(store, str),
        host=link.host if link else None,
        runs=runs,
        registry=registry,
        results=Results(runs, local_worker.owns),
        local_worker=local_worker,
        timetable=timetable,
        clock=runs.clock,
        limits=limits,
        new_id=new_id,
    )
