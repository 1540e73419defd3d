"""Making the tables beside the log again, from the log.

Runs are folded without the write lock. It is taken for a batch at a time, only to catch up with
what workers appended meanwhile and to write the rows. So any number of rebuilds can run at once.
"""

from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple
from uuid import UUID

from sagafold.audit.findings import Problem, Rebuilt
from sagafold.audit.schedules import restore_schedules
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import StoreError, StoreUnavailable, describe
from sagafold.domain.operations import HOLDS_STREAM
from sagafold.domain.run import Run
from sagafold.infrastructure import snapshots, stored_rows
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.lines import as_stored
from sagafold.infrastructure.migrations.migrate import mark_rebuilt, prepare
from sagafold.infrastructure.operations import restore_holds
from sagafold.infrastructure.run_reader import fold_into
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.spawning import spawn
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.stored_rows import StoredRow
from sagafold.infrastructure.streams import (
    Extent,
    batches,
    extents_of,
    in_order_of_arrival,
    read_batch,
    without_a_beginning,
)


def rebuild(runs: Runs) -> Rebuilt:
    store, report = runs.store, Rebuilt()
    prepare(store)
    try:
        restore_holds(runs)  # Before any run is back in the queue.
    except StoreUnavailable:
        raise
    except (StoreError, KeyError) as error:
        report.note(Problem("unreadable", HOLDS_STREAM, None, f"the holds are damaged: {error}"))
    _restore_all(runs, report)
    restore_schedules(runs, report)
    for run_id in set(without_a_beginning(store)) - {HOLDS_STREAM}:
        message = f"workflow {run_id} cannot be folded: its first event is missing"
        report.note(Problem("unreadable", run_id, 1, message))
    for orphans in stored_rows.orphans(store, report.workflows):
        with store.transaction():
            stored_rows.forget(store, stored_rows.without_events(store, orphans))
        report.removed += len(orphans)
    mark_rebuilt(store)
    runs.cache.clear()  # A run in it may have come from a snapshot that was wrong.
    return report


def _restore_all(runs: Runs, report: Rebuilt) -> None:
    """While nobody else writes, the database takes one batch as the next is folded. Beside other
    writers that would hold the lock for longer."""
    store = runs.store
    blank, end = stored_rows.is_blank(store), store.end_of_log()
    finish_batch: Callable[[], int] = int
    # Rows are numbered as they are inserted, and that number orders the queue and the listing.
    for run_ids in in_order_of_arrival(store):
        for batch in batches(extents_of(store, run_ids)):
            earlier_end, end = end, store.end_of_log()
            restore = partial(_restore, runs, _fold(runs, batch, report), end, blank)
            report.written += finish_batch()
            finish_batch = _begun(restore) if end == earlier_end else restore
    report.written += finish_batch()


def _begun(work: Callable[[], int]) -> Callable[[], int]:
    """Start `work` on a thread, if the process may have one. Returns what waits for its result."""
    outcome: Future[int] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    return outcome.result if spawn(run, "sagafold-rebuild") else work


class _Folded(NamedTuple):
    row: StoredRow
    long: WorkflowAggregate | None
    """Only a run that is to have a snapshot is kept whole."""


def _folded(saga: WorkflowAggregate, now: int, journal: Journal) -> _Folded:
    is_long = saga.version >= snapshots.FEWEST_EVENTS and saga.run.inert in (None, "imported")
    return _Folded(stored_rows.row_of(saga.run, now, journal), saga if is_long else None)


def _fold(runs: Runs, batch: list[Extent], report: Rebuilt) -> dict[str, _Folded]:
    folded, read, now = {}, runs.store.journal.open, runs.clock.micros()
    for extent, rows in read_batch(runs.store, batch):
        try:
            saga = WorkflowAggregate.blank(run_id := UUID(extent.stream), Run(extent.stream))
            fold_into(saga, (read(run_id, row[0], row[1], row[2]) for row in rows))
            folded[saga.run.id] = _folded(saga, now, runs.store.journal)
        except StoreUnavailable:
            raise
        except Exception as error:  # Damaged events can fold into anything.
            message = f"workflow {extent.stream} cannot be folded: {describe(error, 400)}"
            report.note(Problem("unreadable", extent.stream, None, message))
        else:
            report.workflows += 1
            report.events += extent.events
    return folded


def _restore(runs: Runs, folded: dict[str, _Folded], end: int, blank: bool) -> int:
    """Returns how many rows were wrong. `end` is where the log ended before the runs were read.

    If the tables began `blank`, all that they have gained since is sound, so it needs no look.
    """
    store = runs.store
    stored, cached = ({}, set()) if blank else _beside(store, folded)
    chosen = {
        run_id: fold
        for run_id, fold in folded.items()
        if run_id in cached or fold.long or not _is_sound(stored.get(run_id), fold.row)
    }
    if not chosen:
        return 0
    with store.transaction():
        if store.end_of_log() != end:
            _catch_up(runs, chosen)
            stored, cached = _beside(store, chosen)
        stored_rows.put(store, {run_id: fold.row for run_id, fold in chosen.items()})
        if cached:
            stored_rows.forget_snapshots(store, cached)
        for fold in chosen.values():
            if fold.long:
                stored_rows.put_snapshot(store, fold.long)
    return sum(key not in stored or stored[key].facts != f.row.facts for key, f in chosen.items())


def _beside(store: Store, run_ids: Collection[str]) -> tuple[dict[str, StoredRow], set[str]]:
    return stored_rows.read(store, run_ids), stored_rows.with_snapshots(store, run_ids)


def _catch_up(runs: Runs, folded: dict[str, _Folded]) -> None:
    for extent in extents_of(runs.store, list(folded)):
        row, long = folded[extent.stream]
        if extent.head != row.version:
            saga = long or WorkflowAggregate.blank(UUID(extent.stream))
            runs.catch_up(saga)
            folded[extent.stream] = _folded(saga, runs.clock.micros(), runs.store.journal)


def _is_sound(stored: StoredRow | None, made: StoredRow) -> bool:
    """A run that waits for others is put in the queue: a worker's look renews its `waits`."""
    if stored is None or (stored.facts, stored.tags) != (made.facts, made.tags):
        return False
    if stored.line != as_stored(made.line) or (stored.line and not stored.line.holds):
        return False  # Writing a run's place again also wakes the front of its line.
    return stored.owner is not None or stored.queue_entry == made.queue_entry
