"""How steps and their parts start and complete."""

from bisect import bisect_left, insort

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.definition.plan import Delay, Detach, ForEach, Group, Parallel, WorkflowWait
from sagafold.domain.effects.effect import NO_CONSENT, WHOLE, Effect, Result, Terms
from sagafold.domain.effects.states import learn
from sagafold.domain.fold import effects, executions, signals, sites
from sagafold.domain.programs.progress import PlanProgress
from sagafold.domain.run import Execution, PastWait, Run, Timer, Visit
from sagafold.domain.state import State, unpack


def step_started(run: Run, event: ev.StepStarted) -> None:
    known = run.ledger.effects.get(event.execution)
    visit = run.visits.get(known.visit) if known else None
    if visit is None and event.execution not in run.executions:
        # A retry that gives the step a new key goes on in the visit that failed.
        retried = run.visit(event.visit) if run.visits and not event.call else None
        visit = retried if retried and retried.again else _open_visit(run, event)
    if visit and isinstance(visit.step, Detach):
        _open_detach(run, visit, event)
    elif event.execution:
        _start(run, visit, event, WHOLE)


def _open_visit(run: Run, event: ev.StepStarted) -> Visit:
    run.plan, site, base = run.progress.enter(run.plan, event, run.history)
    step, number, size = run.plan.steps[event.step], event.originator_version, event.size
    visit = run.visits[number] = Visit(number, step, site, base, size)
    if event.execution and not isinstance(step, Detach):
        return visit
    visit.need = getattr(step, "quorum", None) or size
    visit.labels = sites.labels_of(step, run.input_of(visit))
    visit.timer = None if event.until is None else Timer(event.at, event.until)
    if visit.timer and isinstance(step, Delay):
        insort(run.sleeps, (visit.timer.at, number))
    if event.call and getattr(step, "approval", False):
        visit.examined = number  # Nobody could know what an earlier decision would be about.
    if isinstance(step, WorkflowWait):
        visit.targets = event.targets
        run.past_waits.append(PastWait(event.targets, number, event.at))
    return visit


def _open_whole(run: Run, visit: Visit, number: int, version: int) -> Effect:
    """The effect of a step that is not one handler's or one child's."""
    step, site = visit.step, sites.site_of(visit, WHOLE)
    # A group that has parts is past its pivot when they are.
    terms = Terms(step.undo, pivot=step.pivot and not (isinstance(step, Group) and visit.size))
    whole = effects.open_effect(run, number, site, terms, visit.id, visit.base, version)
    visit.whole = run.ledger.add(whole).id
    return whole


def _open_detach(run: Run, visit: Visit, event: ev.StepStarted) -> None:
    whole = _open_whole(run, visit, event.execution or visit.id, visit.id)
    whole.outcome, whole.declared = learn(whole.outcome, "success"), True
    whole.started = list(dict.fromkeys([*(whole.started or ()), *event.targets]))
    visit.cursor = len(event.targets)


def runs_started(run: Run, event: ev.RunsStarted) -> None:
    visit = run.visit(event.visit)
    assert visit
    whole = run.ledger[visit.whole]
    known = set(whole.started or ()) if whole.order else ()
    assert whole.started is not None
    whole.started += [target for target in event.targets if target not in known]
    visit.cursor += len(event.targets)


def part_started(run: Run, event: ev.PartStarted) -> None:
    _start(run, run.visit(event.visit), event, event.part)


def _start(run: Run, visit: Visit | None, event: ev.AttemptStarted, part: int) -> None:
    if execution := run.executions.get(event.execution):
        effect = run.ledger[execution.effect]
    else:
        assert visit
        effect, execution = _open_part(run, visit, event, part)
    if effect.outcome == "absent":
        effect.outcome = learn(effect.outcome, "attempt")
        run.ledger.review(effect)
    if execution:
        executions.begin_attempt(execution, event)


def _open_part(
    run: Run, visit: Visit, event: ev.AttemptStarted, part: int
) -> tuple[Effect, Execution | None]:
    step, number, version = visit.step, event.execution, event.originator_version
    call = sites.call_of(step, part)
    site, terms = sites.site_of(visit, part), sites.terms_of(step, part, call)
    effect = effects.open_effect(run, number, site, terms, visit.id, visit.base, version)
    if part != WHOLE and step.undo and step.undo.if_uncertain:
        # Such an undo answers for the group however far it gets.
        effect.whole = visit.whole or _open_whole(run, visit, visit.id, version).id
    visit.under_way += 1
    if part in visit.failed:
        del visit.failed[part]
        visit.error = visit.error if visit.failed else None
    elif visit.again and part < visit.cursor:
        del visit.again[bisect_left(visit.again, part)]
    else:
        visit.again += range(visit.cursor, part)  # They wait for their limit.
        visit.cursor = max(visit.cursor, part) + 1
    execution = None
    if call:
        execution = run.executions[number] = Execution(number, number, "run", call)
    else:
        assert event.child
        effect.child = run.children[number] = event.child
        effect.outcome, effect.declared = learn(effect.outcome, "success"), True
    return run.ledger.add(effect), execution


def _succeed(run: Run, event: ev.AttemptEnded, result: Result) -> Effect:
    effect = run.ledger[event.execution]
    if run.executions.pop(effect.id, None) is None:
        del run.children[effect.id]
        effect.summary = event.summary
    if event.keyed or event.saved:
        effect.declared = True
    if run.checkpoints:
        run.checkpoints.pop(effect.id, None)
    effects.take_result(run, effect, result, event.originator_version)
    return effect


