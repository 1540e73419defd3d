"""Taking a family of runs out of a store, and putting one into another."""

from uuid import UUID

from sagafold.audit import chain
from sagafold.audit.findings import Broken
from sagafold.audit.history_file import Document, Export, Stream, document_of, entry_of
from sagafold.domain import events as ev
from sagafold.domain.decide.commands import require_history
from sagafold.domain.errors import CommandRefused, StoreError
from sagafold.domain.events import Signature
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.stored_rows import put_rows
from sagafold.infrastructure.streams import extents_of


def export(runs: Runs, root: str) -> Document:
    store, unwrap = runs.store, runs.store.journal.unwrap
    with store.reading():
        require_history(runs.get(root).run)
        try:
            streams = [
                Stream(stream, [entry_of(row[0], row[1], unwrap(row[2])) for row in rows])
                for stream, rows, _ in chain.family(store, chain.generation(store, [root]))
            ]
        except Broken as broken:
            raise StoreError(f"{broken}; run `sagafold verify`") from None
    return document_of(streams)


def load(runs: Runs, history: Export, by: Signature) -> None:
    """Each run is stored together with the event that makes it inert, so none is ever due."""
    store, now = runs.store, runs.clock.micros()
    streams = history.document.workflows
    rows = [row for stream in streams for row in _rows(store, history, stream, by, now)]
    with store.transaction():
        present = {extent.stream for extent in extents_of(store, [s.id for s in streams])}
        if not present:
            put_rows(store, [saga.run for saga in history.sagas.values()], now)
            store.append(rows)
            return
        for stream in streams:
            if not _was_imported(store, stream):
                taken = stream.id if stream.id in present else min(present)
                raise CommandRefused(
                    f"workflow {taken} is already in {store.description}; import into another store"
                )


def _rows(
    store: Store, history: Export, stream: Stream, by: Signature, now: int
) -> list[tuple[object, int, str, bytes]]:
    journal = store.journal
    saga, key = history.sagas[UUID(stream.id)], store.stream_key(stream.id)
    saga.emit(ev.WorkflowImported(**by), now)
    (marker,) = saga.collect_events()
    copied = [(key, e.version, e.topic, journal.wrap(e.plaintext)) for e in stream.events]
    return [*copied, (key, *journal.seal(marker, stream.id, saga.hash))]


def _was_imported(store: Store, stream: Stream) -> bool:
    last = stream.events[-1]
    rows = store.events(stream.id, last.version - 1, 3)
    return [row[1] for row in rows] == [last.topic, ev.WorkflowImported.TOPIC] and (
        store.journal.unwrap(rows[0][2]) == last.plaintext
    )
