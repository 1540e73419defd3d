"""Digests of a dispatch's input, which tell a repeated request from another under the same key.

The stored state cannot tell, since a model may have drawn defaults into it. Digests are stored, so
the text that they are taken of is part of the format.
"""

import dataclasses
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from enum import Enum
from hashlib import blake2b
from operator import index
from typing import Any

import msgspec
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sagafold.models.stored_forms import is_familiar

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def digests_of(given: Mapping[str, Any] | BaseModel) -> str:
    """A JSON object with a digest for each key that the caller gave."""
    members = _members(given) if isinstance(given, BaseModel) else given
    return msgspec.json.encode({str.__str__(k): _digest(v) for k, v in members.items()}).decode()


def steady(value: Any) -> Any:
    """What prints alike in every process, and whatever the order of keys. A set does not, nor a
    model that draws a default."""
    with suppress(RecursionError):  # Such a value is refused when it is encoded.
        return _with_keys_sorted(value) if is_familiar(value) else _digest(value)
    return value


def _with_keys_sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_keys_sorted(value[key]) for key in sorted(value)}
    return list(map(_with_keys_sorted, value)) if isinstance(value, list) else value


def _digest(value: Any) -> str:
    return blake2b(_spell(value).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _members(model: BaseModel) -> dict[str, Any]:
    """A default that was changed in place, such as a list that was appended to, was given too."""
    fields = type(model).model_fields

    def is_given(name: str, value: Any) -> bool:
        if name in model.model_fields_set or name not in fields:
            return True
        field = fields[name]
        starts_empty = field.default_factory in (list, dict, set) or field.default in ([], {})
        return starts_empty and bool(value)

    return {name: value for name, value in model if is_given(name, value)}


def _spell(value: Any) -> str:
    """Text that is the same for equal values, in any process and whatever the order of keys."""
    match value:
        case Enum():
            return _spell(value.value)
        case None | bool():
            return str(value)
        case str():
            return f"{len(value)}'{str.__str__(value)}"
        case int():
            return hex(value)
        case float():
            return hex(int(value)) if value.is_integer() else value.hex()
        case list() | tuple():
            return f"[{','.join(map(_spell, value))}]"
        case Mapping():
            pairs = sorted(f"{_spell(key)}:{_spell(item)}" for key, item in value.items())
            return f"{{{','.join(pairs)}}}"
        case Set():
            return f"[{','.join(sorted(map(_spell, value)))}]"
    return _spell(_simpler(value))


def _simpler(value: Any) -> Any:
    match value:
        case BaseModel():
            return vars(value)["root"] if value.__pydantic_root_model__ else _members(value)
        case Decimal():
            return str(value.normalize(_EXACT) if value.is_finite() else value)
        case datetime() if value.utcoffset() is not None:
            with suppress(OverflowError):
                value = value.astimezone(UTC)
        case _ if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case _ if hasattr(value, "get_secret_value"):  # Every secret prints as the same stars.
            return value.get_secret_value()
    with suppress(TypeError):
        return index(value)
    return to_jsonable_python(value, bytes_mode="hex", fallback=_attributes)


def _attributes(value: object) -> object:
    """For a type that only the workflow's model knows. Its default text holds an address."""
    has_text = type(value).__repr__ is not object.__repr__
    return repr(value) if has_text else getattr(value, "__dict__", type(value).__name__)
