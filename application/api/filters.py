"""The filters that choose runs, checked and put as the listing takes them."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypedDict, get_args

from sagafold.api.arguments import (
    WorkflowId,
    optional_flag,
    optional_moment,
    optional_name,
    run_id_of,
)
from sagafold.domain.attention import Reason
from sagafold.domain.checks import check_name, check_options
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.run import Status
from sagafold.domain.tags import Tags, check_tags, labels_of
from sagafold.infrastructure.listing import FLAGS, Criteria, Place


class Filters(TypedDict, total=False):
    """A run must pass every one that is given. None is the same as leaving one out."""

    status: str | Iterable[str] | None
    name: str | Defined | None
    version: str | int | None
    """The definition's version."""
    since: datetime | None
    """Dispatched at or after this moment."""
    until: datetime | None
    """Dispatched before this moment."""
    step: str | None
    """The name of the step that it is at, or that it failed at."""
    parent: WorkflowId | None
    tags: Tags | None
    """It has every one of these."""
    blocked: bool | None
    """An undo has run out of attempts."""
    left_standing: bool | None
    unresolved: bool | None
    open_effects: bool | None
    """An effect is unresolved, blocked, skipped, or kept by a rewind although it has an undo."""
    needs_attention: bool | None
    attention_reason: str | None


def workflow_name(name: str | Defined) -> str:
    given = name.name if isinstance(name, Defined) else name
    return check_name(given, "a workflow's name", InvalidArgument)


def _statuses(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    try:
        if statuses := sorted({Status(one).value for one in (given if several else [given])}):
            return tuple(statuses)
    except ValueError:
        pass
    raise InvalidArgument(f"status must be among {', '.join(Status)}; not {given!r:.80}")


def _reason(given: Any) -> str | None:
    if given is not None and given not in (known := get_args(Reason)):
        raise InvalidArgument(
            f"attention_reason must be among {', '.join(known)}; not {given!r:.80}"
        )
    return optional_name(given, "attention_reason")


def checked_criteria(filters: Filters) -> Criteria:
    """For a call that takes the filters and nothing else."""
    check_options(filters, Filters, "the listing", InvalidArgument)
    return criteria_of(filters)


def criteria_of(filters: Any) -> Criteria:
    asked = ((flag, optional_flag(filters.get(flag), flag)) for flag in FLAGS)
    flags = tuple((flag, wanted) for flag, wanted in asked if wanted is not None)
    name, version, parent = filters.get("name"), filters.get("version"), filters.get("parent")
    return Criteria(
        statuses=_statuses(filters.get("status")),
        name=None if name is None else workflow_name(name),
        version=optional_name(str(version) if type(version) is int else version, "version"),
        step=optional_name(filters.get("step"), "a step's name"),
        parent=None if parent is None else run_id_of(parent),
        since=optional_moment(filters.get("since"), "since"),
        until=optional_moment(filters.get("until"), "until"),
        attention_reason=_reason(filters.get("attention_reason")),
        flags=flags,
        tags=() if (tags := filters.get("tags")) is None else labels_of(check_tags(tags)),
    )


def cursor_of(place: Place) -> str:
    return f"{place.created_at}_{place.seq}"


def place_of(cursor: object) -> Place:
    found = isinstance(cursor, str) and re.fullmatch(r"(-?[0-9]{1,18})_([0-9]{1,18})", cursor)
    if not found:
        raise InvalidArgument(f"{cursor!r:.80} is not the cursor of a page")
    return Place(int(found[1]), int(found[2]))
