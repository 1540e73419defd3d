"""Accepting or refusing a signal. One that is accepted is consumed, or stays listed."""

from collections.abc import Iterator

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.plan import Plan, SignalWait
from sagafold.domain.errors import CommandRefused, InvalidArgument
from sagafold.domain.ports import Transaction
from sagafold.domain.programs.table import program_of
from sagafold.domain.run import Run
from sagafold.domain.steps.signal import is_decision, to_merge


def send(
    saga: WorkflowAggregate, tx: Transaction, by: ev.Signature, name: str, payload: bytes
) -> None:
    run = saga.run
    if run.is_over:
        state = "unwound" if run.outcome == "failed" else run.outcome
        raise CommandRefused(f"workflow {run.id} is {state}, and takes no more signals")
    run.limits.check_size(values.size_of(payload), "the payload")
    waits = program_of(run).waits_for(run, name)
    is_open = bool(open_approval(run, name))
    if is_open or (waits and all(step.approval for step in waits)):
        if not is_decision(payload) or not by.get("actor"):
            raise InvalidArgument(
                f'{name!r} is an approval: it needs an actor and the payload {{"approved": true}} '
                'or {"approved": false}'
            )
        _require_undecided(run, name, is_open, tx.now)
    elif waits == []:
        raise CommandRefused(_why_unreadable(run, tx, name))
    elif waits and not any(step.result_key for step in waits):
        to_merge(run, name, payload)
    saga.emit(ev.SignalReceived(name=name, payload=payload.decode(), **by), tx.now)


def open_approval(run: Run, name: str) -> str:
    """What tells this asking of the approval from every other, or "" if it is not open."""
    if not any(name in step.signals for step in program_of(run).open_approvals(run)):
        return ""
    return f"{run.round}.{program_of(run).asked_at(run, name)}"


def _require_undecided(run: Run, name: str, is_open: bool, now: int) -> None:
    """An approval takes one decision, and only while the run is at it."""
    what = f"the approval {name!r} of workflow {run.id}"
    if not is_open:
        where = program_of(run).whereabouts(run) if run.outcome is None else "has failed"
        raise CommandRefused(f"{what} is not open: the run {where}")
    waits = [visit for visit in run.visits.values() if name in getattr(visit.step, "signals", ())]
    if any(visit.timer and visit.timer.at < now for visit in waits):
        raise CommandRefused(f"{what} has timed out")
    for earlier in run.inbox.unread.get(name, ()):
        counts = all(earlier.version > visit.examined for visit in waits)
        if counts and earlier.actor and is_decision(earlier.payload):
            raise CommandRefused(f"{what} has already been decided by {earlier.actor}")


def _why_unreadable(run: Run, tx: Transaction, name: str) -> str:
    if child := _waiting_child(run, tx, name):
        return (
            f"the signal {name!r} is for the child {child.id} ({child.plan.name}) of workflow "
            f"{run.id}; send it there"
        )
    if plan := _plan_that_waits(run.plan, name):
        return (
            f"the signal {name!r} is for the child {plan.name!r} of workflow {run.id}, which is "
            "not running; send it to the child's id, which the status has in waiting_for"
        )
    known = [name for step in run.plan.steps for name in getattr(step, "signals", ())]
    waits = f"it waits for {', '.join(dict.fromkeys(known))}" if known else "it waits for none"
    return f"workflow {run.id} ({run.plan.name}) has no wait for the signal {name!r}; {waits}"


def _waiting_child(run: Run, tx: Transaction, name: str) -> Run | None:
    for child in tx.read_many(list(run.children.values())).values() if run.children else ():
        if (
            found := child
            if program_of(child).waits_for(child, name)
            else _waiting_child(child, tx, name)
        ):
            return found
    return None


def _plan_that_waits(plan: Plan, name: str) -> Plan | None:
    for child in plan.children():
        if found := child if child.waits_for(name) else _plan_that_waits(child, name):
            return found
    return None


def _approvals_in_children(plan: Plan) -> Iterator[str]:
    for child in plan.children():
        yield from (s.signals[0] for s in child.steps if isinstance(s, SignalWait) and s.approval)
        yield from _approvals_in_children(child)


def next_reader(run: Run, name: str) -> SignalWait | None:
    """The wait that the run is at, if a signal sent now can only be for that one alone."""
    for visit in () if run.outcome else run.visits.values():
        step = visit.step
        plain = isinstance(step, SignalWait) and not (step.match or step.approval)
        is_next = plain and visit.need == 1 and not run.has_news_for(visit)
        if is_next and (waits := program_of(run).waits_for(run, name)) == [step]:
            return waits[0] if waits else None
    return None


def approval_named(run: Run, tx: Transaction, name: str | None) -> str:
    """The signal that a decision is for. It may go unnamed where there is only one."""
    steps = [*run.plan.steps, *program_of(run).open_approvals(run)]
    approvals = (step for step in steps if isinstance(step, SignalWait) and step.approval)
    names = list(dict.fromkeys(step.signals[0] for step in approvals))
    if name is None and run.plan.body:
        names = list({step.signals[0] for step in program_of(run).open_approvals(run)}) or names
    if name is None and len(names) == 1:
        return names[0]
    if name in names:
        return name
    if name is None and not names:
        name = next(_approvals_in_children(run.plan), None)
    if name is not None and _plan_that_waits(run.plan, name):
        raise CommandRefused(_why_unreadable(run, tx, name))
    if run.plan.body and (name or not names):
        which = f"the approval {name!r}" if name else "an approval"
        raise CommandRefused(f"workflow {run.id} has not reached {which}")
    if not names:
        raise CommandRefused(f"workflow {run.id} has no wait_for_approval; send it a signal")
    raise InvalidArgument(f"name one of the workflow's approvals: {', '.join(names)}")
