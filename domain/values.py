"""The codec for users' values.

A value that JSON gives back as it was is stored as plain JSON. Any other is stored as
`{"$": tree}`, where the tree spells special values as `{"$": [tag, data]}`. Only such a tree
is searched for tags, and a user's own "$" key is escaped in it, so data is never taken for a tag.

A value that a model wrote may carry notes, such as which of its fields were never set. It is then
stored as `{"$": "noted", "notes": notes, "value": value}`, and `decode` leaves the notes out.
"""

import math
import operator
import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from sagafold.domain.errors import LimitExceeded, StateError

Notes = dict[str, Any]
"""A tree with the value's own keys and indexes. What is said of a part itself is under "$"."""

MAX_DEPTH = 100
DEEPEST = 200
"""The most that `max_depth` can be. Deeper values would run into Python's recursion limit."""
JSON_TYPES = frozenset({type(None), bool, int, float, str, list, dict})

_TAGGED = b'{"$":'
_NOTED = b'{"$":"noted",'
_FORTY_DIGITS = re.compile(rb"[0-9]{40}")
_NESTING = (dict, list, tuple, set, frozenset)
_SIZED = (str, bytes, *_NESTING)
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
_DAMAGE = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)
_Moment = TypeVar("_Moment", datetime, time)


class _KeyThatIsNotText:
    """It stands for such a key among the types of a value's parts."""


class _Value(msgspec.Struct):
    value: msgspec.Raw


class _Noted(_Value):
    notes: Notes


_dump = msgspec.json.Encoder().encode
_load = msgspec.json.Decoder().decode
_load_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_load_value = msgspec.json.Decoder(_Value).decode
_load_noted = msgspec.json.Decoder(_Noted).decode


def encode(
    value: Any, where: str = "value", max_depth: int = MAX_DEPTH, max_bytes: float = math.inf
) -> bytes:
    """`value` as bytes, or a `StateError` with the path to the part that would not come back.

    `max_bytes` only stops what is plainly larger. The exact size is for the caller to check.
    """
    is_nesting = isinstance(value, _NESTING)
    kinds = _survey(value, where, max_depth, max_bytes) if is_nesting else {type(value)}
    if kinds <= JSON_TYPES:
        try:
            text = _dump(value)
            is_exact = not _may_have_lost_a_number(kinds, text) or _load(text) == value
            if is_exact and not text.startswith(_TAGGED):
                return text
        except (TypeError, ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError):
            pass  # The walk below tags the value or names what is wrong with it.
    try:
        return _dump({"$": _tag(value, where)})
    except RecursionError:
        raise LimitExceeded(f"{where[:200]} is nested too deeply to be stored") from None


def _may_have_lost_a_number(kinds: set[type], text: bytes) -> bool:
    """Only a number can change in JSON, so most values need not be read back to be sure of them.

    A float that is not finite is written as null. An int of over 4,000 digits may be written and
    not read, and it would show in every hundredth byte.
    """
    if float in kinds and b"null" in text:
        return True
    return len(text) > 4000 and int in kinds and _FORTY_DIGITS.search(text[::100]) is not None


def decode(text: bytes) -> Any:
    """A fresh copy of the value that `encode` was given."""
    try:
        if not text.startswith(_TAGGED):
            return _load(text)
        if text.startswith(_NOTED):
            return decode(bytes(_load_value(text).value))
        return _untag(_load(text)["$"])
    except (*_DAMAGE, msgspec.MsgspecError) as error:
        raise StateError(f"a stored value is damaged: {error}") from error


def is_json(text: bytes) -> bool:
    """Whether the value that `encode` was given had only JSON's own types."""
    return not text.startswith(_TAGGED)


def with_notes(text: bytes, notes: Notes | None) -> bytes:
    if notes is None:
        return text
    return b'%b"notes":%b,"value":%b}' % (_NOTED, _dump(notes), text)


def split_notes(text: bytes) -> tuple[bytes, Notes | None]:
    """What `with_notes` was given."""
    if not text.startswith(_NOTED):
        return text, None
    try:
        noted = _load_noted(text)
    except (*_DAMAGE, msgspec.MsgspecError) as error:
        raise StateError(f"a stored value is damaged: {error}") from error
    return bytes(noted.value), noted.notes


