"""Which key of its limit an attempt falls under."""

from copy import deepcopy
from typing import Any

from sagafold import models
from sagafold.domain import values
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.errors import CodeMismatch, StateError, describe
from sagafold.domain.ports import Attempt
from sagafold.domain.state import decode_state
from sagafold.worker import executions
from sagafold.worker.held import HeldRun
from sagafold.worker.registry import Registry


def key_of(code: Registry, held: HeldRun, binding: Binding, attempt: Attempt) -> str | None:
    limit = binding.limit
    assert limit
    if limit.key is None:
        return None
    arguments, (positional, named) = _arguments(code, held, binding, attempt), binding.key_arguments
    try:
        key = limit.key(
            *map(arguments.get, positional), **{name: arguments[name] for name in named}
        )
        return key if isinstance(key, str) else values.encode(key).decode().strip('"')
    except Exception as error:
        # Only a step that has not begun can simply fail. Any other waits for a fix.
        kind = CodeMismatch if attempt.effect else StateError
        raise kind(f"the key of the limit {limit.name!r} raised {describe(error)}") from error


def _arguments(code: Registry, held: HeldRun, binding: Binding, attempt: Attempt) -> dict[str, Any]:
    saga, site, effect = held.saga, attempt.site, attempt.effect
    assert saga
    run, model = saga.run, code.model(saga.run.plan)
    state = run.history.state_at(attempt.base) if attempt.given is None else attempt.given
    if binding.codec:
        return binding.codec.arguments(state)
    if site.items_key is None:
        state = saga.snapshot_of(effect) if effect and attempt.purpose == "undo" else state
        return {"state": models.read(model, state) if model else decode_state(state)}
    shared = executions.shared_state(held, run, attempt.base)
    typed = shared.read(model) if model else None
    items = getattr(typed and typed.instance, site.items_key, None)
    if not isinstance(items, list | tuple) or site.part >= len(items):
        items = saga.items(state, site.items_key)
    return {"state": (typed or shared).copy(), "item": deepcopy(items[site.part])}
