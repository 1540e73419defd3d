"""Figures about all the runs in a store."""

from collections.abc import Iterator

from sagafold.domain.decide.due import due
from sagafold.domain.operations import HOLDS_STREAM, spans_in
from sagafold.infrastructure import limit_table
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.projections.rows import Lane, lane_of

_Holds = dict[str, int | None]
"""When each workflow was last released, or None while it is held."""

_AT_ONCE = 50
# Each run comes with the earliest that its work can have become due. Only its events say when
# that was, since it may have slept long after the last of them.
_QUEUED = (
    "SELECT updated_at, id FROM {runs} WHERE lane IS NOT NULL AND %s (lane {in}) "
    "ORDER BY updated_at LIMIT 500"
)
_OVERSLEPT = "SELECT wake_at, id FROM {runs} WHERE wake_at <= ? ORDER BY wake_at LIMIT 500"
_OLDEST_LAPSE = (
    "SELECT MIN(expires_at) FROM {workers} w WHERE expires_at <= {clock} "
    "AND EXISTS (SELECT 1 FROM {runs} WHERE owner = w.id)"
)


def runs_by_name_and_status(store: Store) -> dict[str, dict[str, int]]:
    """This one reads an index of every run."""
    counted: dict[str, dict[str, int]] = {}
    for name, status, number in store.query(
        "SELECT name, status, COUNT(*) FROM {runs} WHERE name <> '' "
        "GROUP BY name, status ORDER BY name, status"
    ):
        counted.setdefault(name, {})[status] = number
    return counted


def runs_by_attention_reason(store: Store) -> dict[str, int]:
    return dict(
        store.query(
            "SELECT attention_reason, COUNT(*) FROM {runs} WHERE attention_reason IS NOT NULL "
            "GROUP BY attention_reason ORDER BY attention_reason"
        )
    )


def open_effects(store: Store) -> int:
    statement = "SELECT SUM(open_effects) FROM {runs} WHERE open_effects > 0"
    return int(store.query(statement)[0][0] or 0)


def oldest_due(runs: Runs, now: int) -> int | None:
    """Since when the work that has waited longest for a worker has been due."""
    store = runs.store
    holds = {span.workflow: span.until for span in spans_in(runs.events(HOLDS_STREAM))}
    candidates = sorted([*_queued(store, holds), *store.query(_OVERSLEPT, (now,))])
    [(lapse,)] = store.query(_OLDEST_LAPSE, () if store.has_clock else (now,))
    oldest = min(filter(None, (lapse, limit_table.unserved_since(store, now))), default=None)
    offered = limit_table.offered_since(store) if candidates else {}
    for some in chunks(candidates, _AT_ONCE):
        if oldest is not None and oldest <= some[0][0]:
            break
        run_ids = {run_id for _, run_id in some}
        moments = list(_due_since(runs, run_ids, holds, offered, now))
        oldest = min(moments if oldest is None else [oldest, *moments], default=None)
    return None if oldest is None else int(oldest)


def _free_since(lane: Lane, holds: _Holds) -> int | None:
    """When a hold last stopped the lane: 0 if none ever has, and None if one does now."""
    ends = [end for name, end in holds.items() if lane.is_held({name})]
    return None if None in ends else max(filter(None, ends), default=0)


def _queued(store: Store, holds: _Holds) -> Iterator[tuple[int, str]]:
    """Lanes that have been held are read apart, or their runs would crowd out the others."""
    lanes = store.query("SELECT DISTINCT lane FROM {runs} WHERE lane IS NOT NULL") if holds else []
    freed = {lane: at for (lane,) in lanes if (at := _free_since(Lane.read(lane), holds)) != 0}
    yield from store.query(_QUEUED % "NOT", (store.listed(freed),))
    for released in set(filter(None, freed.values())):
        together = store.listed(lane for lane, at in freed.items() if at == released)
        for since, run_id in store.query(_QUEUED % "", (together,)):
            yield max(since, released), run_id


def _due_since(
    runs: Runs, run_ids: set[str], holds: _Holds, offered: dict[str, int], now: int
) -> Iterator[int]:
    """To wait for another run, a key, a limit or a release is not to wait for a worker."""
    found = [saga.run for saga in runs.take_many(run_ids).values()]
    awaited = {other for run in found for other in run.watched()}
    statement = "SELECT id, updated_at FROM {runs} WHERE id {in} AND phase = 'settled'"
    ended = dict(runs.store.query(statement, (runs.store.listed(awaited),)))
    statement = "SELECT run, first_since FROM {lines} WHERE run {in}"
    first_since = dict(runs.store.query(statement, (runs.store.listed(run_ids),)))
    for run in found:
        woken = max((ended[other] for other in run.watched() if other in ended), default=None)
        woken = first_since.get(run.id) if run.is_in_line else woken
        for work in due(run):
            ready, free = woken if work.watches else work.at, _free_since(lane_of(run, work), holds)
            if ready is not None and free is not None and ready <= now:
                yield max(ready, free, run.updated_at, offered.get(run.id, 0))
