"""The event log and the tables beside it, in the SQL that SQLite and PostgreSQL share.

Statements name tables as `{runs}`, mark parameters with `?`, and write a test against a list
as `id {in}` with `store.listed(ids)` for its parameter.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from sagafold.domain.errors import StoreError
from sagafold.domain.events import FORMAT
from sagafold.infrastructure.journal import Journal, Stored
from sagafold.infrastructure.row_statements import ROW_STATEMENTS, row_change
from sagafold.infrastructure.writes import (
    ALL_PATIENCE,
    Conflict,
    HostEvents,
    Unit,
    Write,
    patience_spent,
)

SIDE_TABLES = ("meta", "runs", "waits", "workers", "holds", "snapshots")
TOPIC_PREFIX = "sagafold.events:"
TAKE_WAITERS = "DELETE FROM {waits} WHERE target {in} RETURNING waiter"
WAKE = (
    "UPDATE {runs} SET lane = CASE WHEN patience < ? THEN queue ELSE lane END, "
    "patience = patience - ? WHERE owner IS NULL AND id {in}"
)


class Logged(NamedTuple):
    """An event with its place in the whole log, which follows the order of commits."""

    position: int
    stream: str
    version: int
    topic: str
    state: bytes


class Store(ABC):
    """Writers take one lock for the whole log, so transactions are serial."""

    description: str
    """Where the data is, fit for a log: no password."""
    has_clock = False
    """Whether leases are judged by the database's clock rather than the engine's."""
    poll_seconds = 0.05
    """How often a worker that is listening also looks for itself."""

    def __init__(self, words: dict[str, str], journal: Journal | None = None) -> None:
        self.journal = journal or Journal()
        self._words = words
        self._statements: dict[str, str] = {}

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """The rows, as tuples. Inside `transaction` or `reading`, it is part of that."""

    @abstractmethod
    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        """Returns the number of rows changed. Outside a transaction, it commits alone."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        """`execute` for each row of parameters, inside a transaction."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Hold the write lock, and commit on the way out. An inner one joins the outer."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """See one moment of the store, without holding up writers. For long reads."""

    @abstractmethod
    def listed(self, items: Iterable[str]) -> Any:
        """The parameter for `{in}`."""

    @abstractmethod
    def stream_key(self, stream: str) -> Any:
        """A run's id as the log's `originator_id` column holds it."""

    @abstractmethod
    def stream_of(self, key: Any) -> str:
        """The reverse of `stream_key`."""

    @abstractmethod
    def append(self, events: Sequence[tuple[Any, int, str, bytes]]) -> None:
        """Insert rows of (stream key, version, topic, state), inside a transaction."""

    @abstractmethod
    def tables(self) -> set[str]:
        """Which of "events" and `SIDE_TABLES` exist."""

    @abstractmethod
    def close(self) -> None: ...

    def change(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """`execute`, for a statement that returns rows."""
        with self.transaction():
            return self.query(statement, parameters)

    def append_for_host(self, events: HostEvents) -> None:
        """Inside a transaction. Raises `HostConflict`."""
        raise StoreError(f"{self.description} has no host application")

    def listen(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call back when another process has made work, if this store can tell. Returns a stop."""
        return lambda: None

    def sql(self, statement: str) -> str:
        made = self._statements.get(statement)
        if made is None:
            made = self._translate(statement.format_map(self._words))
            if len(self._statements) < 2000:
                self._statements[statement] = made
        return made

    def _translate(self, statement: str) -> str:
        return statement

    # The format

    def check_format(self, tables: set[str]) -> bool:
        """Refuse a store that this version cannot use. False if its side tables need building."""
        meta = dict(self.query("SELECT name, value FROM {meta}")) if "meta" in tables else {}
        if meta.get("format", str(FORMAT)) != str(FORMAT):
            raise StoreError(
                f"{self.description} has format {meta['format']!r:.20}, from a newer sagafold; "
                f"this one reads format {FORMAT}, so upgrade sagafold"
            )
        if meta.get("wrapped") and self.journal.is_plain:
            raise StoreError(
                f"{self.description} is encrypted or compressed by its host application; "
                "open it through that application (--app)"
            )
        marked = "format" in meta and bool(meta.get("wrapped")) != self.journal.is_plain
        return marked and tables >= set(SIDE_TABLES)

    def create_side_tables(self) -> None:
        """Inside a transaction. Tables that are made beside existing events are marked stale."""
        tables = self.tables()
        if self.check_format(tables):
            return
        for statement in schema():
            self.execute(statement)
        meta = {"format": str(FORMAT), "wrapped": "" if self.journal.is_plain else "yes"}
        if not tables >= set(SIDE_TABLES) and self.has_workflow_events():
            meta["stale"] = "yes"
        self.execute_many(
            "INSERT INTO {meta} VALUES (?, ?) "
            "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
            list(meta.items()),
        )

    def has_workflow_events(self) -> bool:
        statement = "SELECT 1 FROM {events} WHERE topic LIKE ? LIMIT 1"
        return bool(self.query(statement, (f"{TOPIC_PREFIX}%",)))

    # Reading

    def events(self, stream: str, after: int = 0, limit: int = 2**31 - 1) -> list[Stored]:
        return self.query(
            "SELECT originator_version, topic, state FROM {events} WHERE originator_id = ? "
            "AND originator_version > ? ORDER BY originator_version LIMIT ?",
            (self.stream_key(stream), after, limit),
        )

    def events_of(self, streams: Collection[str]) -> list[tuple[Any, int, str, bytes]]:
        """Rows of (stream key, version, topic, state), each stream's together and in order."""
        return self.query(
            "SELECT originator_id, originator_version, topic, state FROM {events} "
            "WHERE originator_id {in_streams} ORDER BY originator_id, originator_version",
            (self.listed(map(self.stream_key, streams)),),
        )

    def log(self, after: int, limit: int) -> list[Logged]:
        """The next of sagafold's events in commit order, without a host's own."""
        rows = self.query(
            "SELECT {position}, originator_id, originator_version, topic, state FROM {events} "
            "WHERE {position} > ? AND topic LIKE ? ORDER BY {position} LIMIT ?",
            (after, f"{TOPIC_PREFIX}%", limit),
        )
        return [Logged(row[0], self.stream_of(row[1]), row[2], row[3], row[4]) for row in rows]

    def positions(self, stream: UUID | str, first: int, last: int) -> list[int]:
        """Where these versions of a run, or of a host's aggregate, are in the host's log."""
        rows = self.query(
            "SELECT {position} FROM {events} WHERE originator_id = ? "
            "AND originator_version BETWEEN ? AND ? ORDER BY originator_version",
            (self.stream_key(str(stream)) if isinstance(stream, UUID) else stream, first, last),
        )
        return [row[0] for row in rows]

    def snapshot(self, run_id: str) -> bytes | None:
        rows = self.query("SELECT body FROM {snapshots} WHERE id = ?", (run_id,))
        return rows[0][0] if rows else None

    def phases(self, run_ids: Collection[str]) -> dict[str, Any]:
        return dict(
            self.query("SELECT id, phase FROM {runs} WHERE id {in}", (self.listed(run_ids),))
        )

    # Writing

    def write(self, units: Sequence[Unit]) -> None:
        """Commit all the units, or raise `Conflict` and commit none."""
        writes = [write for unit in units for write in unit.writes]
        with self.transaction():
            self._write_rows(writes)
            for unit in units:
                if unit.attached:
                    self.append_for_host(unit.attached)
                if own := unit.operation:
                    key = self.stream_key(str(own.originator_id))
                    self.append([(key, own.originator_version, own.topic, own.state)])
            self.append(
                [
                    (key, *event)
                    for write in writes
                    for key in (self.stream_key(write.run_id),)
                    for event in write.events
                ]
            )
            if settled := [write for write in writes if write.settles]:
                self._wake_waiters(settled)
            self._write_rest(writes)

    def _write_rows(self, writes: list[Write]) -> None:
        groups: dict[int, list[Sequence[Any]]] = {}
        for write in writes:
            kind, parameters = row_change(write)
            groups.setdefault(kind, []).append(parameters)
        for kind, rows in sorted(groups.items()):
            if self.execute_many(ROW_STATEMENTS[kind].sql, rows) != len(rows):
                raise Conflict

    def _write_rest(self, writes: list[Write]) -> None:
        """Snapshots, and what each run that waits for others is to be woken by."""
        for write in writes:
            if write.snapshot:
                self.execute(
                    "INSERT INTO {snapshots} VALUES (?, ?) "
                    "ON CONFLICT (id) DO UPDATE SET body = excluded.body",
                    (write.run_id, write.snapshot),
                )
            if write.watches:
                waits = [(target, write.run_id) for target in write.watches]
                self.execute_many("INSERT INTO {waits} VALUES (?, ?) ON CONFLICT DO NOTHING", waits)
                self.execute(
                    "UPDATE {runs} SET patience = ? WHERE id = ? AND patience <> ?",
                    (write.patience, write.run_id, write.patience),
                )
            if write.seen and self.phases(write.seen) != write.seen:
                self._wake([write.run_id], ALL_PATIENCE)

    def _wake_waiters(self, settled: list[Write]) -> None:
        if waiters := self.query(TAKE_WAITERS, (self.listed(w.run_id for w in settled),)):
            self._wake((row[0] for row in waiters), patience_spent(settled))

    def _wake(self, waiters: Iterable[str], spent: int) -> None:
        self.execute(WAKE, (spent, spent, self.listed(waiters)))


def schema() -> list[str]:
    text = Path(__file__).with_name("schema.sql").read_text(encoding="utf-8")
    return [statement for statement in text.split(";") if statement.strip()]
