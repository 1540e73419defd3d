"""Where a run stands."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import Action, Work
from sagafold.domain.fold.run import Run, Status
from sagafold.domain.moments import to_datetime
from sagafold.domain.state import decode_state
from sagafold.projections.effects import Effect, effect_of


@dataclass(frozen=True)
class WorkflowStatus:
    workflow_id: UUID
    name: str
    definition_version: str | None
    status: Status
    state: dict[str, Any]
    version: int
    """The number of its last event, for `expected_version=`."""
    current_step: int
    current_step_name: str | None
    total_steps: int
    error_message: str | None
    failed_at: datetime | None
    compensation: Literal["none", "running", "blocked", "done"]
    compensation_error: str | None
    pending_compensations: list[str]
    """The steps whose undos have yet to run, in the order they would."""
    unresolved: list[Effect]
    waiting_for: list[str]
    """The signals, or the workflow ids, that the current step waits for."""
    missing_handlers: list[str]
    """What its due work needs and no live worker has."""
    wakes_at: datetime | None
    deadline: datetime | None
    cost: float
    queue: str
    priority: int
    parent: UUID | None
    forked_from: UUID | None
    created_at: datetime
    updated_at: datetime
    inert: Literal["imported", "pruned", "erased"] | None


def _moment(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)


def _id(text: str | None) -> UUID | None:
    return UUID(text) if text else None


def _pending(run: Run) -> list[str]:
    ledger = run.ledger
    return [ledger.entries[place].name for place in reversed(ledger.standing + ledger.owed)]


def status_of(
    saga: WorkflowAggregate, works: list[Work], missing_handlers: list[str]
) -> WorkflowStatus:
    run = saga.run
    waiting = run.visit is not None and run.outcome is None
    timers = [work.at for work in works if work.at and work.action is not Action.PASS_DEADLINE]
    return WorkflowStatus(
        workflow_id=saga.id,
        name=run.plan.name,
        definition_version=run.plan.version,
        status=run.status,
        state=decode_state(run.history.state),
        version=run.version,
        current_step=run.position,
        current_step_name=run.step_name,
        total_steps=len(run.plan.steps),
        error_message=run.error,
        failed_at=_moment(run.failed_at),
        compensation=run.compensation,
        compensation_error=run.blocked,
        pending_compensations=_pending(run),
        unresolved=[effect_of(saga, run.ledger.entries[i]) for i in run.ledger.unresolved],
        waiting_for=[*run.step.signals, *run.awaited()] if waiting else [],
        missing_handlers=missing_handlers,
        wakes_at=_moment(min(timers, default=None)),
        deadline=_moment(run.deadline_at),
        cost=run.cost,
        queue=run.queue,
        priority=run.priority,
        parent=_id(run.parent),
        forked_from=_id(run.forked_from),
        created_at=saga.created_on,
        updated_at=saga.modified_on,
        inert=run.inert,
    )
