"""Recording what a handler did."""

import msgspec

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.family import cover_children
from sagafold.domain.effects.effect import Effect, Site
from sagafold.domain.errors import DefinitionError, LimitExceeded
from sagafold.domain.fold.executions import leaves_doubt
from sagafold.domain.ports import Transaction
from sagafold.domain.run import Execution, Run
from sagafold.domain.steps.attempts import fail_attempt, record_timeout
from sagafold.domain.steps.endings import bounded
from sagafold.domain.steps.reports import Report, completion
from sagafold.domain.turn import Turn

_compensated = ev.unchecked(ev.Compensated)
_UNDO_BEGUN = ("undoing", "overtaken", "blocked", "skipped", "undone", "reversed")
"""An undo that was given up on may still report that it has finished."""


def record(saga: WorkflowAggregate, tx: Transaction, report: Report) -> bool:
    """Emit what `report` means for the run. True if the report's saves are to commit with that."""
    turn, run = Turn(saga, tx), saga.run
    execution = run.executions.get(report.execution)
    if execution and execution.running == report.started:
        in_time = execution.timeout_at is None or report.at < execution.timeout_at
        if in_time or report.cause == "unstarted":
            return _record_on_time(turn, execution, report)
        record_timeout(turn, execution)
    effect = run.ledger.effects.get(report.effect)
    if run.inert or report.purpose == "lookup":
        return False
    if effect is None:
        _record_straggler(turn, report)
        return False
    if report.purpose == "undo":
        # An undo that was given up on has finished after all. It may have missed what landed since.
        finished = report.error is None and effect.fate == "skipped"
        return finished and report.started > effect.landed_at and _record_undo(turn, effect, report)
    if not _reopen_outer_undo(turn, effect, report) and _is_news(run, effect, report):
        lost_lease = bool(execution and report.started in execution.crashed)
        _record_late(turn, effect.site, report, adoptable=lost_lease and report.error is None)
    return False


def _record_straggler(turn: Turn, report: Report) -> None:
    if report.site is None or report.purpose != "run" or report.saved:
        return
    result = report.result.encode() if report.error is None else None
    may_stand = result is not None or leaves_doubt(report.cause)
    if may_stand and turn.run.ledger.stragglers.is_news(report.effect, result):
        _record_late(turn, report.site, report)


def _undone_by(run: Run, effect: Effect) -> Effect:
    return run.ledger[effect.whole] if effect.covered else effect


def _reopen_outer_undo(turn: Turn, effect: Effect, report: Report) -> bool:
    """A repeated success in a child may have come after the undo that stands for the whole child.
    True if that undo is to run again."""
    run = turn.run
    if report.error is not None or report.saved or effect.terms.has_receipt or effect.terms.pure:
        return False
    if not run.has_result(effect, report.result.encode()):
        return False
    while run.origin.covered and run.outcome == "completed" and not effect.left_at:
        parent = turn.tx.load(run.origin.parent or "")
        if parent is None or run.id not in parent.run.ledger.by_child:
            break
        run, effect = parent.run, parent.run.ledger[parent.run.ledger.by_child[run.id]]
        outer = _undone_by(run, effect)
        if outer.undo_id and outer.fate in _UNDO_BEGUN and not effect.is_made_of_child:
            step, summary = effect.site.step, effect.summary
            news = ev.ChildChanged(step=step, effect=effect.id, summary=summary, landed=True)
            turn.tell(parent, news)
            return True
    return False


def _is_news(run: Run, effect: Effect, report: Report) -> bool:
    """Whether the end of an attempt that was given up on tells the ledger anything."""
    if effect.terms.has_receipt and effect.result is not None:
        return False
    undo_begun = _undone_by(run, effect).fate in _UNDO_BEGUN
    if report.error is not None:
        dismissed = effect.outcome == "absent" or (undo_begun and effect.outcome == "unknown")
        return dismissed and leaves_doubt(report.cause)
    # Another attempt may save the same change, so a stale one's saves are dropped, and it too.
    known = run.has_result(effect, report.result.encode())
    return not report.saved and (undo_begun or not known)


def _record_on_time(turn: Turn, execution: Execution, report: Report) -> bool:
    run = turn.run
    effect = run.ledger[execution.effect]
    if report.error is not None:
        _record_failure(turn, execution, effect, report, report.error)
        return False
    if execution.purpose == "undo":
        return _record_undo(turn, effect, report)
    visit = run.visits.get(effect.visit)
    if visit is None or (execution.purpose == "lookup" and effect.fate == "owed"):
        _record_late(turn, effect.site, report, awaited=True)
        return True
    try:
        event = completion(run, effect, report)
    except (LimitExceeded, DefinitionError) as refusal:
        report.cause = "result"
        if isinstance(refusal, LimitExceeded):
            report.changes, report.value = {}, None
        _record_failure(turn, execution, effect, report, bounded(refusal))
        return False
    turn.emit(event)
    return True


def _record_failure(
    turn: Turn, execution: Execution, effect: Effect, report: Report, error: str
) -> None:
    # What can be kept of a refused result may be enough for its undo.
    keeps = report.cause == "result" and (report.changes or report.value) and effect.terms.undo
    fail_attempt(
        turn,
        execution,
        error,
        report.cause,
        retryable=report.retryable,
        retry_after=report.retry_after,
        classes=report.classes,
        cost=report.cost,
        keyed=report.keyed and not effect.is_effectful,
        result=report.result if keeps and execution.purpose != "undo" else None,
    )
    if report.cause == "unreadable":
        turn.emit(ev.WorkflowStalled(cause="code", error=error, code=report.code))


def _record_late(
    turn: Turn, site: Site, report: Report, *, awaited: bool = False, adoptable: bool = False
) -> None:
    named, is_known = isinstance(report.next_step, str), report.effect in turn.run.ledger.effects
    event = ev.LateResultRecorded(
        step=site.step,
        execution=report.effect,
        result=report.result,
        awaited=awaited,
        error=report.error,
        adoptable=adoptable and (named or report.next_step is None),
        next_step=str(report.next_step) if adoptable and named else None,
        cost=report.cost,
        saved=report.saved,
        keyed=report.keyed,
        site="" if is_known else msgspec.json.encode(site).decode(),
        generation=0 if is_known else report.generation,
    )
    turn.emit(event)


def _record_undo(turn: Turn, effect: Effect, report: Report) -> bool:
    kind = ev.HookCompleted if effect.site.role == "hook" else _compensated
    event = kind(
        step=effect.site.step,
        execution=report.execution,
        effect=effect.id,
        cost=report.cost,
        saved=report.saved,
    )
    turn.emit(event)
    if effect.child or effect.parts:
        cover_children(turn, turn.run, effect)
    return True


def record_progress(
    saga: WorkflowAggregate, number: int, started: int, checkpoint: bytes, now: int
) -> None:
    """Only the attempt now running may move the checkpoint."""
    execution = saga.run.executions.get(number)
    if execution and execution.running == started:
        step, text = saga.run.ledger[execution.effect].site.step, checkpoint.decode()
        saga.emit(ev.ProgressRecorded(step=step, execution=number, checkpoint=text), now)
