"""Dispatching and signalling by way of the inbox: in a caller's own transaction, or early."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

from sagafold.api import commands
from sagafold.api.command import Setting
from sagafold.api.parts import Parts
from sagafold.api.payloads import encode_early_payload
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.signals import open_approval
from sagafold.domain.dispatch_keys import require_same_dispatch
from sagafold.domain.errors import InvalidArgument, WorkflowNotFound
from sagafold.functions.requests import refuse_in_body
from sagafold.infrastructure.callers.connections import Connection, adapted, at_once
from sagafold.infrastructure.inbox import Entry, Sent, Start
from sagafold.worker.delivery import begun, deliver_to, start_of

T = TypeVar("T")
Offload = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Makes a call that blocks on the engine's own connections."""
_Work = Callable[[Connection, Offload], Coroutine[Any, Any, None]]


class Awaited:
    """A connection that was given to `AsyncEngine`.

    The call prepares on one of the engine's threads, and leaves here what must be done on the
    caller's own task, so that cancelling that task stops it.
    """

    def __init__(self, connection: object) -> None:
        self._connection = adapted(connection, on_loop=True)
        self.work: _Work | None = None

    async def finish(self, offload: Offload) -> None:
        if self.work:
            await self.work(self._connection, offload)


async def _here(call: Callable[[], T]) -> T:
    return call()


def _through(connection: object, work: _Work) -> None:
    if isinstance(connection, Awaited):
        connection.work = work
    elif (caller := adapted(connection)).is_async:
        raise InvalidArgument("an async connection goes with an awaited call; use engine.aio")
    else:
        at_once(work(caller, _here))


def dispatch(parts: Parts, connection: object, sagas: Sequence[WorkflowAggregate]) -> None:
    async def add(caller: Connection, offload: Offload) -> None:
        keyed = [saga.run.id for saga in sagas if saga.run.origin.dispatch_key]
        # The inbox is read first, since an entry leaves it only once its run is in the log.
        waiting = await parts.runs.inbox.waiting_through(caller, keyed) if keyed else []
        if new := await offload(partial(_new_runs, parts, sagas, keyed, waiting)):
            await parts.runs.inbox.add_through(caller, new)

    parts.joined_for.update((saga.run.plan.name, saga.run.plan.version) for saga in sagas)
    _through(connection, add)


def _new_runs(
    parts: Parts, sagas: Sequence[WorkflowAggregate], keyed: list[str], waiting: list[Entry]
) -> list[tuple[str, Start]]:
    known, new = _starts_in(waiting) | parts.runs.find_many(keyed), []
    for saga in sagas:
        if (earlier := known.setdefault(saga.run.id, saga)) is saga:
            new.append((saga.run.id, start_of(saga)))
        else:
            require_same_dispatch(earlier.run, saga.run)
    return new


def _starts_in(entries: list[Entry]) -> dict[str, WorkflowAggregate]:
    return {e.run_id: begun(e.run_id, e.item) for e in entries[::-1] if isinstance(e.item, Start)}


def signal(
    parts: Parts, connection: object, run_id: str, command: commands.Signal, *, early: bool
) -> None:
    """What can be refused now is refused now. The run judges the signal again when it is moved."""
    refuse_in_body(command.verb)
    runs = parts.runs

    def find(waiting: list[Entry]) -> WorkflowAggregate | None:
        # The caller's snapshot may be too old to hold an entry that has since been committed.
        starts = _starts_in(runs.inbox.waiting_for([run_id])) | _starts_in(waiting)
        return runs.find(run_id) or starts.get(run_id)

    async def add(caller: Connection, offload: Offload) -> None:
        saga = await offload(partial(runs.find, run_id))
        if saga is None:
            saga = await offload(partial(find, await runs.inbox.waiting_through(caller, [run_id])))
        if saga is None and not early:
            raise WorkflowNotFound(f"there is no workflow {run_id} in {parts.store.description}")
        if sent := await offload(partial(_rehearsed, parts, saga, command)):
            await runs.inbox.add_through(caller, [(run_id, sent)])

    _through(connection, add)


def keep_early(parts: Parts, run_id: str, command: commands.Signal) -> None:
    """For a run that has just been found not to exist."""
    inbox, sent = parts.runs.inbox, _rehearsed(parts, None, command)
    assert sent
    kept = (e.item for e in inbox.waiting_for([run_id]) if isinstance(e.item, Sent))
    key = command.idempotency_key
    if key is None or all((each.name, each.by.get("key")) != (sent.name, key) for each in kept):
        inbox.add([(run_id, sent)])
    deliver_to(parts.runs, [run_id])


def _rehearsed(
    parts: Parts, saga: WorkflowAggregate | None, command: commands.Signal
) -> Sent | None:
    """None if the run has had this signal already."""
    by, transaction = command.signature(parts.user), parts.runs.begin()
    if saga is None:
        payload = encode_early_payload(command.payload, parts.limits).decode()
    else:
        saga.collect_events()
        transaction.add(saga)
        command.apply(saga, Setting(transaction, parts.registry, by))
        received = [e for e in saga.collect_events() if isinstance(e, ev.SignalReceived)]
        if not received:
            return None
        payload = received[0].payload
    approval = open_approval(saga.run, command.name) if saga else ""
    return Sent(transaction.now, command.name, by, payload, parts.new_id().hex, approval)
