"""A signal that comes by way of the inbox. Its sender has gone, so a refusal is recorded."""

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.commands import require_live
from sagafold.domain.decide.signals import open_approval, send
from sagafold.domain.errors import CommandRefused, InvalidArgument, LimitExceeded, StateError
from sagafold.domain.ports import Transaction
from sagafold.domain.run import command_id


def receive(
    saga: WorkflowAggregate,
    tx: Transaction,
    by: ev.Signature,
    name: str,
    payload: str,
    sent_at: int,
    token: str,
    approval: str,
) -> None:
    """Accept it as of when it was sent, or record its refusal. The same `token` counts once.

    `approval` is the one that was open for it then.
    """
    run, key = saga.run, by.get("key") or token
    require_live(run)
    marks = {command_id(ev.SignalReceived, key, name), command_id(ev.SignalRefused, token, name)}
    if any(map(run.has_had, marks)):
        return
    now, tx.now = tx.now, max(sent_at, run.updated_at)
    try:
        if open_approval(run, name) not in ("", approval):
            raise CommandRefused(
                f"the approval {name!r} of workflow {run.id} opened after this decision was sent"
            )
        send(saga, tx, {**by, "key": key}, name, payload.encode())
    except (CommandRefused, InvalidArgument, LimitExceeded, StateError) as refusal:
        # The sender's own key stays free, so that it can send the signal again.
        by = {**by, "key": token}
        saga.emit(ev.SignalRefused(name=name, payload=payload, error=str(refusal), **by), tx.now)
    finally:
        tx.now = now
