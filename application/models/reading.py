"""Making an instance of a model from a stored state, and from what is new."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from sagafold.domain import values
from sagafold.domain.errors import (
    CodeMismatch,
    StateError,
    describe,
    without_passwords,
)
from sagafold.domain.state import (
    State,
)
from sagafold.models import aliases, schemas, time_checks, unset_fields
from sagafold.models.schemas import Model


class Fields(dict[str, Any]):
    """Values by field name, with the notes that say which of them were never set."""

    def __init__(self, given: Any = (), notes: values.Notes | None = None) -> None:
        super().__init__(given)
        self.notes = notes or {}

    @classmethod
    def of(cls, instance: BaseModel) -> "Fields":
        unset = type(instance).model_fields.keys() - instance.model_fields_set
        made = cls(iter(instance))
        made.notes = {
            name: {"$": unset_fields.of_field(instance, name, made[name], made[name])["$"]}
            for name in unset & made.keys()
        }
        return made

    @classmethod
    def decode(cls, state: State) -> "Fields":
        made = cls()
        for key, text in state.items():
            bare, notes = values.split_notes(text)
            made[key] = values.decode(bare)
            if notes:
                made.notes[key] = notes
        return made


def as_mapping(given: Any) -> Any:
    """A model instance stands for its fields."""
    return Fields.of(given) if isinstance(given, BaseModel) else given


def validated(model: Model, data: Any, what: str, *, lax: bool) -> BaseModel:
    """Stored values are in their JSON forms, which a strict model would refuse unless `lax`."""
    try:
        timeless = time_checks.validator_of(model)
        check = timeless.validate_python if timeless else model.model_validate
        instance: BaseModel = check(data, strict=False if lax else None, by_name=True)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc'])) or 'the whole'}: {problem['msg']}"
            for problem in error.errors(include_url=False)[:5]
        )
        message = without_passwords(f"{what} does not fit {model.__name__}: {problems}")
        # Its own text quotes the state, which a logged traceback must not show.
        raise StateError(message) from None
    except Exception as error:
        raise StateError(f"{model.__name__} could not read {what}: {describe(error)}") from error
    return instance


def _build(
    model: Model, stored: Fields, update: Mapping[str, Any], what: str, *, lax: bool
) -> BaseModel:
    """The instance that `stored` and then `update` make, with the right fields unset."""
    if isinstance(update, Fields):
        notes = {key: each for key, each in stored.notes.items() if key not in update}
        stored, update = Fields(stored | update, notes | update.notes), {}
    given = aliases.sources(model, update) if update else ()
    notes = {key: each for key, each in stored.notes.items() if key not in given}
    if not notes:
        return validated(model, aliases.overlay(model, stored, update), what, lax=lax)
    try:
        data = aliases.overlay(model, unset_fields.without_defaults(stored, notes), update)
        instance = validated(model, data, what, lax=lax)
        if unset_fields.restore(instance, stored, notes):
            return instance
    except StateError:
        pass  # A field that had a default may be required now.
    instance = validated(model, aliases.overlay(model, stored, update), what, lax=lax)
    unset_fields.restore(instance, stored, notes)
    return instance


def as_stored(model: Model, state: State, what: str, moments: set[Any] | None = None) -> BaseModel:
    """What is stored has passed its checks of the time. They are added to `moments`."""
    with time_checks.excusing(set() if moments is None else moments, learn=True):
        return _build(model, Fields.decode(state), {}, what, lax=True)


def read(model: Model, state: State) -> BaseModel:
    """A stored state fitted the model that wrote it, so a misfit is the deployed model's fault."""
    try:
        return as_stored(model, state, "the stored state")
    except StateError as error:
        raise CodeMismatch(str(error)) from error.__cause__


def _passed(model: Model, state: State) -> set[Any]:
    """The moments in `state` that have passed a check of the time, and need not again."""
    moments: set[Any] = set()
    if state and time_checks.validator_of(model):
        with suppress(StateError):
            as_stored(model, state, "the state", moments)
    return moments


def updated(model: Model, state: State, update: Mapping[str, Any], what: str) -> BaseModel:
    """The instance after a new `update`, which a strict model judges strictly."""
    replaced = update if schemas.has_independent_fields(model) else ()
    with time_checks.excusing(_passed(model, state)):
        try:
            kept = {key: text for key, text in state.items() if key not in replaced}
            return _build(model, Fields.decode(kept), update, what, lax=False)
        except StateError:
            if not state:
                raise
        before = Fields.of(read(model, state))
        return _build(model, before, update, what, lax=False)


def patched(model: Model, state: State, patch: Mapping[str, Any], what: str) -> BaseModel:
    """The instance after `patch`, which may have come as JSON."""
    with time_checks.excusing(_passed(model, state)):
        return _build(model, Fields.decode(state), patch, what, lax=True)


def reread(model: Model, value: Any, what: str) -> BaseModel:
    """A value that another model has already read."""
    value = as_mapping(value)
    with time_checks.excusing(set(), learn=True):
        if isinstance(value, Fields):
            return _build(model, value, {}, what, lax=True)
        return validated(model, value, what, lax=True)


def updated_with_stored(model: Model, state: State, changes: State, what: str) -> BaseModel:
    """The instance after encoded `changes`. Those with notes have been through a model before."""
    checked = {k: text for k, text in changes.items() if values.split_notes(text)[1] is not None}
    raw = Fields.decode({key: text for key, text in changes.items() if key not in checked})
    with time_checks.excusing(_passed(model, state | checked)):
        try:
            return _build(model, Fields.decode(state | checked), dict(raw), what, lax=True)
        except StateError:
            if state:
                read(model, state)
            raise
