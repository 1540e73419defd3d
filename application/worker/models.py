"""State that a pydantic model validates, and knows how to read back."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import pydantic
from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError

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
        # Its own text quotes the state, which a logged traceback must not show.
        raise StateError(f"{what} does not fit {model.__name__}: {'; '.join(problems)}") from None
    except Exception as error:
        raise StateError(f"{model.__name__} could not read {what}: {describe(error)}") from error


def read(model: Model, state: State) -> BaseModel:
    return validate(model, decode_state(state), "the state", stored=True)


def as_mapping(given: Any) -> Any:
    """A model instance stands for its fields."""
    return dict(given) if isinstance(given, BaseModel) else given


def encode_update(
    model: Model, state: State | None, update: Any, what: str, limits: Limits, *, lax: bool = False
) -> State:
    """What changes when `update` is merged into `state`, or is the whole input."""
    update, state = as_mapping(update), state or {}
    if not isinstance(update, Mapping):
        return encode_state(update, what, limits)
    refuse_reserved_key(update, what)
    try:
        instance = validate(model, {**decode_state(state), **update}, what, stored=lax)
    except StateError:
        if lax or not state:
            raise
        # A strict model must judge the update strictly, and the stored values leniently.
        instance = validate(model, {**dict(read(model, state)), **update}, what)
    ignored = {key: value for key, value in update.items() if key not in _field_names(model)}
    plain = {} if model.model_config.get("extra") == "allow" else ignored
    # Keys that the model ignores are kept: dropping a handler's result would lose data.
    return _store(instance, state, what, limits) | changed(state, encode_state(plain, what, limits))


def encode_branch(
    model: Model, state: State, result: Mapping[str, Any], what: str, limits: Limits
) -> State:
    """The keys that a branch returned. A rule across fields is tested once all have merged."""
    names = _field_names(model)
    by_name = {names.get(key, key): value for key, value in result.items()}
    try:
        changes = encode_update(model, state, result, what, limits)
    except StateError as refusal:
        cause = refusal.__context__
        if not isinstance(cause, ValidationError) or any(
            names.get(key, key) in by_name for p in cause.errors() for key in p["loc"][:1]
        ):
            raise
        return encode_state(by_name, what, limits)
    return {key: state[key] for key in by_name if key in state} | changes


def encode_patch(model: Model | None, state: State, patch: Any, limits: Limits) -> State:
    """Unlike a result, a patch may be what makes the state fit its model again."""
    if model is None:
        return encode_state(as_mapping(patch), "the patch", limits)
    changes = encode_update(model, state, patch, "the patch", limits, lax=True)
    strangers = changes.keys() - _field_names(model).keys() - state.keys()
    if strangers and model.model_config.get("extra") != "allow":
        raise StateError(f"the patch sets {min(strangers)!r}, which {model.__name__} does not have")
    return changes


def conform(model: Model, state: State, changes: State, limits: Limits) -> State:
    """Stored `changes`, validated and put as the model would dump them."""
    instance = read(model, state | changes)
    unknown = {key: text for key, text in changes.items() if key not in _field_names(model)}
    return unknown | _store(instance, state, "the state", limits)


@cache
def _field_names(model: Model) -> dict[Any, str]:
    """The field that each key of an input stands for."""
    names: dict[Any, str] = {}
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias or name]:
            names[choice.path[0] if isinstance(choice, AliasPath) else choice] = name
    return names | {name: name for name in model.model_fields}


def _store(instance: BaseModel, state: State, what: str, limits: Limits) -> State:
    model = type(instance)
    encoded, converted = _dump(instance, what, limits)
    changes = changed(state, encoded)
    if reworded := [key for key in converted if key in changes and key in state]:
        # An unchanged set may be dumped in another order, and must not be written again.
        with suppress(StateError):
            before, after = dict(read(model, state)), dict(instance)
            for key in reworded:
                if before.get(key) == after.get(key):
                    del changes[key]
    if changes or len(encoded) < len(vars(instance)):
        returned = dict(read(model, state | changes))
        for key, value in instance:
            if returned.get(key) != value:
                raise _unequal(f"{what}[{key!r}]", value)
    return changes


def _dump(instance: BaseModel, what: str, limits: Limits) -> tuple[State, list[str]]:
    """The fields as they are stored, and those of them that needed their JSON form."""
    encoded: State = {}
    converted: list[str] = []
    try:
        dumped = instance.model_dump(round_trip=True, by_alias=False, warnings=False)
    except TypeError:  # A set of models has no Python form: its members would be dicts.
        dumped = _as_json(instance, None, what)
        converted += dumped
    for key, value in dumped.items():
        where = f"{what}[{key!r}]"
        try:
            encoded[key] = limits.encode(value, where)
        except LimitExceeded:
            raise
        except StateError:
            plain = _as_json(instance, {key}, where)[key]
            encoded[key] = limits.encode(plain, where)
            converted.append(key)
    return encoded, converted


def _as_json(instance: BaseModel, keys: set[str] | None, where: str) -> dict[str, Any]:
    try:
        return instance.model_dump(
            mode="json", include=keys, round_trip=True, by_alias=False, warnings=False
        )
    except (ValueError, TypeError) as error:
        raise StateError(f"{where} cannot be stored: {error}") from error


def _unequal(where: str, value: object) -> StateError:
    if isinstance(value, pydantic.Secret | pydantic.SecretStr | pydantic.SecretBytes):
        return StateError(
            f"{where} is a secret, which pydantic masks; keep it out of the state, or give the "
            "field a serializer that reveals it, which writes it to the event log"
        )
    return StateError(f"{where} would not come back equal through its model")


@cache
def _field_alone(model: Model, key: str | None) -> Model | None:
    """A model of one of `model`'s fields, without its constraints on the field as a whole."""
    if key is None or key not in model.model_fields:
        return None
    annotation: Any = model.model_fields[key].annotation
    config = model.model_config | {"alias_generator": None}
    return pydantic.create_model(model.__name__, __config__=config, results=(annotation, ...))


def encode_item(model: Model | None, key: str | None, value: Any, limits: Limits) -> bytes:
    """An item's result. One that only the model can read must come back through `state[key]`."""
    try:
        return limits.encode(value, "the result")
    except StateError as refusal:
        alone = _field_alone(model, key) if model else None
        if alone is None or isinstance(refusal, LimitExceeded):
            raise
    instance = validate(alone, {"results": [value]}, "the result", stored=True)
    [stored] = values.decode(_store(instance, {}, "the result", limits)["results"])
    return limits.encode(stored, "the result")


def read_item(model: Model | None, key: str | None, text: bytes) -> Any:
    """An item's result as `state[key]` would hold it, or as stored if that cannot read it."""
    if alone := _field_alone(model, key) if model else None:
        with suppress(StateError):
            listed = validate(alone, {"results": [values.decode(text)]}, "a result", stored=True)
            return next(iter(vars(listed)["results"]))
    return values.decode(text)
