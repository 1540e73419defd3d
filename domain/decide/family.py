"""What steering a run means for its parent and its children."""

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.attempts import started_event
from sagafold.domain.decide.due import is_released
from sagafold.domain.decide.ports import Scene, Signature
from sagafold.domain.decide.settle import settle
from sagafold.domain.errors import CommandRefused
from sagafold.domain.fold.run import Execution, Run


def passed_on(by: Signature) -> Signature:
    """A command's signature, for another run that it reaches. Its key stays with its own run."""
    return {**by, "key": None}


def _depends_on(parent: Run, child_id: str) -> bool:
    if parent.unwound or parent.outcome in ("completed", "cancelled"):
        return False
    if parent.visit and parent.visit.is_won:
        return False
    waiting = (e for e in parent.executions.values() if not is_released(parent, e))
    return any(e.child == child_id for e in (*waiting, *parent.failed_children()))


def require_steerable(saga: WorkflowAggregate, scene: Scene) -> None:
    """A child's effects belong to its parent, unless the parent still awaits its outcome."""
    child = saga
    while child.run.parent and (parent := scene.load(child.run.parent)):
        if not _depends_on(parent.run, child.run.id):
            raise CommandRefused(
                f"workflow {saga.run.id} is part of its parent {parent.run.id} "
                f"({parent.run.plan.name}), which no longer waits for it; steer the parent instead"
            )
        child = parent


def half_unwound_child(run: Run, scene: Scene) -> Run | None:
    """A child that a retry would replace, although some of its effects may still stand."""
    for execution in () if run.visit and run.visit.is_won else run.failed_children():
        child = scene.load(execution.child or "")
        if child is None or child.run.inert:
            continue
        if child.run.unwound and (child.run.ledger.unresolved or child.run.unwinding == "running"):
            return child.run
        resumed = child.run.outcome == "failed" and not child.run.unwound
        if resumed and (found := half_unwound_child(child.run, scene)):
            return found
    return None


def resume_failed(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    """Retry a failed run, and with it the children it failed on that still have their ledgers."""
    failed = saga.run.failed_children()
    saga.emit(ev.WorkflowRetried(**by), scene.now)
    for execution in failed:
        child = scene.load(execution.child or "")
        if child is None or child.run.inert or child.run.unwound:
            continue
        if child.run.outcome == "failed":
            resume_failed(child, scene, passed_on(by))
        if child.run.outcome != "cancelled":
            _wait_again(saga, scene, execution)
    settle(saga, scene)


def _wait_again(saga: WorkflowAggregate, scene: Scene, execution: Execution) -> None:
    event = started_event(
        execution.part, step=execution.step, execution=execution.id, child=execution.child
    )
    saga.emit(event, scene.now)


def revive_parents(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    """A parent that failed on this run waits for its new outcome, if it can be retried."""
    parent = scene.load(saga.run.parent) if saga.run.parent else None
    if parent is None:
        return
    failed = [e for e in parent.run.failed_children() if e.child == saga.run.id]
    if failed and parent.run.outcome == "failed":
        if not half_unwound_child(parent.run, scene):
            resume_failed(parent, scene, passed_on(by))
            revive_parents(parent, scene, by)
    elif failed:
        _wait_again(parent, scene, failed[0])


def tell_parents(saga: WorkflowAggregate, scene: Scene) -> None:
    """A parent that is blocked on this run's unwinding, or unsure of it, sees at once that it
    has moved."""
    while saga.run.parent and (parent := scene.load(saga.run.parent)):
        _pass_on_resolution(saga.run, parent, scene)
        settle(parent, scene)
        saga = parent


def _pass_on_resolution(child: Run, parent: WorkflowAggregate, scene: Scene) -> None:
    ledger = parent.run.ledger
    clear = not child.ledger.unresolved and child.unwinding != "running"
    for place in list(ledger.unresolved) if clear else ():
        if ledger.entries[place].left_by == child.id:
            reason = f"its child {child.id} has nothing unresolved any more"
            parent.emit(ev.EffectResolved(entry=place, reason=reason), scene.now)
