"""One field of a state by itself: an item's result, or what a reducer or a merge gives."""

from contextlib import suppress
from functools import cache
from typing import Any

import pydantic

from sagafold.domain import values
from sagafold.domain.errors import (
    LimitExceeded,
    StateError,
)
from sagafold.domain.state import (
    Limits,
    State,
    encode_state,
)
from sagafold.models.reading import as_stored, updated_with_stored, validated
from sagafold.models.schemas import Model
from sagafold.models.storing import store
from sagafold.models.updates import branch_changes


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
    what = "the result"
    try:
        return limits.encode(value, what)
    except StateError as refusal:
        storable = refusal.storable = _storable_keys(value, limits)
        alone = _field_alone(model, key) if model else None
        if alone is None or isinstance(refusal, LimitExceeded):
            raise
    update = {"results": [value]}
    try:
        instance = validated(alone, update, what, lax=True)
        text, notes = values.split_notes(store(instance, {}, update, what, limits)["results"])
    except StateError as unfit:
        unfit.storable = storable
        raise
    [stored] = values.decode(text)
    return values.with_notes(limits.encode(stored, what), notes and notes.get("0", {}))


def _storable_keys(value: Any, limits: Limits) -> State:
    try:
        encode_state(value, "the result", limits)
    except StateError as refusal:
        return refusal.storable
    return {}


def read_item(model: Model | None, key: str | None, text: bytes) -> Any:
    """An item's result as `state[key]` would hold it, or as stored if that cannot read it."""
    if alone := _field_alone(model, key) if model else None:
        with suppress(StateError):
            listed = as_stored(alone, {"results": values.join([text])}, "a result")
            return next(iter(vars(listed)["results"]))
    return values.decode(text)


def read_field(model: Model | None, state: State, key: str, text: bytes) -> Any:
    """What `text` would be as the state's `key`, whatever the rules across fields say of it."""
    if model is None:
        return values.decode(text)
    with suppress(StateError):
        instance = updated_with_stored(model, state, {key: text}, "the state")
        return dict(iter(instance)).get(key, values.decode(text))
    if alone := _field_alone(model, key):
        return vars(as_stored(alone, {"results": text}, f"the state[{key!r}]"))["results"]
    return values.decode(text)


def encode_field(model: Model | None, state: State, key: str, value: Any, limits: Limits) -> bytes:
    """`value` as the state's `key`. A rule across fields is left for when the step ends."""
    what = "the state"
    if model is None:
        return limits.encode(value, f"{what}[{key!r}]")
    return branch_changes(model, state, {key: value}, what, limits)[key]
