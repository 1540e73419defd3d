"""Reading what a person has typed, on a command line or in a form."""

import json
import math
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from sagafold.domain.checks import without_repeats
from sagafold.domain.errors import InvalidArgument


def parse_step(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch("-?[0-9]{1,18}", text) else text


def parse_tags(texts: list[str] | None, what: str = "--tag") -> dict[str, str] | None:
    tags: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in texts or ()):
        if not equals:
            raise InvalidArgument(f"{what} takes NAME=VALUE, such as customer=42, not {name!r:.80}")
        if tags.setdefault(name, value) != value:
            raise InvalidArgument(f"{what} {name!r:.80} has two values, and a run has only one")
    return tags or None


def parse_time(text: str | None, what: str) -> datetime | None:
    """An ISO 8601 time. Without an offset it is UTC, as every time that is printed is."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise InvalidArgument(
            f"{what} takes a time such as 2030-01-31T09:00Z, not {text!r:.80}"
        ) from None


def load_json(source: str | bytes, what: str) -> Any:
    """It refuses a repeated key, and a number that is not finite."""
    try:
        return json.loads(
            source, object_pairs_hook=without_repeats, parse_float=_number, parse_constant=_number
        )
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{what} is not valid JSON: {error}") from None


def _number(text: str) -> float | Decimal:
    """A float, unless that would print as another value. It may be money."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a finite number")
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise ValueError(f"the exponent of {text:.40} is too large") from None
    return number if Decimal(repr(number)) == exact else exact


def dump_json(value: Any) -> str:
    """The text that `load_json` reads as `value`. `json` cannot write a `Decimal` as a number."""
    if isinstance(value, dict):
        members = (f"{dump_json(key)}: {dump_json(part)}" for key, part in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(dump_json, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
