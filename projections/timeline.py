"""A run's history, event by event. It is folded on demand and never stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.plan import RESULT, Plan
from sagafold.domain.effects.effect import WHOLE, Effect
from sagafold.domain.fold.format_1 import upcast
from sagafold.domain.history import History
from sagafold.domain.programs.progress import PlanProgress
from sagafold.domain.run import Run
from sagafold.domain.state import State, decode_state, unpack
from sagafold.projections.diff import StateDiff, diff

UNDO_EVENTS = frozenset(
    {
        ev.CompensationStarted,
        ev.Compensated,
        ev.CompensationFailed,
        ev.HookStarted,
        ev.HookCompleted,
        ev.HookFailed,
    }
)
_HALTS = frozenset(
    {
        ev.WorkflowFailed,
        ev.WorkflowCancelled,
        ev.WorkflowStopped,
        ev.WorkflowRewound,
        ev.CallsAbandoned,
    }
)
_UNBLOCKS = frozenset({ev.CompensationRetried, ev.CompensationSkipped, ev.EffectResolved})
# A rewind abandons progress. It takes back neither an undo nor what an operator did.
_NEVER_ABANDONED = {
    *UNDO_EVENTS,
    *_UNBLOCKS,
    ev.WorkflowCancelled,
    ev.WorkflowPaused,
    ev.WorkflowResumed,
    ev.WorkflowRewound,
    ev.WorkflowForked,
    ev.RoundsPruned,
    ev.SignalRefused,
    ev.SignalDismissed,
    ev.ResolvedInChild,
    ev.DefaultsAdded,
    ev.UndoneByParent,
    ev.UnwindingFinished,
}


@dataclass(slots=True)
class TimelineEntry:
    event: str
    position: int
    """Counted from 1. It is also the run's `version` just after this event."""
    record: ev.Event = field(repr=False)
    """The typed event."""
    plan: Plan = field(repr=False, compare=False)
    """The definition that the run had then."""
    _history: History = field(repr=False, compare=False)
    _before: int = field(repr=False)
    _after: int = field(default=-1, repr=False)
    step_index: int | None = None
    step: str | None = None
    part: int | None = None
    """Which branch or item, in a group."""
    loop_pass: int | None = None
    """Which pass of the innermost loop around the step, counted from 1."""
    key: str | None = None
    attempt: int | None = None
    started: int | None = None
    """On an event that ends an attempt or a step, the position of its start."""
    ended: int | None = None
    """On an event that starts one, the position of what ended it or cut it short."""
    duration: timedelta | None = None
    within: int | None = None
    """The position at which the step that was under way had started."""
    lost: bool = False
    """It ends a part of a group whose quorum others had already met."""
    abandoned_by: int | None = None
    """The position of the rewind that left this behind."""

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
    def progress(self) -> Any:
        """On a `progress_recorded` entry, what the handler gave to `context().progress`."""
        if isinstance(self.record, ev.ProgressRecorded):
            return values.decode(self.record.checkpoint.encode())
        return None

    @property
    def abandoned(self) -> bool:
        return self.abandoned_by is not None

    @property
    def arguments(self) -> dict[str, Any] | None:
        """On the event that starts a function's call."""
        event = self.record
        if isinstance(event, ev.StepStarted) and event.call:
            return decode_state(self.unpack(event.input))
        return None

    @property
    def result(self) -> Any:
        """On the event that completes a function's call, or the function itself."""
        event = self.record
        if isinstance(event, ev.WorkflowCompleted) and event.result:
            return values.decode(event.result.encode())
        if isinstance(event, ev.StepCompleted) and self.plan.body:
            return decode_state(self.unpack(event.changes)).get(RESULT)
        return None

    @property
    def state_after(self) -> dict[str, Any]:
        return decode_state(self._state(self._after))

    @property
    def state_diff(self) -> StateDiff:
        return diff({}, {}) if self._before == self._after else diff(*self.encoded_states())

    def encoded_states(self) -> tuple[State, State]:
        """The states before and after, for a reader that decodes only what it shows."""
        return self._state(self._before), self._state(self._after)

    def unpack(self, packed: str) -> State:
        """A field of its event that holds a state, in which a large value may be an edit."""
        return self._history.expand(unpack(packed))

    def _state(self, mark: int) -> State:
        return self._history.state_at(mark) if mark >= 0 else {}


