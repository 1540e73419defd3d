"""Encoding an instance of a model, so that it reads back equal."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pydantic
from pydantic import BaseModel

from sagafold.domain import values
from sagafold.domain.errors import (
    LimitExceeded,
    StateError,
)
from sagafold.domain.state import (
    Limits,
    State,
    changed,
)
from sagafold.models import aliases, schemas, stored_forms, time_checks, unset_fields
from sagafold.models.reading import as_stored
from sagafold.models.schemas import Model


def store(
    instance: BaseModel, state: State, update: Mapping[str, Any], what: str, limits: Limits
) -> State:
    """What must change in `state` for it to read back as `instance`, which `update` has made."""
    if schemas.has_fields_of_json(type(instance)) and (fields := _as_json(instance, limits)):
        return changed(state, fields)
    model, held = type(instance), dict(iter(instance))
    given = {*aliases.sources(model, update), *update}
    dumped = stored_forms.attempt(partial(stored_forms.dump, instance), what)
    is_timed = time_checks.validator_of(model) is not None

    def encode(key: str, form: stored_forms.Form) -> bytes:
        where = f"{what}[{key!r}]"
        plain = stored_forms.attempt(partial(form, instance, key, dumped[key]), where)
        text = limits.encode(plain, where)
        notes = unset_fields.of_field(instance, key, held.get(key), plain)
        # Even empty notes show that the value has passed its check of the time.
        keeps_notes = notes or (is_timed and key in schemas.timed_fields(model))
        return values.with_notes(text, notes if keeps_notes else None)

    changes: State = {}
    for key, value in dumped.items():
        if key in given or key not in state or not _holds(state[key], value):
            try:
                changes[key] = encode(key, stored_forms.familiar)
            except LimitExceeded:
                raise
            except StateError:
                changes[key] = encode(key, stored_forms.exact)
    # A new value may have the old one's familiar form, so even an unchanged text is read back.
    inexact = set(changes)
    changes = changed(state, changes)
    _drop_rewordings(instance, state, changes, dumped)
    may_lose = bool(inexact) or len(dumped) < len(held)
    while may_lose and (unequal := _lost(instance, state, changes, what)):
        # An error that names no field may come from any of those that changed.
        suspects = inexact.intersection(unequal if all(unequal) else changes)
        if not suspects:
            raise next(iter(unequal.values()))
        inexact -= suspects
        changes |= {key: encode(key, stored_forms.exact) for key in dumped if key in suspects}
    return changed(state, _under_every_name(model, state, changes))


def _as_json(instance: BaseModel, limits: Limits) -> State | None:
    """The fields, if each is JSON that the model has just passed, or else is a plain default.
    These need not be read back."""
    fields = {}
    for key, value in vars(instance).items():
        try:
            text = limits.encode(value, key)
        except StateError:
            return None
        if not values.is_json(text):
            return None
        if key not in instance.__pydantic_fields_set__:
            notes = unset_fields.of_field(instance, key, value, value)
            if notes["$"] != unset_fields.DEFAULT:
                return None
            text = values.with_notes(text, notes)
        fields[key] = text
    return fields


def _holds(text: bytes, value: Any) -> bool:
    with suppress(ValueError, TypeError):  # An array has no plain answer to `==`.
        return bool(values.decode(text) == value)
    return False


def _drop_rewordings(
    instance: BaseModel, state: State, changes: State, dumped: dict[str, Any]
) -> None:
    """An unchanged set may be dumped in another order, and must not be written again."""
    suspects = [
        key
        for key, text in changes.items()
        if len(text) == len(state.get(key, b""))
        if sorted(text) == sorted(state[key]) or not _holds(text, dumped[key])
        if values.split_notes(text)[1] == values.split_notes(state[key])[1]
    ]
    if suspects:
        with suppress(StateError):
            before, after = dict(iter(as_stored(type(instance), state, "it"))), dict(iter(instance))
            for key in suspects:
                if before.get(key) == after.get(key):
                    del changes[key]


def _under_every_name(model: Model, state: State, changes: State) -> State:
    """A field that is also stored under an alias changes there too, or the old value would win."""
    return changes | {
        alias: values.split_notes(text)[0]
        for key, text in changes.items()
        for alias in aliases.other_names(model, key)
        if alias in state
    }


def _lost(instance: BaseModel, state: State, changes: State, what: str) -> dict[str, StateError]:
    """A refusal for each field that would not read back equal, or under "" for the whole."""
    model = type(instance)
    try:
        back = dict(iter(as_stored(model, state | _under_every_name(model, state, changes), what)))
    except StateError as error:
        return {"": StateError(f"{what} would not come back equal through its model: {error}")}
    return {
        key: _unequal(f"{what}[{key!r}]", value)
        for key, value in instance
        if not _is_equal(back.get(key), value)
    }


def _is_equal(back: Any, value: Any) -> bool:
    if type(back) is int and hasattr(value, "__index__"):
        return bool(back == value.__index__())
    return bool(back == value)


def _unequal(where: str, value: object) -> StateError:
    if isinstance(value, pydantic.Secret | pydantic.SecretStr | pydantic.SecretBytes):
        return StateError(
            f"{where} is a secret, which pydantic masks; keep it out of the state, or give the "
            "field a serializer that reveals it, which writes it to the event log"
        )
    return StateError(f"{where} would not come back equal through its model")
