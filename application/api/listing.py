"""Reading across workflows."""

from collections.abc import Iterable
from itertools import islice
from typing import Unpack

from sagafold.api.arguments import WorkflowId, check_limit, check_list, run_id_of
from sagafold.api.filters import Filters, checked_criteria, cursor_of, place_of, workflow_name
from sagafold.api.parts import Parts
from sagafold.api.subscription import Subscription, check_position
from sagafold.domain.definition.plan import Plan
from sagafold.infrastructure.listing import Criteria, RunListing
from sagafold.infrastructure.log_reader import LogReader
from sagafold.projections.log import LogEntry
from sagafold.projections.statistics import Statistics, StepStatistics
from sagafold.projections.summary import SUMMARY_COLUMNS, WorkflowPage, WorkflowSummary, summary_of
from sagafold.projections.timeline import Timeline
from sagafold.worker.delivery import deliver_all


def list_workflows(
    parts: Parts, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
) -> WorkflowPage:
    """The newest runs that pass the filters. The page's `next_cursor` leads to older ones."""
    after = None if cursor is None else place_of(cursor)
    wanted = check_limit(limit) + 1
    if cursor is None:
        deliver_all(parts.runs)
    found = RunListing(parts.store).page(checked_criteria(filters), after, wanted, SUMMARY_COLUMNS)
    more = cursor_of(found[limit - 1][0]) if len(found) == wanted else None
    return WorkflowPage((summary_of(row) for _, row in found[:limit]), more)


def workflow_names(parts: Parts) -> list[str]:
    """The names of the workflows that have runs in the store."""
    deliver_all(parts.runs)
    return RunListing(parts.store).names()


def step_statistics(
    parts: Parts, *, limit: int | None = None, **filters: Unpack[Filters]
) -> list[StepStatistics]:
    """Over the runs that pass the filters, or the newest `limit`. It reads their histories."""
    most, statistics = None if limit is None else check_limit(limit), Statistics()
    runs = RunListing(parts.store).every(checked_criteria(filters))
    for run in islice((run for run in runs if not run.inert), most):
        statistics.add(Timeline().extend(parts.runs.events(run.id)))
    return statistics.result()


def read_events(parts: Parts, after: int = 0, *, limit: int = 1000) -> list[LogEntry]:
    """The next events of every workflow, in the order of their commits. It does not wait."""
    after, limit = check_position(parts.store, after), check_limit(limit)
    return LogReader(parts.store).read(after, limit)


def subscribe(parts: Parts, after: int = 0, *, follow: bool = True) -> Subscription:
    """Every event after a position. It waits for more until stopped, unless `follow=False`."""
    return Subscription(parts.store, after, follow)


def workflow_summaries(parts: Parts, workflow_ids: Iterable[WorkflowId]) -> list[WorkflowSummary]:
    """The summaries of those of these runs that the store has, in one read."""
    ids = list(map(run_id_of, check_list(workflow_ids, "workflow_ids", "workflow ids")))
    deliver_all(parts.runs)
    return [summary_of(row) for row in RunListing(parts.store).rows(ids, SUMMARY_COLUMNS)]


def workflow_definition(parts: Parts, name: str) -> Plan | None:
    """The newest definition of that name here or, without the code, that of its newest run."""
    name = workflow_name(name)
    if newest := parts.registry.newest(name):
        return newest.plan
    for run in RunListing(parts.store).every(Criteria(name=name)):
        if run.inert in (None, "imported"):
            return parts.load(run.id).run.plan
    return None
