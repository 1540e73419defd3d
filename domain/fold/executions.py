"""How the attempts at a step, and at its lookup, start and fail."""

import msgspec

from sagafold.domain import events as ev
from sagafold.domain.effects.effect import WHOLE, Effect, Result, Site, Terms
from sagafold.domain.effects.states import News, learn
from sagafold.domain.fold import effects
from sagafold.domain.moments import after
from sagafold.domain.run import Execution, Run, Visit

_NEWS: dict[ev.Cause, News] = {
    "error": "doubt",
    "timeout": "doubt",
    "crash": "doubt",
    "conflict": "doubt",
    "hung": "doubt",
    "permanent": "no effect",
    "declined": "no effect",
    "unstarted": "no effect",
    "unreadable": "no effect",
    "dropped": "no effect",
    "settled": "refutation",
    "absent": "refutation",
    "result": "success",
}
_GIVEN_UP = ("timeout", "crash", "hung")
_UNREPORTED = (*_GIVEN_UP, "result")
"""Nobody can say that such an attempt did not use its key."""
_USES_NO_ATTEMPT = ("crash", "conflict", "unstarted", "unreadable")


def leaves_doubt(cause: ev.Cause) -> bool:
    return _NEWS.get(cause) in ("doubt", "success")


def begin_attempt(execution: Execution, event: ev.AttemptStarted) -> None:
    timeout = execution.call.timeout
    execution.attempt, execution.repeat = event.attempt, False
    execution.running = event.originator_version
    execution.timeout_at = None if timeout is None else after(event.at, timeout)


def end_attempt(execution: Execution, event: ev.AttemptFailed) -> None:
    if event.cause == "crash":
        execution.crashed += (execution.running,)
    execution.conflicts += event.cause in ("conflict", "unstarted")
    execution.running, execution.timeout_at = 0, None
    execution.retry_at, execution.repeat = event.retry_at or 0, event.cause in _USES_NO_ATTEMPT


def lookup_started(run: Run, event: ev.LookupStarted) -> None:
    if event.execution not in run.executions:
        effect = run.ledger[event.execution]
        _look_up(run, effect)
        effect.under_way = True
        run.ledger.review(effect)
        if visit := run.visits.get(effect.visit):
            visit.under_way += 1
    begin_attempt(run.executions[event.execution], event)


def _look_up(run: Run, effect: Effect) -> None:
    assert effect.terms.lookup
    run.executions[effect.id] = Execution(effect.id, effect.id, "lookup", effect.terms.lookup)


def attempt_failed(run: Run, event: ev.AttemptFailed) -> None:
    run.cost += event.cost
    if not event.execution:
        if visit := run.visit(event.visit):
            visit.error, visit.classes = event.error, event.classes
            _break(run, visit, 0, event)
        return
    if run.children.pop(event.execution, None):
        effect = run.ledger[event.execution]
        effect.summary, effect.note, effect.classes = event.summary, event.error, event.classes
        _give_up(run, effect, event)
        return
    execution = run.executions[event.execution]
    end_attempt(execution, event)
    if execution.purpose == "undo":
        return
    effect = run.ledger[execution.effect]
    if execution.purpose == "run" or event.cause in ("absent", "result"):
        _learn_from(run, effect, event)
    if event.retry_at is not None:
        return
    del run.executions[execution.id]
    if execution.purpose == "run":
        effect.classes = event.classes
    effect.looked_up = execution.purpose == "lookup"
    if effect.remedy == "lookup" and event.cause != "hung":
        _look_up(run, effect)
    else:
        _give_up(run, effect, event)


def _learn_from(run: Run, effect: Effect, event: ev.AttemptFailed) -> None:
    cause = event.cause
    effect.declared |= event.keyed or cause in _UNREPORTED
    effect.unheard |= cause in _GIVEN_UP
    effect.outcome = learn(effect.outcome, _NEWS[cause])
    if cause != "absent" and (cause != "dropped" or not effect.note):
        effect.note = event.error
    if _NEWS[cause] == "refutation" and effect.outcome == "absent":
        effect.pinned, effect.concern = cause == "absent", ""
    if cause == "result":
        text = event.result
        kept = None if text is None else Result(text.encode(), effect.base, partial=True)
        # A result that was to be adopted has been refused, and must not be offered again.
        if effect.result is None or effect.result.adoptable:
            effect.result = kept
    run.ledger.review(effect)


def _give_up(run: Run, effect: Effect, event: ev.AttemptFailed) -> None:
    effects.end(run, effect, event.originator_version)
    run.ledger.vacate(effect)
    if visit := run.visits.get(effect.visit):
        visit.failed[effect.site.part] = effect.id
        if visit.error is None and event.cause != "dropped":
            visit.error = effect.note
        if effect.site.part == WHOLE:
            visit.classes = effect.classes
            _break(run, visit, effect.id, event)


def _break(run: Run, visit: Visit, effect: int, event: ev.AttemptFailed) -> None:
    """A program can go on from a failure only while its run is live."""
    visit.broken, error = True, visit.error or event.error
    if not run.outcome and run.progress.fail(visit.site, error, visit.classes, effect):
        run.close_visit(visit, event.at)


def late_result(run: Run, event: ev.LateResultRecorded) -> None:
    effect = run.ledger.effects.get(event.execution) or _revive(run, event)
    version = event.originator_version
    run.cost, run.amended = run.cost + event.cost, True
    was_absent, known = effect.outcome == "absent", len(run.ledger.effects)
    effect.declared |= event.keyed or bool(event.saved)
    if event.error is None:
        value, saved = event.result.encode(), event.saved
        result = Result(value, effect.base, saved, (), True, event.adoptable, event.next_step)
        effects.take_result(run, effect, result, version)
    else:
        effect.outcome, effect.looked_up = learn(effect.outcome, "doubt"), False
        effect.note = event.error
    if was_absent and effect.terms.pivot and run.unwound:
        effect.concern = "it is a point of no return, and landed after the run was unwound"
    if event.awaited:
        del run.executions[effect.id]
        effects.end(run, effect, version)
    elif len(run.ledger.effects) == known:  # A different result is an effect of its own.
        effects.land(run, effect, version)


def _revive(run: Run, event: ev.LateResultRecorded) -> Effect:
    """A straggler has reported. No undo reaches its round, so a person must see to it."""
    site, nothing = msgspec.json.decode(event.site, type=Site), run.history.add_input({})
    effect = Effect(event.execution, site, Terms(), 0, nothing, event.generation, "absent")
    effect.under_way, effect.declared, effect.final = False, True, True
    effect.unheard, effect.concern = True, "it reported after its round had ended"
    return run.ledger.add(effect)


def child_changed(run: Run, event: ev.ChildChanged) -> None:
    effect = run.ledger[event.effect]
    effect.summary, run.amended = event.summary, True
    run.ledger.review(effect)
    if event.landed:
        effects.land(run, effect, event.originator_version)


def progress(run: Run, event: ev.ProgressRecorded) -> None:
    run.checkpoints[event.execution] = event.checkpoint.encode()
