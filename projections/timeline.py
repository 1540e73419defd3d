"""A run's history, event by event. It is folded on demand and never stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.fold.history import History
from sagafold.domain.fold.run import WHOLE, Run
from sagafold.domain.state import State, decode_state
from sagafold.projections.diff import StateDiff, diff

_STATUS_ONLY = (ev.WorkflowCancelled, ev.WorkflowPaused, ev.WorkflowResumed, ev.WorkflowRewound)


@dataclass(slots=True)
class TimelineEntry:
    event: str
    position: int
    """Counted from 1. It is also the run's `version` just after this event."""
    record: ev.Event = field(repr=False)
    """The typed event."""
    step_index: int | None = None
    step: str | None = None
    part: int | None = None
    key: str | None = None
    attempt: int | None = None
    started: int | None = None
    """On an event that ends an attempt or a step, the position of its start."""
    duration: timedelta | None = None
    abandoned_by: int | None = None
    """The position of the rewind that left this behind."""
    _history: History = field(default_factory=History, repr=False, compare=False)
    _before: int = field(default=-1, repr=False)
    _after: int = field(default=-1, repr=False)

    @property
    def at(self) -> datetime:
        return self.record.timestamp

    @property
    def actor(self) -> str | None:
        return getattr(self.record, "actor", None)

    @property
    def reason(self) -> str | None:
        return getattr(self.record, "reason", None)

    @property
    def error(self) -> str | None:
        return getattr(self.record, "error", None)

    @property
    def abandoned(self) -> bool:
        return self.abandoned_by is not None

    @property
    def state_after(self) -> dict[str, Any]:
        return decode_state(self._state(self._after))

    @property
    def state_diff(self) -> StateDiff:
        if self._before == self._after:
            return diff({}, {})
        return diff(self._state(self._before), self._state(self._after))

    def _state(self, mark: int) -> State:
        return self._history.state_at(mark) if mark >= 0 else {}


class Timeline:
    """Feed it a run's events in order. States are worked out only for entries that are asked."""

    def __init__(self) -> None:
        self.entries: list[TimelineEntry] = []
        self.saga: WorkflowAggregate | None = None
        self._open: dict[int, TimelineEntry] = {}
        self._on_path: list[TimelineEntry] = []

    def extend(self, events: Iterable[ev.Event]) -> "Timeline":
        for event in events:
            self._add(event)
        return self

    def _add(self, event: ev.Event) -> None:
        self.saga = saga = self.saga or WorkflowAggregate.blank(event.originator_id)
        run = saga.run
        entry = TimelineEntry(event.NAME, event.originator_version, event)
        entry._before = run.history.head
        self._describe(entry, run)
        saga.apply(event)
        if isinstance(event, ev.AttemptStarted):
            self._describe(entry, run)
            entry.attempt = event.attempt
            self._open[event.execution] = entry
        elif isinstance(event, ev.AttemptEnded | ev.StepSkipped):
            self._end(entry)
        elif isinstance(event, ev.WorkflowRewound):
            self._abandon(run.history.marks[event.mark].version, entry.position)
        entry._history, entry._after = run.history, run.history.head
        if isinstance(event, ev.WorkflowPruned):
            entry._before = -1
        self.entries.append(entry)
        if not isinstance(event, _STATUS_ONLY):
            self._on_path.append(entry)

    def _describe(self, entry: TimelineEntry, run: Run) -> None:
        event = entry.record
        index = getattr(event, "step", run.position if type(event) is ev.WorkflowFailed else -1)
        if 0 <= index < len(run.plan.steps):
            entry.step_index, entry.step = index, run.plan.steps[index].name
        number = getattr(event, "execution", 0)
        place = getattr(event, "entry", None)
        source = (number and run.find(number)) or (place is not None and run.ledger.entries[place])
        if source:
            entry.step, entry.part = source.name, None if source.part == WHOLE else source.part
            entry.step_index = None if source.role == "hook" else source.step
        if number:
            entry.key = run.key(number)
        elif place is not None:
            entry.key = run.key(run.ledger.entries[place].execution)

    def _end(self, entry: TimelineEntry) -> None:
        event = entry.record
        if isinstance(event, ev.LateResultRecorded) and not event.awaited:
            return
        if start := self._open.pop(getattr(event, "execution", 0), None):
            entry.attempt, entry.started = start.attempt, start.position
            entry.duration = timedelta(microseconds=event.at - start.record.at)
            if start.abandoned:
                entry.abandoned_by = start.abandoned_by

    def _abandon(self, target: int, rewind: int) -> None:
        self._open.pop(0, None)
        while self._on_path and self._on_path[-1].position > target:
            left = self._on_path.pop()
            left.abandoned_by = left.abandoned_by or rewind
