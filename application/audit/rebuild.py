"""Making the tables beside the log again, from the log.

Runs are folded without the write lock. It is taken for a batch at a time, only to catch up with
what workers appended meanwhile and to write the rows. So any number of rebuilds can run at once.
"""

from collections.abc import Iterator
from uuid import UUID

from sagafold.audit import tables
from sagafold.audit.findings import Problem, Rebuilt
from sagafold.audit.streams import STREAMS_A_PAGE, Extent, batches, extents_of, read_batch
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.errors import StoreError, StoreUnavailable, describe
from sagafold.domain.operations import HOLDS_STREAM
from sagafold.infrastructure import snapshots
from sagafold.infrastructure.operations import restore_holds
from sagafold.infrastructure.runs import Runs, fold_into
from sagafold.infrastructure.store import Store
from sagafold.projections.rows import booking_of


def is_stale(store: Store) -> bool:
    return bool(store.query("SELECT 1 FROM {meta} WHERE name = 'stale'"))


def rebuild(runs: Runs) -> Rebuilt:
    store, report = runs.store, Rebuilt()
    with store.transaction():
        store.create_side_tables()
    try:
        restore_holds(runs)  # Before any run is back in the queue.
    except StoreUnavailable:
        raise
    except (StoreError, KeyError) as error:
        report.note(Problem("unreadable", HOLDS_STREAM, None, f"the holds are damaged: {error}"))
    for run_ids in _in_order_of_arrival(store):
        for batch in batches(extents_of(store, run_ids)):
            _restore(runs, _fold(store, batch, report), report)
    for orphans in tables.orphans(store, report.workflows):
        with store.transaction():
            tables.forget(store, tables.without_events(store, orphans))
        report.removed += len(orphans)
    store.execute("DELETE FROM {meta} WHERE name = 'stale'")
    return report


def _in_order_of_arrival(store: Store) -> Iterator[list[str]]:
    """Rows are numbered as they are inserted, and that number orders the queue and the listing."""
    statement = (
        "SELECT {position}, originator_id FROM {events} WHERE {position} > ? "
        "AND topic IN (?, ?) ORDER BY {position} LIMIT ?"
    )
    topics, after = (ev.WorkflowStarted.TOPIC, ev.WorkflowPruned.TOPIC), 0
    while page := store.query(statement, (after, *topics, STREAMS_A_PAGE)):
        yield [store.stream_of(key) for _, key in page]
        after = page[-1][0]


def _fold(store: Store, batch: list[Extent], report: Rebuilt) -> list[WorkflowAggregate]:
    sagas, read = [], store.journal.open
    for extent, rows in read_batch(store, batch):
        try:
            saga = WorkflowAggregate.blank(run_id := UUID(extent.stream))
            fold_into(saga, (read(run_id, row[0], row[1], row[2]) for row in rows))
            tables.check_storable(saga.run)
        except StoreUnavailable:
            raise
        except Exception as error:  # Damaged events can fold into anything.
            message = f"workflow {extent.stream} cannot be folded: {describe(error, 400)}"
            report.note(Problem("unreadable", extent.stream, None, message))
        else:
            sagas.append(saga)
            report.workflows += 1
            report.events += extent.events
    return sagas


def _restore(runs: Runs, sagas: list[WorkflowAggregate], report: Rebuilt) -> None:
    store, now = runs.store, runs.clock.micros()
    run_ids = [saga.run.id for saga in sagas]
    rows, cached = tables.listed(store, run_ids), tables.with_snapshots(store, run_ids)
    chosen = [
        saga
        for saga in sagas
        if saga.run.id in cached or _is_long(saga) or not _is_sound(saga, rows, now)
    ]
    if not chosen:
        return
    with store.transaction():
        run_ids = [saga.run.id for saga in chosen]
        heads = {extent.stream: extent.head for extent in extents_of(store, run_ids)}
        rows = tables.listed(store, run_ids)
        for saga in chosen:
            if heads.get(saga.run.id) != saga.version:
                runs.catch_up(saga)
            row = rows.get(saga.run.id)
            report.written += row is None or row.facts != tables.facts_of(saga.run)
        tables.put_rows(store, [saga.run for saga in chosen], now)
        store.execute("DELETE FROM {snapshots} WHERE id {in}", (store.listed(run_ids),))
        for saga in filter(_is_long, chosen):
            body = snapshots.take(saga, store.journal)
            store.execute("INSERT INTO {snapshots} VALUES (?, ?)", (saga.run.id, body))


def _is_long(saga: WorkflowAggregate) -> bool:
    return saga.version >= snapshots.FEWEST_EVENTS and saga.run.inert in (None, "imported")


def _is_sound(saga: WorkflowAggregate, rows: dict[str, tables.Listed], now: int) -> bool:
    """A run that waits for others is put in the queue: a worker's look renews its `waits`."""
    run, row = saga.run, rows.get(saga.run.id)
    if row is None or row.facts != tables.facts_of(run):
        return False
    return row.owner is not None or row.booking == booking_of(run, due(run), now)
