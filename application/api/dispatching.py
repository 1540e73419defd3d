"""Recording new runs."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack
from uuid import UUID

from pydantic import BaseModel

from sagafold.api import joining
from sagafold.api.arguments import DispatchOptions, Input, Runnable
from sagafold.api.filters import criteria_of
from sagafold.api.input_digests import digests_of
from sagafold.api.new_runs import new_run, workflow_and_input
from sagafold.api.parts import Parts
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.compile import Defined
from sagafold.domain.definition.plan import Plan
from sagafold.domain.dispatch_keys import is_same_input, require_same_dispatch
from sagafold.domain.errors import (
    DefinitionError,
    InvalidArgument,
    SagafoldError,
    StateError,
    StoreError,
)
from sagafold.domain.start import id_for_key, start
from sagafold.functions.requests import refuse_in_body
from sagafold.functions.workflows import WorkflowCall
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.writes import Conflict
from sagafold.projections.summary import SUMMARY_COLUMNS, summary_of
from sagafold.worker import delivery

_GOING_ON = ["running", "waiting_for_signal", "waiting_for_workflows", "paused", "failed"]
"""A failed run can be retried."""

_Version = tuple[str, str | None]
"""A definition's name and version."""


class NewRun:
    """The arguments of one `dispatch`, for `dispatch_many`."""

    def __init__(
        self, workflow: Runnable, state: Input = None, **options: Unpack[DispatchOptions]
    ) -> None:
        self.workflow, self.state, self.options = workflow, state, options


def dispatch(
    parts: Parts,
    workflow: Runnable,
    state: Input = None,
    *,
    connection: object = None,
    **options: Unpack[DispatchOptions],
) -> UUID:
    """Record a new run, for a worker to take. Returns its id.

    With a `connection`, it commits or rolls back with that connection's transaction.
    """
    saga = prepare(parts, workflow, state, options)
    if connection is None:
        store_new(parts, saga, drive=False)
    else:
        joining.dispatch(parts, connection, [saga])
    return saga.id


def dispatch_many(parts: Parts, runs: Iterable[NewRun], *, connection: object = None) -> list[UUID]:
    """Record new runs in one commit, all or none. Returns their ids, in the order given."""
    if not isinstance(runs, Iterable):
        raise InvalidArgument(f"dispatch_many takes a list of NewRun, not {runs!r:.80}")
    wanted, taken = list(runs), set[str]()
    sagas = _prepare_all(parts, wanted)
    if connection is not None:
        joining.dispatch(parts, connection, sagas)
        return [saga.id for saga in sagas]
    _look_in_inbox(parts, sagas)
    while True:
        transaction = parts.runs.begin()
        for saga in sagas:
            run = saga.run
            if run.id in taken or run.id in transaction.sagas:
                earlier = transaction.sagas.get(run.id) or parts.runs.get(run.id)
                require_same_dispatch(earlier.run, run)
            else:
                transaction.add(saga)
        try:
            if transaction.sagas:
                parts.runs.commit(transaction, transaction.unit())
        except Conflict:
            # Asking first would cost every call a read, and could still lose a race.
            if not (found := parts.store.phases(list(transaction.sagas))):
                raise StoreError("the listing lacks a stored run; run `sagafold rebuild`") from None
            taken.update(found)
            sagas = _prepare_all(parts, wanted)
        else:
            return [saga.id for saga in sagas]


def _prepare_all(parts: Parts, wanted: list[NewRun]) -> list[WorkflowAggregate]:
    sagas, versions = [], set[_Version]()
    for number, new in enumerate(wanted):
        if not isinstance(new, NewRun):
            raise InvalidArgument(f"runs[{number}] is a {type(new).__name__}, not a NewRun")
        try:
            saga = prepare(parts, new.workflow, new.state, new.options, versions)
        except SagafoldError as error:
            error.args = (f"runs[{number}]: {error}",)
            raise
        sagas.append(saga)
        versions.add((saga.run.plan.name, saga.run.plan.version))
    return sagas


