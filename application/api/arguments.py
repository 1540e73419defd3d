"""The arguments that many of the engine's calls share, and their checks."""

from collections.abc import Awaitable, Iterable, Mapping
from datetime import datetime
from typing import Any, TypedDict, TypeVar
from uuid import UUID

from pydantic import BaseModel

from sagafold.domain.checks import check_count, check_flag, check_name, check_options
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument, storable
from sagafold.domain.events import Signature
from sagafold.domain.moments import Seconds
from sagafold.domain.start import id_for_key
from sagafold.domain.tags import Tags
from sagafold.infrastructure.clock import aware_micros

T = TypeVar("T")
WorkflowId = UUID | str
Input = Mapping[str, Any] | BaseModel | None
Runnable = Defined | Awaitable[Any] | str
"""A workflow, the call of a function with its arguments, or the name of a registered one."""
_LONGEST_TEXT = 4000


class Attributed(TypedDict, total=False):
    actor: str | None
    reason: str | None


class Signed(Attributed, total=False):
    idempotency_key: str | None
    """A call repeated with the same key does nothing more."""


class CommandOptions(Signed, total=False):
    expected_version: int | None
    """Refuse unless the workflow is still at this `version`."""
    batch: str | None


class DispatchOptions(Signed, total=False):
    queue: str
    priority: int
    """Higher goes first."""
    exclusive: str | None
    """Runs with one such key go one at a time, in order of dispatch.

    Detached runs do not inherit it. A fork joins the back of the line. So does a run that restarts,
    or that is rewound or cancelled after it had finished. A handler that outlives its timeout does
    not keep the key.
    """
    delay: Seconds | None
    start_at: datetime | None
    tags: Tags | None
    """What the run, and each run that it starts, can be found by."""


def run_id_of(workflow_id: WorkflowId) -> str:
    try:
        return str(workflow_id if isinstance(workflow_id, UUID) else UUID(workflow_id))
    except (ValueError, TypeError, AttributeError):
        raise InvalidArgument(f"{workflow_id!r:.80} is not a workflow id") from None


def optional_flag(value: object, what: str) -> bool | None:
    return None if value is None else check_flag(value, what, InvalidArgument)


def optional_name(value: Any, what: str) -> str | None:
    return None if value is None else check_name(value, what, InvalidArgument)


def optional_moment(value: datetime | None, what: str) -> int | None:
    return None if value is None else aware_micros(value, what)


def check_list(value: Iterable[T], what: str, of: str) -> Iterable[T]:
    """Text can be iterated over too, and would be taken a letter at a time."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InvalidArgument(f"{what} must be a list of {of}, not {value!r:.80}")
    return value


def check_limit(limit: object) -> int:
    return check_count(limit, "limit", InvalidArgument, most=2**31 - 1)


def check_text(value: object, what: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | UUID) or len(str(value)) > _LONGEST_TEXT:
        raise InvalidArgument(f"{what} must be text of at most {_LONGEST_TEXT:,} characters")
    return storable(str(value))


def check_key(value: object, what: str = "idempotency_key") -> str | None:
    if value == "":
        raise InvalidArgument(f"{what} must not be empty")
    return check_text(value, what)


def signature(options: Any, user: str | None) -> Signature:
    return {
        "actor": check_text(options.get("actor"), "actor"),
        "reason": check_text(options.get("reason"), "reason"),
        "key": check_key(options.get("idempotency_key")),
        "batch": check_text(options.get("batch"), "batch"),
        "user": check_text(user, "user"),
    }


def attribution(options: Attributed, user: str | None) -> Signature:
    check_options(options, Attributed, "this call", InvalidArgument)
    return signature(options, user)


def workflow_id_for(idempotency_key: str) -> UUID:
    """The id of the workflow that was, or will be, dispatched with this key."""
    return id_for_key(check_key(idempotency_key or "") or "")
