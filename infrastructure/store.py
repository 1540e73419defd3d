"""The event log and the tables beside it, in the SQL that SQLite and PostgreSQL share.

Statements name tables as `{runs}`, mark parameters with `?`, and write a test against a list
as `id {in}` with `store.listed(ids)` for its parameter.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from sagafold.domain.errors import InvalidArgument, StoreError
from sagafold.infrastructure import lines
from sagafold.infrastructure.backlog import Backlog
from sagafold.infrastructure.callers.connections import Connection
from sagafold.infrastructure.journal import Journal, Stored
from sagafold.infrastructure.precedence import Precedence
from sagafold.infrastructure.row_statements import ROW_STATEMENTS, row_changes
from sagafold.infrastructure.writes import (
    AT_ONCE,
    Conflict,
    HostEvents,
    Unit,
    Write,
    completions_in,
)

FIRST_TABLES = ("meta", "runs", "waits", "workers", "holds", "snapshots")
SIDE_TABLES = (*FIRST_TABLES, "limits", "limit_waits", "tags", "schedules", "lines")
"""The tables that can be made again from the log."""
TOPIC_PREFIX = "sagafold.events:"
SNAPSHOT_TOPIC = ""
IN_INBOX = -2
"""The version in a row by which `histories_statement` says that the inbox holds more."""
LAST_POSITION = 2**63 - 1
PUT_SNAPSHOT = (
    "INSERT INTO {snapshots} (id, version, body) VALUES (?, ?, ?) "
    "ON CONFLICT (id) DO UPDATE SET version = excluded.version, body = excluded.body"
)
PUT_TAG = (
    "INSERT INTO {tags} (run_id, tag, created_at, seq) "
    "SELECT id, ?, created_at, seq FROM {runs} WHERE id = ? ON CONFLICT DO NOTHING"
)
ANY_HOLD = "SELECT 1 FROM {holds} LIMIT 1"
TAKE_WAITERS = "DELETE FROM {waits} WHERE target {in} RETURNING waiter"
SET_COUNTDOWN = "UPDATE {runs} SET countdown = ? WHERE id = ? AND countdown <> ?"
WAKE = (
    "UPDATE {runs} SET lane = CASE WHEN countdown < ? THEN queue ELSE lane END, "
    "countdown = countdown - ? WHERE owner IS NULL AND id {in}"
)


class Logged(NamedTuple):
    """An event with its place in the whole log."""

    position: int
    stream: str
    version: int
    topic: str
    state: bytes


class Outcome(NamedTuple):
    phase: Any
    status: str


class LastRead(threading.local):
    with_entries: Collection[str] = ()
    """The runs in this thread's last `histories` for which the inbox had something due."""


