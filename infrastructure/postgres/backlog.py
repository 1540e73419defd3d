"""A worker's view of the queue on PostgreSQL, kept up from what has changed since it last looked.

Reading the queue's indexes from their start would pass over every entry that has ever left them
while someone, such as a backup, holds a snapshot open. It would also probe every lane each time.
So the front of each lane is read once, and after that only the rows that later transactions moved.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from sagafold.infrastructure.backlog import FIRE, TAKE, Survey, most_urgent_first
from sagafold.infrastructure.postgres.fronts import Fronts, Place
from sagafold.infrastructure.store import Store

_FIRST_DEPTH = 16
_MOST_CHANGES = 10_000
_MOST_PROCESSES = 1000
_RELOAD_SECONDS = 60.0
"""A row that is deleted by hand leaves no change behind."""
_TIMERS = "timers"
_RUN = "id, seq, version, priority, lane, wake_at, owner FROM {runs}"
_NO_RUN = "NULL, NULL, NULL, NULL, NULL, NULL"
# A parameter in a subquery is hidden from the planner, which then keeps one plan.
_ROWS = "ANY((SELECT ?::text::bigint[])::bigint[])"
_BESIDE_RUNS = f"""
UNION ALL (SELECT 'inbox', '', {_NO_RUN} FROM {{inbox}} WHERE due = 1 ORDER BY seq LIMIT 1)
UNION ALL SELECT 'hold', name, {_NO_RUN} FROM {{holds}}
UNION ALL SELECT 'worker', id, {_NO_RUN} FROM {{workers}} WHERE expires_at > {{clock}}
UNION ALL SELECT 'process', pg_backend_pid() || ' ' || pg_postmaster_start_time(), {_NO_RUN}
UNION ALL SELECT 'limits', MIN(due)::text, {_NO_RUN} FROM {{limits}} WHERE due IS NOT NULL
UNION ALL SELECT 'departed', id, {_NO_RUN} FROM {{workers}}
    WHERE expires_at <= {{clock}} AND (SELECT 1 FROM {{limits}} LIMIT 1) = 1
