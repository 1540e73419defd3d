"""How undos start and end, and what a person's word does to an effect."""

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import Call
from sagafold.domain.effects.effect import Effect, Result, Site, Terms
from sagafold.domain.effects.states import FATES, Move, learn
from sagafold.domain.fold import effects, executions
from sagafold.domain.run import Execution, Run


def unwind(run: Run) -> None:
    """All that has ended is to be undone, and so is all that has yet to end."""
    effects.owe_undos(run, effects.after(run, 0))
    run.unwinding = "running"


def add_hook(run: Run, name: str, call: Call | None, version: int) -> None:
    """A hook is an undo with nothing to undo."""
    if call:
        site, head = Site("hook", run.progress.position, name, f"/{name}"), run.history.head
        hook = effects.open_effect(run, version, site, Terms(call), 0, head, version)
        hook.outcome, hook.fate, hook.result = "happened", "owed", Result(b"", head)
        run.ledger.end(run.ledger.add(hook), version)
        run.ledger.vacate(hook)
        run.unwinding = "running"


def undo_started(run: Run, event: ev.CompensationStarted | ev.HookStarted) -> None:
    if run.undoing is None:
        effect = run.ledger[event.effect]
        if effect.site.role == "group" and effect.result is None:
            _cover_strays(run, effect)
        run.undoing, effect.undo_id = effect.id, event.execution
        run.ledger.move(effect, "begin")
        _open_undo(run, effect)
    if execution := run.executions.get(event.execution):
        executions.begin_attempt(execution, event)


def _open_undo(run: Run, effect: Effect) -> None:
    if effect.terms.undo and effect.remedy != "child":
        number = effect.undo_id
        run.executions[number] = Execution(number, effect.id, "undo", effect.terms.undo)


def _cover_strays(run: Run, whole: Effect) -> None:
    """The undo of a half-done group answers for the parts that nothing else will undo."""
    for part in list(run.ledger.since(whole.visit)):
        waits_for_it = part.fate in ("owed", "undone") and part.remedy in (None, "lookup")
        if part.whole == whole.id and part.stands and waits_for_it and not part.covered:
            part.covered, whole.parts = True, (*whole.parts, part.id)
            # What an unwound child has left is not undone until the group's undo has run.
            run.ledger.move(part, "land")


def undo_failed(run: Run, event: ev.AttemptFailed) -> None:
    run.cost += event.cost
    assert run.undoing is not None
    if execution := run.executions.get(event.execution):
        executions.end_attempt(execution, event)
    if event.retry_at is None:
        run.executions.pop(event.execution, None)
        run.blocked = event.error
        run.ledger.move(run.ledger[run.undoing], "block")


def undo_completed(run: Run, event: ev.Compensated | ev.HookCompleted) -> None:
    effect = run.ledger[event.effect]
    run.cost += event.cost
    if effect.remedy == "child":
        effect.summary, effect.child_undone = event.summary, True
        _close(run, effect, "defer" if effect.remedy else "undo")
        return
    if effect.outcome == "unknown":
        effect.concern = ""  # It was undone by its key, whichever input that had.
    if effect.is_made_of_child:
        effect.summary = ("unwound",)
    _close(run, effect, "undo")
    if effect.fate == "owed":
        run.unwinding = "running"


def undone_by_parent(run: Run, event: ev.UndoneByParent) -> None:
    run.amended = True
    for effect in list(run.ledger.since(0)):
        if effect.stands and effect.fate in ("standing", "owed") and not effect.under_way:
            run.ledger.move(effect, "undo")


def compensation_retried(run: Run, event: ev.CompensationRetried) -> None:
    run.amended = True
    _unblock(run)


def _unblock(run: Run) -> None:
    if run.blocked is not None and run.undoing is not None:
        effect, run.blocked = run.ledger[run.undoing], None
        run.ledger.move(effect, "unblock")
        _open_undo(run, effect)


def compensation_skipped(run: Run, event: ev.CompensationSkipped) -> None:
    run.amended = True
    if not event.effect:
        _unblock(run)
        return
    _close(run, run.ledger[event.effect], "skip")
    for visit in run.visits.values() if run.unwound else ():
        visit.broken = True  # A step cannot complete once a part of it is given up.


def effect_resolved(run: Run, event: ev.EffectResolved) -> None:
    effect, run.amended = run.ledger[event.effect], True
    had_concern, effect.concern = bool(effect.concern), ""
    if event.outcome == "reversed":
        _withdraw(run, effect)
        _close(run, effect, "reverse")
    elif event.outcome and (effect.result is None or event.result is not None):
        _settle(run, effect, event)
    elif had_concern and effect.result and effect.terms.undo:
        run.ledger.review(effect)  # Its outcome is known, and its undo still answers for it.
    elif "resolve" in FATES[effect.fate] and (effect.fate != "undone" or effect.child):
        _close(run, effect, "resolve")
    else:
        run.ledger.review(effect)


def resolved_in_child(run: Run, event: ev.ResolvedInChild) -> None:
    """It only shows that the run has had the command."""


def _settle(run: Run, effect: Effect, event: ev.EffectResolved) -> None:
    """A person has found out what happened."""
    if event.outcome == "absent":
        effect.outcome, effect.pinned = learn(effect.outcome, "refutation"), True
    else:
        effect.outcome, effect.note = learn(effect.outcome, "success"), ""
        value, mark = (event.result or "").encode(), effect.base
        if effect.result and effect.counted:
            mark = effect.result.mark
        effect.result = Result(value, mark, adoptable=not effect.counted, next_step=event.next_step)
    if effect.fate == "blocked":
        _close(run, effect, "defer")
    elif effect.fate in ("resolved", "skipped"):
        is_owed = run.unwound or effect.fate == "skipped"
        run.ledger.move(effect, "resume")
        effects.owe_undos(run, [effect] if is_owed else [])
    run.ledger.review(effect)
    if run.ledger.owed:
        run.unwinding = "running"


def _withdraw(run: Run, effect: Effect) -> None:
    """A part that a person has undone must run again before its group can complete."""
    visit = run.visits.get(effect.visit)
    if visit and visit.winners.pop(effect.site.part, None):
        if visit.halted:
            visit.failed[effect.site.part] = effect.id
        else:
            visit.again = sorted([*visit.again, effect.site.part])
        run.ledger.vacate(effect)
    elif visit and visit.whole == effect.id:
        visit.whole = 0


def _close(run: Run, effect: Effect, how: Move) -> None:
    if run.undoing == effect.id:
        run.executions.pop(effect.undo_id, None)
        run.undoing = run.blocked = None
    run.ledger.move(effect, how)


def unwinding_finished(run: Run, event: ev.UnwindingFinished) -> None:
    run.unwinding = "done"
