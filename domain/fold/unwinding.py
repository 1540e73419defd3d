"""How an unwinding starts and proceeds. Cancel, failure and rewind all come through `unwind`."""

from msgspec.structs import replace

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import Call
from sagafold.domain.fold import executions
from sagafold.domain.fold.ledger import Entry, Fate
from sagafold.domain.fold.run import Execution, Run


def unwind(run: Run, mark: int) -> None:
    """Condemn all that entered the ledger after `mark`, and all that is still to enter it."""
    target = run.history.marks[mark]
    run.ledger.owe_from(target.entries)
    run.unwinding = "running"
    for execution in run.executions.values():
        execution.doomed = True
    for execution in run.remembered.values():
        execution.doomed |= execution.visit > target.version


def add_hook(run: Run, name: str, call: Call | None) -> None:
    if call:
        head = run.history.head
        run.ledger.enter(Entry(0, "hook", run.position, name, 0, head, head, call))
        run.unwinding = "running"


def undo_started(run: Run, event: ev.CompensationStarted | ev.HookStarted) -> None:
    if run.undoing is None:
        entry = run.ledger.entries[event.entry]
        run.ledger.cover_strays(event.entry)
        run.undoing = Execution(
            event.execution,
            "hook" if entry.role == "hook" else "undo",
            entry.step,
            entry.name,
            entry.undo,
            entry.part,
            child=entry.child,
            entry=event.entry,
        )
    executions.begin_attempt(run.undoing, event)


def undo_completed(run: Run, event: ev.Compensated | ev.HookCompleted) -> None:
    run.cost += event.cost
    _close(run, event.entry, "undone")
    if type(event) is ev.Compensated and event.partly:
        entry = run.ledger.entries[event.entry]
        note = f"its child {entry.child} has unresolved effects"
        doubt = replace(
            entry,
            fate="unresolved",
            note=note,
            child=None,
            left_by=entry.child,
            owed=False,
            late=True,
        )
        run.ledger.enter(doubt)


def attempt_failed(run: Run, event: ev.AttemptFailed) -> None:
    run.cost += event.cost
    run.pivots += event.pivot
    if run.undoing and run.undoing.id == event.execution:
        executions.fail_attempt(run.undoing, event)
        if event.retry_at is None:
            run.blocked = event.error
    elif event.execution:
        executions.fail(run, run.executions[event.execution], event)
    elif run.visit:
        run.visit.broken = True


def compensation_retried(run: Run, event: ev.CompensationRetried) -> None:
    run.blocked = None
    if undoing := run.undoing:
        undoing.attempt = undoing.crashes = undoing.conflicts = undoing.retry_at = 0
        undoing.repeat = False


def compensation_skipped(run: Run, event: ev.CompensationSkipped) -> None:
    if event.entry is None:
        run.blocked = None
        return
    _close(run, event.entry, "skipped")
    if run.visit and run.unwound:
        run.visit.broken = True  # A group cannot complete once a part of it is given up.


def effect_resolved(run: Run, event: ev.EffectResolved) -> None:
    _close(run, event.entry, "resolved")


def _close(run: Run, place: int, fate: Fate) -> None:
    run.ledger.close(place, fate)
    if run.undoing and run.undoing.entry == place:
        run.undoing = run.blocked = None


def unwinding_finished(run: Run, event: ev.UnwindingFinished) -> None:
    run.unwinding = "done"
