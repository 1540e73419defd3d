"""A signal's payload, which is stored before any wait has read it.

What it sets in the state is stored as that field would store it, so a serializer that encrypts or
reveals a field covers the signal too.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from sagafold import models
from sagafold.domain import values
from sagafold.domain.definition.plan import SignalWait
from sagafold.domain.errors import StateError
from sagafold.domain.run import Run
from sagafold.domain.state import State, as_state, as_value, encode_state
from sagafold.models import aliases, schemas

_WHAT = "the payload"
_SENT_AS = "sent as"
"""The note `[_SENT_AS, key]` is on a part that is stored as a field of the state."""


def encode(
    run: Run,
    step: SignalWait | None,
    payload: Any,
    own_model: models.Model | None,
    state_model: models.Model | None,
) -> bytes:
    """`payload` for the wait `step`, with those of the two models that the sender has."""
    own_model = own_model or (type(payload) if isinstance(payload, BaseModel) else None)
    text = None
    if own_model:
        text = as_value(models.encode_update(own_model, None, payload, _WHAT, run.limits))
        payload = values.decode(text)
    if step is None or state_model is None or step.approval:
        return text or run.limits.encode(payload, _WHAT)
    if step.result_key:
        fields = {} if step.several else _as_fields(run, state_model, {step.result_key: payload})
        text = next(iter(fields.values()), text)
    elif isinstance(payload, Mapping) and (fields := _as_fields(run, state_model, payload)):
        sources = aliases.sources(state_model, payload)
        covered = {key for name in fields for key in sources[name]}
        rest = {key: part for key, part in payload.items() if key not in covered}
        text = as_value(encode_state(rest, _WHAT, run.limits) | fields)
    return text or run.limits.encode(payload, _WHAT)


def _as_fields(run: Run, model: models.Model, update: Mapping[str, Any]) -> State:
    """Those of the fields in `update` that must not, or cannot, be stored as they were given."""
    sources, state = aliases.sources(model, update), run.history.state
    serialized = schemas.serialized_fields(model) & sources.keys()
    special = serialized | schemas.timed_fields(model)
    keys = {
        given[0]
        for name, given in sources.items()
        if name in special or not _is_storable(run, update[given[0]])
    }
    if not keys:
        return {}
    try:
        instance = models.patched(model, state, update, _WHAT)
        stored = state | models.store(instance, state, update, _WHAT, run.limits)
    except StateError:
        if serialized:
            raise
        return {}  # It may fit by the time that a wait reads it.
    fields = {}
    for name, (key, *_) in sources.items():
        if key in keys and name in stored:
            text, notes = values.split_notes(stored[name])
            sent_as = key if key in aliases.other_names(model, name) else name
            fields[name] = values.with_notes(text, (notes or {}) | {"$": [_SENT_AS, sent_as]})
    return fields


def _is_storable(run: Run, value: Any) -> bool:
    try:
        run.limits.encode(value, _WHAT)
    except StateError:
        return False
    return True


def read(
    run: Run,
    step: SignalWait,
    text: bytes,
    own_model: models.Model | None,
    state_model: models.Model | None,
) -> Any:
    """The payload as the wait's `match=` sees it: an instance, if the wait has a model."""
    payload, notes = values.decode(text), values.split_notes(text)[1] or {}
    state, as_fields = run.history.state, False
    if step.result_key and isinstance(notes.get("$"), list):
        payload, as_fields = models.read_field(state_model, state, step.result_key, text), True
    elif notes and isinstance(payload, dict):
        for name, part in as_state(text, _WHAT, run.limits).items():
            if isinstance(note := notes.get(name, {}).get("$"), list):
                del payload[name]
                payload[note[1]] = models.read_field(state_model, state, name, part)
                as_fields = True
    if own_model is None:
        return payload
    if as_fields or not isinstance(payload, dict):
        return models.reread(own_model, payload, _WHAT)
    return models.updated_with_stored(own_model, {}, as_state(text, _WHAT, run.limits), _WHAT)


def conform(
    run: Run,
    step: SignalWait,
    text: bytes,
    own_model: models.Model,
    state_model: models.Model | None,
) -> bytes:
    """The payload as its wait's model stores it, with the keys that the model ignores."""
    instance, sent = read(run, step, text, own_model, state_model), values.decode(text)
    others = models.ignored(
        own_model, {}, sent if isinstance(sent, dict) else {}, _WHAT, run.limits
    )
    return as_value(models.store(instance, {}, {}, _WHAT, run.limits) | others)
