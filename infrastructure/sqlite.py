"""SQLite, in a file or in memory. The log is the table that `eventsourcing` itself would make."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sagafold.domain.errors import StoreError, StoreUnavailable
from sagafold.infrastructure.forks import Forks, opened_before_fork
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.store import SIDE_TABLES, Store
from sagafold.infrastructure.writes import Write

BUSY_SECONDS = 10.0
_ROWS_PER_INSERT = 128
_JOINED = nullcontext()
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_WORDS = {table: f"sagafold_{table}" for table in SIDE_TABLES} | {
    "prefix": "sagafold_",
    "position": "rowid",
    "text": "TEXT",
    "blob": "BLOB",
    "serial": "INTEGER PRIMARY KEY",
    "in": _IN_LIST,
    "in_streams": _IN_LIST,
    "clock": "?",
    "skip_locked": "",
}
_CREATE_LOG = (
    "CREATE TABLE IF NOT EXISTS {events} (originator_id TEXT, originator_version INTEGER, "
    "topic TEXT, state BLOB, PRIMARY KEY (originator_id, originator_version))"
)
_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOMEM,
}


@cache
def _insert(rows: int) -> str:
    # One statement for many rows: the driver gives up the GIL at each step of `executemany`.
    return "INSERT INTO {events} VALUES " + ",".join(["(?,?,?,?)"] * rows)


class _Current(threading.local):
    connection: sqlite3.Connection | None = None


class _Transaction:
    """A class, since a generator's overhead shows on every step."""

    __slots__ = ("_outer", "_store")

    def __init__(self, store: "SQLiteStore") -> None:
        self._store, self._outer = store, store._current.connection

    def __enter__(self) -> None:
        store = self._store
        if store._forks != Forks.count and store.path:
            raise opened_before_fork(store.description)
        if not store._lock.acquire(timeout=BUSY_SECONDS):
            raise StoreUnavailable(f"{store.description} is unavailable: database is locked")
        try:
            store._current.connection = store._writer
            store._writer.execute("BEGIN IMMEDIATE")
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        store = self._store
        try:
            try:
                if error is None:
                    store._writer.execute("COMMIT")
            finally:
                store._writer.rollback()  # After a commit there is nothing to roll back.
        except sqlite3.Error as failure:
            error = failure
        finally:
            store._current.connection = self._outer
            store._lock.release()
        if isinstance(error, sqlite3.Error):
            raise store._explain(error) from error


class SQLiteStore(Store):
    """One connection writes. Reads use it when it is free, and otherwise one of their own."""

    def __init__(
        self,
        path: Path | None,
        *,
        create: bool = True,
        journal: Journal | None = None,
        hosted: bool = False,
        events_table: str = "stored_events",
    ) -> None:
        super().__init__(_WORDS | {"events": events_table}, journal)
        self.path = path
        self.description = str(path) if path else "memory://"
        self._lock = threading.RLock()
        self._current = _Current()
        self._readers: list[sqlite3.Connection] = []
        self._closed, self._forks = False, Forks.count
        self._passing = _PASSING
        if path and not create and not path.is_file():
            raise StoreError(f"there is no sagafold store at {path}")
        self._writer = self._connect()
        try:
            self._open(create, hosted)
        except BaseException:
            self.close()
            raise
        # The file is there, so from now on this means that descriptors or space have run out.
        self._passing = _PASSING | {sqlite3.SQLITE_CANTOPEN}

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise StoreError(f"{self.description} is closed")
        try:
            connection = sqlite3.connect(
                self.path or ":memory:",
                timeout=BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=512,
            )
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync stops at the cache.
            connection.execute("PRAGMA temp_store = MEMORY")  # The queue's queries sort a few rows.
        except sqlite3.Error as error:
            raise self._explain(error) from error
        return connection

    def _open(self, create: bool, hosted: bool) -> None:
        with self.reading():
            tables = self.tables()
            ours = "events" in tables and (tables != {"events"} or self.has_workflow_events())
            if not (ours or hosted or (create and not self.query("SELECT 1 FROM sqlite_master"))):
                raise StoreError(f"{self.description} is not a sagafold store")
            ready = self.check_format(tables)
        if self.path:
            self._use_write_ahead_log()
        if not ready:
            with self.transaction():
                self.execute(_CREATE_LOG)
                self.create_side_tables()

    def _use_write_ahead_log(self) -> None:
        # The switch does not wait for a lock, and processes that start together race for it.
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.query("PRAGMA journal_mode = WAL")
                return
            except StoreUnavailable:
                if time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def _explain(self, error: sqlite3.Error) -> StoreError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if self._closed:
            return StoreError(f"{self.description} is closed")
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(f"{self.description} is not a sagafold store")
        if code == sqlite3.SQLITE_READONLY:
            return StoreError(
                f"{self.description} or its folder is read-only, and SQLite's write-ahead log "
                "needs to write there even to read; work on a copy"
            )
        if code in self._passing:
            return StoreUnavailable(f"{self.description} is unavailable: {error}")
        return StoreError(f"{self.description}: {error}")

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        sql = self.sql(statement)
        if self._forks != Forks.count and self.path:
            raise opened_before_fork(self.description)
        try:
            if connection := self._current.connection:
                return connection.execute(sql, parameters).fetchall()
            if self._lock.acquire(blocking=self.path is None):
                try:
                    return self._writer.execute(sql, parameters).fetchall()
                finally:
                    self._lock.release()
        except sqlite3.Error as error:
            raise self._explain(error) from error
        with self.reading():
            return self.query(statement, parameters)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        with self.transaction():
            return self._writer.execute(self.sql(statement), parameters).rowcount

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        return self._writer.executemany(self.sql(statement), rows).rowcount

    def append(self, events: Sequence[tuple[Any, int, str, bytes]]) -> None:
        for start in range(0, len(events), _ROWS_PER_INSERT):
            rows = events[start : start + _ROWS_PER_INSERT]
            self._writer.execute(self.sql(_insert(len(rows))), list(chain.from_iterable(rows)))

    def transaction(self) -> AbstractContextManager[None]:
        return _JOINED if self._current.connection is self._writer else _Transaction(self)

    def reading(self) -> AbstractContextManager[None]:
        return self._read_apart() if self.path else self.transaction()

    @contextmanager
    def _read_apart(self) -> Iterator[None]:
        if self._current.connection:
            yield
            return
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = self._connect()
        self._current.connection = reader
        try:
            self.query("BEGIN")
            yield
        finally:
            self._current.connection = None
            reader.rollback()
            self._readers.append(reader)

    def _wake_waiters(self, settled: list[Write]) -> None:
        # Few runs are waited for, and looking costs a fifth of a deletion that returns rows.
        waited_for = "SELECT 1 FROM json_each(?) JOIN {waits} ON target = value LIMIT 1"
        if self.query(waited_for, (self.listed(write.run_id for write in settled),)):
            super()._wake_waiters(settled)

    def listed(self, items: Iterable[str]) -> str:
        return msgspec.json.encode(list(items)).decode()

    def stream_key(self, stream: str) -> str:
        return stream.replace("-", "")

    def stream_of(self, key: str) -> str:
        return f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}"

    def tables(self) -> set[str]:
        found = {row[0] for row in self.query("SELECT name FROM sqlite_master")}
        return {table for table in ("events", *SIDE_TABLES) if self._words[table] in found}

    def close(self) -> None:
        if self._forks != Forks.count:
            return
        with self._lock:
            self._closed = True
            while self._readers:
                self._readers.pop().close()
            self._writer.close()
