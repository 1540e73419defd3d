"""The one gate that a retry, a rewind and a fork go through.

An effect that has happened, or may have, does not run again under a new key unless it is undone
first or the caller accepts that. A plan shows the very verdicts that the command acts on.
"""

import shlex
from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.family import failed_children
from sagafold.domain.effects.effect import NO_CONSENT, Consent, Effect
from sagafold.domain.errors import CommandRefused, DecisionRequired
from sagafold.domain.fold import effects
from sagafold.domain.ports import Transaction
from sagafold.domain.run import Run

Verdict = Literal["undone", "same key", "repeated", "left", "undecided"]
"""A "repeated" effect stands while its step runs again. A "left" one was abandoned earlier."""
_MOST_NAMED = 10


class Stake(Struct, frozen=True):
    """An effect that a command abandons, in the run itself or in a child."""

    saga: WorkflowAggregate
    effect: Effect
    verdict: Verdict
    child: WorkflowAggregate | None = None


class Choice(Struct, frozen=True):
    """What the caller has said, and what the command can offer."""

    undo: bool = False
    consent: Consent = NO_CONSENT
    recurs: Callable[[Effect], bool] = lambda effect: True
    """Whether an effect in doubt will get its key again."""
    covered: bool = False
    """An undo from outside will answer for whatever has none of its own."""
    afresh: bool = False
    """The work goes on in another run, which no earlier decision was about."""


def stakes_after(
    saga: WorkflowAggregate, tx: Transaction, version: int, choice: Choice
) -> list[Stake]:
    """The verdict on all that has happened since `version`, in the order of an unwinding."""
    return stakes_in(saga, tx, effects.after(saga.run, version), choice)


def stakes_in(
    saga: WorkflowAggregate, tx: Transaction, left: list[Effect], choice: Choice
) -> list[Stake]:
    abandoned = [effect for effect in reversed(left) if _matters(saga.run, effect, choice)]
    ids = [effect.child or "" for effect in abandoned if effect.is_made_of_child]
    children, stakes = tx.load_many(ids) if ids else {}, []
    for effect in abandoned:
        verdict = _verdict(saga.run, effect, choice)
        child = children.get(effect.child or "") if effect.is_made_of_child else None
        if child is None:
            stakes.append(Stake(saga, effect, verdict))
            continue
        inner = _stakes_in_child(saga, effect, child, tx, choice)
        if not child.run.unwound:  # Otherwise only what it left matters.
            own = _verdict_of_parts(inner) if verdict == "undecided" else verdict
            stakes.append(Stake(saga, effect, own, child))
        stakes += [as_left(stake) for stake in inner] if verdict == "left" else inner
    return stakes


def _stakes_in_child(
    saga: WorkflowAggregate,
    effect: Effect,
    child: WorkflowAggregate,
    tx: Transaction,
    choice: Choice,
) -> list[Stake]:
    """No undo reaches a child's earlier rounds, and starting it over would do them again."""
    stakes = stakes_after(child, tx, 0, _choice_for_child(effect, choice))
    if child.run.ledger.stood and (choice.afresh or not _is_accounted_for(saga.run, effect)):
        accepted = choice.consent.everything or choice.consent.names_it(effect.site)
        stakes.append(Stake(saga, effect, "repeated" if accepted else "undecided"))
    return stakes


def _verdict_of_parts(parts: list[Stake]) -> Verdict:
    """A child needs no decision of its own once each of its effects has had one."""
    verdicts = {part.verdict for part in parts if part.effect.is_effectful}
    pressing: tuple[Verdict, ...] = ("undecided", "repeated", "same key")
    return next((verdict for verdict in pressing if verdict in verdicts), "undecided")


def as_left(stake: Stake) -> Stake:
    return stake if stake.verdict == "undone" else replace(stake, verdict="left")


def _matters(run: Run, effect: Effect, choice: Choice) -> bool:
    if effect.terms.pure or effect.covered or effect.fate == "reversed":
        return False
    if choice.consent.replay_signals and _took_signals(run, effect) and not choice.undo:
        return effect.fate != "standing" and effect.stands
    return effect.stands or effect.is_made_of_child


def _took_signals(run: Run, effect: Effect) -> bool:
    return any(taken.visit == effect.id for taken in (*run.inbox.consumed, *run.inbox.spent))


def _choice_for_child(effect: Effect, choice: Choice) -> Choice:
    terms, recurs = effect.terms, choice.recurs(effect)
    if choice.consent.names_it(effect.site):
        choice, recurs = replace(choice, consent=Consent(everything=True)), False
    blind = (terms.undo and terms.undo.if_uncertain) or effect.whole
    undo, covered = _is_to_undo(choice, effect), choice.covered or bool(blind)
    return replace(choice, undo=undo, recurs=lambda _: recurs, covered=covered)


