"""A page of `list_workflows` under each filter, in a small store and in a large one.

    python -m benchmarks.listing [--runs 1000000] [--db URL]

The listing reads only its own table, so the rows are written directly, without their events.
"""

import argparse
import tempfile
import time
from datetime import UTC, datetime, timedelta
from statistics import median
from uuid import UUID

from sagafold import Engine
from sagafold.domain.moments import to_micros

SMALL, PAGE = 1000, 20
EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
PARENT = str(UUID(int=1))

# The first 1,000 rows hold a page of everything rare. All later ones are common, so a filter that
# walks back from the newest run has the whole store to cross. They are also correlated as a
# planner does not expect: many are failed and many are orders, but none is a failed order.
_FILL = """
WITH RECURSIVE numbers (n) AS (
    SELECT CAST(? AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?
), kinds (n, kind) AS (
    SELECT n, CASE WHEN n <= 1000 THEN n % 10 ELSE 10 + n % 4 END FROM numbers
), made AS (
    SELECT n, kind, ? + n * 1000000 AS moment,
        CASE WHEN kind < 2 THEN 'refund' WHEN kind IN (2, 11) THEN 'email' ELSE 'order' END AS name,
        CASE WHEN kind IN (0, 3, 4, 11) THEN 'failed' WHEN kind = 5 THEN 'paused'
            WHEN kind IN (6, 12) THEN 'waiting_for_signal' ELSE 'completed' END AS status,
        CASE WHEN kind IN (0, 3) THEN 'charge' WHEN kind IN (4, 11) THEN 'send'
            WHEN kind = 5 THEN 'pack' WHEN kind IN (6, 12) THEN 'approval' END AS step
    FROM kinds
)
INSERT INTO {runs} (
    id, version, updated_at, created_at, step, total_steps, phase, queue, priority, name, status,
    step_name, resting_step, definition_version, compensation, unresolved, left_standing,
    attention, parent
)
SELECT '00000000-0000-0000-0001-' || CAST(100000000000 + n AS TEXT), 6, moment, moment, 1, 3,
    'settled', 'default', 0, name, status, step, step,
    CASE WHEN kind IN (1, 10, 11) THEN '2' WHEN kind = 7 THEN '1' ELSE '3' END,
    CASE kind WHEN 0 THEN 'blocked' ELSE 'none' END, CASE kind WHEN 3 THEN 1 ELSE 0 END,
    CASE kind WHEN 8 THEN 1 ELSE 0 END, CASE status WHEN 'failed' THEN 1 ELSE 0 END,
    CASE kind WHEN 9 THEN ? END
FROM made
"""

FILTERS = {
    "none": {},
    "status, rare": {"status": "paused"},
    "status, common": {"status": "completed"},
    "two statuses": {"status": ["paused", "failed"]},
    "name, rare": {"name": "refund"},
    "name, common": {"name": "order"},
    "version, rare": {"version": "1"},
    "version, common": {"version": "2"},
    "time range": {
        "since": EPOCH + timedelta(seconds=100),
        "until": EPOCH + timedelta(seconds=900),
    },
    "step, rare": {"step": "charge"},
    "step, common": {"step": "approval"},
    "blocked": {"blocked": True},
    "left standing": {"left_standing": True},
    "unresolved": {"unresolved": True},
    "needs attention": {"needs_attention": True},
    "needs no attention": {"needs_attention": False},
    "parent": {"parent": PARENT},
    "name, status": {"name": "order", "status": "failed"},
    "name, version": {"name": "refund", "version": "2"},
    "name, step": {"name": "order", "step": "send"},
    "name, status, step": {"name": "order", "status": "failed", "step": "send"},
    "name, status, version": {"name": "order", "status": "completed", "version": "1"},
    "name, status, time": {"name": "email", "status": "completed", "since": EPOCH},
    "name, needs attention": {"name": "order", "needs_attention": True},
    "status, step": {"status": "failed", "step": "charge"},
    "status, parent": {"status": "completed", "parent": PARENT},
    "a late page": {"cursor": f"{to_micros(EPOCH + timedelta(seconds=500))}_500"},
}


def fill(engine: Engine, first: int, last: int) -> None:
    store, start = engine._store, to_micros(EPOCH)
    for low in range(first, last + 1, 50_000):
        store.execute(_FILL, (low, min(low + 49_999, last), start, PARENT))
    if store.has_clock:  # As autovacuum would; nothing analyses a SQLite store.
        store.execute("VACUUM ANALYZE {runs}")


def time_pages(engine: Engine) -> dict[str, float]:
    medians = {}
    for label, filters in FILTERS.items():
        seconds = []
        for _ in range(31):
            began = time.perf_counter()
            page = engine.list_workflows(limit=PAGE, **filters)
            seconds.append(time.perf_counter() - began)
            assert len(page) == PAGE, label
        medians[label] = median(seconds)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--db", help="an empty store; a temporary SQLite file if left out")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(given.db or f"sqlite:///{folder}/listing.db") as engine,
    ):
        if engine.list_workflows(limit=1):
            parser.error("--db must name an empty store")
        fill(engine, 1, SMALL)
        small = time_pages(engine)
        fill(engine, SMALL + 1, given.runs)
        large = time_pages(engine)
    print(f"{'filter':24}{SMALL:>12,}{given.runs:>12,}   ratio")
    for label, before in small.items():
        after = large[label]
        print(f"{label:24}{before * 1e3:9.2f} ms{after * 1e3:9.2f} ms{after / before:8.2f}")


if __name__ == "__main__":
    main()
