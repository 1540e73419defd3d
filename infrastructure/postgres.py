"""PostgreSQL. The log is a table of `eventsourcing`'s own layout, and most commits are one call."""

import itertools
import os
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, Self, TypeVar

import msgspec
import psycopg
from psycopg import pq
from psycopg.sql import Identifier

from sagafold.domain.errors import StoreError, StoreUnavailable
from sagafold.infrastructure import postgres_connections as connections
from sagafold.infrastructure.forks import Forks, opened_before_fork
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.postgres_connections import WAIT_SECONDS, Connect, Connection
from sagafold.infrastructure.postgres_function import APPEND, CONFLICT, fill, function_text, pack
from sagafold.infrastructure.row_statements import row_change
from sagafold.infrastructure.store import SIDE_TABLES, Store
from sagafold.infrastructure.writes import Conflict, ConnectionLost, Unit, Write, patience_spent

T = TypeVar("T")
_MOST_CONNECTIONS = 8
_NOT_PREPARED = "26000"
_dump = msgspec.json.Encoder().encode

_CREATE_LOG = (
    "CREATE TABLE IF NOT EXISTS {events} (originator_id uuid NOT NULL, "
    "originator_version bigint NOT NULL, topic text, state bytea, "
    "notification_id bigserial UNIQUE, PRIMARY KEY (originator_id, originator_version))"
)


class _Current(threading.local):
    connection: Connection | None = None
    writing = False


