"""Each event in words."""

from typing import Literal, NamedTuple

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import ForEach, Group, Parallel, StepPlan
from sagafold.domain.moments import SECOND
from sagafold.domain.state import unpack
from sagafold.inspector.calls import arguments_of, result_of
from sagafold.inspector.formats import clip, count, moment, preview, span
from sagafold.projections.timeline import TimelineEntry

Tone = Literal["good", "bad", "undo", "wait", "busy", "steer", "plain"]


class Told(NamedTuple):
    tone: Tone
    verb: str
    notes: list[str]


_WORDS: dict[type[ev.Event], tuple[Tone, str]] = {
    ev.WorkflowStarted: ("plain", "Workflow started"),
    ev.WorkflowCompleted: ("good", "Workflow completed"),
    ev.WorkflowRestarted: ("plain", "Began again"),
    ev.EarlierRounds: ("plain", "Earlier rounds were pruned"),
    ev.RoundsPruned: ("steer", "Old rounds pruned"),
    ev.WorkflowFailed: ("bad", "Workflow failed"),
    ev.WorkflowCancelled: ("steer", "Cancelled"),
    ev.WorkflowStopped: ("steer", "Stopped by its parent"),
    ev.WorkflowRetried: ("steer", "Retried"),
    ev.WorkflowPaused: ("steer", "Paused"),
    ev.WorkflowResumed: ("steer", "Resumed"),
    ev.WorkflowRewound: ("steer", "Rewound to"),
    ev.WorkflowImported: ("steer", "Imported"),
    ev.WorkflowPruned: ("steer", "Pruned"),
    ev.WorkflowForked: ("steer", "Forked from here"),
    ev.WorkflowStalled: ("bad", "Stalled"),
    ev.ExclusiveKeyWanted: ("plain", "Joined the line for its exclusive key"),
    ev.ExclusiveKeyTaken: ("plain", "Took its exclusive key"),
    ev.TimerMoved: ("wait", "Clock stopped by a hold"),
    ev.DefaultsAdded: ("plain", "New defaults stored"),
    ev.WorkflowChecked: ("plain", "The code fits"),
    ev.ValueDrawn: ("plain", "Value recorded"),
    ev.StatePublished: ("plain", "State published"),
    ev.CallsAbandoned: ("undo", "Calls given up"),
    ev.RunsStarted: ("busy", "More runs started by"),
    ev.LookupStarted: ("busy", "Looking up"),
    ev.LookupFailed: ("bad", "Could not look up"),
    ev.EffectNotFound: ("plain", "Found no effect of"),
    ev.ChildChanged: ("plain", "Effects changed in"),
    ev.SignalUnfit: ("bad", "Signal not fit for"),
    ev.SignalRefused: ("steer", "Signal refused"),
    ev.SignalDismissed: ("steer", "Signal dismissed"),
    ev.UndoneByParent: ("undo", "Undone by its parent"),
    ev.StepStarted: ("busy", "Started"),
    ev.StepCompleted: ("good", "Completed"),
    ev.StepFailed: ("bad", "Failed"),
    ev.StepSkipped: ("plain", "Skipped"),
    ev.StepDiverted: ("plain", "Went on after the error of"),
    ev.PartStarted: ("busy", "Started"),
    ev.PartCompleted: ("good", "Completed"),
    ev.PartFailed: ("bad", "Failed"),
    ev.ExecutionInterrupted: ("bad", "Interrupted"),
    ev.ExecutionDropped: ("plain", "Dropped"),
    ev.LateResultRecorded: ("wait", "Late result of"),
    ev.ProgressRecorded: ("busy", "Checkpoint in"),
    ev.LoopChecked: ("plain", "Loop tested after"),
    ev.SignalReceived: ("wait", "Signal received"),
    ev.SignalConsumed: ("wait", "Signal taken by"),
    ev.SignalsPassedOver: ("wait", "Signals passed over by"),
    ev.CompensationStarted: ("undo", "Undoing"),
    ev.Compensated: ("undo", "Undid"),
    ev.CompensationFailed: ("bad", "Could not undo"),
    ev.HookStarted: ("undo", "Started"),
    ev.HookCompleted: ("undo", "Completed"),
    ev.HookFailed: ("bad", "Failed"),
    ev.CompensationRetried: ("steer", "Undo retried"),
    ev.CompensationSkipped: ("steer", "Undo skipped"),
    ev.EffectResolved: ("steer", "Resolved"),
    ev.ResolvedInChild: ("steer", "Resolved in a child"),
    ev.UnwindingFinished: ("undo", "Unwinding finished"),
}


def step_of(entry: TimelineEntry) -> StepPlan | None:
    """None for a hook, or for a step that an upgrade has since removed."""
    index, steps = entry.step_index, entry.plan.steps
    step = steps[index] if index is not None and index < len(steps) else None
    is_renamed = entry.part is not None or entry.plan.body  # A part or a call has its own name.
    return step if step and (is_renamed or step.name == entry.step) else None


