"""How a run moves through its steps."""

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.definition.plan import StepPlan
from sagafold.domain.fold import executions
from sagafold.domain.fold.history import Mark
from sagafold.domain.fold.ledger import Entry
from sagafold.domain.fold.run import WHOLE, Run, Signal, Visit
from sagafold.domain.state import State, pack, unpack


def step_started(run: Run, event: ev.StepStarted) -> None:
    if run.visit is None and event.execution not in run.executions:
        need = run.step.quorum or event.size
        run.visit = Visit(
            event.originator_version, event.step, event.size, need, event.until, event.targets
        )
    if event.execution:
        executions.start(run, event, WHOLE)


def part_started(run: Run, event: ev.PartStarted) -> None:
    executions.start(run, event, event.part)


def part_completed(run: Run, event: ev.PartCompleted) -> None:
    execution, visit = run.executions[event.execution], run.visit
    assert visit
    run.cost += event.cost
    run.pivots += event.pivot
    executions.end(run, execution)
    reported = result = event.result.encode()
    if event.kept:
        result = pack({key: run.history.state[key] for key in event.kept} | unpack(result)).encode()
    lost = visit.is_won
    execution.doomed |= lost
    executions.record_result(run, execution, reported, saved=event.saved, abandoned=lost)
    place = execution.entry
    assert place is not None
    own = pack(run.history.state | unpack(result)).encode() if event.whole else result
    run.ledger.entries[place].result = own
    if lost or visit.halted:
        executions.strand(run, place)
    if not lost:
        visit.results[execution.part] = result
        visit.result_bytes += len(result)
        visit.winners.append(place)


def merged_results(step: StepPlan, visit: Visit) -> State:
    """What a group's parts add to the state, in declared order."""
    if step.reducer or not (step.branches or step.result_key):
        return {}
    results = [visit.results[part] for part in sorted(visit.results)]
    if step.result_key:
        return {step.result_key: values.join(results)}
    return {key: text for result in results for key, text in unpack(result).items()}


def step_completed(run: Run, event: ev.StepCompleted) -> None:
    step, visit, history = run.step, run.visit, run.history
    assert visit
    run.cost += event.cost
    run.pivots += step.pivot or event.pivot
    changes, mark = unpack(event.changes), len(history.marks)
    if event.execution:
        execution = run.executions[event.execution]
        executions.end(run, execution)
        result = event.changes.encode()
        executions.record_result(run, execution, result, mark=mark, saved=event.saved)
    else:
        if step.is_group:
            changes = merged_results(step, visit) | changes
            _close_group(run, visit, mark)
        if step.undo or step.kind == "detach":
            entry = _whole_step_entry(run, visit, mark)
            entry.covers = tuple(visit.winners)
            run.ledger.enter(entry)
    move_on(run, event.step, event.jump)
    history.add(mark_here(run, event.step, event.originator_version, event.jump), changes)


def mark_here(run: Run, step: int, version: int, jump: int | None) -> Mark:
    entries, index = len(run.ledger.entries), len(run.history.marks)
    return Mark(
        step, version, jump, entries, run.transitions, run.passes, run.pivots, run.cost, index
    )


def _whole_step_entry(run: Run, visit: Visit, mark: int) -> Entry:
    step = run.step
    entry = Entry(visit.id, "step", visit.step, step.name, visit.id, run.history.head, mark)
    entry.undo, entry.guarded, entry.owed = step.undo, step.undo is not None, run.unwound
    return entry


def _close_group(run: Run, visit: Visit, mark: int) -> None:
    ledger, covered = run.ledger, run.step.undo is not None
    for place in reversed(visit.winners):
        entry = ledger.entries[place]
        entry.mark = mark
        if covered:
            fate = "standing" if entry.is_open else entry.fate
            ledger.amend(place, covered=True, fate=fate, note="")
    if visit.doubt_entry is not None:
        ledger.amend(visit.doubt_entry, fate="superseded")
    for number in visit.failed.values():
        if loser := run.remembered.get(number):
            loser.doomed = True
            if loser.entry is not None:
                ledger.amend(loser.entry, abandoned=True, owed=True)
                executions.strand(run, loser.entry)
    if ledger.owed:
        run.unwinding = "running"


def halt_visit(run: Run) -> None:
    """The current step will not complete, unless it is retried or its last parts are running."""
    visit = run.visit
    if visit is None:
        return
    visit.halted = True
    for place in visit.winners:
        executions.strand(run, place)
    for number in visit.failed.values():
        if (failed := run.remembered.get(number)) and failed.entry is not None:
            executions.strand(run, failed.entry)
    undo = run.step.undo
    half_done = run.step.is_group and visit.cursor
    if undo and undo.if_uncertain and half_done and visit.doubt_entry is None:
        entry = _whole_step_entry(run, visit, run.history.head)
        entry.certain, entry.fate, entry.note = False, "unresolved", "the group is half done"
        visit.doubt_entry = run.ledger.enter(entry)


def step_skipped(run: Run, event: ev.StepSkipped) -> None:
    move_on(run, event.step, event.jump)


def move_on(run: Run, step: int, jump: int | None) -> None:
    run.transitions += 1
    go_past(run, step, jump)


def go_past(run: Run, step: int, jump: int | None) -> None:
    steps = run.plan.steps
    run.visit = None
    run.position = step + 1 if jump is None else jump
    run.loop_check = step if jump is None and step >= 0 and steps[step].loop else None
    if jump is not None and run.passes:
        run.passes = {
            end: count
            for end, count in run.passes.items()
            if (loop := steps[end].loop) and loop.start <= jump <= end
        }


def loop_checked(run: Run, event: ev.LoopChecked) -> None:
    loop = run.plan.steps[event.step].loop
    assert loop
    run.loop_check = None
    run.passes = dict(run.passes)  # Marks share the old one.
    repeats = run.passes.pop(event.step, 0)
    if event.again:
        run.passes[event.step] = repeats + 1
        run.position = loop.start


def signal_received(run: Run, event: ev.SignalReceived) -> None:
    signal = Signal(
        event.originator_version, event.at, event.payload.encode(), event.actor, event.reason
    )
    run.signals.setdefault(event.name, []).append(signal)


def signal_consumed(run: Run, event: ev.SignalConsumed) -> None:
    waiting = run.signals[event.name]
    del waiting[next(i for i, signal in enumerate(waiting) if signal.version == event.signal)]
    if not waiting:
        del run.signals[event.name]


def signals_passed_over(run: Run, event: ev.SignalsPassedOver) -> None:
    assert run.visit
    run.visit.examined = event.originator_version