class PostgresStore(Store):
    has_clock = True
    poll_seconds = 0.2  # Notifications bring most news sooner.

    @classmethod
    def from_url(cls, url: str, *, create: bool = True) -> Self:
        parameters = connections.parameters_of(url)
        return cls(lambda: parameters, create=create)

    def __init__(
        self,
        parameters: Connect,
        *,
        create: bool = True,
        journal: Journal | None = None,
        host_table: str | None = None,
        schema: str | None = None,
        stream_type: str = "uuid",
    ) -> None:
        prefix = _prefix(host_table)
        events = Identifier(host_table or "sagafold_events").as_string()
        words = {table: prefix + table for table in SIDE_TABLES} | {
            "events": events,
            "prefix": prefix,
            "position": "notification_id",
            "text": 'text COLLATE "C"',
            "blob": "bytea",
            "serial": "bigserial PRIMARY KEY",
            "in": "= ANY(?)",
            "in_streams": "= ANY(?)",
            "stream_type": stream_type,
            "clock": "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            "skip_locked": "FOR UPDATE SKIP LOCKED",
        }
        super().__init__(words, journal)
        self.description = connections.describe_server(parameters())
        self._parameters, self._schema = parameters, schema
        self._token, self._channel = os.urandom(8).hex(), f"{prefix}work"
        # A host's writers lock its table. Ours needs no lock that would fight autovacuum.
        own_lock = f"SELECT pg_advisory_xact_lock('{events}'::regclass::oid::int, 1)"
        self._lock = f"LOCK TABLE {events} IN EXCLUSIVE MODE" if host_table else own_lock
        self._tell_host = (
            f"NOTIFY {Identifier(host_table.replace('.', '_')).as_string()};" if host_table else ""
        )
        self._idle: list[Connection] = []
        self._permits = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        self._current = _Current()
        self._closed, self._forks = False, Forks.count
        self._definition = function_text(words, self._lock, self._channel, self._tell_host)
        # Named for its text, so that workers of two releases each call their own.
        self._function = f"{prefix}write_{zlib.crc32(self._definition.encode()):08x}"
        self._has_function = False
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool) -> None:
        tables = self.tables()
        if "events" not in tables and not create:
            raise StoreError(f"there is no sagafold store in {self.description}")
        ready = self.check_format(tables) and "events" in tables
        self._has_function = ready and self._function_exists()
        if not ready or (create and not self._has_function):
            # Processes that start together would race in `IF NOT EXISTS`.
            with self._within("BEGIN; SELECT pg_advisory_xact_lock(1935763297, 0)", "COMMIT"):
                if "events" not in self.tables():
                    self.execute(_CREATE_LOG)
                self.create_side_tables()
                if not self._function_exists():
                    creation = f"CREATE FUNCTION {self._function}{self._definition}"
                    self._use(lambda connection: connection.execute(creation.encode()))
            self._has_function = True

    def _function_exists(self) -> bool:
        return bool(self.query("SELECT to_regproc(?) IS NOT NULL", (self._function,))[0][0])

    def tables(self) -> set[str]:
        names = {self._words[table].strip('"'): table for table in ("events", *SIDE_TABLES)}
        # A query, unlike a cached look-up, sees what another session has just committed.
        found = self.query(
            "SELECT relname::text FROM pg_class WHERE relname = ANY(?::text[]::name[]) "
            "AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
            (list(names),),
        )
        return {names[row[0]] for row in found}

    def _translate(self, statement: str) -> str:
        return fill(statement, (f"${number}" for number in itertools.count(1)))

    # Connections

    def _connect(self) -> Connection:
        return connections.connect(self._parameters(), self._schema)

    def _borrow(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self.description} is closed")
        if self._forks != Forks.count:
            raise opened_before_fork(self.description)
        if not self._permits.acquire(timeout=2 * WAIT_SECONDS):
            raise StoreUnavailable(f"{self.description} is unavailable: every connection is busy")
        try:
            with suppress(IndexError):
                return self._idle.pop()
            return self._connect()
        except BaseException:
            self._permits.release()
            raise

    def _give_back(self, connection: Connection) -> None:
        if self._closed or connection.pgconn.transaction_status != pq.TransactionStatus.IDLE:
            connection.close()
        else:
            self._idle.append(connection)
        self._permits.release()

    def _explain(
        self, connection: Connection, sqlstate: str | None, message: str, *, from_libpq: bool
    ) -> StoreError:
        # libpq can report a failed send while it still calls the connection good.
        lost = connection.closed or (from_libpq and not sqlstate)
        error = connections.explain(self.description, sqlstate, message, lost)
        if isinstance(error, ConnectionLost):
            connection.close()
            self._close_idle()  # They went with it.
        return error

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _use(self, work: Callable[[Connection], T]) -> T:
        held = self._current.connection
        connection = held or self._borrow()
        try:
            return work(connection)
        except psycopg.Error as error:
            libpq = isinstance(error, psycopg.OperationalError)
            raise self._explain(connection, error.sqlstate, str(error), from_libpq=libpq) from None
        finally:
            if not held:
                self._give_back(connection)

    @contextmanager
    def _within(self, begin: str, end: str) -> Iterator[None]:
        outer = self._current.connection
        try:
            try:
                self._begin(begin)
            except ConnectionLost:
                self._end(outer)
                self._begin(begin)
            yield
            self._use(lambda connection: connection.execute(end.encode(), prepare=False))
        finally:
            self._end(outer)

    def _begin(self, begin: str) -> None:
        self._current.connection = self._borrow()
        self._use(lambda connection: connection.execute(begin.encode(), prepare=False))

    def _end(self, outer: Connection | None) -> None:
        connection, self._current.connection = self._current.connection, outer
        if connection and connection is not outer:
            with suppress(psycopg.Error):
                connection.rollback()
            self._give_back(connection)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._current.writing:
            yield
            return
        commit = f"NOTIFY {self._channel}, '{self._token}'; {self._tell_host} COMMIT"
        self._current.writing = True
        try:
            with self._within(f"BEGIN; {self._lock}", commit):
                yield
        finally:
            self._current.writing = False

    def reading(self) -> AbstractContextManager[None]:
        if self._current.connection:
            return nullcontext()
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        return self._within(f"{begin}; SET LOCAL idle_in_transaction_session_timeout = 0", "COMMIT")

    def close(self) -> None:
        self._closed = True
        if self._forks == Forks.count:
            self._close_idle()

    def listen(self, callback: Callable[[], None]) -> Callable[[], None]:
        return connections.listen(self._connect, self._channel, self._token, callback)

    # Statements

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self.change(statement, parameters)
        except ConnectionLost:
            if self._current.connection:
                raise
            return self.change(statement, parameters)

    def change(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        sql = self.sql(statement).encode()
        return self._use(lambda c: c.execute(sql, parameters, binary=True).fetchall())

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        sql = self.sql(statement).encode()
        return self._use(lambda connection: connection.execute(sql, parameters).rowcount)

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        if len(rows) == 1:
            return self.execute(statement, rows[0])

        def work(connection: Connection) -> int:
            cursor = connection.cursor()
            cursor.executemany(self.sql(statement).encode(), rows)
            return cursor.rowcount

        return self._use(work) if rows else 0

    def append(self, events: Sequence[tuple[Any, int, str, bytes]]) -> None:
        if events:
            self._use(lambda connection: connection.execute(*self._append_statement(events)))

    def _append_statement(
        self, events: Sequence[tuple[Any, int, str, bytes]]
    ) -> tuple[bytes, tuple[bytes, str]]:
        index, bodies = pack(events)
        statement = APPEND % {"bodies": "?::bytea", "events": "?::jsonb"}
        return self.sql(statement).encode(), (bodies, index.decode())

    def listed(self, items: Iterable[str]) -> list[str]:
        return list(items)

    def stream_key(self, stream: str) -> str:
        return stream

    def stream_of(self, key: Any) -> str:
        return str(key)

    # The commit

    def write(self, units: Sequence[Unit]) -> None:
        writes = [write for unit in units for write in unit.writes]
        if not self._has_function or any(unit.attached or unit.operation for unit in units):
            super().write(units)
        elif any(write.snapshot or write.seen or write.watches for write in writes):
            with self.transaction():
                self._write_at_once(writes)
                self._write_rest(writes)
        else:
            self._write_at_once(writes)

    def _write_at_once(self, writes: list[Write]) -> None:
        index, bodies = pack((w.run_id, *event) for w in writes for event in w.events)
        settled = [w for w in writes if w.settles]
        # Other workers care about new work, and about a change to a run that they may hold.
        news = any(w.booking.lane or w.booking.wake_at or w.writer is None for w in writes)
        arguments = (
            _dump([row_change(write) for write in writes]),
            index,
            bodies,
            _dump([w.run_id for w in settled]) if settled else None,
            b"%d" % patience_spent(settled) if settled else None,
            self._token.encode() if news else None,
        )
        self._use(lambda connection: self._call(connection, arguments))

    def _call(self, connection: Connection, arguments: Sequence[Any]) -> None:
        """Straight through libpq: a cursor's overhead would be a third of the commit."""
        formats, pgconn = (0, 0, 1, 0, 0, 0), connection.pgconn
        name = self._function.encode()
        call = b"SELECT %b($1, $2, $3, $4, $5, $6)" % name
        if self._current.connection:
            result = pgconn.exec_params(call, arguments, None, formats)
        else:
            # psycopg drops prepared statements after a rollback, so only the server knows.
            result = pgconn.exec_prepared(name, arguments, formats)
            if _sqlstate(result) == _NOT_PREPARED:
                pgconn.prepare(name, call)
                result = pgconn.exec_prepared(name, arguments, formats)
        if result.status != pq.ExecStatus.TUPLES_OK:
            sqlstate = _sqlstate(result)
            if sqlstate == CONFLICT:
                raise Conflict
            message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            text = message.decode(errors="replace")
            raise self._explain(connection, sqlstate, text, from_libpq=True)


def _sqlstate(result: pq.abc.PGresult) -> str:
    return (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()


def _prefix(host_table: str | None) -> str:
    """Hosts can share a schema, so each has side tables of its own, within 63 characters."""
    if host_table is None:
        return "sagafold_"
    name = host_table.removesuffix("_events")
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,29}", name):
        name = f"app_{zlib.crc32(name.encode()):08x}"
    return f"{name}_sagafold_"
