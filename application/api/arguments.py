"""Checking what callers pass, and putting it as the domain takes it."""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypedDict
from uuid import UUID

from pydantic import BaseModel

from sagafold import models
from sagafold.api.input_digests import digests_of
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.signals import next_reader
from sagafold.domain.definition.compile import Defined, Definition
from sagafold.domain.definition.handlers import Seconds, check_name, check_seconds
from sagafold.domain.definition.plan import MODEL
from sagafold.domain.errors import CodeMismatch, InvalidArgument, storable
from sagafold.domain.events import Signature
from sagafold.domain.moments import after
from sagafold.domain.run import Run
from sagafold.domain.start import id_for_key, start
from sagafold.domain.state import Limits, encode_state, refuse_reserved_key
from sagafold.domain.steps.signal import changes_for
from sagafold.domain.tags import Tags, check_new_tags, encode_tags
from sagafold.functions.forms import write_by_type
from sagafold.functions.workflows import WorkflowCall
from sagafold.infrastructure.clock import aware_micros
from sagafold.worker import payloads, tracing
from sagafold.worker.registry import Registry

WorkflowId = UUID | str
Input = Mapping[str, Any] | BaseModel | None
Runnable = Defined | Awaitable[Any] | str
"""A workflow, the call of a function with its arguments, or the name of a registered one."""
_LONGEST_TEXT = 4000


class Signed(TypedDict, total=False):
    actor: str | None
    reason: str | None
    idempotency_key: str | None
    """A call repeated with the same key does nothing more."""


class CommandOptions(Signed, total=False):
    expected_version: int | None
    """Refuse unless the workflow is still at this `version`."""
    batch: str | None


class DispatchOptions(Signed, total=False):
    queue: str
    priority: int
    """Higher goes first."""
    exclusive: str | None
    """Runs with one such key go one at a time, in order of dispatch."""
    delay: Seconds | None
    start_at: datetime | None
    tags: Tags | None
    """What the run, and each run that it starts, can be found by."""


def run_id_of(workflow_id: WorkflowId) -> str:
    try:
        return str(workflow_id if isinstance(workflow_id, UUID) else UUID(workflow_id))
    except (ValueError, TypeError, AttributeError):
        raise InvalidArgument(f"{workflow_id!r:.80} is not a workflow id") from None


def check_options(options: Any, known: Any) -> None:
    if options and (unknown := options.keys() - known.__optional_keys__):
        raise InvalidArgument(f"unknown argument: {', '.join(sorted(unknown))}")


def check_flag(value: object, what: str) -> bool:
    """Text such as "false" is truthy, and must not force anything."""
    if value is not None and not isinstance(value, bool):
        raise InvalidArgument(f"{what} must be True or False, not {value!r:.80}")
    return bool(value)


def check_text(value: object, what: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | UUID) or len(str(value)) > _LONGEST_TEXT:
        raise InvalidArgument(f"{what} must be text of at most {_LONGEST_TEXT:,} characters")
    return storable(str(value))


def check_key(value: object, what: str = "idempotency_key") -> str | None:
    if value == "":
        raise InvalidArgument(f"{what} must not be empty")
    return check_text(value, what)


def signature(options: Any, user: str | None) -> Signature:
    return {
        "actor": check_text(options.get("actor"), "actor"),
        "reason": check_text(options.get("reason"), "reason"),
        "key": check_key(options.get("idempotency_key")),
        "batch": check_text(options.get("batch"), "batch"),
        "user": check_text(user, "user"),
    }


def workflow_id_for(idempotency_key: str) -> UUID:
    """The id of the workflow that was, or will be, dispatched with this key."""
    return id_for_key(check_key(idempotency_key or "") or "")


def workflow_and_input(workflow: Any, state: Any) -> tuple[Any, Any]:
    """The call of a function has both."""
    if not isinstance(workflow, WorkflowCall):
        return workflow, state
    if state is not None:
        raise InvalidArgument(f"{workflow.name}(...) has its arguments already; give it no state")
    return workflow.workflow, workflow


def new_run(
    definition: Definition,
    state: Any,
    options: DispatchOptions,
    *,
    new_id: UUID,
    limits: Limits,
    now: int,
    user: str | None = None,
    remember_input: bool = False,
) -> WorkflowAggregate:
    """With `remember_input`, its key will be refused if it comes again with another input."""
    check_options(options, DispatchOptions)
    given = {} if state is None else state
    if definition.function:
        encoded = definition.function.input_from(given, limits)
        given = definition.function.arguments_in(given, encoded)
    elif model := definition.bindings.get(MODEL):
        encoded = models.encode_update(model.target, None, given, "state", limits)
    else:
        encoded = encode_state(given, "state", limits)
    by, priority = signature(options, user), options.get("priority", 0)
    if type(priority) is not int or abs(priority) >= 2**31:
        raise InvalidArgument(f"priority must be a whole number of 32 bits, not {priority!r}")
    return start(
        id_for_key(by["key"]) if by["key"] else new_id,
        definition.plan,
        encoded,
        limits,
        now,
        queue=check_name(options.get("queue", "default"), "a queue's name", InvalidArgument),
        priority=priority,
        exclusive=_exclusive_key(options.get("exclusive")),
        not_before=_not_before(options.get("delay"), options.get("start_at"), now),
        input_digests=digests_of(given) if remember_input and by["key"] else "",
        tags=encode_tags(check_new_tags(options.get("tags"))),
        trace=tracing.current_trace(definition.plan.name),
        **by,
    )


def _exclusive_key(key: object) -> str | None:
    checked = check_key(key, "exclusive")
    if checked is not None and checked != str(key):  # Two keys must never become one.
        raise InvalidArgument("exclusive must be text with no lone surrogate")
    return checked


def _not_before(delay: Seconds | None, start_at: datetime | None, now: int) -> int:
    if delay is not None and start_at is not None:
        raise InvalidArgument("give delay= or start_at=, not both")
    if delay is not None:
        return after(now, check_seconds(delay, "delay", InvalidArgument))
    return 0 if start_at is None else aware_micros(start_at, "start_at")


def encode_payload(run: Run, name: str, payload: Any, registry: Registry) -> bytes:
    """A sender that has the models validates here; for one that has not, the worker does."""
    refuse_reserved_key(payload, "the payload")
    plan = run.plan
    if plan.body:
        encoded = write_by_type(payload, "the payload", run.limits)
    else:
        encoded = registry.encode_payload(run, plan.waits_for(name), payload)
    if step := next_reader(run, name):
        models_needed = filter(None, (step.payload_model, *plan.needs()))
        if all(registry.lookup(plan, model) for model in models_needed):
            with suppress(CodeMismatch):  # The signal is kept for a build that can read the state.
                changes_for(run, registry, step, {name: encoded})
    return encoded


def encode_early_payload(payload: Any, limits: Limits) -> bytes:
    """For a run that does not exist yet, so that none of its models is known."""
    refuse_reserved_key(payload, "the payload")
    encoded = payloads.encode(Run("", limits=limits), None, payload, None, None)
    limits.check_size(len(encoded), "the payload")
    return encoded
