"""The timelines of the runs that are being watched, so that a refresh folds only new events."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sagafold.infrastructure.runs import Runs
from sagafold.projections.timeline import Timeline

_MOST_RUNS = 16
_MOST_EVENTS = 250_000


@dataclass
class _Kept:
    timeline: Timeline = field(default_factory=Timeline)
    lock: threading.Lock = field(default_factory=threading.Lock)


class Histories:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._lock = threading.Lock()

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._kept

    @contextmanager
    def read(self, run_id: str) -> Iterator[Timeline]:
        """The run's timeline, up to date. No other thread extends it until the block ends."""
        with self._lock:
            kept = self._kept.setdefault(run_id, _Kept())
            self._kept.move_to_end(run_id)
        with kept.lock:
            try:
                if not kept.timeline.entries:
                    self._runs.get(run_id)  # Refuses what is not a workflow, or is damaged.
                kept.timeline.extend(self._runs.events(run_id, kept.timeline.version))
            except BaseException:
                kept.timeline = Timeline()  # It may have stopped halfway through an event.
                with self._lock:
                    self._kept.pop(run_id, None)
                raise
            self._trim()
            yield kept.timeline

    def _trim(self) -> None:
        with self._lock:
            while len(self._kept) > 1 and (
                len(self._kept) > _MOST_RUNS
                or sum(len(kept.timeline.entries) for kept in self._kept.values()) > _MOST_EVENTS
            ):
                self._kept.popitem(last=False)
