"""The open effects of the whole store, a page at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Unpack

from sagafold.api.arguments import check_limit
from sagafold.api.filters import Filters, checked_criteria, cursor_of, place_of
from sagafold.api.parts import Parts
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import InvalidArgument
from sagafold.infrastructure.listing import Criteria, Place, RunListing
from sagafold.projections.effects import Effect, effect_of
from sagafold.projections.pages import Page

_MOST_RUNS_AT_ONCE = 200


def open_effects_of(saga: WorkflowAggregate, after: int) -> Iterator[tuple[int, Effect]]:
    """Those numbered above `after`, in order. An effect keeps its number while others close."""
    ledger = saga.run.ledger
    return ((n, effect_of(saga, ledger[n])) for n in sorted(ledger.open) if n > after)


class EffectPage(Page[Effect]):
    """A list of effects. Pass `next_cursor` as `cursor=` for more; it is None at the end."""


def list_effects(
    parts: Parts, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
) -> EffectPage:
    """The open effects of the runs that pass the filters: the newest run first, each in order."""
    criteria, wanted = checked_criteria(filters), check_limit(limit) + 1
    criteria = replace(criteria, flags=(*criteria.flags, ("open_effects", True)))
    last_run, last_number = (None, -1) if cursor is None else _read_cursor(cursor)
    effects = _walk(parts, criteria, last_run, last_number, min(wanted, _MOST_RUNS_AT_ONCE))
    found = list(islice(effects, wanted))
    page = EffectPage(effect for _, _, effect in found[:limit])
    if len(found) == wanted:
        place, number, _ = found[limit - 1]
        page.next_cursor = f"{cursor_of(place)}_{number}"
    return page


def _read_cursor(cursor: object) -> tuple[Place, int]:
    found = isinstance(cursor, str) and re.fullmatch(r"(-?[0-9]+_[0-9]+)_([0-9]{1,18})", cursor)
    if not found:
        raise InvalidArgument(f"{cursor!r:.80} is not the cursor of a page of effects")
    return place_of(found[1]), int(found[2])


def _walk(
    parts: Parts, criteria: Criteria, last_run: Place | None, last_number: int, at_once: int
) -> Iterator[tuple[Place, int, Effect]]:
    # The run that the last page ended in is read again, as it may have more.
    after = last_run and last_run._replace(seq=last_run.seq + 1)
    while runs := RunListing(parts.store).page(criteria, after, at_once, ("id",)):
        sagas = parts.runs.find_many([run_id for _, (run_id,) in runs])
        for place, (run_id,) in runs:
            saga = sagas.get(run_id) or parts.runs.get(run_id)
            for number, effect in open_effects_of(saga, last_number if place == last_run else -1):
                yield place, number, effect
        after = runs[-1][0]
