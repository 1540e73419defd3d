"""Storing holds and batches."""

from collections.abc import Collection, Iterable
from uuid import UUID

from eventsourcing.persistence import StoredEvent

from sagafold.domain.events import Commanded, Event
from sagafold.domain.operations import HOLDS_STREAM, holds_in
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.transaction import Transaction


def last_event(runs: Runs, stream: str) -> Event | None:
    store = runs.store
    rows = store.query(
        "SELECT originator_version, topic, state FROM {events} WHERE originator_id = ? "
        "ORDER BY originator_version DESC LIMIT 1",
        (store.stream_key(stream),),
    )
    return store.journal.open(UUID(stream), *rows[0]) if rows else None


def record(runs: Runs, transaction: Transaction, stream: str, event: Event) -> None:
    """Add an event to a stream that is not a run's, inside `Runs.exclusively`."""
    last = last_event(runs, stream)
    vars(event).update(
        originator_id=UUID(stream),
        originator_version=last.originator_version + 1 if last else 1,
        at=transaction.now,
    )
    stored = runs.store.journal.seal(event, stream, last.hash if last else "")
    transaction.operation = event, StoredEvent(UUID(stream), *stored)


def held_names(runs: Runs) -> set[str]:
    """What the table of holds must contain, according to the log."""
    return set(holds_in(runs.events(HOLDS_STREAM)))


def restore_holds(runs: Runs) -> None:
    with runs.store.transaction():
        set_holds(runs.store, held_names(runs))


def set_holds(store: Store, names: Iterable[str]) -> None:
    """Inside a transaction."""
    store.execute("DELETE FROM {holds}")
    store.execute_many("INSERT INTO {holds} VALUES (?)", [(name,) for name in sorted(names)])


def reached_by(
    runs: Runs, batch: str, kinds: Iterable[type[Commanded]], run_ids: Collection[str]
) -> set[str]:
    """Those of these runs on which the batch has recorded one of `kinds`."""
    store, reached = runs.store, set()
    for key, *stored in store.query(
        "SELECT originator_id, originator_version, topic, state FROM {events} "
        "WHERE originator_id {in_streams} AND topic {in}",
        (store.listed(map(store.stream_key, run_ids)), store.listed(kind.TOPIC for kind in kinds)),
    ):
        run_id = store.stream_of(key)
        if getattr(store.journal.open(UUID(run_id), *stored), "batch", None) == batch:
            reached.add(run_id)
    return reached
