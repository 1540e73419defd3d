"""Logging the events of each commit."""

import logging

from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.attention import attention_of, first_reason
from sagafold.infrastructure.logs import log, logger
from sagafold.infrastructure.transaction import Transaction
from sagafold.projections.timeline import step_index_of

_TROUBLE = (ev.AttemptFailed, ev.WorkflowFailed, ev.LateResultRecorded, ev.SignalUnfit)
_NEWS = (ev.Commanded, ev.WorkflowCompleted, ev.Compensated)


def log_events(transaction: Transaction) -> None:
    least = logger.getEffectiveLevel()
    for event in transaction.events:
        if isinstance(event, _TROUBLE):
            level = logging.WARNING
        elif least > logging.INFO:
            continue
        else:
            level = logging.INFO if isinstance(event, _NEWS) else logging.DEBUG
        if level >= least:
            saga = transaction.sagas[str(event.originator_id)]
            run, step = saga.run, _step_of(event, saga)
            error = getattr(event, "error", None)
            words = [run.plan.name, run.id, event.NAME, step, error and repr(error)]
            log(level, " ".join(filter(None, words)), run.id, step)
    for saga in transaction.sagas.values():
        if first_reason(saga.run) and not saga.needed_attention:
            _log_attention(saga, transaction)


def _step_of(event: ev.Event, saga: WorkflowAggregate) -> str | None:
    """A restart later in the commit has given the run other steps."""
    run = saga.run
    is_earlier = run.round > 1 and event.originator_version < run.history.marks[0].version
    index, steps = step_index_of(event, run), (saga.earlier_plan if is_earlier else run.plan).steps
    return steps[index].name if 0 <= index < len(steps) else None


def _log_attention(saga: WorkflowAggregate, transaction: Transaction) -> None:
    run = saga.run
    if any(event.originator_id == saga.id for event in transaction.events):
        first = next(attention_of(run))
        words = f"{run.plan.name} {run.id} needs attention: {first.message!r}. {first.advice}"
        log(logging.ERROR, words, run.id, run.step_name)
