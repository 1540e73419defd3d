"""Which runs others wait for. The `waits` table cannot say: it forgets a run once that settles."""

from collections.abc import Iterable

from sagafold.audit.streams import end_of_log
from sagafold.infrastructure.runs import Runs

_PAGE = 1000
_MAY_WAIT = "inert IS NULL AND (phase = 'waiting' OR (status = 'failed' AND attention = 1))"


class Awaited:
    """Read once in full without the write lock, and then kept up from the log's tail."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._store = runs, runs.store
        self.waiters: dict[str, str] = {}
        """For each awaited run, one that waits for it."""
        self._position = end_of_log(self._store)
        statement = (
            f"SELECT seq, id FROM {{runs}} WHERE seq > ? AND {_MAY_WAIT} ORDER BY seq LIMIT {_PAGE}"
        )
        after = 0
        while page := self._store.query(statement, (after,)):
            self._read(run_id for _, run_id in page)
            after = page[-1][0]

    def catch_up(self) -> None:
        store, end = self._store, end_of_log(self._store)
        moved = store.query(
            "SELECT DISTINCT originator_id FROM {events} WHERE {position} > ? AND {position} <= ?",
            (self._position, end),
        )
        run_ids = store.listed(store.stream_of(row[0]) for row in moved)
        waiting = store.query(
            f"SELECT id FROM {{runs}} WHERE id {{in}} AND {_MAY_WAIT}", (run_ids,)
        )
        self._read(row[0] for row in waiting)
        self._position = end

    def _read(self, run_ids: Iterable[str]) -> None:
        """A failed run counts while it can be retried, since it would then wait again."""
        for run_id in run_ids:
            run = self._runs.get(run_id).run
            if run.visit and not run.unwound and run.step.kind == "workflows":
                self.waiters |= dict.fromkeys(run.visit.targets, run_id)