def _loop_ends(plan: Plan) -> dict[int, int]:
    """For each step in a loop, the last step of the innermost loop around it."""
    ends: dict[int, int] = {}
    for end, step in enumerate(plan.steps):
        for index in range(step.loop.start, end + 1) if step.loop else ():
            ends.setdefault(index, end)
    return ends


class Timeline:
    """Feed it a run's events in order. States are worked out only for entries that are asked."""

    def __init__(self) -> None:
        self.saga: WorkflowAggregate | None = None
        self._forget()

    def _forget(self) -> None:
        self.entries: list[TimelineEntry] = []
        self.links: dict[str, TimelineEntry] = {}
        """The runs that this one started or waited for, each with the event that first named it."""
        self.latest_attempts: dict[int, TimelineEntry] = {}
        """By execution number."""
        self.checkpoints: dict[int, TimelineEntry] = {}
        self._on_path: list[TimelineEntry] = []
        self._loop_ends: dict[int, int] = {}

    @property
    def version(self) -> int:
        return self.entries[-1].position if self.entries else 0

    def at(self, position: int) -> TimelineEntry:
        return self.entries[position - self.entries[0].position]

    def target_of(self, rewind: TimelineEntry) -> TimelineEntry:
        """The entry that a rewind went back to. Each round has marks of its own."""
        assert isinstance(rewind.record, ev.WorkflowRewound)
        return self.at(rewind._history.marks[rewind.record.mark].version)

    def between(self, first: int, last: int) -> list[TimelineEntry]:
        offset = self.entries[0].position
        return self.entries[max(first - offset, 0) : last - offset + 1]

    def extend(self, events: Iterable[ev.Event]) -> "Timeline":
        for event in events:
            self._add(event)
        return self

    def _add(self, event: ev.Event) -> None:
        self.saga = saga = self.saga or WorkflowAggregate.blank(event.originator_id)
        run, kind = saga.run, type(event)
        stored, event = event, upcast(run, event)
        entry = TimelineEntry(
            event.NAME, event.originator_version, event, run.plan, run.history, run.history.head
        )
        entry.within = _visit_of(run, event)
        # What an event starts is known only after it is folded, and what it ends only before.
        if isinstance(event, ev.AttemptStarted):
            saga.apply(stored)
            if isinstance(event, ev.StepStarted) and event.call:
                entry.within = entry.position
            self._describe(entry, run)
            self._start(entry, event)
        else:
            self._describe(entry, run)
            self._relate(entry, run)
            saga.apply(stored)
        if kind in ev.STAND_INS:
            self._forget()
        if run.history is not entry._history:
            entry._before, entry.within = -1, None
        if run.plan is not entry.plan:
            entry.plan, self._loop_ends = run.plan, _loop_ends(run.plan)
        entry._history, entry._after = run.history, run.history.head
        self.entries.append(entry)
        if kind not in _NEVER_ABANDONED:
            self._on_path.append(entry)

    def _describe(self, entry: TimelineEntry, run: Run) -> None:
        event = entry.record
        index = step_index_of(event, run)
        if 0 <= index < len(run.plan.steps):
            entry.step_index, entry.step = index, run.plan.steps[index].name
            if not isinstance(run.progress, PlanProgress):
                visit = run.visits.get(entry.within or 0)
                entry.step = visit.site.name if visit and visit.index == index else entry.step
            elif index in self._loop_ends and type(event) is not ev.WorkflowRewound:
                entry.loop_pass = run.progress.passes.get(self._loop_ends[index], 0) + 1
        if effect := _effect_of(run, event):
            site, number = effect.site, getattr(event, "execution", 0)
            entry.step, entry.part = site.name, None if site.part == WHOLE else site.part
            entry.step_index = None if site.role == "hook" else site.step
            entry.key = run.undo_key(effect) if number not in (0, effect.id) else run.key(effect)
            if number != effect.id:
                entry.loop_pass = self.at(effect.visit).loop_pass if effect.visit else None

    def _start(self, entry: TimelineEntry, event: ev.AttemptStarted) -> None:
        entry.attempt = event.attempt
        if event.execution:
            earlier = self.latest_attempts.get(event.execution)
            if earlier and earlier.ended is None:
                earlier.ended = entry.position
            self.latest_attempts[event.execution] = entry
        for other in (event.child,) if event.child else getattr(event, "targets", ()):
            self.links.setdefault(other, entry)

    def _relate(self, entry: TimelineEntry, run: Run) -> None:
        """Tie an event to the earlier ones that it ends or abandons."""
        event = entry.record
        number = getattr(event, "execution", 0)
        if start := self.latest_attempts.get(number):
            self._continue(entry, start, run)
        elif isinstance(event, ev.AttemptEnded | ev.StepSkipped) and entry.within:
            self._end(entry, self.at(entry.within))
        elif run.undoing is not None and type(event) in _UNBLOCKS:
            undo = self.latest_attempts[run.ledger[run.undoing].undo_id]
            named = getattr(event, "effect", 0)
            if named == run.undoing:
                undo.ended = undo.ended or entry.position
            elif not named and run.child_being_undone:
                undo.ended = None  # It waits for the child again, with no new attempt.
        elif type(event) in _HALTS:
            for whole in map(self.at, run.visits.keys() - _spared(run, event)):
                if whole.key is None:  # A wait or a group: no event of its own need ever end it.
                    whole.ended = whole.ended or entry.position
        if isinstance(event, ev.WorkflowRewound):
            self._abandon(run, event)

    def _continue(self, entry: TimelineEntry, start: TimelineEntry, run: Run) -> None:
        event = entry.record
        entry.abandoned_by, entry.loop_pass = start.abandoned_by, start.loop_pass
        if entry.key is None:  # Its round has ended, so only its start can say what it is.
            entry.step, entry.part, entry.key = start.step, start.part, start.key
        if isinstance(event, ev.ProgressRecorded):
            entry.attempt, self.checkpoints[event.execution] = start.attempt, entry
            return
        if type(start.record) is ev.PartStarted and (visit := run.visits.get(start.within or 0)):
            entry.lost = visit.is_won
        if start.ended is None and getattr(event, "awaited", True):
            self._end(entry, start)

    def _end(self, entry: TimelineEntry, start: TimelineEntry) -> None:
        entry.attempt, entry.started, start.ended = start.attempt, start.position, entry.position
        # Workers' clocks may disagree.
        entry.duration = timedelta(microseconds=max(entry.record.at - start.record.at, 0))

    def _abandon(self, run: Run, rewind: ev.WorkflowRewound) -> None:
        target = run.progress.earliest(run.history.marks[rewind.mark].version, rewind.dropped)
        kept, staying = _spared(run, rewind), []
        unread = {signal.version for signal in run.inbox.every_unread()}
        left = [self.at(version) for version in unread] if rewind.signals == "drop" else []
        while self._on_path and self._on_path[-1].position > target:
            entry = self._on_path.pop()
            if hasattr(entry.record, "step") and entry.within in kept:
                staying.append(entry)
            elif entry.position not in unread:
                left.append(entry)
        self._on_path += reversed(staying)
        for entry in left:
            entry.abandoned_by = entry.abandoned_by or rewind.originator_version


