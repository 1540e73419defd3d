"""What an input, a result or a patch changes in a state that a model validates."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import pydantic
from pydantic import BaseModel, ValidationError

from sagafold.domain.errors import (
    CodeMismatch,
    StateError,
)
from sagafold.domain.state import (
    Limits,
    State,
    changed,
    encode_state,
    refuse_reserved_key,
)
from sagafold.models import aliases, schemas
from sagafold.models.reading import (
    Fields,
    as_mapping,
    patched,
    read,
    updated,
    updated_with_stored,
)
from sagafold.models.schemas import Model
from sagafold.models.storing import store


def encode_update(
    model: Model, state: State | None, update: Any, what: str, limits: Limits
) -> State:
    """What changes when `update` is merged into `state`, or is the whole input."""
    update = as_mapping(update)
    if not isinstance(update, Mapping):
        return encode_state(update, what, limits)
    encode = partial(_encode_update, model, state or {}, what=what, limits=limits)
    return encode(update) if state is None else _or_the_rest(encode, update)


def _encode_update(
    model: Model, state: State, update: Mapping[str, Any], what: str, limits: Limits
) -> State:
    refuse_reserved_key(update, what)
    part, before = _concerned(model, state, update)
    changes = store(updated(part, before, update, what), before, update, what, limits)
    return changes | ignored(model, state, update, what, limits)


def _concerned(model: Model, state: State, update: Mapping[str, Any]) -> tuple[Model, State]:
    """As much of the model and of the state as `update` can affect."""
    fields = schemas.stored_fields(model)
    if not (schemas.has_independent_fields(model) and fields <= state.keys()):
        return model, state
    names = fields.intersection(update)
    return _part_of(model, names), {name: state[name] for name in names}


@lru_cache(maxsize=1024)
def _part_of(model: Model, names: frozenset[str]) -> Model:
    if names == schemas.stored_fields(model):
        return model
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in model.model_fields.items()
        if name in names
    }
    return pydantic.create_model(model.__name__, __config__=model.model_config, **fields)


def ignored(
    model: Model, state: State, update: Mapping[str, Any], what: str, limits: Limits
) -> State:
    """Keys that the model ignores are kept: dropping a handler's result would lose data."""
    known = aliases.known_keys(model)
    if model.model_config.get("extra") == "allow" or known.issuperset(update):
        return {}
    others = {key: value for key, value in update.items() if key not in known}
    return changed(state, encode_state(others, what, limits))


def _or_the_rest(encode: Callable[[Mapping[str, Any]], State], result: Mapping[str, Any]) -> State:
    """Encode `result`, or raise a refusal with as much of it as can be stored, for its undo."""
    try:
        return encode(result)
    except StateError as refusal:
        refusal.storable = _the_rest(encode, result)
        raise


def _the_rest(encode: Callable[[Mapping[str, Any]], State], result: Mapping[str, Any]) -> State:
    keys = list(result)[:200]  # Each costs a validation of the whole state.
    # Leaving out one key at a time keeps together those that a rule across fields ties.
    for culprit in keys if len(keys) > 1 else ():
        with suppress(StateError):
            return encode({key: value for key, value in result.items() if key != culprit})
    kept: dict[str, Any] = {}
    storable: State = {}
    for key in keys:
        with suppress(StateError):
            storable = encode(kept | {key: result[key]})
            kept[key] = result[key]
    return storable


def encode_restart(model: Model | None, state: Any, limits: Limits) -> State:
    """A whole state. One of another model than the run's is meant for a newer definition."""
    model, what = type(state) if isinstance(state, BaseModel) else model, "the state of Restart"
    if model is None:
        return encode_state(state, what, limits)
    return encode_update(model, None, state, what, limits)


def encode_branch(
    model: Model, state: State, result: Mapping[str, Any], what: str, limits: Limits
) -> State:
    """The keys that a branch returned. A rule across fields is tested once all have merged."""
    return _or_the_rest(partial(branch_changes, model, state, what=what, limits=limits), result)


def branch_changes(
    model: Model, state: State, result: Mapping[str, Any], what: str, limits: Limits
) -> State:
    given = _given(model, result)
    try:
        changes = _encode_update(model, state, result, what, limits)
    except StateError as refusal:
        cause = refusal.__context__
        places = (
            [p["loc"][:1] for p in cause.errors()] if isinstance(cause, ValidationError) else ()
        )
        if not places or any(key in result or key in given for place in places for key in place):
            raise
        return encode_state(result, what, limits)
    return {key: state[key] for key in (*given, *result) if key in state} | changes


def _given(model: Model, update: Mapping[str, Any]) -> Collection[str]:
    return update if isinstance(update, Fields) else aliases.sources(model, update)


def encode_patch(model: Model | None, state: State, patch: Any, limits: Limits) -> State:
    """Unlike a result, a patch may be what makes the state fit its model again."""
    patch, what = as_mapping(patch), "the patch"
    if model is None or not isinstance(patch, Mapping):
        return encode_state(patch, what, limits)
    refuse_reserved_key(patch, what)
    instance = patched(model, state, patch, what)
    others = ignored(model, state, patch, what, limits)
    if strangers := others.keys() - state.keys():
        raise StateError(f"the patch sets {min(strangers)!r}, which {model.__name__} does not have")
    return store(instance, state, patch, what, limits) | others


def conform(model: Model, state: State, changes: State, limits: Limits) -> State:
    """Stored `changes`, validated and put as the model would dump them."""
    instance = updated_with_stored(model, state, changes, "the state")
    known = aliases.known_keys(model)
    unknown = {key: text for key, text in changes.items() if key not in known}
    return unknown | store(instance, state, Fields.decode(changes), "the state", limits)


def new_defaults(model: Model, state: State, limits: Limits) -> State:
    """The fields that `state` lacks, as the model fills them now."""
    if schemas.stored_fields(model) <= state.keys():
        return {}
    try:
        changes = store(read(model, state), state, {}, "a new default", limits)
    except StateError as error:
        raise CodeMismatch(str(error)) from error.__cause__
    return {key: text for key, text in changes.items() if key not in state}
