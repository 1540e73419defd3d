"""Checking a store: every chain, all that is derived from it, and a checkpoint's heads."""

from collections.abc import Iterable, Iterator
from uuid import UUID

from sagafold.audit import chain
from sagafold.audit.checkpoint import CheckpointFile, Head
from sagafold.audit.findings import Broken, Problem, Verification
from sagafold.audit.schedules import check_schedules
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.errors import StoreError, StoreUnavailable, describe
from sagafold.domain.fold.evolve import RUN_EVENTS
from sagafold.domain.operations import HOLDS_STREAM
from sagafold.domain.run import Run
from sagafold.infrastructure import snapshots, stored_rows, tag_index
from sagafold.infrastructure.limit_table import will_wake
from sagafold.infrastructure.lines import as_stored, line_of
from sagafold.infrastructure.operations import held_names
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.row_statements import ROW_COLUMNS
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.stored_rows import StoredRow
from sagafold.infrastructure.streams import Extent, Row, extents_after, read_streams

_REBUILD = "`sagafold rebuild` mends it"


def verify(runs: Runs, checkpoint: CheckpointFile | None) -> Verification:
    return _Verifier(runs, checkpoint).run()


class _Verifier:
    """Each page of streams is read at one moment with its rows, so workers can keep running."""

    def __init__(self, runs: Runs, checkpoint: CheckpointFile | None) -> None:
        self._runs, self._store = runs, runs.store
        self._report = Verification(digest=checkpoint.digest if checkpoint else None)
        self._heads: Iterator[Head] = checkpoint.heads() if checkpoint else iter(())
        self._next_head = next(self._heads, None)
        self._rows_seen = 0

    def run(self) -> Verification:
        last = self._check_page(None)
        while last:
            last = self._check_page(last)
        self._witnessed(None)
        for orphans in stored_rows.orphans(self._store, self._rows_seen):
            for run_id in orphans:
                message = f"workflow {run_id} was removed: it has a row but no events"
                self._report.note(Problem("removed", run_id, 1, message))
        if all(problem.stream != HOLDS_STREAM for problem in self._report.problems):
            self._check_holds()
        check_schedules(self._runs, self._report)
        return self._report

    def _check_holds(self) -> None:
        try:
            with self._store.reading():
                differing = held_names(self._runs) ^ Queue(self._store).holds()
        except StoreUnavailable:
            raise
        except (StoreError, KeyError) as error:
            message = f"the holds are damaged: {error}"
            self._report.note(Problem("unreadable", HOLDS_STREAM, None, message))
            return
        for name in sorted(differing):
            message = f"the table of holds and the log disagree about {name!r:.80}; {_REBUILD}"
            self._report.note(Problem("read_model", HOLDS_STREAM, None, message))

    def _check_page(self, last: Extent | None) -> Extent | None:
        store = self._store
        with store.reading():
            page = extents_after(store, last)
            ids = [extent.stream for extent in page]
            rows, cached = stored_rows.read(store, ids), stored_rows.with_snapshots(store, ids)
            self._rows_seen += len(rows)
            for extent, events in read_streams(store, page):
                stream = extent.stream
                try:
                    self._check_stream(stream, events, rows.get(stream), stream in cached)
                except Broken as broken:
                    self._report.note(broken.problem)
        return page[-1] if page else None

    def _witnessed(self, stream: str | None) -> Head | None:
        """The checkpoint's head for `stream`. Those that come before it are no longer stored."""
        while (head := self._next_head) and (stream is None or head.stream <= stream):
            self._next_head = next(self._heads, None)
            if head.stream == stream:
                return head
            message = f"{head.stream} is in the checkpoint, but all its events were removed"
            self._report.note(Problem("checkpoint", head.stream, 1, message))
        return None

    def _check_stream(
        self, stream: str, rows: Iterable[Row], listed: StoredRow | None, cached: bool
    ) -> None:
        witnessed, report = self._witnessed(stream), self._report
        snapshot = self._snapshot(stream) if cached else None
        witnessed_at = witnessed.version if witnessed else 0
        snapshot_at, snapshot_agrees = snapshot.version if snapshot else 0, snapshot is None
        saga: WorkflowAggregate | None = None
        version = 0
        for event in chain.checked(stream, rows, self._store.journal):
            if not version and type(event) in RUN_EVENTS:
                saga = WorkflowAggregate.blank(event.originator_id, Run(stream))
                report.workflows += 1
            if not version and witnessed and isinstance(event, chain.StandIn):
                self._check_stand_in(witnessed, event)
                witnessed_at = 0 if witnessed_at <= _last_replaced(event) else witnessed_at
            version = event.originator_version
            report.events += 1
            if version == witnessed_at and witnessed and event.hash != witnessed.hash:
                raise _rewritten(witnessed)
            if saga:
                chain.apply(saga, event)
                if version == snapshot_at and snapshot:
                    snapshot_agrees = _agree(snapshot, saga)
        _check_tail(stream, version, witnessed, listed)
        _check_row(self._store, stream, saga, listed)
        if not snapshot_agrees:
            message = f"the snapshot of {stream} differs from the fold of its events; {_REBUILD}"
            raise Broken("read_model", stream, None, message)

    def _snapshot(self, stream: str) -> WorkflowAggregate | None:
        """One that cannot be read does no harm: the engine ignores it too."""
        stored = self._store.snapshot(stream)
        return snapshots.restore(UUID(stream), stored, self._store.journal) if stored else None

    def _check_stand_in(self, witnessed: Head, event: chain.StandIn) -> None:
        last = _last_replaced(event)
        if witnessed.version == last and event.last_hash != witnessed.hash:
            raise _rewritten(witnessed)
        self._report.pruned_since += witnessed.version <= last