UNION ALL SELECT 'snapshot', txid_current_snapshot()::text, {_NO_RUN}
"""
_EVERYTHING = f"""
WITH RECURSIVE lanes (start) AS (
    SELECT MIN(substr(lane, 1, 200)) FROM {{runs}} WHERE lane IS NOT NULL
    UNION ALL SELECT (
        SELECT MIN(substr(lane, 1, 200)) FROM {{runs}}
        WHERE lane IS NOT NULL AND substr(lane, 1, 200) > start
    ) FROM lanes WHERE start IS NOT NULL
)
SELECT 'run', {_RUN} WHERE owner IS NOT NULL
UNION ALL SELECT front.* FROM lanes, LATERAL (
    SELECT 'queued', {_RUN} WHERE lane IS NOT NULL AND substr(lane, 1, 200) = start
    ORDER BY priority DESC, seq LIMIT {_FIRST_DEPTH}
) front
UNION ALL (
    SELECT 'timed', {_RUN} WHERE wake_at IS NOT NULL ORDER BY wake_at, seq LIMIT {_FIRST_DEPTH}
) {_BESIDE_RUNS}"""
_CHANGES = f"""
(
    SELECT 'run', {_RUN} WHERE moved_by >= (SELECT ?::text::bigint)
    AND moved_by < txid_snapshot_xmax(txid_current_snapshot()) LIMIT {_MOST_CHANGES}
)
UNION ALL (SELECT 'run', {_RUN} WHERE moved_by = {_ROWS} LIMIT {_MOST_CHANGES})
UNION ALL SELECT 'run', {_RUN} WHERE seq = {_ROWS} {_BESIDE_RUNS}"""
_FRONT_OF_LANE = (
    "SELECT -priority::bigint, seq FROM {runs} WHERE lane IS NOT NULL "
    "AND substr(lane, 1, 200) = substr(?, 1, 200) ORDER BY priority DESC, seq LIMIT ?"
)
_FRONT_OF_TIMERS = (
    "SELECT wake_at, seq FROM {runs} WHERE wake_at IS NOT NULL ORDER BY wake_at, seq LIMIT ?"
)
# The tests are written so that no index of the queue can serve them.
_TAKE = TAKE % (
    f"= ANY(ARRAY(SELECT seq FROM {{runs}} WHERE seq = {_ROWS} AND COALESCE(lane, '') <> '' "
    "ORDER BY priority DESC, seq LIMIT (SELECT ?::text::int) {skip_locked}))"
)
_FIRE = FIRE % (
    f"= ANY(ARRAY(SELECT seq FROM {{runs}} WHERE seq = {_ROWS} "
    "AND COALESCE(wake_at <= ?, false) {skip_locked}))"
)


class PostgresBacklog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lanes, self._timers = Fronts(), Fronts()
        self._owned: dict[int, tuple[str, str, int]] = {}
        """By row, the owner, id and version of every run that has an owner."""
        self._doubted: set[int] = set()
        """Rows that a statement has just failed to change, and that may be gone."""
        self._holds: set[str] = set()
        self._live_workers: set[str] = set()
        self._departed: set[str] = set()
        self._limits_due: int | None = None
        self._first_unseen, self._under_way = 0, ""
        """The transactions that the last look could not see: all from one on, and some before."""
        self._processes: set[str] = set()
        """The server's processes that have answered. None outlives a crash or a failover."""
        self._reload_at = 0.0
        self._is_fresh = self._has_entries = False

    def survey(self, worker: str, now: int) -> Survey:
        self._look(worker)
        lapsed = {owner for owner, _, _ in self._owned.values()} - self._live_workers - {worker}
        self._doubted.update(row for row, run in self._owned.items() if run[0] in lapsed)
        return Survey(
            {run_id: version for owner, run_id, version in self._owned.values() if owner == worker},
            self._lanes.names,
            next((place[0] for place, _ in self._timers.merged([_TIMERS])), None),
            self._limits_due,
            self._holds,
            sorted(lapsed | (self._departed - {worker})),
            self._has_entries,
        )

    def claim(self, worker: str, lanes: Sequence[str], limit: int) -> dict[str, int]:
        self._look_unless_fresh()
        taken: dict[str, int] = {}
        tried: set[int] = set()
        # Other workers go for the same runs, so more are named than are wanted.
        while (room := limit - len(taken)) and (rows := self._next(lanes, tried, 2 * room + 32)):
            taken |= self.take(worker, rows, room)
            tried.update(rows)
        if len(taken) < limit:
            self._doubted |= tried
        return taken

    def take(self, worker: str, rows: Sequence[int], limit: int) -> dict[str, int]:
        return most_urgent_first(self._store.change(_TAKE, (worker, _array(rows), str(limit))))

    def fire_timers(self, now: int) -> None:
        self._look_unless_fresh()
        due = {row for (at, row), _ in self._timers.merged([_TIMERS]) if at <= now}
        if due and self._store.execute(_FIRE, (_array(due), now)) < len(due):
            self._doubted |= due

    def _next(self, lanes: Sequence[str], tried: set[int], count: int) -> list[int]:
        """The rows of the most urgent runs that have not been tried."""
        rows: list[int] = []
        foremost = self._lanes.foremost(lanes, count + len(tried) + 1)
        for (_, row), ended_lane in self._lanes.merged(foremost):
            if ended_lane and not rows:
                self._refill_lane(ended_lane, count + len(tried))
                return self._next(lanes, tried, count)
            if ended_lane or len(rows) == count:
                break
            if row not in tried:
                rows.append(row)
        return rows

    # Keeping up

    def _look_unless_fresh(self) -> None:
        if not self._is_fresh:
            self._look(None)
        self._is_fresh = False

    def _look(self, worker: str | None) -> None:
        if time.monotonic() >= self._reload_at or not self._read_changes(worker):
            self._read_everything()
        for lane in self._lanes.used_up:
            self._refill_lane(lane, 0)
        if self._timers.used_up:
            places = self._store.query(_FRONT_OF_TIMERS, (depth := self._timers.depth,))
            self._timers.fill(_TIMERS, places, is_whole=len(places) < depth)
        self._is_fresh = True

    def _refill_lane(self, lane: str, at_least: int) -> None:
        depth = max(self._lanes.depth, at_least)
        places = self._store.query(_FRONT_OF_LANE, (lane, depth))
        self._lanes.fill(lane, places, is_whole=len(places) < depth)

    def _read_changes(self, worker: str | None) -> bool:
        """False if they are too many, or if the server may be using transaction ids again."""
        # A command changes the version of a run that is held, and moves nothing.
        again = self._doubted | {row for row, run in self._owned.items() if run[0] == worker}
        known_processes = len(self._processes)
        parameters = (str(self._first_unseen), f"{{{self._under_way}}}", _array(again))
        runs = self._note_all_but_runs(self._store.query(_CHANGES, parameters))
        if len(runs) >= _MOST_CHANGES or len(self._processes) > known_processes:
            self._reload_at = 0
            return False
        self._doubted = set()
        for row in again:
            self._forget(row)
        for _, run_id, row, version, priority, lane, wake_at, owner in runs:
            self._forget(row)
            if owner is not None:
                self._owned[row] = owner, run_id, version
            if lane is not None:
                self._lanes.add(lane, (-priority, row))
            if wake_at is not None:
                self._timers.add(_TIMERS, (wake_at, row))
        return True

    def _forget(self, row: int) -> None:
        self._owned.pop(row, None)
        self._lanes.remove(row)
        self._timers.remove(row)

    def _read_everything(self) -> None:
        if len(self._processes) > _MOST_PROCESSES:
            self._processes.clear()
        runs = self._note_all_but_runs(self._store.query(_EVERYTHING))
        self._lanes, self._timers, self._owned, self._doubted = Fronts(), Fronts(), {}, set()
        lanes: dict[str, list[Place]] = {}
        timers = []
        for kind, run_id, row, version, priority, lane, wake_at, owner in runs:
            if kind == "queued":
                lanes.setdefault(lane, []).append((-priority, row))
            elif kind == "timed":
                timers.append((wake_at, row))
            else:
                self._owned[row] = owner, run_id, version
        for lane, places in lanes.items():
            self._lanes.fill(lane, places, is_whole=len(places) < _FIRST_DEPTH)
        self._timers.fill(_TIMERS, timers, is_whole=len(timers) < _FIRST_DEPTH)
        self._reload_at = time.monotonic() + _RELOAD_SECONDS

    def _note_all_but_runs(self, rows: list[Any]) -> list[Any]:
        """Returns the runs."""
        self._has_entries = any(row[0] == "inbox" for row in rows)
        self._holds = {row[1] for row in rows if row[0] == "hold"}
        self._live_workers = {row[1] for row in rows if row[0] == "worker"}
        self._processes.update(row[1] for row in rows if row[0] == "process")
        self._departed = {row[1] for row in rows if row[0] == "departed"}
        due = next(row[1] for row in reversed(rows) if row[0] == "limits")
        self._limits_due = None if due is None else int(due)
        snapshot = next(row[1] for row in reversed(rows) if row[0] == "snapshot")
        _, first_unseen, self._under_way = snapshot.split(":")
        self._first_unseen = int(first_unseen)
        return [row for row in rows if row[2] is not None]


def _array(numbers: Iterable[int]) -> str:
    """As text, since the driver would choose a type by the largest, and prepare for each."""
    return f"{{{','.join(map(str, numbers))}}}"
