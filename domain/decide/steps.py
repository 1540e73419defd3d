"""Entering steps, running groups, and going round loops."""

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide import children, waits
from sagafold.domain.decide.attempts import start_handler
from sagafold.domain.decide.due import window
from sagafold.domain.decide.endings import complete_step, fail_run, fail_step, vet
from sagafold.domain.decide.ports import Crew, Scene
from sagafold.domain.errors import LimitExceeded, StateError
from sagafold.domain.fold.run import WHOLE, Run
from sagafold.domain.fold.steps import merged_results
from sagafold.domain.state import changed

_workflow_completed = ev.unchecked(ev.WorkflowCompleted)


def enter(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, now = saga.run, scene.now
    step = run.step
    if run.transitions >= run.limits.max_transitions:
        raise LimitExceeded(f"the run reached the limit max_transitions={run.transitions:,}")
    for guard in step.guards:
        if guard.loop_end not in run.passes and not crew.code.test(run, guard.condition):
            past = None if guard.loop_end is None else guard.loop_end + 1
            saga.emit(ev.StepSkipped(step=run.position, jump=past), now)
            return
    if step.is_group:
        size = len(step.branches) if step.branches else children.count_items(saga)
        if step.quorum and step.quorum > size:
            raise StateError(f"a quorum of {step.quorum} cannot be reached with {size} items")
        saga.emit(ev.StepStarted(step=run.position, size=size), now)
    elif step.is_wait:
        waits.begin(saga, scene)
    elif step.kind == "detach":
        children.detach(saga, scene, crew)
    else:
        _start_part(saga, scene, crew, WHOLE)


def _start_part(saga: WorkflowAggregate, scene: Scene, crew: Crew, part: int) -> bool:
    step = saga.run.step
    call = step.branches[part].call if step.branches else step.call
    if call is None:
        children.start_child(saga, scene, part, crew)
    elif crew.has_room(saga.run, call, False):
        start_handler(saga, scene.now, crew, part, call.handler if step.branches else step.name)
    else:
        return False
    return True


def start_parts(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, visit = saga.run, saga.run.visit
    assert visit
    for _ in range(window(run) - len(run.executions)):
        if not visit.again and visit.cursor >= visit.size:
            return
        if not _start_part(saga, scene, crew, visit.again[0] if visit.again else visit.cursor):
            return


def close_group(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, visit = saga.run, saga.run.visit
    assert visit
    step = run.step
    stored = update = merged_results(step, visit)
    if step.reducer and step.result_key:
        results = values.join(visit.results[part] for part in sorted(visit.results))
        update = {step.result_key: crew.code.reduce(run, step.reducer, results)}
    state = run.history.state
    vetted = {key: state[key] for key in update if key in state} | vet(run, crew.code, update)
    complete_step(saga, scene.now, changed(state | stored, vetted))


def fail_lost_step(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, visit = saga.run, saga.run.visit
    assert visit
    error = visit.error or "the step was stopped"
    if not run.step.is_group:
        fail_run(saga, scene, error)
        return
    if run.step.quorum:
        error = f"{len(visit.failed)} of {visit.size} failed, so {visit.need} cannot win: {error}"
    fail_step(saga, scene, error)


def check_loop(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, end = saga.run, saga.run.loop_check
    assert end is not None
    loop = run.plan.steps[end].loop
    assert loop
    again = crew.code.test(run, loop.condition) == loop.repeats_on
    if again and _passes_made(run, end) >= loop.max_passes:
        raise LimitExceeded(f"the loop {loop.name!r} did not end in max_passes={loop.max_passes}")
    saga.emit(ev.LoopChecked(step=end, again=again), scene.now)


def _passes_made(run: Run, end: int) -> int:
    return run.passes.get(end, 0) + 1


def complete(saga: WorkflowAggregate, scene: Scene) -> None:
    saga.emit(_workflow_completed(), scene.now)


def pass_deadline(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    error = f"it did not complete within its deadline of {saga.run.plan.deadline:g} s"
    fail_run(saga, scene, error, deadline=True)


def pass_budget(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run = saga.run
    assert run.plan.budget
    fail_run(saga, scene, f"it spent {run.cost:g}, over its max_cost={run.plan.budget.max_cost:g}")
