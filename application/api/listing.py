"""Reading across workflows."""

from typing import Unpack

from sagafold.api.arguments import check_options
from sagafold.api.core import EngineCore
from sagafold.api.filters import Filters, check_count, criteria_of, cursor_of, place_of
from sagafold.infrastructure.listing import RunListing
from sagafold.projections.summary import WorkflowPage, summary_of


class Listing(EngineCore):
    def list_workflows(
        self, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
    ) -> WorkflowPage:
        """The newest runs that pass the filters. The page's `next_cursor` leads to older ones."""
        check_options(filters, Filters)
        after = None if cursor is None else place_of(cursor)
        wanted = check_count(limit, "limit") + 1
        found = RunListing(self._store).page(criteria_of(filters), after, wanted)
        more = cursor_of(found[limit - 1][0]) if len(found) == wanted else None
        return WorkflowPage((summary_of(row) for _, row in found[:limit]), more)

    def workflow_names(self) -> list[str]:
        """The names of the workflows that have runs in the store."""
        return RunListing(self._store).names()
