"""The commands that steer a run. Each emits events, refuses, or finds that it is satisfied."""

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.attempts import fail_attempt
from sagafold.domain.decide.due import Action, due, is_released
from sagafold.domain.decide.endings import is_past_pivot
from sagafold.domain.decide.family import (
    half_unwound_child,
    passed_on,
    require_steerable,
    resume_failed,
    revive_parents,
    tell_parents,
)
from sagafold.domain.decide.ports import Scene, Signature
from sagafold.domain.decide.settle import settle
from sagafold.domain.errors import CommandRefused, SnapshotNotFound
from sagafold.domain.fold.run import Run


def require_history(run: Run) -> None:
    if run.inert in ("pruned", "erased"):
        raise SnapshotNotFound(
            f"workflow {run.id} was {run.inert}: only its tombstone is left, with no state"
        )


def require_live(run: Run) -> None:
    require_history(run)
    if run.inert:
        raise CommandRefused(
            f"workflow {run.id} was imported for inspection and never runs; fork it instead"
        )


def cancel(saga: WorkflowAggregate, scene: Scene, by: Signature, *, force: bool = False) -> None:
    run = saga.run
    if run.outcome == "cancelled" and run.unwound:
        return
    require_steerable(saga, scene)
    if run.outcome == "completed" and not force:
        raise CommandRefused(
            f"workflow {run.id} has already completed; "
            "cancel with force=True (--force) to undo it anyway"
        )
    if not force and is_past_pivot(run, scene):
        raise CommandRefused(
            f"workflow {run.id} has reached its point of no return; "
            "cancel with force=True (--force) to undo it anyway"
        )
    saga.emit(ev.WorkflowCancelled(force=force, **by), scene.now)
    settle(saga, scene)


def retry(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    run = saga.run
    if run.outcome != "failed":
        raise CommandRefused(f"workflow {run.id} is {run.status}; only a failed one can be retried")
    if run.unwound:
        raise CommandRefused(
            f"workflow {run.id} is already compensated, so it cannot be retried; "
            'a rewind to "start" runs it anew'
        )
    require_steerable(saga, scene)
    if child := half_unwound_child(run, scene):
        raise CommandRefused(
            f"a retry would start a new child in place of {child.id}, whose effects could then "
            "happen twice; first deal with what is unresolved or blocked there"
        )
    resume_failed(saga, scene, by)
    revive_parents(saga, scene, by)


def pause(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    run = saga.run
    if run.outcome in ("completed", "cancelled"):
        raise CommandRefused(f"workflow {run.id} is {run.outcome}, so there is nothing to pause")
    if not run.paused:
        require_steerable(saga, scene)
        saga.emit(ev.WorkflowPaused(**by), scene.now)


def resume(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    if saga.run.paused:
        saga.emit(ev.WorkflowResumed(**by), scene.now)


def retry_compensation(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    run = saga.run
    if run.blocked is None or run.undoing is None:
        raise CommandRefused(
            f"workflow {run.id} has no blocked undo: its compensation is {run.compensation!r}"
        )
    saga.emit(ev.CompensationRetried(**by), scene.now)
    child = scene.load(run.undoing.child) if run.undoing.child else None
    if child and child.run.blocked is not None:
        retry_compensation(child, scene, passed_on(by))
    settle(saga, scene)
    tell_parents(saga, scene)


def skip_compensation(saga: WorkflowAggregate, scene: Scene, by: Signature) -> None:
    if not _give_up(saga, scene, by):
        raise CommandRefused(f"workflow {saga.run.id} has no undo or hung step to give up on")
    tell_parents(saga, scene)


def _give_up(saga: WorkflowAggregate, scene: Scene, by: Signature) -> bool:
    run, now = saga.run, scene.now
    hung = [
        e for e in run.executions.values() if not run.wants(e) and (e.call or is_released(run, e))
    ]
    place = run.undoing.entry if run.undoing else run.ledger.next_owed()
    if run.undoing and run.undoing.child:
        saga.emit(ev.CompensationSkipped(**by), now)
        _give_up_in_child(run.undoing.child, scene, by)
    elif hung and not run.undoing:
        saga.emit(ev.CompensationSkipped(**by), now)
        for execution in hung:
            if execution.child:
                _give_up_in_child(execution.child, scene, by)
            else:
                fail_attempt(saga, now, execution, "it was given up while it ran", "hung")
    elif run.unwound and any(work.action is Action.CLOSE_GROUP for work in due(run)):
        # The undos wait for a finished group, which no worker may have the code to close.
        saga.emit(ev.CompensationSkipped(**by), now)
        saga.emit(ev.StepFailed(step=run.position, error="it was given up"), now)
    elif place is not None:
        saga.emit(ev.CompensationSkipped(entry=place, **by), now)
    else:
        return False
    settle(saga, scene)
    return True


def _give_up_in_child(child_id: str, scene: Scene, by: Signature) -> None:
    """Only what holds the child up is skipped. The rest of the child is still undone."""
    if child := scene.load(child_id):
        _give_up(child, scene, passed_on(by))


def resolve(saga: WorkflowAggregate, scene: Scene, by: Signature, key: str) -> None:
    run = saga.run
    entries = run.ledger.entries
    places = [
        place
        for place, entry in enumerate(entries)
        if run.key(entry.execution) == key and entry.fate != "superseded" and entry.role != "hook"
    ]
    if not places:
        raise CommandRefused(f"workflow {run.id} has no effect with the key {key!r}")
    closable = [place for place in places if _is_closable(run, place)]
    if not closable:
        if any(entries[place].fate == "resolved" for place in places):
            return
        raise CommandRefused(
            f"the effect {key} is {entries[places[-1]].fate} and the workflow still accounts for "
            "it; only an unresolved, skipped, blocked or abandoned effect can be resolved"
        )
    place = min(closable, key=lambda place: entries[place].fate != "unresolved")
    saga.emit(ev.EffectResolved(entry=place, **by), scene.now)
    settle(saga, scene)
    tell_parents(saga, scene)


def _is_closable(run: Run, place: int) -> bool:
    entry = run.ledger.entries[place]
    if run.undoing and run.undoing.entry == place:
        return run.blocked is not None
    if entry.execution in run.executions:
        return False
    abandoned = entry.fate == "standing" and entry.abandoned and not entry.covered
    return abandoned or entry.fate in ("unresolved", "skipped")
