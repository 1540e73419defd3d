"""SQLite, in a file or in memory. The log is the table that `eventsourcing` itself would make."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from sagafold.domain.errors import StoreError
from sagafold.infrastructure.callers.connections import Connection
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.migrations.migrate import may_share_a_file, prepare
from sagafold.infrastructure.sqlite.backlog import SQLiteBacklog
from sagafold.infrastructure.sqlite.database import SQLiteDatabase
from sagafold.infrastructure.sqlite.scrub import scrub
from sagafold.infrastructure.store import IN_INBOX, SIDE_TABLES, Store
from sagafold.infrastructure.writes import Write

_ROWS_PER_INSERT = 128
_CAN_COPY = hasattr(sqlite3.Connection, "serialize")
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_WORDS = {table: f"sagafold_{table}" for table in SIDE_TABLES} | {
    "inbox": "sagafold_inbox",
    "in_inbox": str(IN_INBOX),
    "prefix": "sagafold_",
    "position": "rowid",
    "text": "TEXT",
    "blob": "BLOB",
    "lasting_serial": "INTEGER PRIMARY KEY AUTOINCREMENT",  # No number is used twice.
    "serial": "INTEGER PRIMARY KEY",
    "in": _IN_LIST,
    "in_streams": _IN_LIST,
    "clock": "?",
    "skip_locked": "",
    "for_update": "",
}
_HISTORIES = """
WITH wanted AS NOT MATERIALIZED (SELECT key, value FROM json_each(?))
SELECT s.id, s.version, '', s.body FROM wanted CROSS JOIN {snapshots} s
WHERE s.id = wanted.key AND wanted.value = 0
UNION ALL
SELECT wanted.key, e.originator_version, e.topic, e.state
FROM wanted CROSS JOIN {events} e
WHERE e.originator_id = replace(wanted.key, '-', '') AND e.originator_version > COALESCE(
    (SELECT version FROM {snapshots} s WHERE s.id = wanted.key AND wanted.value = 0), wanted.value
)
UNION ALL
SELECT i.run_id, {in_inbox}, '', '' FROM wanted CROSS JOIN {inbox} i
WHERE i.run_id = wanted.key AND +i.due = 1
"""
_CREATE_LOG = (
    "CREATE TABLE IF NOT EXISTS {events} (originator_id TEXT, originator_version INTEGER, "
    "topic TEXT, state BLOB, PRIMARY KEY (originator_id, originator_version))"
)
_COUNT_LEASES = (
    "CREATE TEMP TABLE {prefix}leases AS SELECT COUNT(*) AS live FROM {workers} "
    "WHERE expires_at > strftime('%s', 'now') * 1000000"
)
_REFUSE_LEASES = (
    "CREATE TEMP TRIGGER {prefix}refusal BEFORE DELETE ON {prefix}leases WHEN old.live BEGIN "
    "SELECT RAISE(ROLLBACK, 'workers of an older sagafold hold leases; stop them first'); END",
    "DELETE FROM {prefix}leases",
    "DROP TABLE IF EXISTS {prefix}leases",
)


@cache
def _insert(rows: int) -> str:
    # One statement for many rows: the driver gives up the GIL at each step of `executemany`.
    return "INSERT INTO {events} VALUES " + ",".join(["(?,?,?,?)"] * rows)


class SQLiteStore(Store):
    dialect = "sqlite"
    begin_altering = "BEGIN IMMEDIATE"
    log_definition = _CREATE_LOG
    histories_statement = _HISTORIES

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
        self.database = SQLiteDatabase(path, create=create)
        self.path, self.description = path, self.database.description
        try:
            if path is None and not hosted and self.journal.is_plain and _CAN_COPY:
                with closing(sqlite3.connect(":memory:")) as blank:
                    blank.deserialize(_blank_database())
                    blank.backup(self.database.writer)
            self._open(create, hosted)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool, hosted: bool) -> None:
        with self.reading():
            tables = self.tables()
            ours = "events" in tables and (tables != {"events"} or self.has_workflow_events())
            is_foreign = bool(self.query("SELECT 1 FROM sqlite_master LIMIT 1"))
            has_room = not is_foreign or (not tables and may_share_a_file())
            if not (ours or hosted or (create and has_room)):
                advice = "; to add one to it, run `sagafold migrate`" * (is_foreign and not tables)
                raise StoreError(f"{self.description} is not a sagafold store{advice}")
        if self.path:
            self.database.use_write_ahead_log()
        prepare(self)

    def checking_leases(self, statements: list[str]) -> list[str]:
        # The refusal comes last, since the `sqlite3` shell goes on after an error.
        return [_COUNT_LEASES, *statements, *_REFUSE_LEASES]

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.database.query(self.sql(statement), parameters)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        with self.transaction():
            return self.database.writer.execute(self.sql(statement), parameters).rowcount

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        return self.database.writer.executemany(self.sql(statement), rows).rowcount

    def append(self, events: Sequence[tuple[Any, int, str, bytes]]) -> None:
        for start in range(0, len(events), _ROWS_PER_INSERT):
            rows = events[start : start + _ROWS_PER_INSERT]
            self.database.writer.execute(
                self.sql(_insert(len(rows))), list(chain.from_iterable(rows))
            )

    def transaction(self) -> AbstractContextManager[None]:
        return self.database.transaction()

    def beside_the_log(self, *, sync: bool) -> AbstractContextManager[None]:
        return self.transaction() if sync or not self.path else self.database.synced_later()

    def reading(self) -> AbstractContextManager[None]:
        return self.database.reading()

    def _wake_waiters(self, settled: list[Write]) -> None:
        # Few runs are waited for, and looking costs a fifth of a deletion that returns rows.
        waited_for = "SELECT 1 FROM json_each(?) JOIN {waits} ON target = value LIMIT 1"
        if self.query(waited_for, (self.listed(write.run_id for write in settled),)):
            return super()._wake_waiters(settled)
        for write in settled:
            write.woke_nobody = True

    def listed(self, items: Iterable[str]) -> str:
        return msgspec.json.encode(list(items)).decode()

    def stream_key(self, stream: str) -> str:
        return stream.replace("-", "")

    def stream_of(self, key: str) -> str:
        return f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}"

    def tables(self) -> set[str]:
        found = {row[0] for row in self.query("SELECT name FROM sqlite_master")}
        return {table for table in ("events", *SIDE_TABLES) if self._words[table] in found}

    def scrub(self) -> None:
        if self.path:
            scrub(self.path)

    def clear(self) -> None:
        """Delete every run and all that goes with it. It is for a store that tests use again."""
        with self.transaction():
            for table in ("events", "inbox", *SIDE_TABLES):
                if table != "meta":
                    self.execute(f"DELETE FROM {{{table}}}")

    def drop_listing_indexes(self) -> None:
        """They only speed up the listing of many runs, and every commit pays for them."""
        listing = "SELECT name FROM sqlite_master WHERE type = 'index' AND name LIKE '{prefix}by_%'"
        for (name,) in self.query(listing):
            self.execute(f"DROP INDEX {name}")

    async def inbox_through(self, caller: Connection) -> tuple[str, str]:
        if self.path is None or await caller.dialect() != "sqlite":
            raise self.elsewhere()
        file = (await caller.execute("PRAGMA database_list")).rows[0][2]
        if not (file and self.path.samefile(os.fsdecode(file))):
            raise self.elsewhere()
        # A transaction that reads first cannot write after another has, so it takes the lock now.
        await caller.execute("DELETE FROM main.sagafold_inbox WHERE false")
        return "main.sagafold_inbox", "true"

    def new_backlog(self) -> SQLiteBacklog:
        return SQLiteBacklog(self)

    def close(self) -> None:
        self.database.close()


@cache
def _blank_database() -> bytes:
    """A copy of it makes a store in memory five times as fast as running the migrations."""
    with closing(SQLiteStore(None, hosted=True)) as store:
        return store.database.writer.serialize()
