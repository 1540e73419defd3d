"""Pages of runs, newest first, at a cost that does not grow with the store.

A page is merged from a few index ranges, each already in order and read only as far as the page
needs. The index is chosen here: a planner would guess from averages, and what an operator looks
for is rare.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from sagafold.domain.fold.run import Status
from sagafold.infrastructure.store import Store
from sagafold.projections.rows import BUSY
from sagafold.projections.summary import SUMMARY_COLUMNS

FLAGS = {
    "blocked": "compensation = 'blocked'",
    "unresolved": "unresolved > 0",
    "left_standing": "left_standing > 0",
    "needs_attention": "attention = 1",
}
"""Each is spelled as its partial index is, and the rarest comes first."""

_ORDER = "ORDER BY created_at DESC, seq DESC LIMIT ?"
_MOST_RANGES = 200  # SQLite allows 500 terms in one compound statement.
_NAMES = """
WITH RECURSIVE names (found) AS (
    SELECT (SELECT name FROM {runs} WHERE %(lead)s ORDER BY name LIMIT 1)
    UNION ALL
    SELECT (SELECT name FROM {runs} WHERE %(lead)s AND name > found ORDER BY name LIMIT 1)
    FROM names WHERE found IS NOT NULL
)
SELECT found FROM names WHERE found IS NOT NULL
"""


class Place(NamedTuple):
    """Where a run stands in the listing's order."""

    created_at: int
    seq: int


class Test(NamedTuple):
    sql: str
    values: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Criteria:
    statuses: tuple[str, ...] = ()
    name: str | None = None
    version: str | None = None
    step: str | None = None
    parent: str | None = None
    since: int | None = None
    until: int | None = None
    flags: tuple[tuple[str, bool], ...] = ()


def _equal(column: str, value: object) -> Test:
    return Test(f"{column} = ?", (value,))


def _all(tests: Sequence[Test]) -> Test:
    sql = " AND ".join(test.sql for test in tests) or "1 = 1"
    return Test(sql, tuple(value for test in tests for value in test.values))


def _matches(criteria: Criteria, store: Store) -> Test:
    """Every criterion, in a form that no planner can match to an index."""
    equal = {
        "name": criteria.name,
        "definition_version": criteria.version,
        "step_name": criteria.step,
        "parent": criteria.parent,
    }
    tests = [_equal(column, value) for column, value in equal.items() if value is not None]
    tests += [Test(FLAGS[flag] if on else f"NOT ({FLAGS[flag]})") for flag, on in criteria.flags]
    if criteria.statuses:
        tests.append(Test("status {in}", (store.listed(criteria.statuses),)))
    every = _all(tests)
    return Test(f"CASE WHEN {every.sql} THEN 1 ELSE 0 END <> 0", every.values)


def _period(criteria: Criteria, after: Place | None) -> list[Test]:
    tests = [] if criteria.since is None else [Test("created_at >= ?", (criteria.since,))]
    end = None if criteria.until is None else Place(criteria.until, 0)
    if ends := [place for place in (end, after) if place]:
        tests.append(Test("(created_at, seq) < (?, ?)", min(ends)))
    return tests


class RunListing:
    def __init__(self, store: Store) -> None:
        self._store = store

    def page(
        self, criteria: Criteria, after: Place | None, limit: int
    ) -> list[tuple[Place, Sequence[Any]]]:
        """Each run's place, and its values of `SUMMARY_COLUMNS`."""
        rest = [*_period(criteria, after), _matches(criteria, self._store)]
        ranges = [_all([*prefix, *rest]) for prefix in self._ranges(criteria)]
        found = {}
        for start in range(0, len(ranges), _MOST_RANGES):
            for row in self._merge(ranges[start : start + _MOST_RANGES], limit):
                found[Place(*row[:2])] = row[2:]
        return sorted(found.items(), reverse=True)[:limit]

    def among(self, criteria: Criteria, run_ids: Sequence[str]) -> list[Sequence[Any]]:
        """The values of `SUMMARY_COLUMNS` for those of these runs that match."""
        named = Test("id {in}", (self._store.listed(run_ids),))
        test = _all([named, *_period(criteria, None), _matches(criteria, self._store)])
        statement = f"SELECT {', '.join(SUMMARY_COLUMNS)} FROM {{runs}} WHERE {test.sql}"
        return self._store.query(statement, test.values)

    def names(self, lead: Test = Test("1 = 1")) -> list[str]:  # noqa: B008
        """The workflow names, each found by one probe of the index that `lead` selects."""
        return [row[0] for row in self._store.query(_NAMES % {"lead": lead.sql}, lead.values * 2)]

    def _merge(self, ranges: list[Test], limit: int) -> list[Any]:
        heads = " UNION ALL ".join(
            f"SELECT * FROM (SELECT created_at, seq FROM {{runs}} WHERE {test.sql} {_ORDER}) head"
            for test in ranges
        )
        return self._store.query(
            f"SELECT created_at, seq, {', '.join(SUMMARY_COLUMNS)} FROM {{runs}} "
            f"WHERE seq IN (SELECT seq FROM ({heads}) AS heads {_ORDER})",
            [*(value for test in ranges for value in (*test.values, limit)), limit],
        )

    def _ranges(self, criteria: Criteria) -> Iterator[Sequence[Test]]:
        """The leading columns of the index ranges that together hold every match."""
        statuses = [_equal("status", str(status)) for status in criteria.statuses or Status]
        flag = next((FLAGS[flag] for flag in FLAGS if (flag, True) in criteria.flags), None)

        def named(lead: Test) -> list[Test]:
            names = [criteria.name] if criteria.name else self.names(lead)
            return [_all([lead, _equal("name", name)]) for name in names]

        if criteria.parent:
            yield from product([_equal("parent", criteria.parent)], statuses)
        elif flag:
            yield from product(named(Test(flag)))
        elif criteria.step:
            yield from product(named(_equal("resting_step", criteria.step)), statuses)
            # Busy runs are no more than the workers can hold, so one range is sorted whole.
            yield [_equal("resting_step", BUSY)]
        elif criteria.version:
            yield from product(named(_equal("definition_version", criteria.version)), statuses)
        elif criteria.name:
            yield from product([_equal("name", criteria.name)], statuses)
        else:
            yield from product(statuses)
