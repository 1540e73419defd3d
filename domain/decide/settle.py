"""The consequences of a command that need no worker, and so follow in its own transaction."""

from collections.abc import Callable

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide import attempts, steps
from sagafold.domain.decide.due import Action, due, is_released
from sagafold.domain.decide.ports import Scene

_unwinding_finished = ev.unchecked(ev.UnwindingFinished)


def settle(saga: WorkflowAggregate, scene: Scene) -> None:
    run, version = saga.run, -1
    while run.version != version:
        version = run.version
        for work in due(run):
            if perform := NEEDS_NO_WORKER.get(work.action):
                perform(saga, scene)
                if run.version != version:
                    break


def _release_children(saga: WorkflowAggregate, scene: Scene) -> None:
    """Stop the children that are no longer wanted. Each enters the ledger once it is still."""
    run = saga.run
    released = [e for e in run.executions.values() if e.child and is_released(run, e)]
    for execution in released:
        child = scene.load(execution.child or "")
        if child and _is_moving(child):
            child.emit(ev.WorkflowStopped(reason=f"its parent {run.id} let it go"), scene.now)
            settle(child, scene)
    phases = scene.phases([execution.child or "" for execution in released])
    for execution in released:
        if phases.get(execution.child or "", "settled") == "settled":
            attempts.fail_attempt(saga, scene.now, execution, "the child was stopped", "dropped")


def _is_moving(child: WorkflowAggregate) -> bool:
    run = child.run
    return run.outcome is None or (
        run.outcome == "failed" and not run.unwound and bool(run.executions)
    )


def _undo_child(saga: WorkflowAggregate, scene: Scene) -> None:
    run = saga.run
    place = run.ledger.next_owed()
    assert place is not None
    entry = run.ledger.entries[place]
    event = ev.CompensationStarted(
        step=entry.step, entry=place, execution=run.version + 1, child=entry.child
    )
    saga.emit(event, scene.now)
    child = scene.load(entry.child or "")
    if (
        child
        and not child.run.inert
        and not (child.run.outcome == "cancelled" and child.run.unwound)
    ):
        cancel = ev.WorkflowCancelled(reason=f"its parent {run.id} is undoing it", force=True)
        child.emit(cancel, scene.now)
        settle(child, scene)


def _watch_child_undo(saga: WorkflowAggregate, scene: Scene) -> None:
    """The parent's undo is blocked exactly while the child's unwinding is."""
    run, undoing = saga.run, saga.run.undoing
    assert undoing and undoing.child and undoing.entry is not None
    settled = scene.phases([undoing.child]).get(undoing.child, "settled") == "settled"
    child = scene.load(undoing.child) if settled else None
    if not settled or (child and child.run.phase != "settled"):
        if run.blocked is not None:
            saga.emit(ev.CompensationRetried(reason="its child is unwinding again"), scene.now)
    elif child is None or child.run.blocked is None:
        partly = bool(child and child.run.ledger.unresolved)
        event = ev.Compensated(
            step=undoing.step, execution=undoing.id, entry=undoing.entry, partly=partly
        )
        saga.emit(event, scene.now)
    elif run.blocked is None:
        error = f"the child {child.run.id} is blocked: {child.run.blocked}"
        attempts.fail_attempt(saga, scene.now, undoing, error, "child")


def _finish_unwinding(saga: WorkflowAggregate, scene: Scene) -> None:
    saga.emit(_unwinding_finished(), scene.now)


NEEDS_NO_WORKER: dict[Action, Callable[[WorkflowAggregate, Scene], None]] = {
    Action.DROP: attempts.drop,
    Action.RELEASE_CHILDREN: _release_children,
    Action.UNDO_CHILD: _undo_child,
    Action.WATCH_CHILD_UNDO: _watch_child_undo,
    Action.FINISH_UNWINDING: _finish_unwinding,
    Action.COMPLETE: steps.complete,
}
