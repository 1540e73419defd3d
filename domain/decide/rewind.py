"""Going back: finding the target, checking that it is sound, and rewinding or forking."""

from collections.abc import Callable
from functools import cache
from uuid import UUID

from msgspec import Struct

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.attempts import has_same_items
from sagafold.domain.decide.commands import require_history
from sagafold.domain.decide.endings import is_past_pivot
from sagafold.domain.decide.family import require_steerable, revive_parents
from sagafold.domain.decide.ports import Scene, Signature
from sagafold.domain.decide.settle import settle
from sagafold.domain.decide.start import start
from sagafold.domain.definition.plan import Plan, StepPlan
from sagafold.domain.errors import (
    CommandRefused,
    DecisionRequired,
    DefinitionError,
    InvalidArgument,
    SnapshotNotFound,
)
from sagafold.domain.fold.ledger import Entry
from sagafold.domain.fold.lifecycle import within_budget
from sagafold.domain.fold.run import Execution, Run
from sagafold.domain.state import State, growth, pack


class Rewind(Struct, frozen=True):
    mark: int
    compensate: bool | None = None
    force: bool = False
    patch: State = {}
    upgrade: Plan | None = None


def find_mark(run: Run, step: int | str | None, position: int | None = None) -> int:
    """The latest completion of `step` on the current path, or the one at a timeline position."""
    require_history(run)
    if (step is None) == (position is None):
        raise InvalidArgument('give a step (its number, its name or "start") or a position')
    if step == "start":
        return 0
    if position is not None:
        found = (i for i, mark in run.history.path() if mark.version == position)
        missing = f"position {position!r} is not a step's completion on the current path"
    else:
        number = _step_number(run, step)
        found = (i for i, mark in run.history.path() if mark.step == number)
        name = run.plan.steps[number].name
        missing = f"step {number} ({name}) has not completed on the current path"
    index = next(found, None)
    if index is None:
        raise SnapshotNotFound(f"{missing} of workflow {run.id}")
    return index


def _step_number(run: Run, step: object) -> int:
    total = len(run.plan.steps)
    if isinstance(step, str):
        loop_ends = [i for i, s in enumerate(run.plan.steps) if s.loop and s.loop.name == step]
        try:
            step = loop_ends[0] if len(loop_ends) == 1 else run.plan.jump_to(step)
        except DefinitionError as error:
            raise SnapshotNotFound(str(error)) from None
    if not isinstance(step, int) or isinstance(step, bool):
        raise InvalidArgument(f'a step is a number, a name or "start", not {step!r}')
    if not 0 <= step < total:
        raise SnapshotNotFound(
            f"workflow {run.id} has no step {step}: its steps are 0 to {total - 1}, "
            'and "start" is its input'
        )
    return step


def check_target(run: Run, rewind: Rewind) -> None:
    """Refuse a target whose state would point at things that are gone, or are going."""
    if run.unwinding == "running":
        raise CommandRefused(
            f"workflow {run.id} is still unwinding (compensation is {run.compensation!r}); "
            "let it finish, or use retry_compensation or skip_compensation"
        )
    history, gone = run.history, run.ledger.first_gone
    if gone is not None and history.marks[rewind.mark].entries > gone:
        entry = run.ledger.entries[gone]
        index, latest = next((i, mark) for i, mark in history.path() if mark.entries <= gone)
        works = '"start"'
        if history.marks[index].anchor:
            works = f"step {latest.step} ({run.plan.steps[latest.step].name})"
        raise CommandRefused(
            f"that state rests on the effect of step {entry.step} ({entry.name}), which has been "
            f"{entry.fate}; the latest target that works is {works}"
        )
    if rewind.upgrade:
        _check_upgrade(run, rewind.mark, rewind.upgrade)
    if rewind.patch:
        limits = within_budget(run.engine_limits, rewind.upgrade or run.plan)
        limits.check_size(growth({}, history.state_at(rewind.mark) | rewind.patch))


def _shape(step: StepPlan) -> str:
    parts = [branch.call.handler for branch in step.branches] + (
        [step.child.name] if step.child else []
    )
    return f"{step.name} ({', '.join([step.kind, *parts])})"


