"""Bringing a store's tables to this release's version."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sagafold.domain.errors import StoreError, StoreUnavailable
from sagafold.domain.moments import SECOND
from sagafold.infrastructure.journal_marks import agree_on_marks
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.store import FIRST_TABLES, SIDE_TABLES, Store

_FOLDER = Path(__file__).parent
VERSION = len(list(_FOLDER.glob("[0-9]*.sql")))
"""It is stored under the name `format`, which is where 0.1.0 looks for it."""
_LONGEST_WAIT = 60 * SECOND
_SET = (
    "INSERT INTO {meta} VALUES ('%s', '%s') ON CONFLICT (name) DO UPDATE SET value = excluded.value"
)


class MayChange(Enum):
    ANY_DATABASE = auto()
    """Even a SQLite file of the application's own, which might otherwise be a mistaken path."""
    ANY_STORE = auto()
    NEW_STORE = auto()
    NOTHING = auto()


_may_change = ContextVar("sagafold_may_change", default=MayChange.ANY_STORE)


@contextmanager
def changing(allowed: MayChange) -> Iterator[None]:
    """Limit what opening a store may do to it. This also reaches an application's engine, which
    is made by code that the command line only imports."""
    token = _may_change.set(allowed)
    try:
        yield
    finally:
        _may_change.reset(token)


def may_share_a_file() -> bool:
    return _may_change.get() is MayChange.ANY_DATABASE


class MigrationNeeded(StoreError):
    def __init__(self, message: str, sql: str = "") -> None:
        super().__init__(message)
        self.sql = sql
        """The script that would change the tables."""


class _Pending(NamedTuple):
    statements: list[str]
    is_new: bool
    is_upgrade: bool
    """Workers of an older release may be using the tables."""
    is_stale: bool


def prepare(store: Store) -> None:
    """Make or migrate the tables, in one transaction that any number of processes may attempt.

    The transaction also marks the rows as stale, and only a finished rebuild removes that mark.
    """
    with store.reading():
        pending = _pending(store)
    if not (pending.statements or pending.is_stale):
        return
    _require_permission(store, pending)
    if pending.is_upgrade:
        _outwait_leases(store)
    if pending.statements:
        with store.altering():
            _apply(store, _pending(store))


def is_stale(store: Store) -> bool:
    """Whether the rows must be made again from the log before they are used."""
    return "stale" in _meta(store)


def mark_rebuilt(store: Store) -> None:
    store.execute("DELETE FROM {meta} WHERE name = 'stale'")


def _meta(store: Store) -> dict[str, str]:
    return dict(store.query("SELECT name, value FROM {meta}"))


@cache
def _statements_of(number: int, dialect: str) -> list[str]:
    files = [*_FOLDER.glob(f"{number:04}_*.sql"), *_FOLDER.glob(f"{dialect}/{number:04}_*.sql")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    statements = re.split(r"(?m);$", re.sub(r"(?m)^\s*--.*$", "", text))
    return [statement.strip() for statement in statements if statement.strip()]


def _version(store: Store, meta: dict[str, str]) -> int:
    stored = meta.get("format", "0")
    if stored not in map(str, range(VERSION + 1)):
        raise StoreError(
            f"{store.description} has format {stored!r:.20}, from a newer sagafold; "
            f"this one reads format {VERSION}, so upgrade sagafold"
        )
    return int(stored)


def _pending(store: Store) -> _Pending:
    tables = store.tables()
    meta = _meta(store) if "meta" in tables else {}
    version = _version(store, meta)
    marks = agree_on_marks(store, meta, has_log="events" in tables)
    is_upgrade = 0 < version < VERSION and "workers" in tables
    statements = store.lease_guard() if is_upgrade else []
    if "events" not in tables:
        statements.append(store.log_definition)
    if not version or not tables >= set(SIDE_TABLES if version == VERSION else FIRST_TABLES):
        statements += [f"DROP TABLE {{{table}}}" for table in SIDE_TABLES if table in tables]
        version = 0
    for number in range(version + 1, VERSION + 1):
        statements += _statements_of(number, store.dialect)
    is_new = not meta and not ("events" in tables and store.has_workflow_events())
    if version < VERSION:
        statements.append(_SET % ("format", VERSION))
        statements += [] if is_new else [_SET % ("stale", "yes")]
    statements += [_SET % mark for mark in marks.items() if not (version and mark[0] in meta)]
    return _Pending(statements + store.missing_functions(), is_new, is_upgrade, "stale" in meta)


def _require_permission(store: Store, pending: _Pending) -> None:
    allowed = _may_change.get()
    if allowed in (MayChange.ANY_DATABASE, MayChange.ANY_STORE):
        return
    if allowed is MayChange.NEW_STORE and pending.is_new:
        return
    script = store.checking_leases(pending.statements) if pending.is_upgrade else pending.statements
    statements = [store.begin_altering, *map(store.sql, script), "COMMIT"]
    raise MigrationNeeded(
        f"the tables of {store.description} are not up to date, and a command that only reads "
        "never changes them; stop any workers of an older sagafold, and run `sagafold migrate`",
        "".join(f"{statement};\n" for statement in statements) if pending.statements else "",
    )


def _apply(store: Store, pending: _Pending) -> None:
    if pending.is_upgrade and (leases := _old_leases(store)):
        raise _in_use(store, leases)
    try:
        for statement in pending.statements:
            store.execute(statement)
    except StoreUnavailable:
        raise
    except StoreError as error:
        raise StoreError(
            f"the tables could not be {'made' if pending.is_new else 'migrated'} ({error}); "
            "run `sagafold migrate` as a role that may create and alter them"
        ) from error


class _Lease(NamedTuple):
    ends_at: int
    left: int


def _old_leases(store: Store) -> dict[str, _Lease]:
    """By worker. There are none once another process has migrated the tables."""
    now = () if store.has_clock else (time.time_ns() // 1000,)
    statement = (
        "SELECT id, expires_at, expires_at - {clock} FROM {workers} "
        f"WHERE NOT EXISTS (SELECT 1 FROM {{meta}} WHERE name = 'format' AND value = '{VERSION}')"
    )
    return {row[0]: _Lease(*row[1:]) for row in store.query(statement, now) if row[2] > 0}


def _outwait_leases(store: Store) -> None:
    """A dead worker's lease runs out, and a live worker shows itself by renewing."""
    leases = _old_leases(store)
    ends = {worker: lease.ends_at for worker, lease in leases.items() if lease.left < _LONGEST_WAIT}
    if ends:
        message = f"waiting for older workers' leases to end before migrating {store.description}"
        log(logging.WARNING, message)
    while leases:
        if any(ends.get(worker) != lease.ends_at for worker, lease in leases.items()):
            raise _in_use(store, leases)
        time.sleep(0.05)
        leases = _old_leases(store)


def _in_use(store: Store, leases: dict[str, _Lease]) -> StoreError:
    return StoreError(
        f"{store.description} must be migrated, but workers of an older sagafold hold leases "
        f"on it ({', '.join(sorted(leases)):.200}); stop them, and try again"
    )