def _is_to_undo(choice: Choice, effect: Effect) -> bool:
    """An unwinding passes over what a person has closed, and so over all that is inside it."""
    return choice.undo and effect.fate in ("standing", "owed")


def _verdict(run: Run, effect: Effect, choice: Choice) -> Verdict:
    execution = run.executions.get(effect.id)
    is_run = execution is not None and execution.purpose == "run"
    may_report = bool(is_run and execution and (execution.running or execution.repeat))
    # A child may be unwinding already, and goes on with that whatever its parent is told.
    # The undos of a rewind that awaits its check are withdrawn by the next one.
    unwinds = not (choice.afresh or run.awaits_check)
    doomed = unwinds and effect.fate in ("owed", "undoing", "overtaken")
    if (doomed or _is_to_undo(choice, effect)) and _is_undoable(effect, may_report, choice):
        return "undone"
    if effect.site.role == "group" and effect.result is None:
        return "left"  # Its parts speak for it.
    if not choice.afresh and _is_accounted_for(run, effect):
        return "left"
    if choice.consent.names_it(effect.site):
        return "repeated"
    if effect.outcome == "unknown" and not may_report and choice.recurs(effect):
        return "same key"
    # An attempt that is running may have read its key, and another run cannot wait to find out.
    may_matter = effect.is_effectful or (choice.afresh and may_report)
    return "undecided" if may_matter and not choice.consent.everything else "repeated"


def _is_undoable(effect: Effect, may_report: bool, choice: Choice) -> bool:
    if effect.remedy == "child" or effect.whole or choice.covered:
        return True
    # An unwinding tries a lookup again, even if it has failed before.
    may_learn = may_report or (effect.terms.lookup is not None and effect.fate == "standing")
    return effect.terms.undo is not None and (may_learn or effect.remedy is not None)


def _is_accounted_for(run: Run, effect: Effect) -> bool:
    """Whether an earlier command has decided on it."""
    if not effect.left_at:
        return False
    accepted = effect.consent.names_it(effect.site) or (
        effect.consent.everything and effect.outcome != "unknown"
    )
    return accepted or not effect.is_effectful or run.ledger.predecessor(effect.site) is not effect


def stakes_of_retry(saga: WorkflowAggregate, tx: Transaction, consent: Consent) -> list[Stake]:
    """A retry keeps every key, except in a child that has been unwound and so starts over."""
    stakes: list[Stake] = []
    failed = failed_children(saga.run)
    children = tx.load_many([effect.child or "" for effect in failed]) if failed else {}
    for effect in saga.run.failed_parts():
        if effect.stands and not effect.child and consent.names_it(effect.site):
            stakes.append(Stake(saga, effect, "repeated"))
    for effect in failed:
        child = children.get(effect.child or "")
        if child is None or child.run.inert:
            continue
        if child.run.unwound and child.run.unwinding == "running":
            raise CommandRefused(
                f"a retry would start its child {child.run.id} over, whose effects could then "
                "happen twice; let its unwinding finish, or use retry_compensation or "
                "skip_compensation on it"
            )
        if child.run.unwound or child.run.outcome == "cancelled" or effect.fate != "standing":
            stakes += _stakes_in_child(saga, effect, child, tx, Choice(consent=consent))
        elif child.run.outcome == "failed":
            stakes += stakes_of_retry(child, tx, consent)
    return stakes


def require_decided(command: str, stakes: Iterable[Stake], *, can_undo: bool) -> None:
    """The refusal lists every open choice, with the call that makes it."""
    undecided = [stake for stake in stakes if stake.verdict == "undecided"]
    if not undecided:
        return
    undoable: list[Stake] = []
    fixed: list[Stake] = []
    for stake in undecided:
        effect = stake.effect
        has_remedy = effect.fate == "standing" and _is_undoable(effect, effect.under_way, Choice())
        (undoable if can_undo and has_remedy else fixed).append(stake)
    options = []
    if undoable:
        also = f" with {_repeat(fixed)}" if fixed else ""
        options.append(f"compensate=True (--compensate){also} to undo {_listed(undoable)} first")
    options.append(f"{_repeat(undecided)} to accept that they happen again")
    options.append("compensate=False (--keep-effects) to accept that for all that stands")
    raise DecisionRequired(
        f"this {command} would leave the effects of {_listed(undecided)} standing while those "
        f"steps run again. Choose {'; or '.join(options)}",
        undecided,
    )


def _names(stakes: list[Stake]) -> list[str]:
    return list(dict.fromkeys(stake.effect.site.name for stake in stakes))


def _listed(stakes: list[Stake]) -> str:
    names = _names(stakes)
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")


def _repeat(stakes: list[Stake]) -> str:
    names = _names(stakes)
    return f"repeat={names!r} ({' '.join(f'--repeat {shlex.quote(name)}' for name in names)})"
