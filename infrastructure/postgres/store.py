"""PostgreSQL. The log is a table of `eventsourcing`'s own layout, and most commits are one call."""

import itertools
import os
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import msgspec
from psycopg.sql import Identifier, Literal

from sagafold.domain.errors import StoreError
from sagafold.infrastructure.callers.connections import Connection
from sagafold.infrastructure.journal import Journal, Stored
from sagafold.infrastructure.migrations.migrate import prepare
from sagafold.infrastructure.postgres.backlog import PostgresBacklog
from sagafold.infrastructure.postgres.database import PostgresDatabase
from sagafold.infrastructure.postgres.errors import Deadlock
from sagafold.infrastructure.postgres.function import (
    APPEND,
    HISTORIES,
    RESERVED,
    WRITE_FORMATS,
    fill,
    pack,
    read_function,
    write_arguments,
    write_function,
)
from sagafold.infrastructure.postgres.notifier import Notifier
from sagafold.infrastructure.postgres.schemas import LOCK_FOR_ALTERING
from sagafold.infrastructure.precedence import FIRST, Precedence
from sagafold.infrastructure.store import IN_INBOX, SIDE_TABLES, Store
from sagafold.infrastructure.writes import Conflict, Unit

_DEADLOCK_RETRIES = 3
_SYNC_LATER = "set_config('synchronous_commit', 'off', true)"
"""For one transaction, which writes no event."""
# The position is read before the lock is had. Every earlier one was drawn under the shared lock,
# so its commit has ended by then.
_END_OF_LOG = """
SELECT last, pg_is_in_recovery(), CASE WHEN last > ? THEN pg_advisory_xact_lock(%s)::text END
FROM (SELECT COALESCE(MAX({position}), 0) AS last FROM {events}) log
"""
_RELEASE = """
UPDATE {runs} SET reserved_by = NULL, reserved_until = NULL WHERE seq = ANY(ARRAY(
    SELECT seq FROM {runs} WHERE id {in} AND reserved_by = ? {skip_locked}
))
"""

# It also serves whoever applies the printed script by hand.
_REFUSE_LIVE_WORKERS = """DO $$ BEGIN
    IF EXISTS (SELECT 1 FROM {workers} WHERE expires_at > {clock}) THEN
        RAISE 'workers of an older sagafold hold leases; stop them first';
    END IF;
END $$"""
_CREATE_LOG = (
    "CREATE TABLE IF NOT EXISTS {events} (originator_id uuid NOT NULL, "
    "originator_version bigint NOT NULL, topic text, state bytea, "
    "notification_id bigserial UNIQUE, PRIMARY KEY (originator_id, originator_version))"
)


class _Current(threading.local):
    precedence: Precedence | None = None


