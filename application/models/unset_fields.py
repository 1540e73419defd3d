"""Keeping `model_fields_set` through storage.

Every field is stored, so that a default is drawn once and readers without the model see it. The
value's notes say which fields were never set. Items of a list that have the same notes share
them, under their indexes with commas between, and are dealt with together.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from typing import Any, Literal, get_origin

import pydantic  # `RootModel` is slow to import, so it is named only where it is used.
from pydantic import BaseModel

from sagafold.domain.values import Notes
from sagafold.models import stored_forms

DEFAULT = "default"
"""Unset, and at a plain default. It is left out of the input, as it was the first time."""
DRAWN = "drawn"
"""Unset, but only the stored value can say what it holds."""

_SCALARS = frozenset({type(None), bool, int, float, str})
_ABSENT = object()


@cache
def _plain_defaults(model: type[BaseModel]) -> dict[str, Any]:
    found = {}
    for name, field in model.model_fields.items():
        factory: Any = field.default_factory
        default = factory() if factory in (list, dict) else field.default
        is_plain = type(default) in _SCALARS or (type(default) in (list, dict) and not default)
        # A literal may be what tells the members of a union apart.
        if is_plain and get_origin(field.annotation) is not Literal:
            found[name] = default
    return found


def _parts(value: Any, dumped: Any) -> Mapping[str, Any]:
    """The parts of `value` by their places in `dumped`, unless a serializer changed its shape."""
    if isinstance(value, pydantic.RootModel):
        return _parts(value.root, dumped)
    if isinstance(dumped, dict):
        if isinstance(value, BaseModel):
            return vars(value) | value.model_extra if value.model_extra else vars(value)
        if isinstance(value, Mapping) and len(value) == len(dumped):
            return dict(zip(dumped, value.values(), strict=True))
        if is_dataclass(value):
            return {name: getattr(value, name, None) for name in dumped}
    elif isinstance(value, list | tuple | deque | set | frozenset) and _is_listed(value, dumped):
        return {str(index): part for index, part in enumerate(value)}
    return {}


def _is_listed(value: Any, dumped: Any) -> bool:
    return isinstance(dumped, list | tuple) and len(dumped) == len(value)


def of_field(owner: BaseModel, name: str, value: Any, dumped: Any) -> Notes:
    """The notes for one of `owner`'s fields."""
    if name in owner.model_fields_set or name not in type(owner).model_fields:
        return _of_value(value, dumped)
    defaults = _plain_defaults(type(owner))
    if name in defaults and _is_same(value, defaults[name]) and _is_same(value, dumped):
        return {"$": DEFAULT}
    return {"$": DRAWN, **_of_value(value, dumped)}


def _is_same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and one == other


def _are_same(some: list[Any], others: list[Any]) -> bool:
    return list(map(type, some)) == list(map(type, others)) and some == others


def _of_value(value: Any, dumped: Any) -> Notes:
    if not isinstance(dumped, dict | list | tuple) or stored_forms.is_familiar(value):
        return {}
    parts = _parts(value, dumped)
    if not isinstance(dumped, dict):
        return _of_items(list(parts.values()), dumped)
    is_model = isinstance(value, BaseModel) and not isinstance(value, pydantic.RootModel)
    notes = {}
    for place, part in parts.items():
        if place in dumped and place != "$" and isinstance(place, str):
            stored = dumped[place]
            found = of_field(value, place, part, stored) if is_model else _of_value(part, stored)
            if found:
                notes[place] = found
    return notes


def _of_items(items: list[Any], dumped: Sequence[Any]) -> Notes:
    groups: dict[tuple[type, frozenset[str]], list[int]] = {}
    for index, item in enumerate(items):
        given = frozenset(getattr(item, "__pydantic_fields_set__", ()))
        groups.setdefault((type(item), given), []).append(index)
    notes = {}
    for indexes in groups.values():
        first = _of_value(items[indexes[0]], dumped[indexes[0]])
        if _are_alike([items[i] for i in indexes], [dumped[i] for i in indexes], first):
            notes[",".join(map(str, indexes))] = first
        else:
            notes[str(indexes[0])] = first
            notes |= {str(index): _of_value(items[index], dumped[index]) for index in indexes[1:]}
    return {place: found for place, found in notes.items() if found}


