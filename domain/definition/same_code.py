"""Whether two handlers are certain to do the same, as when a definition is built twice."""

from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any
from uuid import UUID

from sagafold.domain.definition.compile import Definition
from sagafold.domain.errors import DefinitionError

_IMMUTABLE = (str, bytes, int, float, Decimal, UUID, date, time, timedelta)
_DEEPEST = 8


def is_same(one: Any, other: Any, depth: int = 0) -> bool:
    """The same object, or the same code around the same objects. Nothing mutable is compared."""
    if one is other:
        return True
    if type(one) is not type(other) or depth > _DEEPEST:
        return False
    if isinstance(one, (*_IMMUTABLE, BuiltinMethodType)):
        return bool(one == other)
    if isinstance(one, MethodType):
        return is_same(one.__func__, other.__func__) and is_same(
            one.__self__, other.__self__, depth
        )
    if isinstance(one, FunctionType) and one.__code__ != other.__code__:
        return False
    ours, theirs = _held_by(one, depth), _held_by(other, depth)
    if ours is None or theirs is None or len(ours) != len(theirs):
        return False
    return all(is_same(a, b, depth + 1) for a, b in zip(ours, theirs, strict=True))


def _held_by(target: Any, depth: int) -> tuple[Any, ...] | None:
    if isinstance(target, tuple):
        return target
    if isinstance(target, partial):
        return target.func, target.args, *target.keywords.items()
    if not isinstance(target, FunctionType):
        return tuple(vars(target).items()) if depth == 0 and _is_plain_object(target) else None
    try:
        cells = [cell.cell_contents for cell in target.__closure__ or ()]
    except ValueError:  # A variable that is not assigned yet could become anything.
        return None
    return target.__globals__, target.__defaults__, *(target.__kwdefaults__ or {}).items(), *cells


def _is_plain_object(target: Any) -> bool:
    """Whether its attributes are all that it holds, which is not so for a list or a client in C."""
    kind: Any = type(target)
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return kind.__new__ is object.__new__ and hasattr(target, "__dict__") and not has_slots


def changed_handlers(earlier: Definition, later: Definition) -> list[str]:
    """The handlers of `earlier` that `later` lacks, or has other code for."""
    return [
        name
        for name, binding in earlier.bindings.items()
        if name not in later.bindings
        or not is_same(binding.target, later.bindings[name].target)
        or not is_same(binding.transaction, later.bindings[name].transaction)
    ]


def require_same(earlier: Definition, later: Definition) -> None:
    """Two definitions may share a name and version if they agree on what each handler is."""
    if earlier is not later and (
        changed_handlers(earlier, later) or changed_handlers(later, earlier)
    ):
        raise DefinitionError(
            f"two different workflows are named {later.plan.name!r}, and runs find their code by "
            "name; rename one, or give them different version="
        )