def _check_upgrade(run: Run, target: int, new: Plan) -> None:
    old = run.plan
    kept = [mark for index, mark in run.history.path() if index <= target]
    for index in range(max(mark.step for mark in kept) + 1):
        was = _shape(old.steps[index])
        now = _shape(new.steps[index]) if index < len(new.steps) else "missing"
        if was != now:
            raise CommandRefused(
                f"cannot upgrade workflow {run.id}: step {index} is {was} in the run "
                f"and {now} in the newest definition"
            )
    try:
        for mark in kept:
            new.index_from(old, mark.jump)
    except DefinitionError as error:
        raise CommandRefused(f"cannot upgrade workflow {run.id} past its jump: {error}") from None


def _rerun_keeps_key(run: Run, rewind: Rewind) -> Callable[[Entry | Execution], bool]:
    """Only just after the target, in the same step, and for an item in the same list."""
    history, old, new = run.history, run.plan.steps, (rewind.upgrade or run.plan).steps
    target, state_at = history.marks[rewind.mark].anchor, cache(history.state_at)
    restored = state_at(rewind.mark) | rewind.patch

    def keeps_key(work: Entry | Execution) -> bool:
        if history.marks[work.base].anchor != target or work.step >= min(len(old), len(new)):
            return False
        step, key = new[work.step], work.items_key
        same_list = key is None or has_same_items(state_at(work.base)[key], step, restored)
        return same_list and _shape(step) == _shape(old[work.step])

    return keeps_key


def at_stake(run: Run, rewind: Rewind) -> list[Entry | Execution]:
    """What the rewind abandons that has an undo, latest first.

    Work with an unknown outcome is not at stake if its rerun keeps its key.
    """
    marks, keeps_key = run.history.marks, _rerun_keeps_key(run, rewind)
    head = marks[run.history.head].anchor

    def is_abandoned(entry: Entry) -> bool:
        if entry.certain:
            return not entry.abandoned
        return not keeps_key(entry) and (marks[entry.base].anchor == head or not entry.abandoned)

    running = [
        e
        for e in run.executions.values()
        if e.guarded and run.is_current(e)
        if e.running or e.repeat or e.child or not keeps_key(e)
    ]
    counted = {execution.id for execution in running}
    entered = [
        entry
        for entry in run.ledger.entries[marks[rewind.mark].entries :]
        if entry.guarded and entry.is_open and not entry.covered and is_abandoned(entry)
        if entry.execution not in counted
    ]
    return [*reversed(running), *reversed(entered)]


def check_rewind(saga: WorkflowAggregate, scene: Scene, rewind: Rewind) -> bool | None:
    """Refuse a rewind that cannot be made. Returns whether it is to undo, if anyone has said."""
    run = saga.run
    require_steerable(saga, scene)
    check_target(run, rewind)
    if not rewind.force and is_past_pivot(run, scene, run.history.marks[rewind.mark].pivots):
        raise CommandRefused(
            f"this rewind crosses a point of no return of workflow {run.id}; "
            "use force=True (--force) to rewind anyway"
        )
    return run.plan.compensate_on_rewind if rewind.compensate is None else rewind.compensate


def rewind_to(saga: WorkflowAggregate, scene: Scene, by: Signature, rewind: Rewind) -> None:
    run = saga.run
    compensate = check_rewind(saga, scene, rewind)
    if compensate is None and (effects := at_stake(run, rewind)):
        names = list(dict.fromkeys(effect.name for effect in effects))
        listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise DecisionRequired(
            f"this rewind abandons the effects of {listed}. Choose compensate=True "
            "(--compensate) to undo them first, or compensate=False (--keep-effects) to leave "
            "them standing while those steps run again"
        )
    event = ev.WorkflowRewound(
        step=run.history.marks[rewind.mark].step,
        mark=rewind.mark,
        compensate=bool(compensate),
        force=rewind.force,
        patch=pack(rewind.patch),
        definition=rewind.upgrade.text if rewind.upgrade else None,
        **by,
    )
    saga.emit(event, scene.now)
    settle(saga, scene)
    revive_parents(saga, scene, by)


def fork(run: Run, scene: Scene, by: Signature, rewind: Rewind, new_id: UUID) -> None:
    check_target(run, rewind)
    mark, plan = run.history.marks[rewind.mark], rewind.upgrade or run.plan
    forked = start(
        new_id,
        plan,
        run.history.state_at(rewind.mark),
        run.engine_limits,
        scene.now,
        queue=run.queue,
        priority=run.priority,
        forked_from=run.id,
        trace=run.trace,
        pivots=mark.pivots,
        step=mark.step,
        jump=plan.index_from(run.plan, mark.jump),
        patch=pack(rewind.patch),
        upgraded=rewind.upgrade is not None,
        **by,
    )
    scene.add(forked)
    settle(forked, scene)
