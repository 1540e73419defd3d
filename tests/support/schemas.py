"""A PostgreSQL schema for each test.

Making and dropping a store's tables costs more than most tests do. So a test that only wants a
store to work in is lent the emptied tables of an earlier one.
"""

import os
from dataclasses import dataclass

import psycopg

from sagafold import Engine
from tests.support.postgres import in_schema

# It changes when anything in the schema is made, altered, granted or analysed, or grows large.
_SHAPE = """
WITH place AS (SELECT oid, nspacl FROM pg_namespace WHERE nspname = '{schema}'),
found AS (SELECT c.oid, c.xmin, reltuples FROM pg_class c, place WHERE relnamespace = place.oid)
SELECT nspacl::text FROM place
UNION ALL SELECT (found.*, pg_relation_size(oid) > 65536)::text FROM found
UNION ALL SELECT xmin::text FROM pg_proc WHERE pronamespace = (SELECT oid FROM place)
UNION ALL SELECT xmin::text FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM found)
UNION ALL SELECT xmin::text FROM pg_attribute WHERE attrelid = ANY(ARRAY(SELECT oid FROM found))
UNION ALL SELECT meta::text FROM {schema}.sagafold_meta meta
ORDER BY 1
"""
_EMPTYING = """
SELECT format(
    CASE relkind WHEN 'r' THEN 'DELETE FROM %s' ELSE 'SELECT setval(%L, 1, false)' END,
    oid::regclass
)
FROM pg_class WHERE relnamespace = '{schema}'::regnamespace
AND relkind IN ('r', 'S') AND relname != 'sagafold_meta'
"""


@dataclass
class _Tables:
    home: str
    """The schema's name between tests, which no test's connections search."""
    shape: list
    emptying: str


class Schemas:
    def __init__(self, server_url):
        self._server_url = server_url
        self._connection = psycopg.connect(server_url, autocommit=True, prepare_threshold=None)
        self._names, self._lent, self._spare = {}, {}, None

    def create(self):
        """The URL of a new schema with nothing in it."""
        # They are made now, before the test can patch the code that makes them.
        self._spare = self._spare or self._make_tables()
        name = self._new_schema()
        self._names[url := in_schema(self._server_url, name)] = name
        return url

    def furnish(self, url):
        """Give the schema the tables of an empty store, unless there is something in it."""
        if self._spare and (name := self._names.get(url)):
            try:
                self._run(f"DROP SCHEMA {name}; ALTER SCHEMA {self._spare.home} RENAME TO {name}")
            except psycopg.errors.DependentObjectsStillExist:
                return
            self._lent[name], self._spare = self._spare, None

    def remove(self, url):
        name = self._names.pop(url)
        tables = self._lent.pop(name, None)
        if tables and self._shape(name) == tables.shape:
            self._run(f"ALTER SCHEMA {name} RENAME TO {tables.home}; {tables.emptying}")
            self._spare = tables
        else:
            self._run(f"DROP SCHEMA {name} CASCADE")

    def close(self):
        if self._spare:
            self._run(f"DROP SCHEMA {self._spare.home} CASCADE")
        self._connection.close()

    def _run(self, statement):
        return self._connection.execute(statement)

    def _new_schema(self):
        name = f"test_{os.urandom(6).hex()}"
        self._run(f"CREATE SCHEMA {name}")
        return name

    def _make_tables(self):
        home = self._new_schema()
        Engine(in_schema(self._server_url, home)).close()
        emptying = "; ".join(row[0] for row in self._run(_EMPTYING.format(schema=home)))
        return _Tables(home, self._shape(home), emptying)

    def _shape(self, schema):
        try:
            return self._run(_SHAPE.format(schema=schema)).fetchall()
        except psycopg.errors.UndefinedTable:
            return None