def _spared(run: Run, event: ev.Event) -> set[int]:
    """The calls of a function that `event` leaves as they are."""
    if isinstance(event, ev.CallsAbandoned):
        return {v.id for v in run.visits.values() if v.site.slot not in event.calls}
    dropped = event.dropped if isinstance(event, ev.WorkflowRewound) else None
    return run.progress.kept_visits(None if dropped is None else set(dropped))


def step_index_of(event: ev.Event, run: Run) -> int:
    """It is -1 for an event that is about the run as a whole."""
    is_failure = type(event) is ev.WorkflowFailed
    return run.progress.stopped_at if is_failure else getattr(event, "step", -1)


def _effect_of(run: Run, event: ev.Event) -> Effect | None:
    fields = vars(event)
    number = fields.get("execution", 0)
    if execution := run.executions.get(number):
        return run.ledger[execution.effect]
    if type(event) is ev.CompensationFailed and run.undoing is not None:
        return run.ledger[run.undoing]
    return run.ledger.effects.get(fields.get("effect") or number)


def _visit_of(run: Run, event: ev.Event) -> int | None:
    """The step under way that the event belongs to, or else the only one."""
    if len(run.visits) < 2:
        return next(iter(run.visits), None)
    effect = _effect_of(run, event)
    number = effect.visit if effect else getattr(event, "visit", 0)
    return number if number in run.visits else None