class PostgresStore(Store):
    has_clock = is_remote = True
    dialect = "postgres"
    log_definition = _CREATE_LOG
    histories_statement = HISTORIES

    def __init__(
        self,
        database: PostgresDatabase,
        *,
        create: bool = True,
        journal: Journal | None = None,
        host_table: str | None = None,
        stream_type: str = "uuid",
    ) -> None:
        prefix = _prefix(host_table)
        events = Identifier(host_table or "sagafold_events").as_string()
        words = {table: prefix + table for table in SIDE_TABLES} | {
            "events": events,
            "inbox": f"{prefix}inbox",
            "in_inbox": str(IN_INBOX),
            "prefix": prefix,
            "position": "notification_id",
            "text": 'text COLLATE "C"',
            "blob": "bytea",
            "lasting_serial": "bigserial PRIMARY KEY",
            "serial": "bigserial PRIMARY KEY",
            "in": "= ANY(?)",
            "in_streams": "= ANY(?)",
            "stream_type": stream_type,
            "clock": "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint",
            "skip_locked": "FOR UPDATE SKIP LOCKED",
            "for_update": "FOR UPDATE",
        }
        super().__init__(words, journal)
        self.database, self.description = database, database.description
        self._token, self._channel = os.urandom(8).hex(), f"{prefix}work"
        # A host's writers lock its table. Ours needs no lock that would fight autovacuum.
        key = f"'{events}'::regclass::oid::int, 1"
        self.has_reservations, self._end_of_log = not host_table, _END_OF_LOG % key
        if host_table:
            self._lock = writers_lock = f"LOCK TABLE {events} IN EXCLUSIVE MODE"
        else:
            self._lock = f"SELECT pg_advisory_xact_lock({key})"
            writers_lock = f"SELECT pg_advisory_xact_lock_shared({key})"
        self._tell_host = (
            f"NOTIFY {Identifier(host_table.replace('.', '_')).as_string()};" if host_table else ""
        )
        self._read = read_function(words)
        self._write = write_function(words, writers_lock, self._tell_host)
        self._call_write = b"SELECT %b($1, $2, $3, $4, $5, $6)" % self._write.name.encode()
        self._current, self._notifier = _Current(), Notifier(database, self._channel, self._token)
        try:
            self._open(create)
            if not database.is_pooled:
                self.poll_seconds = 0.2  # Notifications bring most news sooner.
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool) -> None:
        if not create and "events" not in self.tables():
            raise StoreError(f"there is no sagafold store in {self.description}")
        prepare(self)

    def altering(self) -> AbstractContextManager[None]:
        # The log may not exist yet, so this lock cannot be named for it.
        return self.database.transaction(LOCK_FOR_ALTERING)

    def lease_guard(self) -> list[str]:
        return [self._lock, "LOCK TABLE {workers}", _REFUSE_LIVE_WORKERS]

    def missing_functions(self) -> list[str]:
        wanted = dict([self._read, self._write])
        for (name,) in self.query(
            "SELECT proname::text FROM pg_proc WHERE proname = ANY(?::text[]::name[]) "
            "AND pronamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
            (list(wanted),),
        ):
            del wanted[name]
        return [f"CREATE FUNCTION {name}{definition}" for name, definition in wanted.items()]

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

    def transaction(self) -> AbstractContextManager[None]:
        notify = f"NOTIFY {self._channel}, '{self._token}'; {self._tell_host}"
        return self.database.transaction(self._lock, notify)

    def beside_the_log(self, *, sync: bool) -> AbstractContextManager[None]:
        return self.database.transaction("" if sync else f"SELECT {_SYNC_LATER}")

    def tell_workers(self) -> None:
        self._notifier.notify()

    def reading(self) -> AbstractContextManager[None]:
        return self.database.reading()

    async def inbox_through(self, caller: Connection) -> tuple[str, str]:
        if await caller.dialect() != "postgresql":
            raise self.elsewhere()
        return self._inbox

    @cached_property
    def _inbox(self) -> tuple[str, str]:
        """The caller's search path is its own, and its database may hold another store."""
        [(schema, database, oid)] = self.query(
            "SELECT current_schema()::text, current_database()::text, '{inbox}'::regclass::oid"
        )
        name = Identifier(schema, self._words["inbox"]).as_string()
        is_ours = f"current_database() = {Literal(database).as_string()}"
        return (
            name,
            f"{is_ours} AND CAST(CAST({Literal(name).as_string()} AS regclass) AS oid) = {oid}",
        )

    def new_backlog(self) -> PostgresBacklog:
        return PostgresBacklog(self)

    def close(self) -> None:
        self.database.close()

    def listen(self, callback: Callable[[], None]) -> Callable[[], None]:
        return self.database.listen(self._channel, self._token, callback)

    # Statements

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.database.query(self.sql(statement), parameters)

    def change(
        self, statement: str, parameters: Sequence[Any] = (), *, sync: bool = True
    ) -> list[Any]:
        if sync:
            return self.database.change(self.sql(statement), parameters)
        rows = self.database.change(self.sql(f"{statement}, {_SYNC_LATER}"), parameters)
        return [row[:-1] for row in rows]

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> int:
        return self.database.execute(self.sql(statement), parameters)

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> int:
        return self.database.execute_many(self.sql(statement), rows)

    def append(self, events: Sequence[tuple[Any, int, str, bytes]]) -> None:
        if events:
            index, bodies = pack(events)
            statement = APPEND % {"bodies": "?::bytea", "events": "?::jsonb"}
            self.execute(statement, (bodies, index.decode()))

    def listed(self, items: Iterable[str]) -> list[str]:
        return list(items)

    def stream_key(self, stream: str) -> str:
        return stream

    def stream_of(self, key: Any) -> str:
        return str(key)

    # Reading and writing without the lock

    def end_of_log(self, known: int = 0) -> int:
        if not self.has_reservations:
            return super().end_of_log()
        [(last, is_replica, _)] = self.query(self._end_of_log, (known,))
        if is_replica:
            raise StoreError(
                f"{self.description} is a replica, where an event can appear behind a position "
                "that has been read; follow the log on the primary"
            )
        return int(last)

    @contextmanager
    def reserving(self, precedence: Precedence) -> Iterator[None]:
        outer, self._current.precedence = self._current.precedence, precedence
        try:
            yield
        except Conflict:
            precedence.reserved.clear()  # They are kept, for the next attempt.
            raise
        finally:
            self._current.precedence = outer
            if precedence.reserved:
                with suppress(StoreError):  # They run out by themselves.
                    self.execute(_RELEASE, (list(precedence.reserved), precedence.since))

    def histories(self, after: Mapping[str, int]) -> dict[str, list[Stored]]:
        precedence = self._current.precedence
        if not (precedence and after) or self.database.in_transaction:
            return super().histories(after)
        # A reservation is worth no sync of the disk, and this transaction writes nothing else.
        rows = self.query(
            f"SELECT * FROM {self._read.name}(?::jsonb, ?::bigint, ?::bigint, ?) "
            f"WHERE (SELECT {_SYNC_LATER}) IS NOT NULL",
            (
                msgspec.json.encode(after).decode(),
                precedence.since,
                precedence.length,
                precedence.conflicts > 0,
            ),
        )
        precedence.reserved.update(row[0] for row in rows if row[1] == RESERVED)
        return self._by_run(row for row in rows if row[1] != RESERVED)

    def write(self, units: Sequence[Unit]) -> None:
        writes = [write for unit in units for write in unit.writes]
        if any(unit.attached or unit.operation for unit in units):
            super().write(units)
        elif writes and self.database.in_transaction:
            self.database.call(self._call_write, write_arguments(writes, FIRST), WRITE_FORMATS)
        elif writes:
            precedence = self._current.precedence
            workers = self._commit(
                write_arguments(writes, precedence.since if precedence else None)
            )
            if precedence:
                precedence.reserved -= {write.run_id for write in writes}
            if workers > len(self.own_workers):
                self._notifier.notify()

    def _commit(self, arguments: Sequence[bytes | None]) -> int:
        call = partial(self.database.call, self._call_write, arguments, WRITE_FORMATS)
        for _ in range(_DEADLOCK_RETRIES):
            with suppress(Deadlock):
                return int(call() or 0)
        return int(call() or 0)


def _prefix(host_table: str | None) -> str:
    """Hosts can share a schema, so each has side tables of its own, within 63 characters."""
    if host_table is None:
        return "sagafold_"
    name = host_table.removesuffix("_events")
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,29}", name):
        name = f"app_{zlib.crc32(name.encode()):08x}"
    return f"{name}_sagafold_"
