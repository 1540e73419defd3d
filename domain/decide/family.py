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


def _failed_children(run: Run) -> list[Execution]:
    numbers = run.visit.failed.values() if run.visit else ()
    return [e for number in numbers if (e := run.remembered.get(number)) and e.child]


def _depends_on(parent: Run, child_id: str) -> bool:
    if parent.unwound or parent.outcome in ("completed", "cancelled"):
        return False
    if parent.visit and parent.visit.is_won:
        return False
    waiting = (e for e in parent.executions.values() if not is_released(parent, e))
    return any(e.child == child_id for e in (*waiting, *_failed_children(parent)))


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


def resume_failed(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    """Retry a failed run, and with it the children it failed on that still have their ledgers."""
    failed = _failed_children(saga.run)
    saga.emit(ev.WorkflowRetried(**by), scene.now)
    for execution in failed:
        child = scene.load(execution.child or "")
        if child and child.run.unwound and child.run.ledger.unresolved:
            raise CommandRefused(
                f"a retry would start a new child in place of {child.run.id}, whose unresolved "
                "effects could then happen twice; resolve those first"
            )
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
    """A parent that failed on this run waits for its new outcome."""
    parent = scene.load(saga.run.parent) if saga.run.parent else None
    if parent is None:
        return
    failed = [e for e in _failed_children(parent.run) if e.child == saga.run.id]
    if failed and parent.run.outcome == "failed":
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
    for place in () if child.ledger.unresolved else list(ledger.unresolved):
        if ledger.entries[place].left_by == child.id:
            reason = f"its child {child.id} has nothing unresolved any more"
            parent.emit(ev.EffectResolved(entry=place, reason=reason), scene.now)
