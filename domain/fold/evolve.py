"""The fold: a run and an event give the next run. It runs no handler and reads no clock."""

from collections.abc import Callable
from typing import Any

from sagafold.domain import events as ev
from sagafold.domain.fold import (
    calls,
    executions,
    format_1,
    lifecycle,
    rounds,
    signals,
    steps,
    unwinding,
)
from sagafold.domain.fold.exclusive import key_wanted, review_place
from sagafold.domain.run import Run, command_id

_RULES: dict[type[ev.Event], Callable[[Run, Any], None]] = {
    ev.WorkflowStarted: lifecycle.started,
    ev.ExclusiveKeyWanted: key_wanted,
    ev.ExclusiveKeyTaken: lifecycle.key_taken,
    ev.WorkflowCompleted: lifecycle.completed,
    ev.WorkflowRestarted: rounds.restarted,
    ev.EarlierRounds: rounds.earlier_rounds,
    ev.RoundsPruned: rounds.rounds_pruned,
    ev.WorkflowFailed: lifecycle.failed,
    ev.WorkflowCancelled: lifecycle.cancelled,
    ev.WorkflowStopped: lifecycle.stopped,
    ev.WorkflowRetried: lifecycle.retried,
    ev.WorkflowRewound: lifecycle.rewound,
    ev.WorkflowForked: lifecycle.forked,
    ev.WorkflowPaused: lifecycle.paused,
    ev.WorkflowResumed: lifecycle.resumed,
    ev.WorkflowStalled: lifecycle.stalled,
    ev.WorkflowImported: lifecycle.imported,
    ev.WorkflowPruned: lifecycle.pruned,
    ev.TimerMoved: lifecycle.timer_moved,
    ev.DefaultsAdded: lifecycle.defaults_added,
    ev.WorkflowChecked: calls.checked,
    ev.ValueDrawn: calls.value_drawn,
    ev.StatePublished: calls.state_published,
    ev.CallsAbandoned: calls.calls_abandoned,
    ev.StepStarted: steps.step_started,
    ev.StepCompleted: steps.step_completed,
    ev.StepSkipped: steps.step_skipped,
    ev.StepDiverted: steps.step_diverted,
    ev.PartStarted: steps.part_started,
    ev.PartCompleted: steps.part_completed,
    ev.RunsStarted: steps.runs_started,
    ev.LoopChecked: steps.loop_checked,
    ev.SignalReceived: signals.received,
    ev.SignalRefused: signals.refused,
    ev.SignalConsumed: signals.consumed,
    ev.SignalsPassedOver: signals.passed_over,
    ev.SignalUnfit: signals.unfit,
    ev.SignalDismissed: signals.dismissed,
    ev.LookupStarted: executions.lookup_started,
    ev.LateResultRecorded: executions.late_result,
    ev.ProgressRecorded: executions.progress,
    ev.ChildChanged: executions.child_changed,
    ev.StepFailed: executions.attempt_failed,
    ev.PartFailed: executions.attempt_failed,
    ev.LookupFailed: executions.attempt_failed,
    ev.EffectNotFound: executions.attempt_failed,
    ev.ExecutionInterrupted: executions.attempt_failed,
    ev.ExecutionDropped: executions.attempt_failed,
    ev.CompensationFailed: unwinding.undo_failed,
    ev.HookFailed: unwinding.undo_failed,
    ev.CompensationStarted: unwinding.undo_started,
    ev.HookStarted: unwinding.undo_started,
    ev.Compensated: unwinding.undo_completed,
    ev.HookCompleted: unwinding.undo_completed,
    ev.UndoneByParent: unwinding.undone_by_parent,
    ev.CompensationRetried: unwinding.compensation_retried,
    ev.CompensationSkipped: unwinding.compensation_skipped,
    ev.EffectResolved: unwinding.effect_resolved,
    ev.ResolvedInChild: unwinding.resolved_in_child,
    ev.UnwindingFinished: unwinding.unwinding_finished,
}

RUN_EVENTS = frozenset(_RULES)


def evolve(run: Run, event: ev.Event) -> None:
    """Apply `event` to `run`, in place: copying would make a fold quadratic."""
    if run.stall:
        lifecycle.review_stall(run, event)
    if run.format_1:
        format_1.apply(run, event, _RULES[type(event)])
    else:
        _RULES[type(event)](run, event)
    if run.place or run.origin.exclusive is not None:
        review_place(run, event)
    run.version, run.updated_at = event.originator_version, event.at
    if isinstance(event, ev.Commanded) and event.key is not None and not run.inert:
        run.commands.add(command_id(type(event), event.key, getattr(event, "name", "")))
