"""The rows beside the log: what they hold, and what a fold says they should hold."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.moments import to_datetime
from sagafold.domain.run import Run
from sagafold.infrastructure import snapshots, tag_index
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.lines import Line, line_of
from sagafold.infrastructure.row_statements import ROW_COLUMNS
from sagafold.infrastructure.store import PUT_SNAPSHOT, Store
from sagafold.infrastructure.streams import STREAM_ID
from sagafold.projections.rows import (
    Details,
    Progress,
    QueueEntry,
    details_of,
    progress_of,
    queue_entry_of,
)

_COLUMNS = ", ".join(ROW_COLUMNS)
# A class, since msgspec would analyse a `tuple[...]` again at every call.
_Facts = msgspec.defstruct(
    "_Facts",
    [*Progress.__annotations__.items(), *Details.__annotations__.items()],
    array_like=True,
)
_ROWS_A_PUT = 250
_PAGE = 200
# A failed run counts while it can be retried, since it would then wait again.
_MAY_WAIT = "inert IS NULL AND (phase = 'waiting' OR (status = 'failed' AND attention = 1))"
_OLD_ROOTS = (
    "SELECT seq, id, status, phase, inert FROM {runs} r WHERE seq > ? AND updated_at <= ? "
    "AND (inert IS NULL OR inert = 'imported') AND (parent IS NULL OR NOT EXISTS "
    f"(SELECT 1 FROM {{runs}} p WHERE p.id = r.parent)) ORDER BY seq LIMIT {_PAGE}"
)
_MARKS = f"({', '.join('?' * (len(ROW_COLUMNS) + 3))})"
_PUT = (
    f"INSERT INTO {{runs}} (id, {_COLUMNS}, lane, wake_at) "
    "VALUES %s ON CONFLICT (id) DO UPDATE SET "
    + ", ".join(f"{column} = excluded.{column}" for column in ROW_COLUMNS)
    + "".join(
        f", {hint} = CASE WHEN {{runs}}.owner IS NULL THEN excluded.{hint} END"
        for hint in QueueEntry._fields
    )
)


class StoredRow(NamedTuple):
    facts: tuple[Any, ...]
    """The values of `ROW_COLUMNS`."""
    tags: tuple[str, ...]
    """Their digests."""
    queue_entry: QueueEntry
    owner: str | None
    line: Line | None

    @property
    def version(self) -> Any:
        return self.facts[ROW_COLUMNS.index("version")]


def facts_of(run: Run) -> tuple[Any, ...]:
    return (*progress_of(run), *astuple(details_of(run)))


def row_of(run: Run, now: int, journal: Journal) -> StoredRow:
    """Raises if the run's row cannot be made, or if either database would refuse it."""
    msgspec.convert(facts := facts_of(run), _Facts)
    to_datetime(run.origin.created_at), to_datetime(run.updated_at)
    if max(abs(run.origin.priority), abs(run.progress.position)) >= 2**31:
        raise ValueError("its priority or its step is out of range")
    if "\0" in "".join([fact for fact in facts if isinstance(fact, str)]):
        raise ValueError("a name holds a NUL")
    tags = tag_index.digests_of(run, journal)
    return StoredRow(facts, tags, queue_entry_of(run, due(run), now), None, line_of(run, journal))


def read(store: Store, run_ids: Collection[str]) -> dict[str, StoredRow]:
    statement = (
        f"SELECT id, lane, wake_at, owner, key, joined, holds, {_COLUMNS} "
        "FROM {runs} LEFT JOIN {lines} ON run = id WHERE id {in}"
    )
    tags = tag_index.read(store, run_ids)
    return {
        row[0]: StoredRow(
            tuple(row[7:]),
            tags.get(row[0], ()),
            QueueEntry(*row[1:3]),
            row[3],
            row[4] and Line(*row[4:7]),
        )
        for row in store.query(statement, (store.listed(run_ids),))
    }


def with_snapshots(store: Store, run_ids: Collection[str]) -> set[str]:
    statement = "SELECT id FROM {snapshots} WHERE id {in}"
    return {row[0] for row in store.query(statement, (store.listed(run_ids),))}


def is_blank(store: Store) -> bool:
    return not store.query("SELECT 1 FROM {runs} UNION ALL SELECT 1 FROM {snapshots} LIMIT 1")


def possible_waiters(store: Store) -> Iterator[str]:
    """The runs that wait for others, or would after a retry."""
    statement = (
        f"SELECT seq, id FROM {{runs}} WHERE seq > ? AND {_MAY_WAIT} ORDER BY seq LIMIT {_PAGE}"
    )
    return (run_id for page in _pages(store, statement) for _, run_id in page)