def _are_alike(items: list[Any], dumped: list[Any], notes: Notes) -> bool:
    """Whether the notes of the first do for all. They have one type, and the same fields set."""
    if len(items) == 1 or not _are_bare_models(items) or set(map(type, dumped)) != {dict}:
        return False
    fields = list(map(vars, items))
    if not stored_forms.is_familiar(fields) or len(set(map(tuple, dumped))) > 1:
        return False
    model: type[BaseModel] = type(items[0])
    # Whether a field is at its plain default is all that can differ.
    return all(
        _are_same([row.get(name) for row in rows], [rows[0].get(name)] * len(rows))
        for name in notes.keys() & _plain_defaults(model).keys()
        for rows in (fields, dumped)
    )


def _are_bare_models(values: list[Any]) -> bool:
    """Whether each is a model whose parts are just its fields."""
    kinds: set[type] = set(map(type, values))
    return all(map(_is_bare_model, kinds))


@cache
def _is_bare_model(kind: type) -> bool:
    if not issubclass(kind, BaseModel) or issubclass(kind, pydantic.RootModel):
        return False
    return kind.model_config.get("extra") != "allow"


def _by_indexes(notes: Notes) -> Iterator[tuple[list[int], Notes]]:
    """The notes of a list's items."""
    for place, below in notes.items():
        if place != "$":
            yield list(map(int, place.split(","))), below


def _has_parts(notes: Notes) -> bool:
    return len(notes) > ("$" in notes)


def without_defaults(data: Any, notes: Notes) -> Any:
    """`data` less its plain defaults. What has no notes is shared, not copied."""
    if isinstance(data, dict):
        return _rows_without_defaults([data], notes)[0]
    if not isinstance(data, list | tuple):
        return data
    kept = list(data)
    for indexes, below in _by_indexes(notes):
        if len(indexes) == 1:
            kept[indexes[0]] = without_defaults(data[indexes[0]], below)
            continue
        rows = _rows_without_defaults([data[index] for index in indexes], below)
        for index, row in zip(indexes, rows, strict=True):
            kept[index] = row
    return tuple(kept) if isinstance(data, tuple) else kept


def _rows_without_defaults(rows: list[dict[str, Any]], notes: Notes) -> list[dict[str, Any]]:
    kept = list(map(dict, rows))
    for place, below in notes.items():
        if place == "$":
            continue
        if below.get("$") == DEFAULT:
            for row in kept:
                row.pop(place, None)
        elif _has_parts(below):
            for row in kept:
                row[place] = without_defaults(row[place], below)
    return kept


def restore(value: Any, data: Any, notes: Notes) -> bool:
    """Mark the noted fields as unset. False if a default is no longer what `data` holds."""
    if isinstance(data, dict):
        return _restore_rows([value], [data], notes)
    if isinstance(value, set | frozenset):  # Its order is not the stored one.
        return True
    items = value if type(value) is list else list(_parts(value, data).values())
    holds = True
    for indexes, below in _by_indexes(notes) if _is_listed(items, data) else ():
        if len(indexes) == 1:
            holds &= restore(items[indexes[0]], data[indexes[0]], below)
        else:
            holds &= _restore_rows([items[i] for i in indexes], [data[i] for i in indexes], below)
    return holds


def _restore_rows(values: list[Any], rows: list[dict[str, Any]], notes: Notes) -> bool:
    """`restore`, a field at a time, for values that have the same notes."""
    parts: list[Mapping[str, Any]]
    if _are_bare_models(values):
        parts, models = list(map(vars, values)), values
    else:
        parts = [_parts(value, row) for value, row in zip(values, rows, strict=True)]
        models = [value for value in values if isinstance(value, BaseModel)]
    holds, unset = True, []
    for place, below in notes.items():
        if place == "$":
            continue
        how = below.get("$")
        if how == DEFAULT:
            for part, row in zip(parts, rows, strict=True):
                now, stored = part.get(place, _ABSENT), row.get(place)
                holds = holds and type(now) is type(stored) and now == stored
        elif _has_parts(below):
            for part, row in zip(parts, rows, strict=True):
                if place in part:
                    holds &= restore(part[place], row.get(place), below)
        if how in (DEFAULT, DRAWN):
            unset.append(place)
    for model in models:
        model.__pydantic_fields_set__.difference_update(unset)
    return holds
