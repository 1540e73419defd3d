"""What is due on a run. The worker, the queue and the status all ask here."""

from functools import partial

from msgspec.structs import replace

from sagafold.domain.decide import unwinding
from sagafold.domain.decide.exclusive import while_in_line
from sagafold.domain.definition.plan import SignalWait
from sagafold.domain.errors import class_names
from sagafold.domain.programs.failing import fail_run
from sagafold.domain.programs.table import program_of
from sagafold.domain.run import Run, Stall, Timer
from sagafold.domain.steps import attempts, child, timers
from sagafold.domain.steps.table import KINDS
from sagafold.domain.turn import Turn, WorkerTurn
from sagafold.domain.work import Work


def due(run: Run) -> list[Work]:
    """All that could be done now or at a known time, most urgent first."""
    if run.inert:
        return []
    works = attempts.due(run) if run.executions else []
    if run.children:
        works += child.due_for_children(run)
    closing = False
    for visit in run.wakeful_visits():
        for work in () if visit.broken else KINDS[type(visit.step)].due(run, visit.step, visit):
            closing |= work.kind == "closing"
            works.append(work)
    if len(run.visits) > 1 and len(works) > 1:
        works.sort(key=partial(_when_it_came, run))
    if run.ended_at:
        works += unwinding.alarms(run)
    if run.unwinding == "running" and not (closing or run.awaits_check):
        works += unwinding.due(run)
    if run.outcome is None:
        if run.plan.budget and not closing and _is_over_budget(run):
            return [Work(_pass_budget)]
        works += program_of(run).due(run)
        if run.deadline and not _outruns(run, run.deadline, closing):
            timer = run.deadline
            works.insert(0, Work(_pass_deadline, at=timer.at, kind="deadline", holds=timer.holds))
    if run.place and run.is_in_line:
        return while_in_line(works)
    return _despite(run.stall, works) if run.stall else works


def _when_it_came(run: Run, work: Work) -> tuple[int, int]:
    """Waits end in the order of what they waited for, however late a worker is. That decides
    a race between them."""
    visit = run.visits.get(work.visit)
    if visit is None or not isinstance(visit.step, SignalWait) or work.kind != "closing":
        return (work.at if visit else 0), 0
    unread = (signal for name in visit.step.signals for signal in run.inbox.unread.get(name, ()))
    first = next((signal for signal in unread if signal.version > visit.examined), None)
    if first is None:
        return 0, 0
    # What came in time is read before the wait's own timeout, and what did not changes nothing.
    return (min(first.at, visit.timer.at - 1) if visit.timer else first.at), first.version


def _outruns(run: Run, deadline: Timer, closing: bool) -> bool:
    """Whether what was done in time must be recorded before the deadline can fail the run."""
    if not closing:
        return run.progress.is_finished(run.plan)
    waits = [visit for visit in run.visits.values() if run.has_news_for(visit)]
    return not waits or any(signal.at <= deadline.at for signal in run.inbox.every_unread())


def _despite(stall: Stall, works: list[Work]) -> list[Work]:
    if stall.stops_the_clock:
        works = [work for work in works if work.kind != "deadline"]
    if stall.cause == "decision":
        return [work for work in works if not work.forward]
    return [replace(work, tried=work.tried + stall.tried) if work.needs else work for work in works]


def _pass_deadline(turn: WorkerTurn) -> None:
    assert turn.run.deadline
    if not (timers.is_put_off(turn, turn.run.deadline) or program_of(turn.run).finish(turn)):
        error = f"it did not complete within its deadline of {turn.run.plan.deadline:g} s"
        fail_run(turn, error, class_names(TimeoutError), deadline=True)


def _is_over_budget(run: Run) -> bool:
    most = run.plan.budget.max_cost if run.plan.budget else None
    return most is not None and round(run.cost, 9) > most


def _pass_budget(turn: Turn) -> None:
    run = turn.run
    assert run.plan.budget
    fail_run(turn, f"it spent {run.cost:g}, over its max_cost={run.plan.budget.max_cost:g}")
