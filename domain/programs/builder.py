"""The program of a `Workflow`: the steps of its plan in order, with guards, jumps and loops."""

from collections.abc import Callable
from typing import Any

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.definition.plan import (
    ERROR,
    Parallel,
    Plan,
    SignalWait,
    StepPlan,
    awaited_child,
)
from sagafold.domain.effects.effect import Effect
from sagafold.domain.errors import (
    CommandRefused,
    DefinitionError,
    InvalidArgument,
    LimitExceeded,
    SnapshotNotFound,
    StateError,
)
from sagafold.domain.fold import sites
from sagafold.domain.programs.failing import fail_run
from sagafold.domain.programs.port import Aim, Target
from sagafold.domain.programs.progress import PlanProgress
from sagafold.domain.programs.restarting import restart
from sagafold.domain.run import Run, Visit
from sagafold.domain.state import State, pack
from sagafold.domain.steps.endings import bounded, checked_changes
from sagafold.domain.steps.port import Request
from sagafold.domain.steps.table import KINDS
from sagafold.domain.turn import Turn, WorkerTurn
from sagafold.domain.work import Work

_workflow_completed = ev.unchecked(ev.WorkflowCompleted)


def _progress(run: Run) -> PlanProgress:
    progress = run.progress
    assert isinstance(progress, PlanProgress)
    return progress


def due(run: Run) -> list[Work]:
    plan, progress = run.plan, _progress(run)
    if run.visits:
        return [_after_failure(run, visit) for visit in run.visits.values() if visit.broken]
    if run.executions or run.children or run.unwinding == "running":
        return []
    if progress.loop_check is not None:
        loop = plan.steps[progress.loop_check].loop
        assert loop
        return [Work(_go_on, plan.needs(loop.condition))]
    if progress.position == len(plan.steps):
        return [Work(_complete, by_anyone=True)]
    if run.pauses:
        return []
    if progress.position > len(plan.steps):
        return [_restart_work(run)]
    step = plan.steps[progress.position]
    handlers = KINDS[type(step)].handlers(step)
    if step.guards:
        handlers += tuple(guard.condition for guard in step.guards)
    needs, call = plan.needs(*handlers), sites.first_call(step)
    return [Work(_go_on, needs, run.origin.not_before, forward=True, call=call)]


def confirm(turn: WorkerTurn) -> None:
    """A run has its own copy of the definition."""


def finish(turn: WorkerTurn) -> bool:
    return False


def _complete(turn: Turn) -> None:
    turn.emit(_workflow_completed())


def _restart_work(run: Run) -> Work:
    """It is for a worker that has the step which asked for it, and so knows the workflow."""
    step = run.plan.steps[run.history.marks[run.history.head].step]
    return Work(_restart, run.plan.needs(*KINDS[type(step)].handlers(step)), forward=True)


def _restart(turn: WorkerTurn) -> None:
    try:
        restart(turn, turn.run.history.state, _restart_work(turn.run))
    except StateError as error:
        fail_run(turn, bounded(error))


def _after_failure(run: Run, visit: Visit) -> Work:
    """A step whose result was refused has had its effect, which its `on_error` would not expect."""
    failed = [run.ledger[number].outcome for number in visit.failed.values()]
    if "on_error" in visit.step.detours and failed in (["absent"], ["unknown"]):
        return Work(_divert, run.plan.needs(), visit=visit.id)
    return Work(_fail, visit=visit.id)


def _divert(turn: WorkerTurn, visit: Visit) -> None:
    run = turn.run
    try:
        changes = checked_changes(run, turn.code, {ERROR: values.encode(visit.error)})
    except StateError as refusal:
        fail_run(turn, bounded(f"on_error cannot store the error ({refusal}): {visit.error}"))
        return
    jump = run.plan.jump_to(visit.step.detours["on_error"])
    turn.emit(ev.StepDiverted(step=visit.index, jump=jump, changes=pack(changes)))


def _fail(turn: Turn, visit: Visit) -> None:
    """Where several parts have failed, the run's error is of the classes that theirs share."""
    failed = map(turn.run.ledger.__getitem__, visit.failed.values())
    first, *others = [each.classes for each in failed if each.classes] or [visit.classes]
    classes = tuple(name for name in first if all(name in each for each in others))
    fail_run(turn, visit.error or "the step was stopped", classes)


def _go_on(turn: WorkerTurn) -> None:
    progress = _progress(turn.run)
    try:
        if progress.loop_check is None:
            _enter(turn)
        else:
            _check_loop(turn, progress.loop_check)
    except StateError as error:
        turn.emit(ev.StepFailed(step=progress.stopped_at, error=bounded(error)))
        fail_run(turn, bounded(error))


def _enter(turn: WorkerTurn) -> None:
    run, progress = turn.run, _progress(turn.run)
    index, transitions = progress.position, progress.transitions
    step = run.plan.steps[index]
    if transitions >= run.limits.max_transitions:
        raise LimitExceeded(f"the run reached the limit max_transitions={transitions:,}")
    for guard in step.guards:
        if guard.loop_end not in progress.passes and not turn.code.test(run, guard.condition):
            past = None if guard.loop_end is None else guard.loop_end + 1
            turn.emit(ev.StepSkipped(step=index, jump=past))
            return
    KINDS[type(step)].start(turn, step, Request(progress.site(run.plan, index), run.history.state))


def _check_loop(turn: WorkerTurn, end: int) -> None:
    run = turn.run
    loop = run.plan.steps[end].loop
    assert loop
    again = turn.code.test(run, loop.condition) == loop.repeats_on
    if again and _progress(run).passes.get(end, 0) + 1 >= loop.max_passes:
        raise LimitExceeded(f"the loop {loop.name!r} did not end in max_passes={loop.max_passes}")
    turn.emit(ev.LoopChecked(step=end, again=again))


