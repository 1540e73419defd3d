"""The commands with which a person frees an unwinding, or says what became of an effect."""

from itertools import chain
from uuid import UUID

from msgspec import Struct

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.decide.family import passed_on
from sagafold.domain.decide.settle import settle
from sagafold.domain.effects.effect import Effect
from sagafold.domain.errors import CommandRefused
from sagafold.domain.ports import Transaction
from sagafold.domain.run import Run
from sagafold.domain.steps.attempts import fail_attempt
from sagafold.domain.steps.endings import fail_step
from sagafold.domain.turn import Turn


class Finding(Struct, frozen=True):
    """What a person has found out. `result` is encoded as the handler's would be."""

    outcome: ev.Resolution | None = None
    result: str | None = None
    next_step: str | None = None


NO_FINDING = Finding()


def retry_compensation(saga: WorkflowAggregate, tx: Transaction, by: ev.Signature) -> None:
    run = saga.run
    if run.blocked is None:
        raise CommandRefused(
            f"workflow {run.id} has no blocked undo: its compensation is {run.compensation!r}"
        )
    saga.emit(ev.CompensationRetried(**by), tx.now)
    child = tx.load(run.child_being_undone) if run.child_being_undone else None
    if child and child.run.blocked is not None:
        retry_compensation(child, tx, passed_on(by))
    settle(saga, tx)


def skip_compensation(saga: WorkflowAggregate, tx: Transaction, by: ev.Signature) -> None:
    if not _give_up(Turn(saga, tx), by):
        raise CommandRefused(f"workflow {saga.run.id} has no undo or hung step to give up on")
    settle(saga, tx)


def _give_up(turn: Turn, by: ev.Signature) -> bool:
    run = turn.run
    unwanted = [e for e in run.under_way() if run.is_released(e) or not (e.child or run.wants(e))]
    owed = run.ledger.next_owed() if run.undoing is None else run.ledger[run.undoing]
    closing = [run.visits[work.visit] for work in due(run) if work.kind == "closing" and work.visit]
    if child := run.child_being_undone:
        turn.emit(ev.CompensationSkipped(**by))
        _give_up_in_child(turn, child, by)
    elif unwanted and run.undoing is None:
        turn.emit(ev.CompensationSkipped(**by))
        for effect in unwanted:
            if effect.child:
                _give_up_in_child(turn, effect.child, by)
            else:
                fail_attempt(
                    turn, run.executions[effect.id], "it was given up while it ran", "hung"
                )
    elif run.unwound and closing and run.undoing is None:
        # The undos wait for a step that no worker may have the code to close.
        turn.emit(ev.CompensationSkipped(**by))
        for visit in closing:
            fail_step(turn, visit, "it was given up")
    elif owed:
        turn.emit(ev.CompensationSkipped(effect=owed.id, **by))
    else:
        return False
    turn.tx.touched[run.id] = turn.saga
    return True


def _give_up_in_child(turn: Turn, child_id: str, by: ev.Signature) -> None:
    """Only what holds the child up is skipped. The rest of the child is still undone."""
    if child := turn.tx.load(child_id):
        _give_up(Turn(child, turn.tx), passed_on(by))


def find_effect(run: Run, key: str) -> Effect:
    """Of those with this key, one that needs a person comes first."""
    ledger = run.ledger
    doubts = (number for number in reversed(ledger.open) if ledger.open[number] == "unresolved")
    for number in chain(doubts, reversed(ledger.open), ledger.left_standing, ledger.effects):
        is_listed = ledger[number].site.role != "hook" or number in ledger.open
        if is_listed and run.key(ledger[number]) == key:
            return ledger[number]
    raise CommandRefused(f"workflow {run.id} has no effect or unread signal with the key {key!r}")


def locate(
    saga: WorkflowAggregate, tx: Transaction, key: str, outcome: str | None
) -> tuple[WorkflowAggregate, Effect]:
    """The effect that a key means, which may be in a child."""
    owner = key.partition(".")[0]
    if owner != saga.run.id and (member := _descendant(saga.run, tx, owner)):
        saga = member
    effect = find_effect(saga.run, key)
    # Only a handler has a result, so it is for the one effect that is open in the child.
    while outcome == "happened" and (child := _child_of(effect, tx)):
        if len(child.run.ledger.open) != 1:
            break
        saga, effect = child, child.run.ledger[next(iter(child.run.ledger.open))]
    return saga, effect


def _descendant(run: Run, tx: Transaction, run_id: str) -> WorkflowAggregate | None:
    try:
        found = member = tx.load(str(UUID(run_id)))
    except ValueError:
        return None
    while member and member.run.origin.parent not in (None, run.id):
        member = tx.load(member.run.origin.parent or "")
    return found if found and member and member.run.origin.parent and not found.run.inert else None


def _child_of(effect: Effect, tx: Transaction) -> WorkflowAggregate | None:
    return tx.load(effect.child) if effect.child and effect.is_made_of_child else None


