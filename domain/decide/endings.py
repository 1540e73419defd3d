"""The ways a step or a run ends that every kind of step shares."""

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.ports import Code, Scene
from sagafold.domain.errors import storable
from sagafold.domain.fold.run import Run
from sagafold.domain.state import State, changed, growth, pack


def vet(run: Run, code: Code, update: State) -> State:
    """What `update` really changes, once the model and the size limit have passed it."""
    state = run.history.state
    changes = changed(state, update)
    if changes and run.plan.has_model:
        changes = code.conform(run, changes)
    run.limits.check_size(run.history.size + growth(state, changes))
    return changes


def complete_step(
    saga: WorkflowAggregate, now: int, changes: State, jump: int | None = None
) -> None:
    saga.emit(ev.StepCompleted(step=saga.run.position, changes=pack(changes), jump=jump), now)


def fail_step(saga: WorkflowAggregate, scene: Scene, error: str) -> None:
    """The step as a whole has failed, and no handler's attempt says so."""
    run, error = saga.run, storable(error)[:4000]
    step = run.position if run.loop_check is None else run.loop_check
    # All the parts of a group that cannot be closed have had their effects.
    pivot = bool(run.visit and run.step.is_group and run.visit.is_won and run.step.pivot)
    saga.emit(ev.StepFailed(step=step, error=error, pivot=pivot), scene.now)
    if run.outcome is None:
        fail_run(saga, scene, error)


def fail_run(saga: WorkflowAggregate, scene: Scene, error: str, *, deadline: bool = False) -> None:
    run = saga.run
    unwind = run.plan.compensate_on_failure and not is_past_pivot(run, scene)
    saga.emit(ev.WorkflowFailed(error=error, unwind=unwind, deadline=deadline), scene.now)


def is_past_pivot(run: Run, scene: Scene, passed: int = 0) -> bool:
    """Whether a point of no return beyond the first `passed` is behind the run, or under way."""
    if run.pivots > passed:
        return True
    current = [execution for execution in run.executions.values() if run.is_current(execution)]
    if any(e.pivot and (e.running or e.repeat or e.child) for e in current):
        return True
    if not (run.visit and run.step.child and run.step.child.has_pivot):
        return False
    # A child that has failed may have children of its own that go on.
    children = (scene.load(e.child) for e in (*current, *run.failed_children()) if e.child)
    return any(child and is_past_pivot(child.run, scene) for child in children)
