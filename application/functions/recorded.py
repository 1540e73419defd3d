"""What a body asks for without awaiting. Every replay gets the same answer."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sagafold.domain import values
from sagafold.domain.checks import check_name
from sagafold.domain.errors import (
    InvalidArgument,
)
from sagafold.functions.requests import require_scope


def now() -> datetime:
    """The time, which every replay gets again."""
    moment: datetime = values.decode(require_scope("now()").draw_time())
    return moment


def new_id() -> UUID:
    """An id that no other call gets, and that every replay gets again."""
    return require_scope("new_id()").draw_id()


def changed(change: str) -> bool:
    """False in a run that went past here before this call was added to the code."""
    return require_scope("changed()").has_changed(
        check_name(change, "a change's id", InvalidArgument)
    )


def publish(**keys: Any) -> None:
    """Set keys of the run's `state`, for status pages."""
    require_scope("publish()").publish(keys)
