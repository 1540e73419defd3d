"""Steps that wait: for a time, for signals, or for other workflows."""

import math
from datetime import datetime
from typing import Any
from uuid import UUID

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.children import require_completed
from sagafold.domain.decide.cycles import refuse_cycle
from sagafold.domain.decide.endings import complete_step, vet
from sagafold.domain.decide.ports import Crew, Scene
from sagafold.domain.errors import LimitExceeded, StateError
from sagafold.domain.fold.run import Run
from sagafold.domain.moments import after, to_micros
from sagafold.domain.state import as_value

_FARTHEST = after(0, math.inf)


def begin(saga: WorkflowAggregate, scene: Scene) -> None:
    run, step = saga.run, saga.run.step
    until = None if step.seconds is None else after(scene.now, step.seconds)
    targets: tuple[str, ...] = ()
    size = len(step.signals) or 1
    if step.kind == "delay" and step.source_key:
        until = _moment(run, step.source_key)
    elif step.kind == "workflows":
        targets = _targets(run, step.source_key) if step.source_key else step.targets
        size = len(targets)
        if step.quorum and step.quorum > size:
            raise StateError(f"a quorum of {step.quorum} cannot be reached with {size} workflows")
    event = ev.StepStarted(step=run.position, size=size, until=until, targets=targets)
    saga.emit(event, scene.now)


def _from_state(run: Run, key: str) -> Any:
    if key not in run.history.state:
        raise StateError(f"the state has no key {key!r} for the step {run.step.name!r}")
    return values.decode(run.history.state[key])


def _moment(run: Run, key: str) -> int:
    value = _from_state(run, key)
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        return min(to_micros(moment), _FARTHEST)
    except (TypeError, ValueError):
        raise StateError(
            f"state[{key!r}] must be a datetime with a time zone, not this {type(value).__name__}"
        ) from None


def _targets(run: Run, key: str) -> tuple[str, ...]:
    value = _from_state(run, key)
    listed = value if run.step.several and isinstance(value, list) else [value]
    if len(listed) > run.limits.max_items:
        raise LimitExceeded(f"state[{key!r}] is over the limit max_items={run.limits.max_items:,}")
    try:
        return tuple(dict.fromkeys(str(UUID(str(target))) for target in listed))
    except ValueError:
        message = f"state[{key!r}] must hold workflow ids, not this {type(value).__name__}"
        raise StateError(message) from None


def end_wait(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, step = saga.run, saga.run.step
    if step.kind == "delay":
        complete_step(saga, scene.now, {})
    elif step.on_timeout:
        jump = run.plan.jump_to(step.on_timeout)
        saga.emit(ev.StepSkipped(step=run.position, jump=jump, timed_out=True), scene.now)
    else:
        raise StateError(f"the wait {step.name!r} timed out after {step.seconds:g} s")


def watch_workflows(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, visit = saga.run, saga.run.visit
    assert visit
    phases = scene.phases(visit.targets)
    ended = [target for target in visit.targets if phases.get(target, "settled") == "settled"]
    winners: list[Run] = []
    errors: list[StateError] = []
    completed = len(scene.completed(ended)) if ended else 0
    # Until the wait is decided either way, none of them needs reading.
    if completed >= visit.need or len(ended) - completed > visit.size - visit.need:
        winners, errors = _outcomes(scene, ended)
    if len(winners) >= visit.need:
        _complete_with(saga, scene, crew, winners)
    elif visit.size - len(errors) < visit.need:
        raise errors[0]
    elif "waiting" in phases.values():
        refuse_cycle(run, scene)


def _outcomes(scene: Scene, targets: list[str]) -> tuple[list[Run], list[StateError]]:
    winners, errors = [], []
    for target in targets:
        other = scene.read(target)
        try:
            if other is None:
                raise StateError(f"the awaited workflow {target} does not exist")
            if other.phase == "settled":
                require_completed(other, "the awaited workflow")
                winners.append(other)
        except StateError as error:
            errors.append(error)
    return winners, errors


def _complete_with(saga: WorkflowAggregate, scene: Scene, crew: Crew, completed: list[Run]) -> None:
    run, step = saga.run, saga.run.step
    assert run.visit
    first = {other.id for other in sorted(completed, key=_ended_at)[: run.visit.need]}
    update = {}
    if step.result_key:
        states = [as_value(other.history.state) for other in completed if other.id in first]
        update[step.result_key] = values.join(states) if step.several else states[0]
    complete_step(saga, scene.now, vet(run, crew.code, update))


def _ended_at(run: Run) -> int:
    return run.updated_at