def possible_waiters_among(store: Store, run_ids: Collection[str]) -> list[str]:
    statement = f"SELECT id FROM {{runs}} WHERE id {{in}} AND {_MAY_WAIT}"
    return [row[0] for row in store.query(statement, (store.listed(run_ids),))]


def old_roots(store: Store, cutoff: int) -> Iterator[list[tuple[str, str, str, str | None]]]:
    """Pages of (id, status, phase, inert) for the runs that have no parent, and no newer event."""
    return ([row[1:] for row in page] for page in _pages(store, _OLD_ROOTS, cutoff))


def dispatched_by(store: Store, cutoff: int) -> Iterator[list[str]]:
    """Pages of the ids of the runs that were dispatched by then, and are not inert."""
    statement = (
        "SELECT seq, id FROM {runs} WHERE seq > ? AND created_at <= ? AND inert IS NULL "
        f"ORDER BY seq LIMIT {_PAGE}"
    )
    return ([run_id for _, run_id in page] for page in _pages(store, statement, cutoff))


def _pages(store: Store, statement: str, *parameters: int) -> Iterator[list[Any]]:
    """The statement's first column is `seq`, and its first parameter the last one that was read."""
    after = 0
    while page := store.query(statement, (after, *parameters)):
        yield page
        after = page[-1][0]


def put_snapshot(store: Store, saga: WorkflowAggregate) -> None:
    store.execute(PUT_SNAPSHOT, (saga.run.id, saga.version, snapshots.take(saga, store.journal)))


def forget_snapshots(store: Store, run_ids: Collection[str]) -> None:
    store.execute("DELETE FROM {snapshots} WHERE id {in}", (store.listed(run_ids),))


def put(store: Store, rows: dict[str, StoredRow]) -> None:
    """Inside a transaction. A row keeps its place in the listing, and its worker."""
    # PostgreSQL opens every index anew for each statement. It also plans one anew when the
    # parameters' types change, and to the driver None and text are of one type.
    values = [
        (run_id, *facts, lane, None if wake_at is None else str(wake_at))
        for run_id, (facts, _, (lane, wake_at), *_) in rows.items()
    ]
    for some in chunks(values, _ROWS_A_PUT):
        store.execute(_PUT % ", ".join([_MARKS] * len(some)), list(chain.from_iterable(some)))
    tag_index.put(store, {run_id: row.tags for run_id, row in rows.items()})
    if moves := {run_id: row.line for run_id, row in rows.items() if row.line}:
        store.move_lines(moves)


def put_rows(store: Store, runs: Sequence[Run], now: int) -> None:
    put(store, {run.id: row_of(run, now, store.journal) for run in runs})


def forget(store: Store, run_ids: Collection[str]) -> None:
    """Inside a transaction, delete all that is kept beside these runs' events."""
    ids = (store.listed(run_ids),)
    store.execute("DELETE FROM {runs} WHERE id {in}", ids)
    store.execute("DELETE FROM {waits} WHERE waiter {in}", ids)
    store.execute("DELETE FROM {limit_waits} WHERE run {in}", ids)
    in_line = store.query("SELECT run, key FROM {lines} WHERE run {in}", ids)
    store.move_lines({run_id: Line(key, 0, 0) for run_id, key in in_line})
    forget_snapshots(store, run_ids)
    tag_index.forget(store, run_ids)


def orphans(store: Store, accounted: int) -> Iterator[list[str]]:
    """The ids that have a row or a snapshot but no events, a page at a time.

    `accounted` rows are known to have events. If that is all of them, none needs a look.
    """
    unlisted = "AND NOT EXISTS (SELECT 1 FROM {runs} r WHERE r.id = t.id)"
    searches = [("{snapshots}", unlisted)]
    if store.query("SELECT COUNT(*) FROM {runs}")[0][0] != accounted:
        searches.append(("{runs}", ""))
    for table, test in searches:
        statement, after = (
            f"SELECT id FROM {table} t WHERE id > ? {test} ORDER BY id LIMIT 1000",
            "",
        )
        while run_ids := [row[0] for row in store.query(statement, (after,))]:
            if found := without_events(store, run_ids):
                yield found
            after = run_ids[-1]


def without_events(store: Store, run_ids: list[str]) -> list[str]:
    statement = "SELECT DISTINCT originator_id FROM {events} WHERE originator_id {in_streams}"
    keys = store.listed(map(store.stream_key, filter(STREAM_ID.fullmatch, run_ids)))
    present = {store.stream_of(row[0]) for row in store.query(statement, (keys,))}
    return [run_id for run_id in run_ids if run_id not in present]
