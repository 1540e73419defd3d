"""The ledger as people read it."""

from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.fold.ledger import Entry
from sagafold.domain.fold.run import WHOLE, Execution
from sagafold.domain.state import decode_state, unpack


@dataclass(frozen=True)
class Effect:
    """What one execution did, or may have done, and what has become of that."""

    key: str
    step: str
    step_index: int
    part: int | None
    """Which branch or item, in a group."""
    fate: Literal["standing", "undone", "skipped", "unresolved", "resolved"]
    has_undo: bool
    pending: bool
    """An unwinding is about to undo it."""
    abandoned: bool
    """The current state does not rest on it: a rewind left it behind, or it lost a race."""
    late: bool
    note: str
    child: UUID | None
    saved: tuple[str, ...]
    """The host's aggregates that it changed."""
    _saga: WorkflowAggregate = field(repr=False, compare=False)
    _entry: Entry = field(repr=False, compare=False)

    @property
    def snapshot(self) -> dict[str, Any]:
        """The state that its undo receives."""
        return decode_state(self._saga.snapshot_of(self._entry))

    @property
    def result(self) -> Any:
        """An item's result, or the keys that a step or branch set. None if it is not known."""
        entry = self._entry
        if entry.role == "item":
            return values.decode(entry.result) if entry.result else None
        return decode_state(unpack(entry.result)) if entry.certain else None


def effect_of(saga: WorkflowAggregate, source: Entry | Execution) -> Effect:
    entry = source if isinstance(source, Entry) else _under_way(source)
    assert entry.fate != "superseded"
    child = entry.child or entry.left_by
    return Effect(
        key=saga.run.key(entry.execution),
        step=entry.name,
        step_index=entry.step,
        part=None if entry.part == WHOLE else entry.part,
        fate=entry.fate,
        has_undo=bool(entry.undo or entry.child or entry.covered),
        pending=entry.owed and entry.is_undoable,
        abandoned=entry.abandoned,
        late=entry.late and not child,
        note=entry.note,
        child=UUID(child) if child else None,
        saved=tuple(entry.saved),
        _saga=saga,
        _entry=entry,
    )


def _under_way(e: Execution) -> Entry:
    entry = Entry(e.id, e.role, e.step, e.name, e.visit, e.base, e.base, e.undo, part=e.part)
    entry.child, entry.certain, entry.fate, entry.note = e.child, False, "unresolved", "under way"
    return entry


def effects_of(saga: WorkflowAggregate) -> list[Effect]:
    """In order of completion."""
    return [
        effect_of(saga, entry)
        for entry in saga.run.ledger.entries
        if entry.fate != "superseded" and entry.role != "hook"
    ]