def prepare(
    parts: Parts,
    workflow: Any,
    state: Input,
    options: DispatchOptions,
    beside: Collection[_Version] = (),
) -> WorkflowAggregate:
    """A run that has yet to be stored, perhaps `beside` others in the same commit."""
    refuse_in_body("dispatch")
    workflow, state = workflow_and_input(workflow, state)
    if not isinstance(workflow, str):
        if isinstance(workflow, Defined):
            _refuse_other_code(parts, workflow, beside)
        definition = parts.registry.register(workflow)
    elif newest := parts.registry.newest(workflow):
        definition = newest
    else:
        known = ", ".join(parts.registry.handlers()) or "none"
        raise InvalidArgument(f"no workflow is named {workflow!r:.80}; registered: {known}")
    try:
        return new_run(
            definition,
            state,
            options,
            new_id=parts.new_id(),
            limits=parts.limits,
            now=parts.clock.micros(),
            user=parts.user,
            remember_input=True,
        )
    except StateError:
        if repeat := _as_repeat(parts, definition.plan, state, options.get("idempotency_key")):
            return repeat
        raise


def _as_repeat(parts: Parts, plan: Plan, state: Any, key: object) -> WorkflowAggregate | None:
    """An input that was taken under this key may no longer fit, as time or a deploy has passed.
    Its repeat still gets the stored run's id."""
    stored = parts.runs.find(str(id_for_key(key))) if key and isinstance(key, str) else None
    given = state.given if isinstance(state, WorkflowCall) else {} if state is None else state
    if stored and isinstance(given, Mapping | BaseModel) and stored.run.plan.name == plan.name:
        with suppress(RecursionError, TypeError):  # Such an input was never stored.
            if is_same_input(stored.run, digests_of(given)):
                first = stored.run.history.state_at(stored.run.history.root)
                return start(stored.id, plan, first, parts.limits, parts.clock.micros(), key=key)
    return None


def _refuse_other_code(parts: Parts, workflow: Defined, beside: Collection[_Version]) -> None:
    """Runs share code by name, so the earlier ones would go on with this one's handlers."""
    for plan, handlers, parents in parts.registry.replaced_by(workflow):
        # A run that has ended can still be cancelled or rewound, which calls its undos.
        undos = [name for name in handlers if name.endswith(("undo", "undo_item", "/on_cancel"))]
        if any(
            (each.name, each.version) in beside or _has_runs(parts, each, ended_too=bool(undos))
            for each in (plan, *parents)
        ):
            raise DefinitionError(
                f"{(undos or handlers)[0]!r} of {plan.name!r} is not the code that is registered, "
                "which an earlier run may still call; define the workflow once and put each run's "
                "data in its state, or call register() to replace the code of them all"
            )


def _has_runs(parts: Parts, plan: Plan, *, ended_too: bool) -> bool:
    # A caller's transaction may still be open, and then no query can see its runs.
    if (plan.name, plan.version) in parts.joined_for:
        return True
    delivery.deliver_all(parts.runs)
    filters: dict[str, Any] = {"name": plan.name, "version": plan.version}
    criteria = criteria_of(filters if ended_too else filters | {"status": _GOING_ON})
    cursor = None
    while page := RunListing(parts.store).page(criteria, cursor, 100, SUMMARY_COLUMNS):
        for cursor, row in page:  # noqa: B007
            run = summary_of(row)
            if run.definition_version == plan.version and not run.inert:
                return True
    return False


def _look_in_inbox(parts: Parts, sagas: list[WorkflowAggregate]) -> bool:
    """Whether the inbox held anything for their keys. A dispatch that is there comes first."""
    keyed = [saga.run.id for saga in sagas if saga.run.origin.dispatch_key]
    return (
        bool(keyed) and parts.runs.inbox.is_worth_a_look and delivery.deliver_to(parts.runs, keyed)
    )


def store_new(parts: Parts, saga: WorkflowAggregate, *, drive: bool) -> bool:
    """False if its idempotency key had been used already, by a run or an early signal."""
    if _look_in_inbox(parts, [saga]) and not parts.store.phases([saga.run.id]):
        # By way of the inbox, its early signals commit with it, before any worker can see it.
        parts.runs.inbox.add([(saga.run.id, delivery.start_of(saga))])
        require_same_dispatch(delivery.load(parts.runs, saga.run.id).run, saga.run)
        return False
    try:
        worker = parts.worker if drive else parts.started_worker
        if not (worker and worker.begin(saga, insist=drive)):
            transaction = parts.runs.begin()
            transaction.add(saga)
            parts.runs.commit(transaction, transaction.unit())
    except Conflict:
        require_same_dispatch(parts.runs.get(saga.run.id).run, saga.run)
        return False
    return True
