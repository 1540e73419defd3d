"""The bodies of a few long functions that wake again and again, kept to save their replays."""

import weakref
from typing import NamedTuple

from sagafold.domain.programs.body import Body, Wanted
from sagafold.domain.programs.calls import CallProgress
from sagafold.domain.run import Run

_MOST_BODIES = 16
_FEWEST_REPLAYED = 16
"""A body is kept only once it has had to replay this many calls. Most never do."""


class _Resting(NamedTuple):
    body: Body
    run: Run
    calls: int
    """How many the run had recorded."""


class RestingBodies:
    """Only a turn may use it."""

    def __init__(self) -> None:
        self._resting: dict[str, _Resting] = {}
        # Left to the collector, a body's `finally` blocks would run outside their workflow.
        weakref.finalize(self, _close_all, self._resting)

    def put(self, body: Body, run: Run) -> None:
        """Keep the body, or close it."""
        self._close(run.id)
        if run.outcome or body.replayed < _FEWEST_REPLAYED or _would_go_stale(body, run):
            return body.close()
        self._resting[run.id] = _Resting(body, run, _calls_of(run))
        if len(self._resting) > _MOST_BODIES:
            self._close(next(iter(self._resting)))

    def take(self, run: Run) -> Body | None:
        """Only a replay can check calls that another worker has made, or a run that was read
        afresh. The body itself notices a rewind, a retry and a new round."""
        resting = self._resting.get(run.id)
        if resting and resting.run is run and resting.calls == _calls_of(run):
            return self._resting.pop(run.id).body
        self._close(run.id)
        return None

    def close(self) -> None:
        _close_all(self._resting)

    def _close(self, run_id: str) -> None:
        if resting := self._resting.pop(run_id, None):
            resting.body.close()


def _close_all(resting: dict[str, _Resting]) -> None:
    while resting:
        resting.popitem()[1].body.close()


def _calls_of(run: Run) -> int:
    return len(run.progress.calls) if isinstance(run.progress, CallProgress) else 0


def _would_go_stale(body: Body, run: Run) -> bool:
    """A drawn value or a wait that is not on record has the present time in it."""
    assert isinstance(run.progress, CallProgress)
    waits = (w.slot for w in body.wanted.values() if isinstance(w, Wanted) and w.step.is_wait)
    return any(slot not in run.progress.calls for slot in (*body.drawn, *waits))