def resolve_in_family(
    saga: WorkflowAggregate,
    owner: WorkflowAggregate,
    tx: Transaction,
    by: ev.Signature,
    effect: Effect,
    finding: Finding,
) -> None:
    """`saga` was given the command, so it records that wherever the effect is closed. Its key
    and its batch are looked for there."""
    known = len(saga.pending_events)
    if resolve(owner, tx, by, effect, finding) and not any(
        isinstance(event, ev.EffectResolved) for event in saga.pending_events[known:]
    ):
        saga.emit(ev.ResolvedInChild(site=effect.site.name, **by), tx.now)


def resolve(
    saga: WorkflowAggregate,
    tx: Transaction,
    by: ev.Signature,
    effect: Effect,
    finding: Finding = NO_FINDING,
) -> bool:
    """False if there was nothing to do."""
    run, turn = saga.run, Turn(saga, tx)
    # An alert that was only ended can be given its outcome later.
    is_revisited = bool(finding.outcome and effect.fate == "resolved" and not effect.open)
    if _is_so_already(run, effect, finding):
        return False
    if not is_revisited and _was_closed_in_child(effect, tx, finding):
        return False
    _require_resolvable(run, effect, finding)
    if effect.open == "kept" and effect.result and not effect.result.adoptable:
        finding = Finding(finding.outcome)  # Its result is known, so it only needs closing.
    child = _child_of(effect, tx)
    if child and not child.run.inert:
        # The parent only shows what is open in the child, so that is what is closed.
        ledger = child.run.ledger
        for inner in [ledger[n] for n in (ledger.effects if is_revisited else ledger.open)]:
            is_meant = inner.open or (is_revisited and inner.fate == "resolved")
            if is_meant and not (finding.outcome == "absent" and inner.result):
                resolve(child, tx, passed_on(by), inner, finding)
    waits_for_child = child is not None and run.undoing == effect.id
    if child is None or ((is_revisited or _needs_a_person(effect)) and not waits_for_child):
        turn.emit(
            ev.EffectResolved(
                effect=effect.id,
                outcome=finding.outcome,
                result=finding.result,
                next_step=finding.next_step,
                **by,
            )
        )
    settle(saga, tx)
    return True


def _needs_a_person(effect: Effect) -> bool:
    in_doubt = effect.outcome == "unknown" and effect.fate in ("standing", "owed", "resolved")
    abandoned = effect.left_at and effect.fate == "standing" and not effect.covered
    return bool(effect.open or effect.is_left_standing or in_doubt or abandoned)


def _is_so_already(run: Run, effect: Effect, finding: Finding) -> bool:
    if effect.open:
        return False
    if finding.outcome == "happened":
        return run.has_result(effect, (finding.result or "").encode())
    if finding.outcome == "absent":
        return effect.outcome == "absent"
    return effect.fate == "reversed" or (effect.fate == "resolved" and finding.outcome is None)


def _was_closed_in_child(effect: Effect, tx: Transaction, finding: Finding) -> bool:
    """An open effect is listed for each ancestor too, and whoever works through that list comes
    to theirs afterwards."""
    child = None if _needs_a_person(effect) else _child_of(effect, tx)
    return child is not None and any(
        _is_so_already(child.run, inner, finding) or _was_closed_in_child(inner, tx, finding)
        for inner in child.run.ledger.effects.values()
    )


def _require_resolvable(run: Run, effect: Effect, finding: Finding) -> None:
    key, outcome = run.key(effect), finding.outcome
    busy = effect.id in run.executions or effect.id in run.children
    if (
        busy
        or effect.fate in ("undoing", "overtaken")
        or not (_needs_a_person(effect) or effect.fate == "resolved")
    ):
        state = "under way" if busy else effect.fate
        raise CommandRefused(
            f"the effect {key} is {state} and the workflow still accounts for it; only an "
            "unresolved, skipped, blocked or abandoned effect can be resolved"
        )
    if outcome == "happened" and (effect.child or effect.site.role in ("group", "hook")):
        where = f"in its child {effect.child}" if effect.child else "one by one"
        raise CommandRefused(f"the effect {key} is made of others; resolve those {where}")
    known = effect.outcome == "happened" and not effect.is_made_of_child
    if outcome == "absent" and known and not effect.concern:
        raise CommandRefused(
            f'the effect {key} is known to have happened; if a person undid it, it is "reversed"'
        )


def dismiss(saga: WorkflowAggregate, tx: Transaction, by: ev.Signature, key: str) -> bool:
    """False if `key` is not that of a signal."""
    run, inbox = saga.run, saga.run.inbox
    others = [taken.signal for taken in inbox.spent] + [signal for signal, _ in inbox.refused]
    for signal in (*inbox.every_unread(), *inbox.void, *others):
        if run.signal_key(signal.version) == key:
            saga.emit(ev.SignalDismissed(signal=signal.version, **by), tx.now)
            return True
    return False
