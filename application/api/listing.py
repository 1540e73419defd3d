"""Reading across workflows."""

from itertools import islice
from typing import Unpack

from sagafold.api.arguments import check_options
from sagafold.api.core import EngineCore
from sagafold.api.filters import Filters, check_count, criteria_of, cursor_of, place_of
from sagafold.api.subscription import Subscription, check_position, read_log
from sagafold.infrastructure.listing import RunListing
from sagafold.projections.log import LogEntry
from sagafold.projections.statistics import Statistics, StepStatistics
from sagafold.projections.summary import SUMMARY_COLUMNS, WorkflowPage, summary_of
from sagafold.projections.timeline import Timeline


class Listing(EngineCore):
    def list_workflows(
        self, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
    ) -> WorkflowPage:
        """The newest runs that pass the filters. The page's `next_cursor` leads to older ones."""
        check_options(filters, Filters)
        after = None if cursor is None else place_of(cursor)
        wanted = check_count(limit, "limit") + 1
        found = RunListing(self._store).page(criteria_of(filters), after, wanted, SUMMARY_COLUMNS)
        more = cursor_of(found[limit - 1][0]) if len(found) == wanted else None
        return WorkflowPage((summary_of(row) for _, row in found[:limit]), more)

    def workflow_names(self) -> list[str]:
        """The names of the workflows that have runs in the store."""
        return RunListing(self._store).names()

    def step_statistics(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[StepStatistics]:
        """Over the runs that pass the filters, or the newest `limit`. It reads their histories."""
        check_options(filters, Filters)
        most, statistics = None if limit is None else check_count(limit, "limit"), Statistics()
        runs = RunListing(self._store).every(criteria_of(filters))
        for run in islice((run for run in runs if not run.inert), most):
            statistics.add(Timeline().extend(self._runs.events(run.id)))
        return statistics.result()

    def read_events(self, after: int = 0, *, limit: int = 1000) -> list[LogEntry]:
        """The next events of every workflow, in the order of their commits. It does not wait."""
        return read_log(
            self._store, check_position(self._store, after), check_count(limit, "limit")
        )

    def subscribe(self, after: int = 0, *, follow: bool = True) -> Subscription:
        """Every event after a position. It waits for more until stopped, unless `follow=False`."""
        return Subscription(self._store, after, follow)
