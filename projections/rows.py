"""The stored read model: one row a run, for the listing and the work queue.

Rows are never encrypted, so they hold names and numbers only, and none of the users' data.
The fields of `Progress` and `Details` are the columns. The statements that write and read them,
and the summary, are made from those fields, so a new column needs only a migration besides.
"""

from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct

from sagafold.domain.attention import first_reason
from sagafold.domain.definition.unnamed import needs_of
from sagafold.domain.run import Run
from sagafold.domain.work import Work

BUSY = ""
"""`idle_step` while handlers run."""
INDEXED_LENGTH = 200
"""How many characters of a lane the queue's index holds."""


class Progress(NamedTuple):
    """What every step changes. No index covers it, so a step's write stays small."""

    version: int
    updated_at: int
    step: int
    step_name: str | None


class Details(Struct, frozen=True, gc=False):
    """What changes only now and then."""

    name: str
    definition_version: str | None
    total_steps: int
    status: str
    phase: str
    compensation: str
    idle_step: str | None
    unresolved: int
    left_standing: int
    open_effects: int
    attention: int
    attention_reason: str | None
    inert: str | None
    queue: str
    priority: int
    parent: str | None
    source: str | None
    created_at: int


def progress_of(run: Run) -> Progress:
    return Progress(run.version, run.updated_at, run.progress.position, run.step_name)


def _is_busy(run: Run) -> bool:
    """Runs that back off or await a child can be any number, so they rest under their step."""
    for execution in run.executions.values():
        if execution.running and execution.purpose != "undo":
            return run.outcome is None
    return False


def details_of(run: Run) -> Details:
    plan, ledger = run.plan, run.ledger
    origin, attention = run.origin, first_reason(run)
    return Details(
        name=plan.name,
        definition_version=plan.version,
        total_steps=plan.total_steps,
        status=str(run.status),
        phase=run.phase,
        compensation=run.compensation,
        idle_step=BUSY if _is_busy(run) else run.step_name,
        unresolved=[*ledger.open.values()].count("unresolved"),
        left_standing=len(ledger.left_standing),
        open_effects=len(ledger.open),
        attention=int(attention is not None),
        attention_reason=attention,
        inert=run.inert,
        queue=origin.queue,
        priority=origin.priority,
        parent=origin.parent,
        source=origin.source,
        created_at=origin.created_at,
    )


class Lane(Struct, frozen=True, gc=False):
    """What a worker must be to take a run's due work. A bare queue name means any worker."""

    queue: str
    workflow: str = ""
    version: str | None = None
    forward: bool = False
    needs: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()
    """Besides `workflow` for forward work, the workflows whose holds stop it."""
    tried: tuple[str, ...] = ()
    """The builds that have failed at it."""
    by_step: bool = False
    """The step has named the queue, so not even a caller of `run` may take it elsewhere."""

    def is_held(self, holds: set[str]) -> bool:
        return (self.forward and self.workflow in holds) or not holds.isdisjoint(self.holds)

    @property
    def text(self) -> str:
        if not (self.needs or self.forward or self.holds or self.tried):
            return self.queue
        direction = ("forward" if self.forward else "back") + ("!" if self.by_step else "")
        fields = (self.queue, self.workflow, self.version or "", direction, *self.needs)
        lists = [fields, self.holds, self.tried] if self.holds or self.tried else [fields]
        return _with_own_beginning("\v".join(map("\t".join, lists)))

    @staticmethod
    def without_queue(text: str) -> str:
        """What a lane's `text` has in common with that of the same work in another queue."""
        return text.partition("\t")[2]

    @classmethod
    @lru_cache(maxsize=4096)
    def read(cls, text: str) -> "Lane":
        lists = [part.split("\t") if part else [] for part in text.rpartition("\n")[2].split("\v")]
        (queue, *rest), *more = lists
        if not rest:
            return cls(queue)
        forward, by_step, needs = rest[2].startswith("forward"), "!" in rest[2], tuple(rest[3:])
        holds, tried = map(tuple, more or ((), ()))
        return cls(queue, rest[0], rest[1] or None, forward, needs, holds, tried, by_step)


def lane_of(run: Run, work: Work) -> Lane:
    plan, origin = run.plan, run.origin
    holds = origin.lineage + work.holds if work.forward else work.holds
    needs = needs_of(plan, work.needs)
    own = work.call.queue if work.call else None
    queue = own or origin.queue
    return Lane(queue, plan.name, plan.version, work.forward, needs, holds, work.tried, bool(own))


def _with_own_beginning(lane: str) -> str:
    """The index tells lanes apart by how they begin, so a long one begins with its digest."""
    return lane if len(lane) < INDEXED_LENGTH else f"{sha256(lane.encode()).hexdigest()}\n{lane}"


class QueueEntry(NamedTuple):
    """A run's place in the queue: the lane of its due work, and when its next timer fires."""

    lane: str | None
    wake_at: int | None


def queue_entry_of(run: Run, works: list[Work], now: int) -> QueueEntry:
    ready = [work for work in works if work.at <= now and work.kind != "line"]
    wake_at = min((work.at for work in works if work.at > now), default=None)
    if not ready:
        return QueueEntry(None, wake_at)
    # The work that is open to most workers, so that what is stopped hides nothing else.
    work = min(ready, key=lambda w: (bool(w.tried), bool(w.holds), w.forward, len(w.needs)))
    return QueueEntry(lane_of(run, work).text, wake_at)
