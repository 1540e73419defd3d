"""State that a pydantic model validates, and knows how to read back."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sagafold.domain import values
from sagafold.domain.errors import LimitExceeded, StateError, describe
from sagafold.domain.state import (
    Limits,
    State,
    changed,
    decode_state,
    encode_state,
    refuse_reserved_key,
)

Model = type[BaseModel]


def validate(model: Model, data: Any, what: str, *, stored: bool = False) -> BaseModel:
    """Stored values are in their JSON forms, which a strict model would refuse."""
    try:
        return model.model_validate(data, strict=False if stored else None, by_name=True)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc'])) or 'the whole'}: {problem['msg']}"
            for problem in error.errors(include_url=False)[:5]
        ]
        raise StateError(f"{what} does not fit {model.__name__}: {'; '.join(problems)}") from error
    except Exception as error:
        raise StateError(f"{model.__name__} could not read {what}: {describe(error)}") from error


def read(model: Model, state: State) -> BaseModel:
    return validate(model, decode_state(state), "the state", stored=True)


def as_mapping(given: Any) -> Any:
    """A model instance stands for its fields."""
    return dict(given) if isinstance(given, BaseModel) else given


def encode_update(
    model: Model, state: State | None, update: Any, what: str, limits: Limits
) -> State:
    """What changes when `update` is merged into `state`, or is the whole input."""
    update = as_mapping(update)
    if not isinstance(update, Mapping):
        return encode_state(update, what, limits)
    refuse_reserved_key(update, what)
    merged = dict(update) if state is None else {**dict(read(model, state)), **update}
    instance = validate(model, merged, what)
    ignored = {key: value for key, value in update.items() if key not in _known_keys(model)}
    plain = {} if model.model_config.get("extra") == "allow" else ignored
    # Keys that the model ignores are kept: dropping a handler's result would lose data.
    return _store(instance, state or {}, what, limits) | changed(
        state or {}, encode_state(plain, what, limits)
    )


def conform(model: Model, state: State, changes: State, limits: Limits) -> State:
    """Stored `changes`, validated and put as the model would dump them."""
    instance = read(model, state | changes)
    unknown = {key: text for key, text in changes.items() if key not in _known_keys(model)}
    return unknown | _store(instance, state, "the state", limits)


@cache
def _known_keys(model: Model) -> frozenset[object]:
    aliases = [field.validation_alias for field in model.model_fields.values()]
    choices = [choice for alias in aliases for choice in getattr(alias, "choices", [alias])]
    return frozenset([*model.model_fields, *(c for c in choices if isinstance(c, str))])


def _store(instance: BaseModel, state: State, what: str, limits: Limits) -> State:
    dumped = instance.model_dump(round_trip=True, by_alias=False, warnings=False)
    encoded = {}
    for key, value in dumped.items():
        where = f"{what}[{key!r}]"
        try:
            encoded[key] = values.encode(value, where, limits.max_depth)
        except LimitExceeded:
            raise
        except StateError:
            encoded[key] = values.encode(_as_json(instance, key, where), where, limits.max_depth)
    changes = changed(state, encoded)
    if changes or len(dumped) < len(vars(instance)):
        returned = dict(read(type(instance), state | changes))
        for key, value in instance:
            if returned.get(key) != value:
                raise StateError(f"{what}[{key!r}] would not come back equal through its model")
    return changes


def _as_json(instance: BaseModel, key: str, where: str) -> Any:
    try:
        return instance.model_dump(mode="json", include={key}, round_trip=True, by_alias=False)[key]
    except (PydanticSerializationError, ValueError, TypeError) as error:
        raise StateError(f"{where} cannot be stored: {error}") from error


def encode_part(value: Any, where: str, limits: Limits, has_model: bool) -> bytes:
    """A value that the model, if there is one, reads once it is part of the state."""
    try:
        return values.encode(value, where, limits.max_depth)
    except StateError as refusal:
        if not has_model or isinstance(refusal, LimitExceeded):
            raise
        try:
            plain = to_jsonable_python(value, round_trip=True, by_alias=False)
        except (PydanticSerializationError, ValueError, TypeError):
            raise refusal from None
        return values.encode(plain, where, limits.max_depth)


def encode_patch(model: Model | None, state: State, patch: Any, limits: Limits) -> State:
    """Unlike a result, a patch may be what makes the state fit its model again."""
    patch = as_mapping(patch)
    if model is None or not isinstance(patch, Mapping):
        return encode_state(patch, "the patch", limits)
    encode_state(dict.fromkeys(patch), "the patch", limits)
    given = {k: encode_part(v, f"the patch[{k!r}]", limits, True) for k, v in patch.items()}
    return conform(model, state, given, limits)
