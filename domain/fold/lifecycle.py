"""How a run starts, ends, and is steered."""

from functools import lru_cache

import msgspec

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import Plan, read_plan
from sagafold.domain.effects.effect import Consent
from sagafold.domain.errors import StoreError
from sagafold.domain.fold import calls, effects, leaving, signals, steps, unwinding
from sagafold.domain.inbox import Inbox
from sagafold.domain.moments import after
from sagafold.domain.programs.progress import new_progress
from sagafold.domain.run import Fork, Format1, Origin, Place, Run, Stall, Timer
from sagafold.domain.state import Limits, unpack

_NO_PROGRESS = (
    ev.WorkflowStalled,
    ev.WorkflowPaused,
    ev.WorkflowResumed,
    ev.WorkflowForked,
    ev.SignalReceived,
    ev.SignalRefused,
    ev.SignalDismissed,
    ev.ResolvedInChild,
    ev.ProgressRecorded,
    ev.DefaultsAdded,
    ev.ChildChanged,
    ev.TimerMoved,
    ev.RoundsPruned,
)


@lru_cache(maxsize=32)
def _read_limits(text: str) -> Limits:
    return msgspec.json.decode(text, type=Limits)


def within_budget(limits: Limits, plan: Plan) -> Limits:
    if plan.budget is None:
        return limits
    tighter = {
        name: min(allowed, getattr(limits, name))
        for name in ("max_transitions", "max_items", "max_state_bytes")
        if (allowed := getattr(plan.budget, name)) is not None
    }
    return msgspec.structs.replace(limits, **tighter)


def _adopt(run: Run, definition: str) -> None:
    run.plan = read_plan(definition)
    run.limits = within_budget(run.origin.limits, run.plan)


def restart_deadline(run: Run, now: int) -> None:
    seconds, since = run.plan.deadline, max(now, run.origin.not_before)
    run.deadline = None if seconds is None else Timer(since, after(since, seconds))


def started(run: Run, event: ev.WorkflowStarted) -> None:
    if event.format > ev.FORMAT:
        raise StoreError(
            f"workflow {run.id} was stored in format {event.format} by a newer sagafold, and this "
            f"one reads up to format {ev.FORMAT}; upgrade sagafold"
        )
    run.origin = Origin(
        format=event.format,
        created_at=event.at,
        limits=_read_limits(event.limits),
        queue=event.queue,
        priority=event.priority,
        not_before=event.not_before,
        exclusive=event.exclusive,
        dispatch_key=event.key,
        input_digests=event.input_digests,
        trace=event.trace,
        parent=event.parent,
        started_by=event.started_by,
        forked_from=event.forked_from,
        lineage=event.lineage,
        covered=event.covered,
        supervised=event.supervised,
        past_pivot=event.pivots > 0,
        tags=event.tags,
        source=event.started_by or event.forked_from,
        depth=event.depth,
    )
    run.format_1 = Format1() if event.format == 1 else None
    _adopt(run, event.definition)
    restart_deadline(run, event.at)
    run.progress = new_progress(run.plan)
    run.plan = run.progress.begin(run.plan, event)
    mark = run.progress.mark(event.step, event.originator_version, 0, event.jump)
    run.history.add(mark, unpack(event.state) | unpack(event.patch))


def key_taken(run: Run, event: ev.ExclusiveKeyTaken) -> None:
    assert run.place
    run.place = Place(run.place.key, "holds", run.place.joined, event.originator_version)
    restart_deadline(run, event.at)


def completed(run: Run, event: ev.WorkflowCompleted) -> None:
    run.outcome, run.ended_at = "completed", event.at
    run.result = None if event.result is None else event.result.encode()


def _halt(run: Run, event: ev.Event) -> None:
    run.ended_at = event.at
    for visit in run.visits.values():
        steps.halt(run, visit, event.originator_version)


def failed(run: Run, event: ev.WorkflowFailed) -> None:
    run.outcome, run.error, run.failed_at = "failed", event.error, event.at
    run.classes = event.classes
    if event.failed or event.redo:
        calls.failed(run, event)
    _halt(run, event)
    if event.unwind:
        run.unwound = True
        unwinding.unwind(run)
    if event.deadline:
        unwinding.add_hook(run, "on_deadline", run.plan.on_deadline, event.originator_version)


def cancelled(run: Run, event: ev.WorkflowCancelled) -> None:
    run.outcome, run.pauses, run.unwound = "cancelled", (), True
    _halt(run, event)
    unwinding.unwind(run)
    unwinding.add_hook(run, "on_cancel", run.plan.on_cancel, event.originator_version)