class Store(ABC):
    """A `transaction` holds the lock on the whole log, and nothing else is written meanwhile.

    A store that `has_reservations` runs its calls of `write` side by side, outside that lock.
    """

    description: str
    """Where the data is, fit for a log: no password."""
    has_clock = False
    """Whether leases are judged by the database's clock rather than the engine's."""
    is_remote = False
    """Whether each statement costs a round trip."""
    has_reservations = False
    poll_seconds = 0.05
    """How often a worker that is listening also looks for itself."""
    dialect: str
    begin_altering = "BEGIN"
    log_definition: str
    """The statement that makes the log's table."""
    histories_statement: str
    """Gives (id, version, topic, state) for `histories`, whose argument it takes as JSON."""

    def __init__(self, words: dict[str, str], journal: Journal | None = None) -> None:
        self.journal = journal or Journal()
        self.own_workers: set[str] = set()
        """Those that hold a lease through this object, and so need no news from it."""
        self.last_read = LastRead()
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
    def new_backlog(self) -> Backlog: ...

    @abstractmethod
    async def inbox_through(self, caller: Connection) -> tuple[str, str]:
        """The inbox's name on a caller's connection, and a condition that holds if it is ours."""

    def elsewhere(self) -> InvalidArgument:
        return InvalidArgument(f"connection= must be to the store's database, {self.description}")

    @abstractmethod
    def close(self) -> None: ...

    def change(
        self, statement: str, parameters: Sequence[Any] = (), *, sync: bool = True
    ) -> list[Any]:
        """`execute`, for a statement that returns rows. `sync` is as for `beside_the_log`."""
        with self.beside_the_log(sync=sync):
            return self.query(statement, parameters)

    def beside_the_log(self, *, sync: bool) -> AbstractContextManager[None]:
        """A transaction that adds no event, and so need not hold the log's lock.

        Without `sync`, it reaches the disk only with the next commit that does.
        """
        return self.transaction()

    def tell_workers(self) -> None:  # noqa: B027
        """There is new work, which no commit to the log has announced."""

    def reserving(self, precedence: Precedence) -> AbstractContextManager[None]:
        """Within it, `histories` reserves the runs that it reads, and `write` has `precedence`."""
        return nullcontext()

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

    def scrub(self) -> None:  # noqa: B027
        """Clear deleted bytes out of the database's files, where the store can."""

    # Migrating

    def altering(self) -> AbstractContextManager[None]:
        """A transaction in which to change the tables, some of which may not exist yet."""
        return self.transaction()

    def lease_guard(self) -> list[str]:
        """Statements that keep workers from taking a lease until `altering` has ended."""
        return []

    def checking_leases(self, statements: list[str]) -> list[str]:
        """An upgrade for a person to apply, which fails beside a live worker if `lease_guard`
        does not see to that already."""
        return statements

    def missing_functions(self) -> list[str]:
        """Statements that make those of the store's functions that the database lacks."""
        return []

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

    def histories(self, after: Mapping[str, int]) -> dict[str, list[Stored]]:
        """Each run's events after a version, if it has any.

        After version 0, a snapshot stands for the events that it covers, under `SNAPSHOT_TOPIC`.
        """
        if not after:
            return {}
        rows = self.query(self.histories_statement, (msgspec.json.encode(after).decode(),))
        return self._by_run(rows)

    def _by_run(self, rows: Iterable[Any]) -> dict[str, list[Stored]]:
        """Rows of (id, version, topic, state), which may come in any order."""
        histories: dict[str, list[Stored]] = {}
        self.last_read.with_entries = with_entries = set[str]()
        for row in rows:
            if row[1] == IN_INBOX:
                with_entries.add(row[0])
            else:
                histories.setdefault(row[0], []).append(row[1:])
        for history in histories.values():
            history.sort()
        return histories

    def end_of_log(self, known: int = 0) -> int:
        """The last position. No event can still appear before it, if it is past `known`."""
        return int(self.query("SELECT MAX({position}) FROM {events}")[0][0] or 0)

    def log(self, after: int, limit: int, end: int | None = None) -> list[Logged]:
        """The next of sagafold's events, without a host's own. `end` is from `end_of_log`."""
        end = self.end_of_log(after) if end is None else end
        if end <= after:
            return []
        rows = self.query(
            "SELECT {position}, originator_id, originator_version, topic, state FROM {events} "
            "WHERE {position} > ? AND {position} <= ? AND topic LIKE ? ORDER BY {position} LIMIT ?",
            (after, end, f"{TOPIC_PREFIX}%", limit),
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

    def outcomes(self, run_ids: Collection[str]) -> dict[str, Outcome]:
        """How those of these runs that exist stand, without reading their events."""
        statement = "SELECT id, phase, status FROM {runs} WHERE id {in}"
        rows = self.query(statement, (self.listed(run_ids),)) if run_ids else []
        return {row[0]: Outcome(row[1], row[2]) for row in rows}

    def phases(self, run_ids: Collection[str]) -> dict[str, Any]:
        return {run_id: outcome.phase for run_id, outcome in self.outcomes(run_ids).items()}

    def first_in_line(self, key: str) -> tuple[str, int] | None:
        return next(((run, joined) for run, joined in self.query(lines.FIRST, (key,))), None)

    def ahead_in_line(self, run_id: str) -> str | None:
        return next((row[0] for row in self.query(lines.AHEAD, (run_id,))), None)

    def run_versions(self) -> dict[str, int]:
        """Every run's version, oldest run first."""
        return dict(self.query("SELECT id, version FROM {runs} ORDER BY seq"))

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
            if moves := {write.run_id: write.line for write in writes if write.line}:
                self.move_lines(moves)

    def move_lines(self, moves: Mapping[str, lines.Line]) -> None:
        """Inside a transaction, after the runs' events and rows have been written."""
        leaving = [(run_id,) for run_id, line in moves.items() if not line.joined]
        staying = [
            (run_id, *line, self.stream_key(run_id), line.joined)
            for run_id, line in moves.items()
            if line.joined
        ]
        self.execute_many(lines.LEAVE, leaving)
        self.execute_many(lines.JOIN, staying)
        self.execute_many(lines.DATE_FRONT, [(run_id, line.key) for run_id, line in moves.items()])
        self.execute_many(lines.WAKE_FRONT, list({(line.key,) for line in moves.values()}))

    def _write_rows(self, writes: list[Write]) -> None:
        for kind, rows in enumerate(row_changes(writes)):
            if rows and self.execute_many(ROW_STATEMENTS[kind], rows) != len(rows):
                raise Conflict

    def _write_rest(self, writes: list[Write]) -> None:
        """Tags, snapshots, and what each run that waits for others is to be woken by."""
        for write in writes:
            if write.assumes_no_holds and self.query(ANY_HOLD):
                raise Conflict
            if write.tags:
                self.execute_many(PUT_TAG, [(tag, write.run_id) for tag in write.tags])
            if write.snapshot:
                self.execute(PUT_SNAPSHOT, (write.run_id, write.version, write.snapshot))
            if write.watches:
                waits = [(target, write.run_id) for target in write.watches]
                self.execute_many("INSERT INTO {waits} VALUES (?, ?) ON CONFLICT DO NOTHING", waits)
                self.execute(SET_COUNTDOWN, (write.countdown, write.run_id, write.countdown))
            if write.seen and self.phases(write.seen) != write.seen:
                self._wake([write.run_id], AT_ONCE)

    def _wake_waiters(self, settled: list[Write]) -> None:
        if waiters := self.query(TAKE_WAITERS, (self.listed(w.run_id for w in settled),)):
            self._wake((row[0] for row in waiters), completions_in(settled))

    def _wake(self, waiters: Iterable[str], spent: int) -> None:
        self.execute(WAKE, (spent, spent, self.listed(waiters)))
