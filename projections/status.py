"""Where a run stands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.attention import Attention, attention_of, troubled_signals
from sagafold.domain.definition.plan import SignalWait
from sagafold.domain.effects.pending import Change, pending_after
from sagafold.domain.moments import to_datetime
from sagafold.domain.run import Run, Status
from sagafold.domain.state import decode_state
from sagafold.domain.tags import TagValue, decode_tags
from sagafold.domain.work import Work
from sagafold.projections.effects import Effect, effect_of
from sagafold.projections.later import WithVars, later, made_when_read


@dataclass(frozen=True)
class UnreadSignal:
    key: str
    """What `resolve` takes, to dismiss it."""
    name: str
    at: datetime
    actor: str | None
    problem: str | None
    """Why it will not be read as things are."""
    _payload: bytes = field(repr=False)

    @property
    def payload(self) -> Any:
        return values.decode(self._payload)


@made_when_read("state", "pending_compensations")
@dataclass(frozen=True, slots=True)
class WorkflowStatus(WithVars):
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
    needs_attention: bool
    """It will not get right by itself."""
    attention: list[Attention]
    unread_signals: list[UnreadSignal]
    waiting_for: list[str]
    """The signals that the current step still lacks, or the workflows that it waits for."""
    waiting_for_limits: list[str]
    """The names of the limits of which it waits for a share."""
    queued_behind: UUID | None
    """The run just ahead of it in the line for its exclusive key."""
    missing_handlers: list[str]
    """What its due work needs and no live worker has."""
    wakes_at: datetime | None
    deadline: datetime | None
    round: int
    """Counted from 1. Each restart begins another."""
    cost: float
    queue: str
    priority: int
    tags: dict[str, TagValue]
    exclusive: str | None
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
    undoing = [] if run.undoing is None else [ledger[run.undoing]]
    begun = [e.site.name for e in undoing if (e.terms.undo or e.child) and e.site.role != "hook"]
    return later(_in_order_of_undoing, begun, ledger.pending, len(ledger.pending))


def _in_order_of_undoing(begun: list[str], changes: list[Change], count: int) -> list[str]:
    return begun + [change.name for change in pending_after(changes, count)]


def _unread(run: Run) -> list[UnreadSignal]:
    inbox = run.inbox
    problems = dict.fromkeys(inbox.void, "came for an approval or a round that went by")
    problems |= troubled_signals(run)
    return [
        UnreadSignal(
            run.signal_key(signal.version),
            signal.name,
            to_datetime(signal.at),
            signal.actor,
            problems.get(signal),
            signal.payload,
        )
        for signal in sorted({*inbox.every_unread(), *problems}, key=lambda each: each.version)
    ]


def _waiting_for(run: Run) -> list[str]:
    inbox, missing = run.inbox, []
    for visit in run.visits.values():
        for name in visit.step.signals if isinstance(visit.step, SignalWait) else ():
            fit = [each for each in inbox.unread.get(name, ()) if each.version not in inbox.unfit]
            # Only the worker can tell whether one that it has passed over would match.
            unsure = getattr(visit.step, "match", None) or visit.need == 1
            if not fit or (unsure and fit[-1].version < visit.examined):
                missing.append(name)
    return [*missing, *run.awaited()]


def status_of(
    saga: WorkflowAggregate,
    works: list[Work],
    missing_handlers: list[str],
    awaited_limits: Sequence[str] = (),
    ahead: str | None = None,
) -> WorkflowStatus:
    run, origin = saga.run, saga.run.origin
    timers = [work.at for work in works if work.at and work.kind not in ("deadline", "alarm")]
    doubts = [run.ledger[n] for n, reason in run.ledger.open.items() if reason == "unresolved"]
    attention = list(attention_of(run))
    return WorkflowStatus(
        workflow_id=saga.id,
        name=run.plan.name,
        definition_version=run.plan.version,
        status=run.status,
        state=later(decode_state, dict(run.history.state)),
        version=run.version,
        current_step=run.progress.position,
        current_step_name=run.step_name,
        total_steps=run.plan.total_steps,
        error_message=run.error,
        failed_at=_moment(run.failed_at),
        compensation=run.compensation,
        compensation_error=run.blocked,
        pending_compensations=_pending(run),
        unresolved=[effect_of(saga, e) for e in sorted(doubts, key=lambda e: e.order)],
        needs_attention=bool(attention),
        attention=attention,
        unread_signals=_unread(run)
        if run.inbox.unread or run.inbox.void or run.inbox.spent or run.inbox.refused
        else [],
        waiting_for=[ahead] if ahead else [] if run.outcome else _waiting_for(run),
        waiting_for_limits=list(awaited_limits),
        queued_behind=_id(ahead),
        missing_handlers=missing_handlers,
        wakes_at=_moment(min(timers, default=None)),
        deadline=_moment(run.deadline.at if run.deadline and not run.is_in_line else None),
        round=run.round,
        cost=run.cost,
        queue=origin.queue,
        priority=origin.priority,
        tags=decode_tags(origin.tags),
        exclusive=run.place.key if run.place else origin.exclusive,
        parent=_id(origin.parent),
        forked_from=_id(origin.forked_from),
        created_at=saga.created_on,
        updated_at=saga.modified_on,
        inert=run.inert,
    )
