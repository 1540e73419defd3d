"""The forms in which a model's field can be stored. The first that reads back equal is used."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import pydantic  # `RootModel` is slow to import, so it is named only where it is used.
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from sagafold.domain import values
from sagafold.domain.errors import StateError, describe
from sagafold.models.schemas import excludes_at_times, serialized_fields

_FAMILIAR = frozenset({type(None), bool, int, float, str, Decimal, UUID, date, datetime})
_FAMILIAR_OR_NESTING = _FAMILIAR | {list, dict}
_STORABLE = _FAMILIAR | {time, timedelta, bytes}


class _Unfamiliar(Exception):
    pass


def dump(instance: BaseModel) -> dict[str, Any]:
    """Every field that is to be stored, as its serializer gives it."""
    try:
        return _dump(instance, "python", None)
    except TypeError:  # A set of models has no Python form: its members would be dicts.
        dumped: dict[str, Any] = {}
        for name, _ in instance:
            try:
                dumped |= _dump(instance, "python", {name})
            except TypeError:
                dumped |= _dump(instance, "json", {name})
        return dumped


def _dump(instance: BaseModel, mode: str, keys: set[str] | None) -> dict[str, Any]:
    dumped = instance.model_dump(
        mode=mode, include=keys, round_trip=True, by_alias=False, warnings=False
    )
    if excludes_at_times(type(instance)):
        _put_back(instance, dumped, keys)
    return dumped


def familiar(instance: BaseModel, key: str, dumped: Any) -> Any:
    """JSON values, with dates, decimals and ids. A field with anything else is all JSON."""
    if is_familiar(dumped):
        return dumped
    with suppress(_Unfamiliar):
        return _only_familiar(dumped)
    return _dump(instance, "json", {key})[key]


def is_familiar(value: Any) -> bool:
    """Whether it is already in that form, and so holds no model."""
    return values.has_only(value, _FAMILIAR_OR_NESTING)


def _only_familiar(value: Any) -> Any:
    if type(value) in _FAMILIAR:
        return value
    if isinstance(value, list):
        return [_only_familiar(part) for part in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {str.__str__(key): _only_familiar(part) for key, part in value.items()}
    if isinstance(value, str | int | float):  # Such as an enum.
        return to_jsonable_python(value)
    raise _Unfamiliar


def exact(instance: BaseModel, key: str, dumped: Any) -> Any:
    """For what JSON would lose: raw bytes, or a tuple in a field that takes a list as well."""
    return _storable(dumped)


def _storable(value: Any) -> Any:
    if type(value) in _STORABLE:
        return value
    if isinstance(value, Enum):
        return _storable(value.value)
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, map(_storable, value.values()), strict=True))
    for kind in (tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(map(_storable, value))
    if isinstance(value, list | deque):
        return [_storable(part) for part in value]
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, BaseModel):
        return _storable(dump(value))
    return value.__index__() if hasattr(value, "__index__") else to_jsonable_python(value)


Form = Callable[[BaseModel, str, Any], Any]


def attempt(make: Callable[[], Any], where: str) -> Any:
    """A serializer is the user's code, and may raise anything."""
    try:
        return make()
    except Exception as error:
        raise StateError(f"{where} cannot be stored: {describe(error, 400)}") from error


def _put_back(value: Any, dumped: Any, keys: set[str] | None = None) -> None:
    """`exclude_if` tidies a dump. The state still has to hold the value, which may be a change."""
    if isinstance(value, pydantic.RootModel):
        _put_back(value.root, dumped)
    elif isinstance(dumped, list | tuple):
        if isinstance(value, list | tuple | deque | set | frozenset):
            for pair in zip(value, dumped, strict=False):
                _put_back(*pair)
    elif not isinstance(dumped, dict):
        return
    elif isinstance(value, Mapping):
        _put_back(list(value.values()), list(dumped.values()))
    elif is_dataclass(value):
        for part in fields(value):
            _put_back(getattr(value, part.name), dumped.get(part.name))
    elif isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if name in dumped:
                _put_back(getattr(value, name), dumped[name])
            elif _is_excluded_at_times(field) and (keys is None or name in keys):
                dumped[name] = _excluded(value, name)


def _is_excluded_at_times(field: FieldInfo) -> bool:
    return not field.exclude and getattr(field, "exclude_if", None) is not None


def _excluded(owner: BaseModel, name: str) -> Any:
    """A value that would pass its serializer by is stored only if there is nothing in it."""
    value = getattr(owner, name)
    if value and name in serialized_fields(type(owner)):
        raise ValueError(f"{name} has both a serializer and an exclude_if that hides this value")
    return _storable(value)