def part_completed(run: Run, event: ev.PartCompleted) -> None:
    visit = run.visits[run.ledger[event.execution].visit]
    run.cost += event.cost
    value, kept = event.result.encode(), event.kept
    if event.whole:
        kept = tuple(run.input_of(visit))
    effect = _succeed(run, event, Result(value, visit.base, event.saved, kept))
    if visit.is_won:
        _lose(run, effect, event.originator_version)
    else:
        visit.winners[effect.site.part] = effect.id
        visit.result_bytes += values.size_of(value)
    effects.end(run, effect, event.originator_version)


def _lose(run: Run, effect: Effect, version: int) -> None:
    """Others have met the group's quorum."""
    effects.abandon(run, [effect], version, NO_CONSENT)
    effects.owe_undos(run, [effect])
    effects.drop_from_group(run, effect)


def results_of(run: Run, visit: Visit) -> list[Result]:
    """Those of the parts that succeeded, in declared order."""
    winners = (run.ledger[visit.winners[part]] for part in sorted(visit.winners))
    return [winner.result for winner in winners if winner.result]


def merged_results(run: Run, visit: Visit) -> State:
    """What a group's parts add to the state by themselves."""
    step = visit.step
    if isinstance(step, ForEach):
        if step.reducer or not step.result_key:
            return {}
        return {step.result_key: values.join(result.value for result in results_of(run, visit))}
    merged: State = {}
    for result in results_of(run, visit) if isinstance(step, Parallel) else ():
        given = run.input_of(visit)
        if run.format_1 and len(result.kept) < max(len(given), 2):
            # There a branch also set the keys that it returned unchanged, unless it returned all.
            merged |= {key: given[key] for key in result.kept}
        merged |= unpack(result.value)
    return merged


def step_completed(run: Run, event: ev.StepCompleted) -> None:
    history, version = run.history, event.originator_version
    changes, mark = unpack(event.changes), len(history.marks)
    run.cost += event.cost
    restarts = event.jump is not None and event.jump > len(run.plan.steps)
    if event.execution:
        visit = run.visits[run.ledger[event.execution].visit]
        # The undo of a call gets the call's own arguments, and that of any other step the state.
        given = visit.base if run.plan.body or restarts else mark
        effect = _succeed(run, event, Result(event.changes.encode(), given, event.saved))
        effect.counted = True
        effects.end(run, effect, version)
        del run.visits[visit.id]
    else:
        found = run.visit(event.visit)
        assert found
        visit, changes = found, merged_results(run, found) | changes
        _complete_whole(run, visit, mark, version)
        run.close_visit(visit, event.at)
    changes = run.progress.leave(run.plan, visit.site, event.jump, changes, mark)
    keep = history.replace if restarts else history.add
    keep(run.progress.mark(visit.site.step, version, run.cost, event.jump), changes)


def _complete_whole(run: Run, visit: Visit, mark: int, version: int) -> None:
    step, ledger = visit.step, run.ledger
    whole = ledger[visit.whole] if visit.whole else None
    has_parts = isinstance(step, Group) and visit.size
    if whole is None and (step.undo or (step.pivot and not has_parts)):
        whole = _open_whole(run, visit, visit.id, version)
    for part in map(ledger.__getitem__, visit.winners.values()):
        assert part.result
        part.result.mark, part.counted, part.lost_group_undo = mark, True, False
        if whole and step.undo:
            part.whole, part.covered = whole.id, True
        ledger.review(part)
    for loser in visit.failed.values():
        _lose(run, ledger[loser], version)
    if whole:
        whole.outcome, whole.note = learn(whole.outcome, "success"), ""
        whole.result, whole.counted = Result(b"", mark), True
        whole.parts = tuple(visit.winners.values())
        ledger.end(whole, version)
        effects.owe_undos(run, [whole] if run.unwound else [])
    if ledger.owed:
        run.unwinding = "running"


def halt(run: Run, visit: Visit, version: int) -> None:
    """The step will not complete, unless it is retried or its last parts are running."""
    ledger, visit.halted = run.ledger, True
    whole = ledger[visit.whole] if visit.whole else None
    if whole is None:
        for part in (*visit.winners.values(), *visit.failed.values()):
            effects.drop_from_group(run, ledger[part])
    elif whole.under_way:
        whole.outcome, whole.note = learn(whole.outcome, "doubt"), "it is half done"
        ledger.end(whole, version)


def take_up(run: Run, visit: Visit) -> None:
    """The step is retried: its parts that failed run again."""
    visit.again = sorted([*visit.again, *visit.failed])
    visit.failed, visit.error, visit.broken, visit.halted = {}, None, False, False
    if visit.whole:
        whole = run.ledger[visit.whole]
        whole.under_way = True
        run.ledger.move(whole, "resume")


def step_skipped(run: Run, event: ev.StepSkipped) -> None:
    if event.timed_out:
        visit = run.visit(event.visit)
        assert visit
        run.close_visit(visit, event.at)
    if run.inbox.unread:
        signals.void_decisions(run)
    assert isinstance(run.progress, PlanProgress)
    run.progress.pass_by(run.plan, event.step, event.jump)


def step_diverted(run: Run, event: ev.StepDiverted) -> None:
    visit, progress = run.visit(0), run.progress
    assert visit and isinstance(progress, PlanProgress)
    run.close_visit(visit, event.at)
    progress.pass_by(run.plan, event.step, event.jump)
    mark = progress.mark(event.step, event.originator_version, run.cost, event.jump)
    run.history.add(mark, unpack(event.changes))


def loop_checked(run: Run, event: ev.LoopChecked) -> None:
    assert isinstance(run.progress, PlanProgress)
    run.progress.check_loop(run.plan, event)
