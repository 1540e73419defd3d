"""Reading one workflow."""

import re
from typing import Any
from uuid import UUID

from sagafold.api.arguments import WorkflowId, check_limit, run_id_of
from sagafold.api.parts import Parts
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.decide.rewind import find_mark
from sagafold.domain.definition.unnamed import need_of
from sagafold.domain.errors import AmbiguousId, InvalidArgument, WorkflowNotFound
from sagafold.domain.events import RoundsPruned
from sagafold.domain.state import decode_state
from sagafold.domain.work import Work
from sagafold.infrastructure.limit_table import awaited_limits
from sagafold.infrastructure.listing import RunListing
from sagafold.projections.effects import Effect, effects_of
from sagafold.projections.rows import lane_of
from sagafold.projections.status import WorkflowStatus, status_of
from sagafold.projections.timeline import Timeline, TimelineEntry
from sagafold.worker.delivery import deliver_all, take
from sagafold.worker.live_workers import can_serve, live_workers


class RunHistory:
    """One run, for a reader who looks again and again. It is for one thread at a time."""

    def __init__(self, parts: Parts, workflow_id: WorkflowId) -> None:
        self.saga = parts.load(workflow_id)
        """The run as it was last read. Until `timeline` is called, that takes only its snapshot."""
        self._parts, self._timeline = parts, Timeline()

    def status(self) -> WorkflowStatus:
        """As it was last read."""
        return _status(self._parts, self.saga)

    def find_relative(self, run_id: str) -> WorkflowAggregate | None:
        return self._parts.runs.find(run_id)

    def timeline(self) -> Timeline:
        """Up to date. Only the events that are new since the last call are read."""
        # It is kept again only once it is whole, as a read can fail halfway through an event.
        timeline, self._timeline = self._timeline, Timeline()
        read, run_id, known = self._parts.runs.events, self.saga.run.id, len(timeline.entries)
        timeline.extend(read(run_id, timeline.version))
        if known and any(isinstance(new.record, RoundsPruned) for new in timeline.entries[known:]):
            timeline = Timeline().extend(read(run_id, 0))  # What was deleted is not kept here.
        self._timeline, self.saga = timeline, timeline.saga or self.saga
        return timeline


def workflow_history(parts: Parts, workflow_id: WorkflowId) -> RunHistory:
    """A run's status and timeline, to be brought up to date cheaply."""
    return RunHistory(parts, workflow_id)


def workflow_status(parts: Parts, workflow_id: WorkflowId) -> WorkflowStatus:
    saga = take(parts.runs, run_id_of(workflow_id))
    return parts.keep(saga, _status(parts, saga))


def workflow_timeline(parts: Parts, workflow_id: WorkflowId) -> list[TimelineEntry]:
    """Every event, oldest first, with what rewinds abandoned."""
    return RunHistory(parts, workflow_id).timeline().entries


def workflow_state_at(
    parts: Parts,
    workflow_id: WorkflowId,
    step: int | str | None = None,
    *,
    position: int | None = None,
) -> dict[str, Any]:
    """The state just after a step completed on the current path; "start" is the input."""
    run = parts.load(workflow_id).run
    return decode_state(run.history.state_at(find_mark(run, step, position)))


def effects(parts: Parts, workflow_id: WorkflowId) -> list[Effect]:
    """The ledger, in order of completion."""
    return effects_of(parts.load(workflow_id), parts.runs.find)


def find_workflows(parts: Parts, prefix: str, *, limit: int = 20) -> list[UUID]:
    """The first ids, in order, that start with `prefix`."""
    if not isinstance(prefix, str):
        raise InvalidArgument(f"a prefix of an id is text, not {prefix!r:.80}")
    digits = prefix.strip().lower().replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", digits):
        return []
    low, high = (str(UUID(digits.ljust(32, filler))) for filler in "0f")
    deliver_all(parts.runs)
    found = RunListing(parts.store).ids_between(low, high, check_limit(limit))
    return [UUID(run_id) for run_id in found]


def find_workflow(parts: Parts, prefix: str) -> UUID:
    """The one workflow whose id starts with `prefix`."""
    found = find_workflows(parts, prefix, limit=4)
    if not found:
        raise WorkflowNotFound(
            f"no workflow id in {parts.store.description} starts with {prefix!r:.80}"
        )
    if len(found) > 1:
        shown = ", ".join(map(str, found[:3])) + (", ..." if len(found) > 3 else "")
        raise AmbiguousId(f"{prefix!r} is ambiguous: it starts the ids {shown}")
    return found[0]


def _status(parts: Parts, saga: WorkflowAggregate) -> WorkflowStatus:
    works = due(saga.run)
    missing, limits = _missing_handlers(parts, saga, works), _awaited_limits(parts, saga, works)
    ahead = parts.store.ahead_in_line(saga.run.id) if saga.run.is_in_line else None
    return status_of(saga, works, missing, limits, ahead)


def _awaited_limits(parts: Parts, saga: WorkflowAggregate, works: list[Work]) -> list[str]:
    """The store is asked only about a run that may be at a step with a limit."""
    plan, calls = saga.run.plan, [work.call for work in works if work.call]
    bindings = (parts.registry.lookup(plan, call.handler) for call in calls)
    function = parts.registry.function(plan)
    may_wait = (
        any(call.limit for call in calls)
        or any(binding and binding.limit for binding in bindings)
        or (works and (plan.mentions_limit or (function and function.definition.limits)))
    )
    return awaited_limits(parts.store, saga.run.id) if may_wait else []


def _missing_handlers(parts: Parts, saga: WorkflowAggregate, works: list[Work]) -> list[str]:
    plan, now = saga.run.plan, parts.clock.micros()
    missing = {
        name: lane_of(saga.run, work).queue
        for work in works
        for name in work.needs
        if work.at <= now and not parts.registry.lookup(plan, name)
    }
    for worker in live_workers(parts.runs) if missing else ():
        for name, queue in list(missing.items()):
            if can_serve(worker, queue, plan.name, (need_of(plan, name),)):
                del missing[name]
    return list(missing)
