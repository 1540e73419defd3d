"""The ledger as people read it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from uuid import UUID

from msgspec import structs

from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.plan import RESULT
from sagafold.domain.effects import effect as model
from sagafold.domain.effects.summary import summarise
from sagafold.domain.run import Run
from sagafold.domain.state import decode_state

Fate = Literal["running", "standing", "undone", "skipped", "unresolved", "resolved"]
FindRun = Callable[[str], WorkflowAggregate | None]


@dataclass(frozen=True)
class Effect:
    """What one execution did, or may have done, and what has become of that."""

    workflow_id: UUID
    workflow: str
    key: str
    step: str
    step_index: int
    part: int | None
    """Which branch or item, in a group."""
    outcome: Literal["happened", "unknown"]
    fate: Fate
    open: model.Open | None
    """Why it is not accounted for, if it is not."""
    has_undo: bool
    pending: bool
    """An unwinding is about to undo it."""
    abandoned: bool
    """The current state does not rest on it: a rewind left it behind, or it lost a race."""
    late: bool
    note: str
    child: UUID | None
    """The child that it ran, or the first of the runs that it `started`."""
    saved: tuple[str, ...]
    """The host's aggregates that it changed."""
    _saga: WorkflowAggregate = field(repr=False, compare=False)
    _effect: model.Effect = field(repr=False, compare=False)

    @property
    def started(self) -> tuple[UUID, ...]:
        """The runs of a `start_workflow`."""
        return tuple(map(UUID, self._effect.started or ()))

    @property
    def imported(self) -> bool:
        """Its run is a copy from another store, which is where it can be resolved."""
        return self._saga.run.inert == "imported"

    @property
    def snapshot(self) -> dict[str, Any]:
        """The state that its undo receives."""
        return decode_state(self._saga.snapshot_of(self._effect))

    @property
    def arguments(self) -> dict[str, Any] | None:
        """Those of a function's call."""
        run = self._saga.run
        return decode_state(run.history.state_at(self._effect.base)) if run.plan.body else None

    @property
    def result(self) -> Any:
        """A call's or an item's result, or the keys that a step or branch set, if known."""
        result = self._effect.result
        if result is None:
            return None
        if self._effect.site.role == "item":
            return values.decode(result.value) if result.value else None
        returned = decode_state(self._saga.returned_by(self._effect))
        return returned.get(RESULT) if self._saga.run.plan.body else returned


def _fate(effect: model.Effect) -> Fate:
    """A whole is undone only if all its parts are."""
    reason = effect.open
    if reason == "unresolved" or reason == "skipped":
        return reason
    if effect.fate in ("resolved", "reversed", "skipped"):
        return "skipped" if effect.fate == "skipped" else "resolved"
    if effect.fate == "undone":
        return "standing" if effect.stands else "undone"
    return "running" if effect.under_way and effect.result is None else "standing"


def _can_be_undone(effect: model.Effect, fate: Fate) -> bool:
    """An undo that needs a result is of no use to an effect that ended in doubt."""
    if fate == "unresolved" or effect.final:
        return False
    if effect.covered or (effect.child and fate in ("standing", "undone")):
        return True
    undo = effect.terms.undo
    return bool(undo and (effect.result or effect.under_way or undo.if_uncertain))


def _note(effect: model.Effect) -> str:
    if effect.concern:
        return effect.concern
    if effect.child and effect.open in effect.summary:
        return f"its child {effect.child} has {effect.open} effects"
    if (
        effect.open == "unresolved"
        and effect.outcome == "happened"
        and (effect.result or effect.child)
    ):
        return "only its group has an undo" if effect.result else "its undo is for a whole child"
    return effect.note


def effect_of(saga: WorkflowAggregate, effect: model.Effect) -> Effect:
    run, site, result = saga.run, effect.site, effect.result
    child = effect.child or (effect.started[0] if effect.started else None)
    fate = _fate(effect)
    is_due = effect.fate == "owed" and effect.remedy is not None
    return Effect(
        workflow_id=saga.id,
        workflow=run.plan.name,
        key=run.key(effect),
        step=site.name,
        step_index=site.step,
        part=None if site.part == model.WHOLE else site.part,
        outcome="happened" if effect.outcome == "happened" else "unknown",
        fate=fate,
        open=effect.open,
        has_undo=_can_be_undone(effect, fate),
        pending=is_due or effect.fate in ("undoing", "overtaken", "blocked"),
        abandoned=bool(effect.left_at),
        late=bool(result and result.late),
        note=_note(effect),
        child=UUID(child) if child else None,
        saved=tuple(result.saved) if result else (),
        _saga=saga,
        _effect=effect,
    )


def ledger_entry(saga: WorkflowAggregate, effect: model.Effect, find: FindRun) -> Effect:
    """Release 0.1.0 recorded a child as undone even if it had left something standing, so the
    child is asked. Only the child's own entry is then open."""
    entry, summary = effect_of(saga, effect), _true_summary(saga.run, effect, find)
    if summary == effect.summary:
        return entry
    truly = structs.replace(effect, summary=summary)
    return replace(entry, fate=_fate(truly), note=_note(truly))


def _true_summary(run: Run, effect: model.Effect, find: FindRun) -> model.Summary:
    is_suspect = run.origin.format == 1 and effect.child_undone and effect.summary == ("unwound",)
    child = find(effect.child) if is_suspect and effect.child else None
    if child is None:
        return effect.summary
    words = {*effect.summary, *summarise(child.run)}
    for inner in child.run.ledger.effects.values():
        words.update(_true_summary(child.run, inner, find) if inner.child_undone else ())
    return tuple(sorted(words))


def _is_listed(effect: model.Effect) -> bool:
    if effect.site.role == "hook":
        return effect.open is not None
    if effect.under_way and effect.child:
        return False  # It has a ledger of its own, until its parent has taken it in.
    return effect.outcome in ("happened", "unknown") and not effect.terms.pure


def listed_effects(run: Run) -> list[model.Effect]:
    """In the order that they ended."""
    listed = filter(_is_listed, run.ledger.effects.values())
    return sorted(listed, key=lambda effect: effect.order or run.version + effect.id)


def effects_of(saga: WorkflowAggregate, find: FindRun = lambda run_id: None) -> list[Effect]:
    return [ledger_entry(saga, effect, find) for effect in listed_effects(saga.run)]
