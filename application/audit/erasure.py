"""Erasing runs, and every run that began with a copy of their data."""

from collections.abc import Iterable
from uuid import UUID

from sagafold.audit.retention import Kept, Pruner
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.store import Store

_AT_ONCE = 200


class Erased(list[UUID]):
    """The ids of the runs that are now erased."""

    def __init__(self, erased: Iterable[UUID] = (), left: Iterable[Kept] = ()) -> None:
        super().__init__(erased)
        self.left = list(left)
        """The runs that still hold the data, each with the reason. Erase again once they end."""


def erase_onward(store: Store, pruner: Pruner, run_ids: list[str]) -> Erased:
    """These runs' families, then their forks and detached runs, and so on.

    Each generation is looked for after the one before has gone, and so can start no more.
    """
    listing, seen, earlier = RunListing(store), set(run_ids), []
    while run_ids:
        for some in chunks(run_ids, _AT_ONCE):
            rows = {row[0]: row[1:] for row in listing.rows(some, ("id", "parent", "inert"))}
            parents = store.phases({parent for parent, _ in rows.values() if parent})
            earlier += [UUID(i) for i in some if i in rows and rows[i][1] == "erased"]
            # A child goes or stays with its parent.
            roots = [i for i in some if i in rows and rows[i][0] not in parents]
            pruner.remove([root for root in roots if rows[root][1] != "erased"])
        run_ids = [
            i for some in chunks(run_ids, _AT_ONCE) for i in listing.begun_by(some) if i not in seen
        ]
        seen.update(run_ids)
    return Erased(dict.fromkeys([*pruner.report.removed, *earlier]), pruner.report.kept)
