"""Child workflows. A parent changes its child in its own transaction, so no hand-off is lost."""

from contextlib import suppress

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.attempts import fail_attempt, started_event
from sagafold.domain.decide.cycles import refuse_cycle
from sagafold.domain.decide.due import is_released
from sagafold.domain.decide.endings import complete_step, vet
from sagafold.domain.decide.ports import Crew, Scene
from sagafold.domain.decide.start import start_from
from sagafold.domain.errors import LimitExceeded, StateError, storable
from sagafold.domain.fold.run import WHOLE, Execution, Run
from sagafold.domain.state import State, as_value, pack


def count_items(saga: WorkflowAggregate) -> int:
    run = saga.run
    key = run.step.items_key
    if key is None or key not in run.history.state:
        raise StateError(f"the state has no key {key!r} to take items from")
    items = saga.items(run.history.state, key)
    if not isinstance(items, list):
        raise StateError(f"state[{key!r}] must be a list of items, not a {type(items).__name__}")
    if len(items) > run.limits.max_items:
        raise LimitExceeded(
            f"state[{key!r}] has {len(items):,} items, "
            f"over the limit max_items={run.limits.max_items:,}"
        )
    return len(items)


def _input(saga: WorkflowAggregate, part: int) -> State:
    """An item's child gets its item in place of the list, or n children would store n² items."""
    step, state = saga.run.step, dict(saga.run.history.state)
    if step.items_key and step.item_key:
        item = saga.items(state, step.items_key)[part]
        del state[step.items_key]
        state[step.item_key] = values.encode(item, max_depth=saga.run.limits.max_depth)
    return state


def _start(
    saga: WorkflowAggregate, scene: Scene, crew: Crew, part: int, **fields: str
) -> WorkflowAggregate:
    """The defaults of the child's model are fixed now, or each handler would draw its own."""
    plan, state = saga.run.step.child, _input(saga, part)
    assert plan
    child = start_from(saga, plan, state, scene.now, part, **fields)
    if plan.has_model:
        with suppress(StateError):  # An input that does not fit fails the child, not its parent.
            state = crew.code.conform_input(child.run)
            return start_from(saga, plan, state, scene.now, part, **fields)
    return child


def start_child(saga: WorkflowAggregate, scene: Scene, part: int, crew: Crew) -> None:
    run = saga.run
    child = _start(saga, scene, crew, part, parent=run.id)
    scene.add(child)
    event = started_event(part, step=run.position, execution=run.version + 1, child=child.run.id)
    saga.emit(event, scene.now)


def detach(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, step = saga.run, saga.run.step
    assert step.child
    parts = range(count_items(saga)) if step.items_key else [WHOLE]
    started = [_start(saga, scene, crew, part, started_by=run.id) for part in parts]
    ids = [other.id for other in started]
    update = (
        {step.result_key: values.encode(ids if step.items_key else ids[0])}
        if step.result_key
        else {}
    )
    changes = vet(run, crew.code, update)
    for other in started:
        scene.add(other)
    saga.emit(ev.StepStarted(step=run.position, targets=tuple(map(str, ids))), scene.now)
    complete_step(saga, scene.now, changes)


def watch(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    """Take in the outcome of each child that has settled."""
    run = saga.run
    waiting = {e.child: e for e in run.executions.values() if e.child}
    version, phases = run.version, scene.phases(waiting)
    for child_id, phase in sorted(phases.items(), key=lambda c: waiting[c[0]].id):
        execution = waiting[child_id]
        if phase != "settled" or is_released(run, execution):
            continue
        child = scene.load(child_id)
        if child and child.run.phase == "settled":
            try:
                saga.emit(_outcome(run, crew, execution, child.run), scene.now)
            except StateError as failure:
                error = storable(str(failure))[:4000]
                done = child.run.outcome == "completed" and execution.part == WHOLE
                pivot = child.run.pivots > 0 or (done and run.step.pivot)
                fail_attempt(saga, scene.now, execution, error, "child", pivot=pivot)
    if run.version == version and run.visit and run.visit.failed and "waiting" in phases.values():
        refuse_cycle(run, scene)  # A child that failed may have been the only way out of one.


def require_completed(other: Run, what: str) -> State:
    """The final state of a run that has settled, or a `StateError` that says why it has none."""
    name = f"{what} {other.plan.name!r} ({other.id})"
    if other.inert:
        raise StateError(f"{name} was {other.inert}")
    if other.outcome == "failed":
        raise StateError(f"{name} failed: {other.error}")
    if other.outcome == "cancelled":
        raise StateError(f"{name} was cancelled")
    return other.history.state


def _outcome(run: Run, crew: Crew, execution: Execution, child: Run) -> ev.Event:
    state, pivot = require_completed(child, "the child"), child.pivots > 0
    if execution.part == WHOLE:
        changes = pack(vet(run, crew.code, state))
        return ev.StepCompleted(
            step=execution.step,
            execution=execution.id,
            changes=changes,
            pivot=pivot,
            cost=child.cost,
        )
    assert run.visit
    result = as_value(state)
    run.limits.check_size(run.visit.result_bytes + len(result), "the items' results")
    return ev.PartCompleted(
        step=execution.step,
        execution=execution.id,
        result=result.decode(),
        pivot=pivot,
        cost=child.cost,
    )
