"""The fields that a stored value lacks, and whose defaults would differ at every read."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel

from sagafold.models.schemas import fields_with

_CONSTANT = (None, dataclasses.MISSING, list, dict, set, frozenset, tuple)


def can_draw(model: type[BaseModel]) -> bool:
    return bool(fields_with(model, lambda node: node.get("default_factory") not in _CONSTANT))


def drawn(value: Any, stored: Any) -> Iterator[str]:
    """The names of those in `value`, which was read from `stored`."""
    return (name for _, _, name in _lacking(value, stored, value))


def take_over(value: Any, stored: Any, other: Any) -> None:
    """Set each to what it is in `other`."""
    for owner, twin, name in list(_lacking(value, stored, other)):
        object.__setattr__(owner, name, getattr(twin, name))


def _lacking(value: Any, stored: Any, other: Any) -> Iterator[tuple[Any, Any, str]]:
    if type(value) is not type(other) or not isinstance(stored, dict | list | tuple):
        return
    if isinstance(value, Mapping) and isinstance(stored, dict):
        value, stored, other = (list(each.values()) for each in (value, stored, other))
    if isinstance(value, list | tuple):
        for parts in zip(value, stored, other, strict=False):
            yield from _lacking(*parts)
    elif isinstance(stored, dict):
        for name, is_drawn in _fields(type(value)).items():  # type: ignore[arg-type]
            if name in stored:
                yield from _lacking(getattr(value, name), stored[name], getattr(other, name))
            elif is_drawn:
                yield value, other, name


@cache
def _fields(kind: type) -> dict[str, bool]:
    if issubclass(kind, BaseModel):
        stored = {name: field for name, field in kind.model_fields.items() if not field.exclude}
        return {name: field.default_factory not in _CONSTANT for name, field in stored.items()}
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {field.name: field.default_factory not in _CONSTANT for field in fields}
