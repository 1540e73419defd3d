"""The codec for users' values.

A value that JSON gives back equal is stored as plain JSON. Any other is stored as
`{"$": tree}`, where the tree spells special values as `{"$": [tag, data]}`. Only such a tree
is searched for tags, and a user's own "$" key is escaped in it, so data is never taken for a tag.
"""

import math
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from sagafold.domain.errors import LimitExceeded, StateError

MAX_DEPTH = 100
_TAGGED = b'{"$":'
_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder().decode
_NESTING = (dict, list, tuple)
"""A tuple is refused, but only once the encoder has walked it."""
_SIZED = (str, *_NESTING)


def encode(
    value: Any, where: str = "value", max_depth: int = MAX_DEPTH, max_bytes: float = math.inf
) -> bytes:
    """`value` as bytes, or a `StateError` with the path to the part that would not come back.

    `max_bytes` only stops what is plainly larger. The exact size is for the caller to check.
    """
    if isinstance(value, _NESTING):
        _check_bounds(value, where, max_depth, max_bytes)
    try:
        text = _dump(value)
        if _load(text) == value and not text.startswith(_TAGGED):
            return text
    except (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError):
        pass  # The walk below tags the value or names what is wrong with it.
    return _dump({"$": _tag(value, where)})


def decode(text: bytes) -> Any:
    """A fresh copy of the value that `encode` was given."""
    try:
        value = _load(text)
        return _untag(value["$"]) if text.startswith(_TAGGED) else value
    except (TypeError, ValueError, KeyError, ArithmeticError, AttributeError, RecursionError) as e:
        raise StateError(f"a stored value is damaged: {e}") from e


def join(texts: Iterable[bytes]) -> bytes:
    """The encoding of the list of these encoded values."""
    parts = list(texts)
    if any(part.startswith(_TAGGED) for part in parts):
        return encode([decode(part) for part in parts], max_depth=2 * MAX_DEPTH + 2)
    return b"[" + b",".join(parts) + b"]"


def _check_bounds(
    value: Any, where: str, max_depth: int, max_bytes: float, *, count_repeats: bool = False
) -> None:
    """Before encoding, since a value that repeats its parts is small in memory and vast as text.

    Repeats are counted in a second walk, once the first has shown that there is no cycle.
    """
    level, size, repeats = [value], len(value), False
    for _ in range(max_depth):
        sized = [
            part
            for outer in level
            for part in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(part, _SIZED)
        ]
        size += sum(map(len, sized))
        if size > max_bytes:
            raise LimitExceeded(f"{where[:200]} is over the limit max_state_bytes={max_bytes:,}")
        level = [part for part in sized if not isinstance(part, str)]
        if not level:
            if repeats:
                _check_bounds(value, where, max_depth, max_bytes, count_repeats=True)
            return
        if not count_repeats and len(set(map(id, level))) < len(level):
            level, repeats = list({id(part): part for part in level}.values()), True
    raise LimitExceeded(f"{where[:200]} is nested deeper than the limit max_depth={max_depth}")


def is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


def _tag(value: Any, where: str) -> Any:
    if not isinstance(value, dict | list):
        return _tag_scalar(value, where)
    if isinstance(value, list):
        return [_tag(item, f"{where}[{i}]") for i, item in enumerate(value)]
    tree = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise StateError(f"{where} has the key {key!r}, and keys must be strings")
        tree[str.__str__(key)] = _tag(item, f"{where}[{key!r}]")
    if "$" in tree or not all(map(is_utf8, tree)):
        return {"$": ["dict", [[_tag_scalar(key, where), item] for key, item in tree.items()]]}
    return tree


def _tag_scalar(value: Any, where: str) -> Any:
    match value:
        case None | bool():
            return value
        case str():
            text = str.__str__(value)
            if is_utf8(text):
                return text
            return {"$": ["str", text.encode("utf-8", "surrogatepass").hex()]}
        case int():
            return int(value) if value.bit_length() < 64 else {"$": ["int", hex(value)]}
        case float() if not math.isnan(value):
            return float(value) if math.isfinite(value) else {"$": ["float", repr(float(value))]}
        case Decimal() if not value.is_nan():
            return {"$": ["decimal", str(value)]}
        case float() | Decimal():
            raise StateError(f"{where} is NaN, which is not equal to itself; store None instead")
        case datetime():
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return {"$": ["datetime", [value.isoformat(), zone, value.fold]]}
        case date():
            return {"$": ["date", value.isoformat()]}
        case UUID():
            return {"$": ["uuid", str(value)]}
    raise StateError(
        f"{where} is a {type(value).__name__}, which would not come back equal; use JSON values, "
        "datetime, date, Decimal or UUID, or give the workflow a pydantic model that reads it"
    )


def _read_datetime(data: Any) -> datetime:
    text, zone, fold = data
    moment = datetime.fromisoformat(text).replace(fold=fold)
    try:
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment
    except (ZoneInfoNotFoundError, OSError):  # The tzdata package raises the latter.
        return moment  # The stored offset still names the same instant.


_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": lambda pairs: {_untag(key): _untag(item) for key, item in pairs},
    "str": lambda digits: bytes.fromhex(digits).decode("utf-8", "surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "float": float,
    "decimal": Decimal,
    "datetime": _read_datetime,
    "date": date.fromisoformat,
    "uuid": UUID,
}


def _untag(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_untag(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "$" in tree:
        tag, data = tree["$"]
        return _READERS[tag](data)
    return {key: _untag(item) for key, item in tree.items()}
