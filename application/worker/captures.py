"""Spotting a definition that is built afresh around each run's data."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from types import FunctionType, MethodType
from typing import Any
from uuid import UUID

from sagafold.domain.definition.compile import Definition
from sagafold.worker.registry import Registry

_DATA = (str, int, float, Decimal, UUID, date)


def recaptured(definition: Definition, registry: Registry) -> Iterator[str]:
    """The handlers that are the same code as the registered ones, around other plain values."""
    plan = definition.plan
    for name, binding in definition.bindings.items():
        earlier = registry.find(plan.name, plan.version, name)
        if earlier and earlier.target is not binding.target:
            (old_code, old), (new_code, new) = _parts(earlier.target), _parts(binding.target)
            if old_code is new_code and old != new:
                yield name
    for child in definition.children:
        yield from recaptured(child, registry)


def _parts(target: Any) -> tuple[object, list[Any]]:
    held: list[Any] = []
    if isinstance(target, partial):
        held += [*target.args, *target.keywords.values()]
        target = target.func
    if isinstance(target, MethodType):
        held += getattr(target.__self__, "__dict__", {}).values()
        target = target.__func__
    elif hasattr(type(target), "handle"):
        held += getattr(target, "__dict__", {}).values()
        target = type(target)
    if isinstance(target, FunctionType):
        held += [*(target.__defaults__ or ()), *(target.__kwdefaults__ or {}).values()]
        for cell in target.__closure__ or ():
            with suppress(ValueError):  # Not assigned yet.
                held.append(cell.cell_contents)
        target = target.__code__
    return target, [value for value in held if isinstance(value, _DATA)]
