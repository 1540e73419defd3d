"""A new run, from what its caller gave."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sagafold import models
from sagafold.api.arguments import DispatchOptions, check_key, signature
from sagafold.api.input_digests import digests_of
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.checks import check_name, check_options, check_seconds
from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.plan import MODEL
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.moments import Seconds, after
from sagafold.domain.start import id_for_key, start
from sagafold.domain.state import Limits, encode_state
from sagafold.domain.tags import check_new_tags, encode_tags
from sagafold.functions.workflows import WorkflowCall
from sagafold.infrastructure.clock import aware_micros
from sagafold.worker import tracing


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
    check_options(options, DispatchOptions, "a dispatch", InvalidArgument)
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