def size_of(text: bytes) -> int:
    """What a value counts for against a limit. Its notes are the engine's, and not the user's."""
    return len(_load_value(text).value) if text.startswith(_NOTED) else len(text)


def join(texts: Iterable[bytes]) -> bytes:
    """The encoding of the list of these encoded values."""
    parts = list(texts)
    if not any(part.startswith(_TAGGED) for part in parts):
        return b"[" + b",".join(parts) + b"]"
    text = encode([decode(part) for part in parts], max_depth=DEEPEST + 2)
    return with_notes(text, _gather_notes(enumerate(parts)))


def split(text: bytes) -> list[bytes]:
    """Each item of an encoded list, encoded."""
    if text.startswith(b"["):
        return list(map(bytes, _load_items(text)))
    items = decode(text)
    if not isinstance(items, list | tuple):
        raise StateError(f"expected a list of items, not a {type(items).__name__}")
    return [encode(item, max_depth=DEEPEST) for item in items]


def nest(texts: Mapping[str, bytes]) -> bytes:
    """The encoding of the mapping of these encoded values."""
    text = encode({key: decode(part) for key, part in texts.items()}, max_depth=DEEPEST + 1)
    return with_notes(text, _gather_notes(texts.items()))


def _gather_notes(parts: Iterable[tuple[int | str, bytes]]) -> Notes | None:
    found = ((str(place), split_notes(part)[1]) for place, part in parts if place != "$")
    return {place: notes for place, notes in found if notes is not None} or None


def has_only(value: Any, kinds: frozenset[type]) -> bool:
    """Whether it and every part of it has exactly one of these types, and every key is text."""
    if not isinstance(value, _NESTING):
        return type(value) in kinds
    try:
        return type(value) in kinds and _survey(value, "", DEEPEST, math.inf) <= kinds
    except LimitExceeded:
        return False


def _survey(
    value: Any, where: str, max_depth: int, max_bytes: float, *, count_repeats: bool = False
) -> set[type]:
    """Check the bounds, and give the exact types of the value and of all its parts.

    This comes before encoding, since a value that repeats its parts is small in memory and vast
    as text. Repeats are counted in a second walk, once the first has shown that there is no cycle.
    """
    level, size, repeats, found = [value], len(value), False, {type(value)}
    for _ in range(max_depth):
        parts: list[Any] = []
        keys: list[Any] = []
        for outer in level:
            if isinstance(outer, dict):
                keys += outer
                parts += outer.values()
            else:
                parts += outer
        kinds = set(map(type, parts))
        found |= kinds
        if not {str}.issuperset(map(type, keys)):
            found.add(_KeyThatIsNotText)
        if max_bytes < math.inf:
            size += sum(map(len, _instances(parts, kinds, _SIZED)))
        if size > max_bytes:
            raise LimitExceeded(f"{where[:200]} is over the limit max_state_bytes={max_bytes:,}")
        level = _instances(parts, kinds, _NESTING)
        if not level:
            if repeats and max_bytes < math.inf:
                _survey(value, where, max_depth, max_bytes, count_repeats=True)
            return found
        if not count_repeats and len(set(map(id, level))) < len(level):
            level, repeats = list({id(part): part for part in level}.values()), True
    raise LimitExceeded(f"{where[:200]} is nested deeper than the limit max_depth={max_depth}")


def _instances(parts: list[Any], kinds: set[type], bases: tuple[type, ...]) -> list[Any]:
    """The `parts` that are of these classes. `kinds` are all their types, which are few."""
    wanted = {kind for kind in kinds if issubclass(kind, bases)}
    if wanted == kinds:
        return parts
    return [part for part in parts if type(part) in wanted] if wanted else []


def is_utf8(text: str) -> bool:
    return text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text)


