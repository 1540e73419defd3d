"""Workflows inside an `eventsourcing` application: started and signalled in its transactions."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Unpack
from uuid import UUID, uuid4

from eventsourcing.application import Application, ProcessingEvent
from eventsourcing.persistence import StoredEvent

from sagafold.api.arguments import DispatchOptions, Input, Signed, WorkflowId, run_id_of
from sagafold.api.command import Setting
from sagafold.api.commands import Signal
from sagafold.api.host_link import HostLink, Request
from sagafold.api.new_runs import new_run, workflow_and_input
from sagafold.api.os_user import real_user
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.checks import check_options
from sagafold.domain.definition.compile import Defined
from sagafold.domain.dispatch_keys import require_same_dispatch
from sagafold.domain.errors import DefinitionError, InvalidArgument, SagafoldError, WorkflowNotFound
from sagafold.infrastructure.hosts.internals import Record, Recordings, around_recording
from sagafold.infrastructure.hosts.saves import give_events_back
from sagafold.infrastructure.transaction import Transaction
from sagafold.infrastructure.writes import HostEvents
from sagafold.worker.delivery import deliver_to

if TYPE_CHECKING:
    _Host = Application[Any]
else:
    _Host = object


class WorkflowRequest(Request):
    """Nothing happens until it is saved, or when it is saved again. `id` is the workflow's."""

    def __init__(self, workflow_id: UUID, decide: Callable[[Transaction], object]) -> None:
        self.id = self.originator_id = workflow_id
        self._decide, self._saved = decide, False


def _record_with_requests(
    host: Application[Any], collected: ProcessingEvent[Any], record: Record
) -> Recordings:
    events: list[Any] = collected.events
    requests = [event for event in events if isinstance(event, WorkflowRequest)]
    if not requests:
        return record(collected)
    events[:] = [event for event in events if not isinstance(event, WorkflowRequest)]
    link, committed = HostLink.of(host), list[Transaction]()

    def commit(stored: list[StoredEvent], options: dict[str, Any]) -> None:
        own_events = HostEvents(stored, options, collected, by_engine=False)
        committed.append(_commit(link, own_events, requests))

    try:
        with link.store.saves.diverted(events, commit) as diversion:
            record(collected)
        if not diversion.done:
            if diversion.failure:
                raise diversion.failure
            commit([], {})  # The host chose to record nothing.
    except SagafoldError:
        if not committed:
            give_events_back(collected)  # Or saving the aggregates again would store nothing.
        raise
    return link.recordings(committed[0])


def _commit(link: HostLink, own_events: HostEvents, requests: list[WorkflowRequest]) -> Transaction:
    # Deciding under the write lock is why a signal cannot conflict with a worker.
    def decide(transaction: Transaction) -> Transaction:
        transaction.attached = own_events
        for request in dict.fromkeys(requests):
            if not request._saved:
                request._decide(transaction)
        return transaction

    # A caller's transaction may have dispatched one of these runs, which is then in the inbox.
    deliver_to(link.runs, {str(request.id) for request in requests})
    committed = link.runs.exclusively(decide)
    for request in requests:
        request._saved = True
    return committed


@around_recording(_record_with_requests)
class WithWorkflows(_Host):
    """Put it before `Application`, or `ProcessApplication`, among a class's bases.

    The class's own `save` and `_record` run for every save that has its events. For a step, the
    worker calls `save` after the handler, and again after a conflict. If it raises before the
    insert, the attempt fails. If it raises afterwards, the commit stands and the error is logged.

    `save` cannot add a workflow or a signal to a step's commit. Rows that must commit with the
    events belong in the recorder's `_insert_events`.
    """

    def _link(self) -> HostLink:
        order = type(self).__mro__
        if Application not in order[order.index(WithWorkflows) :]:
            name = type(self).__name__
            raise DefinitionError(f"write `class {name}(WithWorkflows, Application)`")
        return HostLink.of(self)

    def new_workflow(
        self,
        workflow: Defined | Awaitable[Any],
        state: Input = None,
        **options: Unpack[DispatchOptions],
    ) -> WorkflowRequest:
        """A workflow to `save` with aggregates, or to collect in a policy: all or none commit."""
        link = self._link()
        workflow, state = workflow_and_input(workflow, state)
        if not isinstance(workflow, Defined):
            raise DefinitionError(f"expected a Workflow, not {workflow!r:.80}")
        now = link.runs.clock.micros()
        saga = new_run(
            workflow.definition, state, options, new_id=uuid4(), limits=link.limits, now=now
        )
        (started,) = saga.collect_events()

        def start(transaction: Transaction) -> None:
            if existing := transaction.read(saga.run.id):
                require_same_dispatch(existing, saga.run)
            else:
                fresh = WorkflowAggregate.blank(saga.id)
                fresh.emit(started, now)
                transaction.add(fresh)

        return WorkflowRequest(saga.id, start)

    def new_signal(
        self,
        workflow_id: WorkflowId,
        name: str,
        payload: Any = None,
        *,
        missing_ok: bool = False,
        **options: Unpack[Signed],
    ) -> WorkflowRequest:
        """A signal to `save` in the same way. If the workflow has ended or does not exist, the
        save fails; with `missing_ok`, only the signal is dropped."""
        link, run_id = self._link(), run_id_of(workflow_id)
        check_options(options, Signed, "new_signal", InvalidArgument)
        signal = Signal(name=name, payload=payload, **options)

        def deliver(transaction: Transaction) -> None:
            saga = transaction.load(run_id)
            ended = not saga or saga.run.inert or saga.run.is_over
            if ended and missing_ok:
                return
            if saga is None:
                raise WorkflowNotFound(f"there is no workflow {run_id} to signal")
            signal.apply(saga, Setting(transaction, link.registry, signal.signature(real_user())))

        return WorkflowRequest(UUID(run_id), deliver)
