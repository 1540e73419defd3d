"""What a store is asked to commit."""

from typing import Any

from eventsourcing.application import ProcessingEvent
from eventsourcing.persistence import StoredEvent
from msgspec import Struct

from sagafold.domain.errors import StoreUnavailable
from sagafold.infrastructure.journal import Stored
from sagafold.infrastructure.lines import Line
from sagafold.projections.rows import Details, Progress, QueueEntry


class Write(Struct, gc=False):
    """One run's share of a commit. With no `progress`, it only checks the run's version."""

    run_id: str
    expected: int
    """The run's stored version, or 0 for a new run."""
    events: list[Stored] = []
    progress: Progress | None = None
    details: Details | None = None
    """None where only `progress` has changed and the writer keeps the lease."""
    queue_entry: QueueEntry = QueueEntry(None, None)
    """It is ignored while a worker other than `writer` holds the lease."""
    writer: str | None = None
    owner: str | None = None
    """Who holds the lease afterwards."""
    watches: tuple[str, ...] = ()
    """The runs whose settling is to wake this one."""
    countdown: int = 0
    """How many of those can complete before it needs waking."""
    seen: dict[str, str] = {}
    """The phases that the decision rested on. If one has changed, the run is woken at once."""
    snapshot: bytes | None = None
    tags: tuple[str, ...] = ()
    """The digests of a new run's tags."""
    line: Line | None = None
    """Set if it has moved in the line for its exclusive key, or still waits in it."""
    assumes_no_holds: bool = False
    """It meets a conflict if any workflow is held, which spares its writer a read."""
    woke_nobody: bool = False
    """A store sets it once the run has settled, if it knows that no other was waiting."""

    @property
    def version(self) -> int:
        """The run's, afterwards."""
        return self.expected + len(self.events)

    @property
    def settles(self) -> bool:
        return self.details is not None and self.details.phase == "settled"

    @property
    def may_have_queued(self) -> bool:
        """Whether its commit may have put a run in the queue, or set a timer."""
        wakes = self.line or self.seen or (self.settles and not self.woke_nobody)
        return bool(wakes) or self.queue_entry != (None, None)


AT_ONCE = 2**31 - 1
"""So many completions that no countdown outlasts them."""


def completions_in(settling: list[Write]) -> int:
    """No waiter hears of more completions than these, and any other outcome is news at once."""
    rows = (write.details for write in settling)
    completed = all(row and row.status == "completed" and not row.inert for row in rows)
    return len(settling) if completed else AT_ONCE


class HostEvents(Struct):
    """A host application's own events, to commit with a run's."""

    stored: list[StoredEvent]
    options: dict[str, Any]
    """For the host's recorder: a follower's position, and whatever `save` was given."""
    collected: ProcessingEvent[Any]
    by_engine: bool
    """A handler saved them, rather than the host itself."""
    through_host: bool = False
    """The host's own `save` is to run around the commit, so no transaction may enclose that."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(event.originator_id) for event in self.stored))


class Unit(Struct):
    """All of it commits, or none."""

    writes: list[Write]
    attached: HostEvents | None = None
    operation: StoredEvent | None = None
    """A hold or a batch's marker. Its stream has no row, so it is decided under the write lock."""

    @property
    def run_ids(self) -> list[str]:
        return [write.run_id for write in self.writes]


class Conflict(Exception):
    """A run has moved on from the version that a write expected, or is reserved for another."""

    @property
    def run_ids(self) -> set[str]:
        """Some of those runs, if the store has said which."""
        return set(str(self).split())


class HostConflict(Conflict):
    """One of the host's aggregates has."""


class HostRefusal(HostConflict):
    """The host's own `save` raised, before anything was written."""


class ConnectionLost(StoreUnavailable):
    """If a commit was under way, it may have landed. The next call connects again."""