def waits_for(run: Run, signal: str) -> list[SignalWait] | None:
    return run.plan.waits_for(signal)


def open_approvals(run: Run) -> list[SignalWait]:
    step = _progress(run).upcoming(run.plan)
    if run.outcome or _progress(run).loop_check is not None or not isinstance(step, SignalWait):
        return []
    return [step] if step.approval and not any(v.broken for v in run.visits.values()) else []


def asked_at(run: Run, approval: str) -> int:
    """The wait may have no visit yet."""
    return run.history.head


def whereabouts(run: Run) -> str:
    return f"is at {run.step_name!r}"


def find_mark(run: Run, step: int | str) -> int:
    # Just after a loop is just after its last step. Anywhere else its name stands for its first.
    ends = [i for i, each in enumerate(run.plan.steps) if each.loop and each.loop.name == step]
    number = ends[0] if len(ends) == 1 else _step_number(run, step)
    for index, mark in run.history.path():
        if mark.step == number:
            return index
    raise SnapshotNotFound(
        f"step {number} ({run.plan.steps[number].name}) has not completed on the current path "
        f"of workflow {run.id}"
    )


def target_for(run: Run, aim: Aim) -> Target:
    if aim.mark is not None:
        return Target(aim.mark, upgrade=aim.upgrade)
    history, number = run.history, _step_number(run, aim.before)
    if number == _progress(run).position:
        return Target(history.head, upgrade=aim.upgrade)
    version = history.marks[find_mark(run, number)].version
    earlier = (index for index, mark in history.path() if mark.version < version)
    if (mark := next(earlier, None)) is None:
        raise SnapshotNotFound(f"workflow {run.id} is a fork that began after step {number}")
    return Target(mark, upgrade=aim.upgrade)


def target_before(run: Run, effect: Effect) -> str:
    latest = next(mark for _, mark in run.history.path() if mark.version < effect.order)
    if latest.version == run.history.marks[0].version:
        return '"start"'
    return f"step {latest.step} ({run.plan.steps[latest.step].name})"


def fork_fields(run: Run, target: Target) -> tuple[State, dict[str, Any]]:
    mark, plan = run.history.marks[target.mark], target.upgrade or run.plan
    place = {"step": mark.step, "jump": plan.index_from(run.plan, mark.jump)}
    return run.history.state_at(target.mark), place


def _step_number(run: Run, step: object) -> int:
    total = len(run.plan.steps)
    if isinstance(step, str):
        try:
            step = run.plan.jump_to(step)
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


def check_target(run: Run, target: Target) -> None:
    """The steps up to the target must be the same in a newer definition."""
    old, new = run.plan, target.upgrade
    if target.result is not None:
        raise InvalidArgument("result= is for a function's call; correct the state with patch=")
    if new is None:
        return
    if new.body:
        raise CommandRefused(f"cannot upgrade workflow {run.id}: it has become a function")
    kept = [mark for index, mark in run.history.path() if index <= target.mark]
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


def _shape(step: StepPlan) -> str:
    parts = [branch.call.handler for branch in step.branches] if isinstance(step, Parallel) else []
    if child := getattr(step, "child", None):
        parts.append(child.name)
    return f"{step.name} ({', '.join([step.kind, *parts])})"


def steps_from(run: Run, target: Target) -> list[str]:
    """A handler can jump anywhere, so of its jumps this knows only those that the run has made."""
    plan, mark = target.upgrade or run.plan, run.history.marks[target.mark]
    jump = plan.index_from(run.plan, mark.jump)
    ways_back = [(m.step, m.jump) for m in run.history.marks if m.jump is not None]
    for index, step in enumerate(plan.steps):
        ways_back += [(index, plan.jump_to(name)) for name in step.detours.values()]
        ways_back += [(index, step.loop.start)] if step.loop else []
    first = mark.step + 1 if jump is None else jump
    first = 0 if first > len(plan.steps) else first  # It is about to restart.
    if jump is None and mark.step >= 0 and (loop := plan.steps[mark.step].loop):
        first = loop.start
    while (earliest := min((to for at, to in ways_back if at >= first), default=first)) < first:
        first = earliest
    return _names_from(plan, first)


def _names_from(plan: Plan, first: int) -> list[str]:
    names = []
    for step in plan.steps[first:]:
        child = awaited_child(step)
        names += [step.name, *(_names_from(child, 0) if child else ())]
        if isinstance(step, Parallel):
            names += [branch.call.handler for branch in step.branches]
    return names


def recurrence(run: Run, target: Target) -> Callable[[Effect], bool]:
    history, plan = run.history, target.upgrade or run.plan
    restored = history.state_at(target.mark) | target.patch
    version = history.marks[target.mark].version
    old, new = _outlines(run.plan), _outlines(plan)
    items: dict[str, set[str]] = {}

    def recurs(effect: Effect) -> bool:
        site = effect.site
        label, key = site.slot.rpartition("#")[0], site.items_key
        if label not in new or new[label] != old.get(label):
            return False
        # The list is known now only if no step that could change it comes first.
        if key is None or not (
            key in target.patch or history.marks[effect.base].version == version
        ):
            return True
        if label not in items:
            step = plan.steps[plan.labels.index(label)]
            try:
                items[label] = set(sites.labels_of(step, restored))
            except (KeyError, StateError):
                items[label] = set()
        return site.label in items[label]

    return recurs


def _outlines(plan: Plan) -> dict[str, object]:
    """What each step's keys depend on, by its label."""
    return {
        label: (_shape(step), child and _outlines(child))
        for label, step in zip(plan.labels, plan.steps, strict=True)
        for child in [awaited_child(step)]
    }