def _agree(snapshot: WorkflowAggregate, saga: WorkflowAggregate) -> bool:
    try:
        return (snapshot.hash, snapshot.run) == (saga.hash, saga.run)
    except StoreError:  # Its older entries are decoded only now.
        return False


def _last_replaced(event: chain.StandIn) -> int:
    return event.originator_version - isinstance(event, ev.WorkflowPruned)


def _rewritten(head: Head) -> Broken:
    message = (
        f"{head.stream} was rewritten at or before event {head.version}: "
        "its hash is not the checkpoint's"
    )
    return Broken("checkpoint", head.stream, head.version, message)


def _check_tail(
    stream: str, version: int, witnessed: Head | None, listed: StoredRow | None
) -> None:
    gone = f"event {version + 1} of {stream} was removed"
    if witnessed and witnessed.version > version:
        message = f"{gone}: the checkpoint has {witnessed.version} events"
        raise Broken("checkpoint", stream, version + 1, message)
    if listed and isinstance(listed.version, int) and listed.version > version:
        raise Broken("removed", stream, version + 1, f"{gone}: its row has {listed.version} events")


def _check_row(
    store: Store, stream: str, saga: WorkflowAggregate | None, listed: StoredRow | None
) -> None:
    try:
        fault = _row_fault(store, saga, listed)
    except Exception as error:  # A forged history can fold into a run that makes no sense.
        message = f"workflow {stream} cannot be read: {describe(error, 200)}"
        raise Broken("unreadable", stream, None, message) from error
    if fault:
        raise Broken("read_model", stream, None, f"the row of {stream} {fault}; {_REBUILD}")


def _row_fault(
    store: Store, saga: WorkflowAggregate | None, listed: StoredRow | None
) -> str | None:
    if saga is None:
        return None
    if listed is None:
        return "is missing"
    facts = stored_rows.facts_of(saga.run)
    if facts != listed.facts:
        pairs = zip(ROW_COLUMNS, listed.facts, facts, strict=True)
        column, stored, folded = next(pair for pair in pairs if pair[1] != pair[2])
        return f"has {column} {stored!r:.80} where its events give {folded!r:.80}"
    if listed.tags != tag_index.digests_of(saga.run, store.journal):
        return "is not listed under the tags that its events give"
    if listed.line != as_stored(line_of(saga.run, store.journal)):
        return "is not where its events put it in the line for its exclusive key"
    unqueued = listed.owner is None and listed.queue_entry == (None, None)
    has_work = unqueued and any(not work.watches for work in due(saga.run))
    if has_work and not will_wake(store, saga.run.id):
        return "is in no queue, although the workflow has work to do"
    return None
