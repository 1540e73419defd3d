"""The repository: loading runs, and committing changes to them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, starmap
from operator import itemgetter
from typing import TypeVar
from uuid import UUID

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import SagafoldError, StoreError, StoreUnavailable, WorkflowNotFound
from sagafold.domain.events import Event
from sagafold.domain.fold.evolve import RUN_EVENTS
from sagafold.infrastructure import snapshots
from sagafold.infrastructure.clock import Clock
from sagafold.infrastructure.journal import Stored
from sagafold.infrastructure.resting import Resting
from sagafold.infrastructure.store import TOPIC_PREFIX, Store
from sagafold.infrastructure.transaction import Transaction
from sagafold.infrastructure.writes import Conflict, ConnectionLost, HostConflict, Unit

T = TypeVar("T")
_PAGE = 5000


class Runs:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.store, self.clock = store, clock
        self.listeners: list[Callable[[Transaction], None]] = []
        """Told of each transaction that this process commits."""
        self.resting = Resting()

    def events(self, stream: str, after: int = 0) -> Iterator[Event]:
        """A stream's events, a page at a time."""
        stream_id = UUID(stream)
        while True:
            page = self.store.events(stream, after, _PAGE)
            yield from self._open(stream_id, page)
            if len(page) < _PAGE or not page[0][1].startswith(TOPIC_PREFIX):
                return
            after = page[-1][0]

    def _open(self, stream: UUID, page: list[Stored]) -> Iterable[Event]:
        """A host's own aggregate has none of our events."""
        ours = page and page[0][1].startswith(TOPIC_PREFIX)
        return starmap(partial(self.store.journal.open, stream), page) if ours else ()

    def find(self, run_id: str) -> WorkflowAggregate | None:
        saga = WorkflowAggregate.blank(UUID(run_id))
        first = self.store.events(run_id, 0, snapshots.FEWEST_EVENTS)
        if len(first) < snapshots.FEWEST_EVENTS:  # Most runs, which then take one query.
            fold_into(saga, self._open(saga.id, first))
        else:
            stored = self.store.snapshot(run_id)
            saga = (stored and snapshots.restore(saga.id, stored, self.store.journal)) or saga
            self.catch_up(saga)
        return saga if saga.version else None

    def get(self, run_id: str) -> WorkflowAggregate:
        saga = self.find(run_id)
        if saga is None:
            raise WorkflowNotFound(f"there is no workflow {run_id} in {self.store.description}")
        return saga

    def take(self, run_id: str) -> WorkflowAggregate:
        """`get`, for one who will change the run and then leave it in `resting`."""
        if saga := self.resting.take(run_id):
            events = self.events(run_id, saga.version - 1)
            # A store that was restored from a backup may have gone another way since.
            if (last := next(events, None)) and last.hash == saga.hash:
                fold_into(saga, events)
                return saga
        return self.get(run_id)

    def get_short(self, versions: dict[str, int]) -> dict[str, WorkflowAggregate]:
        """In one read, those of these runs that are too short to have a snapshot and are sound."""
        short = [
            run_id
            for run_id, version in versions.items()
            if version < snapshots.FEWEST_EVENTS and run_id not in self.resting
        ]
        found, read = {}, self.store.journal.open
        for key, rows in groupby(self.store.events_of(short) if short else (), itemgetter(0)):
            saga = WorkflowAggregate.blank(UUID(self.store.stream_of(key)))
            with suppress(StoreError):
                fold_into(saga, (read(saga.id, *row[1:]) for row in rows))
                found[saga.run.id] = saga
        return found

    def catch_up(self, saga: WorkflowAggregate) -> None:
        fold_into(saga, self.events(saga.run.id, saga.version))

    def begin(self) -> Transaction:
        return Transaction(self, self.clock.micros())

    def change(self, run_id: str, decide: Callable[[WorkflowAggregate, Transaction], T]) -> T:
        """Decide on the run as it is now, and commit.

        The run is loaded first and caught up under the write lock. Trying without the lock would
        lose every race against a worker that commits faster than a command can read.
        """
        loaded = [self.take(run_id)]

        def on_latest(transaction: Transaction) -> T:
            saga = loaded.pop() if loaded else self.get(run_id)
            self.catch_up(saga)
            transaction.add(saga)
            return decide(saga, transaction)

        return self.exclusively(on_latest)

    def exclusively(self, decide: Callable[[Transaction], T], *, again: bool = True) -> T:
        """Decide and commit while no one else can write."""
        unit = None
        try:
            with self.store.transaction():
                transaction = self.begin()
                result = decide(transaction)
                unit = transaction.unit()
                if transaction.events or unit.attached or unit.operation:
                    self.store.write([unit])
        except ConnectionLost:
            # With the lock in hand again, the lost transaction has ended one way or the other.
            landed = False
            if unit is not None:
                with _outcome_unknown(), self.store.transaction():
                    landed = self.has_landed(unit)
            if not landed:
                if not again:
                    raise
                return self.exclusively(decide, again=False)
        except HostConflict:
            raise
        except Conflict:
            raise StoreError(
                "the listing disagrees with the event log; run `sagafold rebuild`"
            ) from None
        self.announce(transaction)
        return result

    def commit(self, transaction: Transaction, unit: Unit) -> None:
        """Write without taking the lock first. Raises `Conflict` if someone got there before."""
        try:
            self.store.write([unit])
        except ConnectionLost:
            with _outcome_unknown():
                try:
                    self.store.write([unit])
                except Conflict:
                    if not self.has_landed(unit):
                        raise
        self.announce(transaction)

    def has_landed(self, unit: Unit) -> bool:
        """Whether this very unit was committed, though that was never acknowledged."""
        streams = [(write.run_id, write.events[-1]) for write in unit.writes if write.events]
        hosts = unit.attached.stored if unit.attached else []
        for own in [*hosts, unit.operation] if unit.operation else hosts:
            last = Stored(own.originator_version, own.topic, own.state)
            streams.append((str(own.originator_id), last))
        if not streams:
            return False
        stream, last = streams[0]
        return [tuple(row) for row in self.store.events(stream, last.version - 1, 1)] == [last]

    def announce(self, transaction: Transaction) -> None:
        """The commit stands, so a listener's fault must not look like its failure."""
        for listener in self.listeners:
            try:
                listener(transaction)
            except Exception:
                about = {"workflow_id": next(iter(transaction.sagas), None), "step": None}
                with suppress(Exception):
                    logging.getLogger("sagafold").exception("failed after a commit", extra=about)


@contextmanager
def _outcome_unknown() -> Iterator[None]:
    try:
        yield
    except StoreUnavailable as error:
        raise StoreUnavailable(
            f"{error}; the change may or may not have been recorded, "
            "so repeat it with the same idempotency_key"
        ) from error


def fold_into(saga: WorkflowAggregate, events: Iterable[Event]) -> None:
    for event in events:
        if type(event) not in RUN_EVENTS:
            return
        try:
            saga.apply(event)
        except SagafoldError:
            raise
        except Exception as error:
            raise StoreError(
                f"event {event.originator_version} of workflow {saga.id} does not follow from "
                f"those before it ({error!r:.200}); run `sagafold verify`"
            ) from error
