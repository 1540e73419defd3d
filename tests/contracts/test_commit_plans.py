"""PostgreSQL plans a commit's statements once, perhaps while the tables are still tiny."""

from contextlib import closing

import pytest

from sagafold.infrastructure.lines import Line
from sagafold.infrastructure.urls import open_store
from sagafold.infrastructure.writes import Conflict, Write
from tests.contracts.writes import commit, new_id, new_run, write_of

ROWS_READ = """
SELECT relname::text, seq_tup_read + (
    SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid
) FROM pg_stat_user_tables tables WHERE schemaname = current_schema()
"""
MANY = 1000


def rows_read(store):
    store.query("SELECT pg_stat_force_next_flush()")
    return dict(store.query(ROWS_READ))


def write_in_every_way(store, waiter, version):
    one, other, key = new_id(), new_id(), new_id()
    commit(store, write_of(one, tags=("t",), line=Line(key, 1, 0)))
    commit(store, write_of(other, watches=(waiter,)))
    progress = write_of(one, 1, snapshot=b"s", assumes_no_holds=True)
    progress.details = None
    commit(store, progress, write_of(other, 1))
    commit(store, write_of(waiter, version, watches=(one,), seen={one: "live"}), Write(other, 2))
    with pytest.raises(Conflict):
        commit(store, write_of(one, 1), write_of(other, 2))
    commit(store, write_of(one, 2, phase="settled", line=Line(key, 0, 0)))


def crowd(store, waiter, version, count):
    """Runs that wait for `waiter`, which in turn waits for them all."""
    runs = [new_id() for _ in range(count)]
    more = {"tags": ("t",), "snapshot": b"s", "watches": (waiter,)}
    commit(store, *(write_of(run, line=Line(run, 1, 1), **more) for run in runs))
    commit(store, write_of(waiter, version, watches=tuple(runs)))


@pytest.mark.parametrize("analysed_with", [None, 0, 1, 30])
def test_a_commit_reads_few_rows_after_the_tables_have_grown(postgres_url, analysed_with):
    with closing(open_store(postgres_url, pool_size=1)) as store:
        tables = ", ".join(rows_read(store))
        for table in rows_read(store):  # It would have the statements planned again.
            store.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
        waiter = new_run(store)
        crowd(store, waiter, 1, analysed_with or 0)
        if analysed_with is not None:
            store.execute(f"VACUUM ANALYZE {tables}")
        write_in_every_way(store, waiter, 2)
        crowd(store, waiter, 3, MANY)
        before = rows_read(store)
        write_in_every_way(store, waiter, 4)
        read = {table: count - before[table] for table, count in rows_read(store).items()}
    assert read["sagafold_runs"] > 0
    assert {table: count for table, count in read.items() if count > MANY / 10} == {}
