"""From a URL to an open store."""

import os
import re
from pathlib import Path

from eventsourcing.persistence import Cipher

from sagafold.domain.checks import check_count
from sagafold.domain.errors import InvalidArgument, StoreError
from sagafold.infrastructure.journal import Journal
from sagafold.infrastructure.sqlite.store import SQLiteStore
from sagafold.infrastructure.store import Store

_FORMS = "sqlite:///relative.db, sqlite:////absolute.db, postgresql://... or memory://"
_LONGEST_NAME = 63


def open_store(
    url: str,
    *,
    create: bool = True,
    cipher: Cipher | None = None,
    schema: str | None = None,
    pool_size: int | None = None,
) -> Store:
    """SQLite ignores `schema` and `pool_size`, so a program's tests can change only its URL."""
    _check_options(cipher, schema, pool_size)
    journal = Journal(cipher=cipher)
    if url.startswith(("postgresql://", "postgres://")):
        return _open_postgres(url, create, journal, schema, pool_size)
    if url in ("memory://", "sqlite:///:memory:"):
        return SQLiteStore(None, journal=journal)
    return SQLiteStore(_path_of(url), create=create, journal=journal)


def _check_options(cipher: object, schema: object, pool_size: object) -> None:
    if cipher is not None and not isinstance(cipher, Cipher):
        # It may be the key itself, so it is not shown.
        raise InvalidArgument(
            "cipher must be one of eventsourcing's, such as AESCipher({'CIPHER_KEY': key}), "
            f"not a {type(cipher).__name__}"
        )
    if schema is not None and not (
        isinstance(schema, str)
        and schema.isprintable()
        and 0 < len(schema.encode()) <= _LONGEST_NAME
    ):
        raise InvalidArgument(
            f"schema must be a name of 1 to {_LONGEST_NAME} bytes, not {schema!r:.80}"
        )
    if pool_size is not None:
        check_count(pool_size, "pool_size", InvalidArgument)


def _open_postgres(
    url: str, create: bool, journal: Journal, schema: str | None, pool_size: int | None
) -> Store:
    try:
        from sagafold.infrastructure.postgres.database import PostgresDatabase
        from sagafold.infrastructure.postgres.parameters import parameters_of
        from sagafold.infrastructure.postgres.schemas import choose_schema
        from sagafold.infrastructure.postgres.store import PostgresStore
    except ImportError as error:
        raise StoreError(
            f"PostgreSQL needs sagafold's `postgres` extra, which is not installed ({error})"
        ) from error
    parameters = parameters_of(url)
    database = PostgresDatabase(lambda: parameters, schema, pool_size)
    try:
        choose_schema(database, create=create)
        return PostgresStore(database, create=create, journal=journal)
    except BaseException:
        database.close()
        raise


def _path_of(url: str) -> Path:
    path = url.removeprefix("sqlite:///")
    if path == url or not path or "\0" in path:
        # What follows a scheme may be a password.
        shown = re.sub(r"(?s)(?<=[:=]).*", "...", url) if re.search("@|=", url) else url
        raise StoreError(f"{shown!r:.200} is not a store URL; use {_FORMS}")
    if "?" in path:
        raise StoreError("a SQLite URL is a path and takes no options after '?'")
    return Path(os.path.expanduser(path)).absolute()
