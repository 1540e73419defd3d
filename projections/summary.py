"""A run as the listing shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sagafold.domain.moments import to_datetime
from sagafold.domain.run import Status
from sagafold.projections.pages import Page


@dataclass(frozen=True)
class WorkflowSummary:
    """It holds none of the run's data; `workflow_status` has the state and the error."""

    workflow_id: UUID
    name: str
    definition_version: str | None
    status: Status
    version: int
    current_step: int
    current_step_name: str | None
    total_steps: int
    compensation: Literal["none", "running", "blocked", "done"]
    unresolved: int
    """How many effects have an unknown outcome."""
    left_standing: int
    """How many effects a rewind abandoned without undoing them."""
    needs_attention: bool
    """It will not get right by itself. `attention_reason` says why."""
    queue: str
    priority: int
    parent: UUID | None
    created_at: datetime
    updated_at: datetime
    inert: Literal["imported", "pruned", "erased"] | None
    open_effects: int
    """How many effects `list_effects` has for it."""
    attention_reason: str | None


class WorkflowPage(Page[WorkflowSummary]):
    """A list of summaries. Pass `next_cursor` as `cursor=` for more; it is None at the end."""


_FIELDS = [field.name for field in fields(WorkflowSummary)]
_COLUMN_NAMES = {
    "workflow_id": "id",
    "current_step": "step",
    "current_step_name": "step_name",
    "needs_attention": "attention",
}
_READERS: dict[str, Callable[[Any], Any]] = {
    "workflow_id": UUID,
    "parent": UUID,
    "status": Status,
    "needs_attention": bool,
    "created_at": to_datetime,
    "updated_at": to_datetime,
}
_CONVERTED = [(_FIELDS.index(name), read) for name, read in _READERS.items()]
SUMMARY_COLUMNS = tuple(_COLUMN_NAMES.get(name, name) for name in _FIELDS)


def summary_of(row: Sequence[Any]) -> WorkflowSummary:
    """From the values of `SUMMARY_COLUMNS`."""
    values = list(row)
    for place, read in _CONVERTED:
        if values[place] is not None:
            values[place] = read(values[place])
    return WorkflowSummary(*values)
