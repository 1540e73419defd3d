"""Checks of plain arguments. A mistake in a definition and one in a call raise different errors."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from sagafold.domain.errors import DefinitionError
from sagafold.domain.state import END


def check_name(name: object, what: str, error: type[Exception] = DefinitionError) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
        raise error(f"{what} must be 1 to 200 printable characters, not {name!r:.80}")
    if name == END:
        raise error(f"{what} cannot be {END!r}, which stands for the end")
    return str.__str__(name)


def check_seconds(value: object, what: str, error: type[Exception] = DefinitionError) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise error(f"{what} must be a number of seconds or a timedelta, not {value!r}")
    if not 0 <= seconds < 1e12:
        raise error(f"{what} must be finite and not negative, not {value!r}")
    return float(seconds)


def check_flag(value: object, what: str, error: type[Exception] = DefinitionError) -> bool:
    """Text such as "false" is truthy, and must not force anything."""
    if not isinstance(value, bool):
        raise error(f"{what} must be True or False, not {value!r:.80}")
    return value


def check_count(
    value: object, what: str, error: type[Exception] = DefinitionError, most: int = 2**63 - 1
) -> int:
    if type(value) is not int or value < 1:
        raise error(f"{what} must be a whole number of at least 1, not {value!r:.80}")
    if value > most:
        raise error(f"{what} must be at most {most:,}")
    return value


def check_options(
    options: Mapping[str, object], known: Any, call: str, error: type[Exception] = DefinitionError
) -> None:
    """`known` is the `TypedDict` of the options that `call` takes."""
    if options and (unknown := options.keys() - known.__optional_keys__):
        names = ", ".join(sorted(known.__optional_keys__))
        raise error(f"{call} does not take {min(unknown)}=; it takes {names}")


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """For `json.loads`. Readers disagree on which of two equal keys counts."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r:.80} appears twice")
        members[key] = value
    return members