def stopped(run: Run, event: ev.WorkflowStopped) -> None:
    run.outcome, run.pauses = "cancelled", ()
    _halt(run, event)


def _resume_life(run: Run, now: int) -> None:
    run.outcome = run.error = run.failed_at = run.result = None
    run.classes = ()
    restart_deadline(run, now)


def retried(run: Run, event: ev.WorkflowRetried) -> None:
    _resume_life(run, event.at)
    consent = Consent(event.keep, event.repeat)
    if run.progress.redo:
        leaving.leave(run, run.version, run.progress.redo, consent, event)
    if event.keep or event.repeat:
        for effect in run.failed_parts():
            effects.accept(effect, consent)
    run.progress.retry([visit.site.slot for visit in run.visits.values() if visit.step.is_wait])
    for visit in list(run.visits.values()):
        if visit.step.is_wait:
            run.close_visit(visit, event.at)
        else:
            steps.take_up(run, visit)


def rewound(run: Run, event: ev.WorkflowRewound) -> None:
    history = run.history
    target = history.marks[event.mark]
    if run.awaits_check:
        calls.withdraw_undos(run)
    run.unwound, run.ended_at = False, event.at
    run.unwinding = "running" if run.unwinding == "running" else "none"
    consent = Consent(event.keep, event.repeat, event.signals == "replay")
    if event.signals == "drop":
        run.inbox = Inbox()
    signals.void_decisions(run, rewound=True)
    leaving.leave(run, target.version, event.dropped, consent, event, undo=event.compensate)
    run.ledger.first_gone = None
    if event.state is None:
        history.go_back(event.mark, unpack(event.patch))
    else:
        history.start_over(unpack(event.state))
    if event.definition:
        old = run.plan
        _adopt(run, event.definition)
        run.plan = run.progress.upgrade(old, run.plan, history)
    run.cost = target.cost
    run.progress.go_back(run.plan, target, event)
    _resume_life(run, event.at)


def forked(run: Run, event: ev.WorkflowForked) -> None:
    run.forks.append(Fork(event.fork, event.basis, event.originator_version))
    run.amended = True


def paused(run: Run, event: ev.WorkflowPaused) -> None:
    run.pauses += (event.cause,)


def resumed(run: Run, event: ev.WorkflowResumed) -> None:
    """A parent lifts only its own pause, and a person lifts them all."""
    others = (cause for cause in run.pauses if cause != event.cause)
    run.pauses = tuple(others) if event.cause == "parent" else ()


def stalled(run: Run, event: ev.WorkflowStalled) -> None:
    earlier = run.stall if run.stall and run.stall.cause == event.cause else None
    tried = signals.with_build(earlier.tried if earlier else (), event.code) if event.code else ()
    run.stall = Stall(event.cause, event.error, earlier.since if earlier else event.at, tried)


def review_stall(run: Run, event: ev.Event) -> None:
    """Whatever moves a stalled run ends its stall."""
    stall = run.stall
    assert stall
    # The effect that a decision was needed on may be a child's, and be resolved there.
    may_decide = stall.cause == "decision" and isinstance(event, ev.ChildChanged)
    if isinstance(event, _NO_PROGRESS) and not may_decide:
        return
    # Whether a handler's build can read its state is known only when the attempt ends.
    trying = isinstance(event, ev.AttemptStarted) and event.claim
    if stall.cause == "code" and (trying or getattr(event, "cause", None) == "unreadable"):
        return
    run.stall = None
    if run.deadline and stall.stops_the_clock:
        run.deadline.at += max(event.at - stall.since, 0)


def timer_moved(run: Run, event: ev.TimerMoved) -> None:
    timer = run.visits[event.visit].timer if event.visit else run.deadline
    assert timer
    timer.at += event.held - timer.held
    timer.held, timer.holds = event.held, event.holds


def defaults_added(run: Run, event: ev.DefaultsAdded) -> None:
    run.history.add_defaults(unpack(event.changes))


def imported(run: Run, event: ev.WorkflowImported) -> None:
    run.inert = "imported"


def pruned(run: Run, event: ev.WorkflowPruned) -> None:
    """Forget everything, so that a fold is the same with or without the deleted events."""
    origin = Origin(
        created_at=event.at,
        dispatch_key=event.dispatch_key,
        source=event.source,
        tag_digests=event.tag_digests,
    )
    blank = Run(run.id, Plan(event.workflow, ()), origin)
    blank.inert = "erased" if event.erased else "pruned"
    blank.outcome = event.outcome  # type: ignore[assignment]
    run.become(blank)
