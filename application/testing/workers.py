"""The workers of a simulation: real engines, whose threads the simulation stands in for."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from sagafold.domain import values
from sagafold.domain.definition.plan import RESULT
from sagafold.domain.state import decode_state
from sagafold.domain.steps.reports import Report
from sagafold.engine import Engine
from sagafold.testing.store import FaultyStore, Killed
from sagafold.worker.job import Job
from sagafold.worker.worker import Runner, Worker

Kind = Literal["step", "undo", "hook"]
_KINDS: dict[str, Kind] = {"undo": "undo", "hook": "hook"}


def without_count(name: str) -> str:
    """`charge`, for `charge#2`."""
    return re.sub(r"#[0-9]+$", "", name)


def step_of_call(label: str) -> str:
    """`undo charge`, for `undo gather[1]/charge#2`."""
    return without_count(re.sub(r"(gather|first)(#[0-9]+)?\[[0-9]+]/", "", label))


@dataclass(eq=False, slots=True)
class Attempt:
    """One call of one handler, from its recorded start until its worker has its result."""

    workflow: str
    workflow_id: UUID
    step: str
    kind: Kind
    item: int | None
    """Its place in the list, in a `for_each`."""
    number: int
    key: str
    worker: "SimulatedWorker" = field(repr=False)
    job: Job = field(repr=False)
    report: Report | None = field(default=None, repr=False)
    ran: bool = False
    """The handler's own code was called."""
    error: BaseException | None = None
    lost: bool = False
    """Its worker crashed before handing the result in."""

    @property
    def label(self) -> str:
        """`charge`, `undo charge`, or `ship[2]`."""
        name = self.step if self.item is None else f"{self.step}[{self.item}]"
        return f"undo {name}" if self.kind == "undo" else name

    @property
    def result(self) -> Any:
        """A call's or an item's result, or the keys that a step changed."""
        report = self.report
        if report is None or report.error is not None:
            return None
        if self.job.binding.codec:
            return decode_state(report.changes).get(RESULT)
        return decode_state(report.changes) if report.value is None else values.decode(report.value)

    def is_of(self, name: str) -> bool:
        """`name` is a label, or one without its item, path and count, with or without
        `workflow:` in front."""
        whole = f"undo {self.step}" if self.kind == "undo" else self.step
        first = f"{whole}#1"  # A bare name stands for every call of that step.
        names = self.label, whole, first, step_of_call(whole)
        return name.removeprefix(f"{self.workflow}:") in names


class SimulatedWorker:
    """One process. Also the `Runner` of its engine."""

    def __init__(
        self,
        open_engine: Callable[[Callable[[Worker], Runner]], Engine],
        store: FaultyStore,
        pending: list[Attempt],
        on_kill: Callable[["SimulatedWorker"], object],
    ) -> None:
        self.awake = self.alive = True
        self.stalled = False
        """As under SIGSTOP: it takes no turns, runs no handlers and does not renew its lease."""
        self._store, self._pending, self._on_kill = store, pending, on_kill
        self._faults: Future[None] = Future()
        self.engine = open_engine(self._adopt)
        self.engine.start()
        self.core.serve(self._faults)

    def _adopt(self, core: Worker) -> Runner:
        self.core = core
        return self

    @property
    def id(self) -> str:
        return self.core.settings.worker_id

    def turn(self) -> None:
        """Record the results handed in, and start what is due."""
        self.awake, self._store.in_worker = False, self
        try:
            more = self.core.turns.take()
            self.awake |= more or self.core.turns.in_outage
        except Killed:
            self._store.in_worker = None
            self._on_kill(self)
        finally:
            self._store.in_worker = None
        if self._faults.done():
            self._faults.result()

    def drop(self) -> None:
        self.alive = False
        self.core.close_bodies()
        self.engine.clock.listeners.remove(self.core.nudge)
        for attempt in self._pending:
            attempt.lost |= attempt.worker is self
        self._pending[:] = [attempt for attempt in self._pending if not attempt.lost]

    def start(self, jobs: list[Job]) -> None:
        for job in jobs:
            # A pending attempt stands for a slow handler, and not for one that has yet to begin.
            if not job.begin():
                continue
            kind, item = _KINDS.get(job.role, "step"), job.part if job.shared else None
            name, number = job.step, job.attempt
            self._pending.append(
                Attempt(job.workflow, job.workflow_id, name, kind, item, number, job.key, self, job)
            )

    def wake(self) -> None:
        self.awake = True

    def wait(self, future: Future[Any], timeout: float | None) -> bool:
        """Only a handler that records its progress waits here."""
        while self.alive and self.awake and not future.done():
            self.turn()
        if not self.alive:
            raise Killed
        return future.done()

    def close(self) -> None:
        """It has no threads to end."""
