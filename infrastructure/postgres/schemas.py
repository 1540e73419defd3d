"""Making sure that a store's tables are looked for, and made, in the schema that was meant."""

from psycopg.sql import Identifier

from sagafold.domain.errors import StoreError
from sagafold.infrastructure.postgres.database import PostgresDatabase

LOCK_FOR_ALTERING = "SELECT pg_advisory_xact_lock(1935763297, 0)"
_SEARCH = (
    "SELECT current_schema()::text, (SELECT nspname::text FROM pg_class c JOIN pg_namespace n "
    "ON n.oid = relnamespace WHERE c.oid = to_regclass('sagafold_events'))"
)


def choose_schema(database: PostgresDatabase, *, create: bool) -> None:
    ((first, with_store),) = database.query(_SEARCH)
    if with_store and with_store != first:
        raise StoreError(
            f"{database.description} has a store in the schema {with_store!r}, but the search path "
            f"begins with {first!r}, where a second, empty store would be made; "
            "pass schema= (or $SAGAFOLD_SCHEMA on the command line) to say which is meant"
        )
    if first or not create:
        return
    if database.schema is None:
        raise StoreError(
            f"no schema on the search path exists in {database.description}, or the role may use "
            "none of them; create one, or pass schema= "
            "(or $SAGAFOLD_SCHEMA on the command line)"
        )
    # Processes that start together would race in `IF NOT EXISTS`.
    with database.transaction(LOCK_FOR_ALTERING):
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {Identifier(database.schema).as_string()}")