def _tag(value: Any, where: str) -> Any:
    kind = type(value)
    if write := _WRITERS.get(kind):
        if kind in (float, Decimal) and _is_nan(value):
            raise StateError(f"{where} is NaN, which is not equal to itself; store None instead")
        return write(value)
    if kind in (list, tuple, set, frozenset):
        items = [_tag(item, f"{where}[{i}]") for i, item in enumerate(value)]
        if kind is list:
            return items
        # Sorted, so that an unchanged set is not taken for a change.
        return _tagged(kind.__name__, items if kind is tuple else sorted(items, key=_dump))
    if value.__class__ is dict:  # The state that an item is given passes for a dict.
        return _tag_mapping(value, where)
    if kind in (Counter, OrderedDict):
        return _tagged(kind.__name__.lower(), _tag_mapping(value, where))
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return _tagged("defaultdict", [value.default_factory.__name__, _tag_mapping(value, where)])
    if not isinstance(value, int):
        with suppress(TypeError):
            return _write_int(operator.index(value))
    raise StateError(
        f"{where} is a {kind.__name__}, which would not come back equal and of the same type; "
        "convert it to a plain value, or give the workflow a pydantic model that reads it "
        "(in a function, an annotation)"
    )


def _is_nan(number: float | Decimal) -> bool:
    return number.is_nan() if isinstance(number, Decimal) else math.isnan(number)


def _tag_mapping(value: Mapping[Any, Any], where: str) -> Any:
    tree = {}
    for key, item in value.items():
        if type(key) is not str:
            raise StateError(f"{where} has the key {key!r}, and keys must be plain strings")
        tree[key] = _tag(item, f"{where}[{key!r}]")
    if "$" in tree or not all(map(is_utf8, tree)):
        return _tagged("dict", [[_write_str(key), item] for key, item in tree.items()])
    return tree


def _tagged(tag: str, data: Any) -> Any:
    return {"$": [tag, data]}


def _write_str(text: str) -> Any:
    return text if is_utf8(text) else _tagged("str", text.encode("utf-8", "surrogatepass").hex())


def _write_int(number: int) -> Any:
    return number if number.bit_length() < 64 else _tagged("int", hex(number))


def _write_moment(moment: datetime | time) -> list[Any]:
    zone = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    return [moment.isoformat(), zone, moment.fold]


def _read_moment(kind: type[_Moment], data: Any) -> _Moment:
    text, zone, fold = data
    moment = kind.fromisoformat(text).replace(fold=fold)
    try:
        return moment.replace(tzinfo=ZoneInfo(zone)) if zone else moment
    except (ZoneInfoNotFoundError, OSError):  # The tzdata package raises the latter.
        return moment  # The stored offset still names the same instant.


_WRITERS: dict[type, Callable[[Any], Any]] = {
    type(None): lambda value: value,
    bool: lambda value: value,
    str: _write_str,
    int: _write_int,
    float: lambda value: value if math.isfinite(value) else _tagged("float", repr(value)),
    Decimal: lambda value: _tagged("decimal", str(value)),
    datetime: lambda value: _tagged("datetime", _write_moment(value)),
    time: lambda value: _tagged("time", _write_moment(value)),
    date: lambda value: _tagged("date", value.isoformat()),
    timedelta: lambda value: _tagged("timedelta", [value.days, value.seconds, value.microseconds]),
    UUID: lambda value: _tagged("uuid", str(value)),
    bytes: lambda value: _tagged("bytes", b64encode(value).decode()),
}

_READERS: dict[str, Callable[[Any], Any]] = {
    "dict": lambda pairs: {_untag(key): _untag(item) for key, item in pairs},
    "str": lambda digits: bytes.fromhex(digits).decode("utf-8", "surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "float": float,
    "decimal": Decimal,
    "datetime": lambda data: _read_moment(datetime, data),
    "time": lambda data: _read_moment(time, data),
    "date": date.fromisoformat,
    "timedelta": lambda parts: timedelta(*parts),
    "uuid": UUID,
    "bytes": lambda digits: b64decode(digits, validate=True),
    "tuple": lambda items: tuple(_untag(items)),
    "set": lambda items: set(_untag(items)),
    "frozenset": lambda items: frozenset(_untag(items)),
    "counter": lambda tree: Counter(_untag(tree)),
    "ordereddict": lambda tree: OrderedDict(_untag(tree)),
    "defaultdict": lambda data: defaultdict(_FACTORIES[data[0]], _untag(data[1])),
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