def subject(entry: TimelineEntry) -> str:
    event, step = entry.record, step_of(entry)
    if isinstance(event, ev.SignalReceived):
        return event.name
    if isinstance(event, ev.WorkflowRewound):
        return entry.step or "start"
    if entry.part is not None and not isinstance(step, Parallel):
        return f"{entry.step}[{entry.part}]"
    return entry.step or ""


def tell(entry: TimelineEntry) -> Told:
    event, step = entry.record, step_of(entry)
    tone, verb = _WORDS.get(type(event), ("plain", entry.event))
    if isinstance(event, ev.StepStarted) and step and step.is_wait:
        tone, verb = "wait", "Waiting at"
    elif isinstance(event, ev.StepSkipped) and event.timed_out:
        tone, verb = "wait", "Timed out at"
    elif isinstance(event, ev.WorkflowFailed):
        verb = ("Deadline passed" if event.deadline else verb) + (" at" if entry.step else "")
    elif isinstance(event, ev.WorkflowPruned) and event.erased:
        verb = "Erased"
    elif isinstance(event, ev.WorkflowStarted) and event.forked_from:
        verb = "Forked"
    notes = [
        entry.loop_pass and f"pass {entry.loop_pass:,}",
        (entry.attempt or 0) > 1 and f"attempt {entry.attempt}",
        entry.lost and "lost the race",
        arguments_of(entry, 80),
        (result := result_of(entry, 60)) and f"gives {result}",
        *_particulars(entry, step),
        _jump(entry),
        entry.actor and f"by {clip(entry.actor, 60)}",
    ]
    return Told(tone, verb, [note for note in notes if isinstance(note, str) and note])


def _jump(entry: TimelineEntry) -> str | None:
    target, steps = getattr(entry.record, "jump", None), entry.plan.steps
    if target is None:
        return None
    if target > len(steps):
        return "ends the round"
    return f"jumps to {steps[target].name if target < len(steps) else 'the end'}"


def _patched(patch: str) -> str:
    return patch and f"patched {clip(', '.join(unpack(patch)), 80)}"


def _particulars(entry: TimelineEntry, step: StepPlan | None) -> list[object]:
    """Phrases, among which anything that is not text is dropped."""
    match event := entry.record:
        case ev.StepStarted() if step:
            noun = "workflow" if event.targets else "item" if isinstance(step, ForEach) else "part"
            return [
                (isinstance(step, Group) or event.targets)
                and count(len(event.targets) or event.size, noun),
                step.kind == "detach" and "detached",
                (quorum := getattr(step, "quorum", None)) and f"needs {quorum:,}",
                getattr(step, "approval", False) and "for an approval",
                event.until and f"until {moment(event.until)}",
            ]
        case ev.AttemptFailed(retry_at=int(due)) if due > event.at:
            return [f"next attempt in {span((due - event.at) / SECOND)}"]
        case ev.StepCompleted() if event.pivot or "pivot" in event.summary or (step and step.pivot):
            return ["point of no return"]
        case ev.StepSkipped(timed_out=False):
            return ["its condition did not hold"]
        case ev.ProgressRecorded():
            return [preview(event.checkpoint, 60)]
        case ev.ValueDrawn():
            return [event.call, clip(event.value, 80)]
        case ev.StatePublished():
            return [clip(", ".join(unpack(event.changes)), 80)]
        case ev.CallsAbandoned():
            return [clip(", ".join(event.calls), 120), event.lost and "lost the race"]
        case ev.LoopChecked():
            return ["goes round again" if event.again else "leaves the loop"]
        case ev.SignalReceived():
            return [event.payload != "null" and preview(event.payload, 60)]
        case ev.SignalRefused():
            return [f"{event.name}: {event.error}"]
        case ev.ResolvedInChild():
            return [event.site]
        case ev.SignalConsumed():
            return [f"{event.name}, from event {event.signal:,}"]
        case ev.WorkflowStarted():
            return [
                _patched(event.patch),
                event.upgraded and "upgraded",
                event.not_before and f"not before {moment(event.not_before)}",
            ]
        case ev.WorkflowRestarted():
            return [f"round {event.round:,}", event.definition and "upgraded"]
        case ev.RoundsPruned():
            return [count(event.rounds, "round")]
        case ev.WorkflowFailed():
            return [event.unwind and "unwinds"]
        case ev.WorkflowPruned():
            return [f"it had ended as {event.outcome}"]
        case ev.WorkflowCancelled():
            return [event.force and "forced"]
        case ev.WorkflowRewound():
            return [
                "undoing effects" if event.compensate else "with no undos",
                _patched(event.patch),
                event.definition and "upgraded",
                event.force and "forced",
            ]
    return []


def describe_step(step: StepPlan) -> str:
    """What kind of step it is, in a word or two."""
    kinds = {"task": "", "for_each": "for each", "detach": "detached", "workflows": "join"}
    words = [
        "approval" if getattr(step, "approval", False) else kinds.get(step.kind, step.kind),
        f"quorum {quorum}" if (quorum := getattr(step, "quorum", None)) else "",
        "if" if any(guard.loop_end is None for guard in step.guards) else "",
        "loop" if step.loop else "",
        "pivot" if step.pivot else "",
    ]
    return " · ".join(filter(None, words))
