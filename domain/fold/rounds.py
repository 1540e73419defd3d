"""How a run begins again, and what it takes with it from one round to the next."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import Plan, read_plan
from sagafold.domain.effects.effect import Effect
from sagafold.domain.effects.keys import first_generation
from sagafold.domain.effects.stragglers import NO_STRAGGLERS, Stragglers, may_straggle
from sagafold.domain.effects.summary import summarise
from sagafold.domain.fold import exclusive, lifecycle, signals
from sagafold.domain.history import History
from sagafold.domain.inbox import Inbox
from sagafold.domain.programs.progress import new_progress
from sagafold.domain.run import Origin, Run, command_digest
from sagafold.domain.state import unpack


class Carried(Struct, omit_defaults=True):
    """All that a round has from earlier ones, but for open effects. It is stored by its names."""

    origin: Origin
    inbox: Inbox
    commands: bytes = b""
    stood: bool = False
    pivoted: bool = False
    stragglers: Stragglers = NO_STRAGGLERS


def carried_by(run: Run) -> Carried:
    """Only until the round's first event after its restart."""
    ledger = run.ledger
    return Carried(
        run.origin, run.inbox, run.earlier_commands, ledger.stood, ledger.pivoted, ledger.stragglers
    )


def without_calls(plan: Plan) -> Plan:
    """A function's steps are those that the round has met."""
    return read_plan(replace(plan, steps=()).text) if plan.body else plan


def restarted(run: Run, event: ev.WorkflowRestarted) -> None:
    version, ledger, history = event.originator_version, run.ledger, run.history
    plan = read_plan(event.definition) if event.definition else without_calls(run.plan)
    _begin(run, plan, _to_carry(run))
    run.round, run.ledger.first_generation = event.round, first_generation(event.round)
    if run.origin.exclusive is not None:
        exclusive.join(run, run.origin.exclusive, version)
    lifecycle.restart_deadline(run, event.at)
    run.history.add(run.progress.mark(-1, version, 0, None), unpack(event.state))
    for number in ledger.open:
        run.ledger.review(run.ledger.add(_as_final(ledger[number], history, run.history)))


def _to_carry(run: Run) -> Carried:
    signals.void_decisions(run, rewound=True)
    old = run.inbox
    # No wait of the new round is one that took a signal before, so none is owed it again.
    void = old.void + [each.signal for each in old.spent if not signals.is_undone(run, each)]
    stragglers = [
        (each.id, run.history.value_of(each, each.result) if each.result and each.stands else None)
        for each in run.ledger.effects.values()
        if may_straggle(each)
    ]
    return Carried(
        replace(run.origin, past_pivot=False) if run.origin.past_pivot else run.origin,
        Inbox(old.unread, old.unfit, old.tried, void=void, refused=old.refused),
        run.earlier_commands + b"".join(sorted(map(command_digest, run.commands))),
        run.ledger.stood or "stands" in summarise(run),
        run.ledger.pivoted or bool(run.ledger.pivots),
        run.ledger.stragglers.with_round(stragglers),
    )


def _as_final(effect: Effect, old: History, new: History) -> Effect:
    """It stays for a person to close, with the states that show what it did."""
    result = effect.result
    if result:
        mark = new.add_input(old.state_at(result.mark))
        result = replace(result, value=old.value_of(effect, result), mark=mark, adoptable=False)
    base = new.add_input(old.state_at(effect.base))
    return replace(effect, final=True, base=base, result=result, whole=0, parts=(), counted=False)


def _begin(run: Run, plan: Plan, carried: Carried) -> None:
    fresh = Run(run.id, plan, carried.origin, lifecycle.within_budget(carried.origin.limits, plan))
    fresh.inbox, fresh.earlier_commands = carried.inbox, carried.commands
    fresh.ledger.stood, fresh.ledger.pivoted = carried.stood, carried.pivoted
    fresh.ledger.stragglers = carried.stragglers
    fresh.progress = new_progress(plan)
    run.become(fresh)


def earlier_rounds(run: Run, event: ev.EarlierRounds) -> None:
    _begin(run, read_plan(event.definition), msgspec.json.decode(event.carried, type=Carried))
    run.history.add(run.progress.mark(-1, event.originator_version, 0, None), {})


def rounds_pruned(run: Run, event: ev.RoundsPruned) -> None:
    """It is only for the audit."""
