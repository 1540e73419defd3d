"""What must hold of one run's log. It keeps its own notes, and asks the fold only for names."""

from dataclasses import dataclass

from sagafold import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.state import unpack


class Violation(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


@dataclass
class Seen:
    """An execution, or a whole step that has no handler."""

    slot: tuple
    inputs: list[dict]
    """It has more than one if a patch came between reruns under one key."""
    touched: int
    """The version of its latest event."""
    child: str | None = None
    result: dict | None = None
    after: dict | None = None
    completed: int = 0
    late: bool = False
    condemned: bool = False
    optional: bool = False
    """Its group could be won without it."""


def _unwinds_unforced(event):
    if type(event) is ev.WorkflowCancelled:
        return not event.force
    return type(event) is ev.WorkflowFailed and event.unwind


class Reader:
    """Reads a run's events in order, and raises `Violation` at the first that breaks a rule."""

    def __init__(self, run_id):
        self.saga = WorkflowAggregate.blank(run_id)
        self.seen: dict[int, Seen] = {}
        self.snapshots = {}
        """What each undo may be given, by its execution."""
        self.events = []
        self._lap, self._winners, self._must_undo, self._unwound = 0, [], [], False
        self._marks, self._pivots, self._rewound_at = {}, [], 0

    @property
    def run(self):
        return self.saga.run

    def read(self, event):
        self.events.append(event)
        version, kind = event.originator_version, type(event)
        visit = self.run.visit
        if kind in (ev.StepStarted, ev.PartStarted):
            self._started(event)
        elif kind in (ev.CompensationStarted, ev.HookStarted) and self.run.undoing is None:
            self._undo_started(event)
        elif kind is ev.WorkflowRewound:
            self._rewinding(event)
        elif kind is ev.WorkflowCompleted:
            self._require_undone()
        elif kind is ev.SignalConsumed and event.signal < self._rewound_at:
            self._fail("commands", "a signal from before a rewind was delivered after it")
        elif self._pivots and _unwinds_unforced(event):
            self._fail("unasked undo", "it unwinds past its point of no return")
        self.saga.apply(event)
        if seen := self.seen.get(getattr(event, "execution", 0)):
            seen.touched = version
        if kind is ev.StepCompleted:
            self._step_completed(event, visit)
        elif kind in (ev.PartCompleted, ev.LateResultRecorded):
            self._part_ended(event, seen, visit)
        elif kind is ev.WorkflowStarted:
            self._marks[version] = dict(self.run.history.state)
        elif kind is ev.WorkflowRewound:
            self._rewound(event)
        elif kind is ev.LoopChecked:
            self._lap += 1
        elif kind is ev.WorkflowCancelled or (kind is ev.WorkflowFailed and event.unwind):
            self._unwound = True

    def _fail(self, invariant, detail):
        where = f"event {len(self.events)} of {self.run.plan.name} ({self.run.id})"
        raise Violation(invariant, f"{detail}, at {where}")

    def _started(self, event):
        run, version = self.run, event.originator_version
        number = event.execution or version
        if number in run.executions:
            return
        if run.visit is None:
            self._winners = []
            self._require_undone()
            if run.executions or run.undoing or run.paused:
                self._fail("one step at a time", "a step began while paused or beside other work")
        earlier = self.seen.get(number)
        if earlier and earlier.completed and not earlier.late:
            self._fail("applied once", "a recorded execution ran again")
        slot = (self._lap, event.step, getattr(event, "part", None))
        seen = self.seen[number] = Seen(slot, [dict(run.history.state)], version, event.child)
        seen.optional = bool(run.step.quorum)
        if earlier:
            seen.result, seen.late = earlier.result, earlier.late
            seen.inputs[:0] = earlier.inputs

    def _step_completed(self, event, visit):
        state = self._marks[event.originator_version] = dict(self.run.history.state)
        whole = self.seen[event.execution or visit.id]
        whole.completed = whole.touched = event.originator_version
        whole.late = False
        if event.execution and state != whole.inputs[-1] | unpack(event.changes):
            self._fail("snapshot", "the state is not the step's input plus its result")
        whole.result = None
        for seen in (whole, *self._winners):
            seen.after, seen.optional = state, False
        for number, seen in self.seen.items() if visit.need < visit.size else ():
            if seen.optional and seen.slot[:2] == whole.slot[:2]:
                self._must_undo.append(number)
        if self.run.plan.steps[event.step].pivot or event.pivot:
            self._pivots.append(event.originator_version)

    def _part_ended(self, event, seen, visit):
        is_late = type(event) is ev.LateResultRecorded
        if is_late and (event.error or seen.completed or seen.result is not None):
            return
        is_item = event.result.startswith('"')
        seen.result = {} if is_item else unpack(event.result)
        seen.completed, seen.late = event.originator_version, is_late
        if not is_late and len(self._winners) < visit.need:
            self._winners.append(seen)

    def _rewinding(self, event):
        self._lap += 1
        target = self.run.history.marks[event.mark].version
        self._pivots = [version for version in self._pivots if version <= target]
        self._rewound_at = event.originator_version
        for number, seen in self.seen.items():
            seen.condemned |= self._unwound
            if event.compensate and seen.touched > target:
                seen.condemned = True
                self._must_undo.append(number)
        self._unwound = False

    def _rewound(self, event):
        history = self.run.history
        restored = self._marks[history.marks[event.mark].version] | unpack(event.patch)
        if restored.keys() - {"patched"} != history.state.keys() - {"patched"} or any(
            history.state[key] != text
            for key, text in restored.items()
            if key != "patched" or event.patch
        ):
            self._fail("snapshot", "a rewind restored another state than its target's")

    def _require_undone(self):
        """Nothing goes on until what a rewind abandoned, or a race lost, is undone."""
        for entry in self.run.ledger.entries if self._must_undo else ():
            if entry.execution in self._must_undo and entry.is_undoable and not entry.late:
                self._fail("missing undo", f"the run went on with {entry.name} standing")
        self._must_undo = []

    def _undo_started(self, event):
        entries = self.run.ledger.entries
        entry = entries[event.entry]
        if entry.role == "hook":
            if any(other.owed and other.is_undoable and other.role != "hook" for other in entries):
                self._fail("undo order", "a hook ran before the last undo")
            return
        seen = self.seen[entry.execution]
        if not (self._unwound or seen.condemned or seen.optional):
            self._fail("unasked undo", f"nothing called for the undo of {entry.name}")
        states = [seen.after] if entry.certain and seen.after else seen.inputs
        result = seen.result if entry.certain and seen.result else {}
        self.snapshots[event.execution] = [state | result for state in states]
        if seen.completed and not seen.late and not seen.optional:
            for other in entries:
                later = other.is_undoable and other.certain and self.seen.get(other.execution)
                if later and later.completed > seen.completed:
                    self._fail("undo order", f"{entry.name} is undone before {other.name}")
            if any(execution.running for execution in self.run.executions.values()):
                self._fail("undo order", f"{entry.name} is undone while a step runs")
