"""Pages of runs, newest first, at a cost that does not grow with the store.

A page is merged from a few index ranges, each already in order and read only as far as the page
needs. The index is chosen here: a planner would guess from averages, and what an operator looks
for is rare.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, product
from typing import Any, NamedTuple

from sagafold.domain.run import Status
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.store import Store
from sagafold.projections.rows import BUSY

FLAGS = {
    "blocked": "compensation = 'blocked'",
    "unresolved": "unresolved > 0",
    "left_standing": "left_standing > 0",
    "open_effects": "open_effects > 0",
    "needs_attention": "attention = 1",
}
"""Each is spelled as its partial index is, and the rarest comes first."""

_LISTED = ("id", "version", "inert")
_PAGE = 1000
FEW_RUNS = 1000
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


class Listed(NamedTuple):
    """As much of a run as it takes to go through many."""

    place: Place
    id: str
    version: int
    inert: str | None


class Condition(NamedTuple):
    sql: str
    values: tuple[Any, ...] = ()


_BY_STATUS = Condition("status <> ''")
_BY_NAME = Condition("name <> ''")
_BUSY = Condition(f"idle_step = '{BUSY}'")
_BY_UNWOUND = Condition("status = 'failed' AND attention = 0")


@dataclass(frozen=True)
class Criteria:
    statuses: tuple[str, ...] = ()
    name: str | None = None
    version: str | None = None
    step: str | None = None
    parent: str | None = None
    attention_reason: str | None = None
    since: int | None = None
    until: int | None = None
    flags: tuple[tuple[str, bool], ...] = ()
    tags: tuple[str, ...] = ()
    """Each as `name=value`."""


def _equal(column: str, value: object) -> Condition:
    # Shown the value, PostgreSQL would plan every call anew, which takes longer than the page.
    return Condition(f"{column} = (SELECT ?)", (value,))


def _all(conditions: Sequence[Condition]) -> Condition:
    sql = " AND ".join(condition.sql for condition in conditions) or "1 = 1"
    return Condition(sql, tuple(value for condition in conditions for value in condition.values))


def _unindexed(condition: Condition) -> Condition:
    """A form that no planner can match to an index, and that it expects most rows to pass."""
    return Condition(f"CASE WHEN {condition.sql} THEN 1 ELSE 0 END <> 0", condition.values)


def _matches(criteria: Criteria, store: Store) -> Condition:
    equal = {
        "name": criteria.name,
        "definition_version": criteria.version,
        "step_name": criteria.step,
        "parent": criteria.parent,
        "attention_reason": criteria.attention_reason,
    }
    conditions = [_equal(column, value) for column, value in equal.items() if value is not None]
    conditions += [
        Condition(FLAGS[flag] if on else f"NOT ({FLAGS[flag]})") for flag, on in criteria.flags
    ]
    if criteria.statuses:
        conditions.append(Condition("status {in}", (store.listed(criteria.statuses),)))
    has_tag = "(SELECT 1 FROM {tags} WHERE run_id = id AND tag = (SELECT ?)) IS NOT NULL"
    conditions += [Condition(has_tag, (store.journal.digest(tag),)) for tag in criteria.tags]
    return _unindexed(_all(conditions))


def _period(criteria: Criteria, after: Place | None) -> list[Condition]:
    conditions = [] if criteria.since is None else [Condition("created_at >= ?", (criteria.since,))]
    end = None if criteria.until is None else Place(criteria.until, 0)
    if ends := [place for place in (end, after) if place]:
        conditions.append(Condition("(created_at, seq) < (?, ?)", min(ends)))
    return conditions


class RunListing:
    def __init__(self, store: Store) -> None:
        self._store = store

    def page(
        self, criteria: Criteria, after: Place | None, limit: int, columns: Sequence[str]
    ) -> list[tuple[Place, Sequence[Any]]]:
        """Each run's place, and its values of `columns`."""
        if tag := self._leading_tag(criteria):
            return self._page_of_tag(tag, criteria, after, limit, columns)
        prefixes, left = self._ranges(criteria)
        rest = [*_period(criteria, after), _matches(left, self._store)]
        ranges = [_all([prefix, *rest]) for prefix in prefixes]
        found = {}
        for some in chunks(ranges, _MOST_RANGES):
            for row in self._merge(some, limit, columns):
                found[Place(*row[:2])] = row[2:]
        return sorted(found.items(), reverse=True)[:limit]

    def every(self, criteria: Criteria) -> Iterator[Listed]:
        after = None
        while found := self.page(criteria, after, _PAGE, _LISTED):
            yield from (Listed(place, *row) for place, row in found)
            after = found[-1][0]

    def among(self, criteria: Criteria, run_ids: Sequence[str]) -> dict[str, Listed]:
        """Those of these runs that match, by id."""
        named = Condition("id {in}", (self._store.listed(run_ids),))
        period = _all(_period(criteria, None))
        where = _all([named, _unindexed(period), _matches(criteria, self._store)])
        statement = f"SELECT created_at, seq, {', '.join(_LISTED)} FROM {{runs}} WHERE {where.sql}"
        rows = self._store.query(statement, where.values)
        return {row[2]: Listed(Place(*row[:2]), *row[2:]) for row in rows}

    def rows(self, run_ids: Collection[str], columns: Sequence[str]) -> list[Sequence[Any]]:
        """The values of `columns` for those of these runs that exist, in no order."""
        statement = f"SELECT {', '.join(columns)} FROM {{runs}} WHERE id {{in}}"
        return self._store.query(statement, (self._store.listed(run_ids),)) if run_ids else []

    def ids_between(self, low: str, high: str, limit: int) -> list[str]:
        statement = "SELECT id FROM {runs} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?"
        return [row[0] for row in self._store.query(statement, (low, high, limit))]

    def begun_by(self, run_ids: Collection[str]) -> list[str]:
        """The children, forks and detached runs of these, oldest first."""
        rows = self._store.query(
            "SELECT seq, id FROM {runs} WHERE source {in} "
            "UNION ALL SELECT seq, id FROM {runs} WHERE parent {in}",
            (self._store.listed(run_ids),) * 2,
        )
        return [run_id for _, run_id in sorted(rows)]

    def is_moving(self, run_id: str) -> bool:
        """Whether the run exists, and has neither settled nor been blocked in its unwinding."""
        statement = "SELECT 1 FROM {runs} WHERE id = ? AND phase <> ? AND compensation <> ?"
        return bool(self._store.query(statement, (run_id, "settled", "blocked")))

    def names(self, lead: Condition = _BY_NAME) -> list[str]:
        """The workflow names, each found by one probe of the index that `lead` selects."""
        return [row[0] for row in self._store.query(_NAMES % {"lead": lead.sql}, lead.values * 2)]

    def _leading_tag(self, criteria: Criteria) -> str | None:
        """The rarest tag, unless the other filters leave fewer runs. They are counted a little
        further at a time, so the rarest decides what that costs."""
        tags, others = criteria.tags, replace(criteria, tags=())
        has_others = replace(others, since=None, until=None) != Criteria()
        if len(tags) < 2 and not (tags and has_others):
            return next(iter(tags), None)
        digest = self._store.journal.digest
        ranges = cache(lambda: self._ranges(others)[0])
        for most in (FEW_RUNS // 16, FEW_RUNS // 4, FEW_RUNS):
            counts = [(self._count("{tags}", _equal("tag", digest(t)), most), t) for t in tags]
            size, rarest = min(counts)
            if size < most:
                break
            if has_others:
                sizes = accumulate(self._count("{runs}", each, most) for each in ranges())
                if all(total < most for total in sizes):
                    return None
        return rarest

    def _count(self, table: str, where: Condition, most: int) -> int:
        some = f"SELECT 1 FROM {table} WHERE {where.sql} ORDER BY created_at, seq LIMIT {most}"
        return int(self._store.query(f"SELECT COUNT(*) FROM ({some}) AS few", where.values)[0][0])

    def _page_of_tag(
        self, tag: str, criteria: Criteria, after: Place | None, limit: int, columns: Sequence[str]
    ) -> list[tuple[Place, Sequence[Any]]]:
        conditions = [_equal("tag", self._store.journal.digest(tag)), *_period(criteria, after)]
        others = tuple(other for other in criteria.tags if other != tag)
        if (left := replace(criteria, tags=others, since=None, until=None)) != Criteria():
            rest = _matches(left, self._store)
            passes = f"(SELECT 1 FROM {{runs}} WHERE id = t.run_id AND {rest.sql}) IS NOT NULL"
            conditions.append(Condition(passes, rest.values))
        where = _all(conditions)
        rows = self._store.query(
            f"SELECT created_at, seq, {', '.join(columns)} FROM {{runs}} WHERE id IN ("
            f"SELECT run_id FROM {{tags}} t WHERE {where.sql} "
            f"ORDER BY created_at DESC, seq DESC LIMIT {limit:d})",
            where.values,
        )
        return sorted(((Place(*row[:2]), row[2:]) for row in rows), reverse=True)

    def _merge(self, ranges: Sequence[Condition], limit: int, columns: Sequence[str]) -> list[Any]:
        order = f"ORDER BY created_at DESC, seq DESC LIMIT {limit:d}"
        heads = " UNION ALL ".join(
            f"SELECT * FROM (SELECT created_at, seq FROM {{runs}} WHERE {condition.sql} "
            f"{order}) AS head"
            for condition in ranges
        )
        return self._store.query(
            f"SELECT created_at, seq, {', '.join(columns)} FROM {{runs}} "
            f"WHERE seq IN (SELECT seq FROM ({heads}) AS heads {order})",
            [value for condition in ranges for value in condition.values],
        )

    def _ranges(self, criteria: Criteria) -> tuple[list[Condition], Criteria]:
        """The index ranges that together hold every match, and what they leave to be tested."""
        statuses, ranges = [str(status) for status in criteria.statuses or Status], []
        flag = next((flag for flag in FLAGS if (flag, True) in criteria.flags), None)
        left = replace(criteria, name=None, statuses=())

        def named(lead: Condition) -> list[Condition]:
            names = [criteria.name] if criteria.name else self.names(lead)
            return [_all([lead, _equal("name", name)]) for name in names]

        if criteria.parent:
            leads = [_equal("parent", criteria.parent)]
            left = replace(left, parent=None, name=criteria.name)
        elif criteria.attention_reason:
            lead = _equal("attention_reason", criteria.attention_reason)
            return named(lead), replace(criteria, name=None, attention_reason=None)
        elif flag:
            others = tuple(other for other in criteria.flags if other != (flag, True))
            return named(Condition(FLAGS[flag])), replace(criteria, name=None, flags=others)
        elif criteria.step:
            leads, left = named(_equal("idle_step", criteria.step)), replace(left, step=None)
        elif criteria.version:
            leads = named(_equal("definition_version", criteria.version))
            left = replace(left, version=None)
        else:
            leads = named(_BY_NAME) if criteria.name else [_BY_STATUS]
            if ("needs_attention", False) in criteria.flags and "failed" in statuses:
                # Failed runs are the only ones that mostly do need it.
                statuses.remove("failed")
                ranges += named(_BY_UNWOUND)
        ranges += [_all([lead, _equal("status", one)]) for lead, one in product(leads, statuses)]
        if criteria.step and not criteria.parent:
            # Busy runs are no more than the workers can hold, so their one range is sorted whole.
            ranges.append(_all([_BUSY, _matches(criteria, self._store)]))
        return ranges, left
