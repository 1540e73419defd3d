"""Time as the domain counts it: whole microseconds since the Unix epoch."""

from datetime import UTC, datetime, timedelta
from typing import TypeAlias

Seconds: TypeAlias = float | timedelta
SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def after(micros: int, seconds: float) -> int:
    """`seconds` later, kept within what a `datetime` can show."""
    return micros + round(min(max(seconds, 0) * SECOND, _LAST - micros - SECOND))


def earliest(one: int | None, other: int | None) -> int | None:
    """None stands for never."""
    return other if one is None or (other is not None and other < one) else one
