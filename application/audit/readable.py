"""Whether a run from a file is safe to store: every later reading of it must work."""

from collections.abc import Sequence

from sagafold.audit.findings import Broken
from sagafold.audit.interventions import records_of
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import describe
from sagafold.domain.moments import to_datetime
from sagafold.domain.state import decode_state
from sagafold.infrastructure.journal import PLAIN
from sagafold.infrastructure.stored_rows import row_of
from sagafold.projections.effects import effects_of
from sagafold.projections.status import status_of
from sagafold.projections.timeline import Timeline


def require_readable(saga: WorkflowAggregate, events: Sequence[ev.Event]) -> None:
    """Anyone can compute a hash, so a sound chain says nothing of this."""
    run = saga.run
    try:
        for event in events:
            to_datetime(event.at)
            list(records_of(event))
        for mark in run.history.marks:
            decode_state(run.history.expand(mark.changes))
        status_of(saga, [], [])
        for effect in effects_of(saga):
            _ = effect.result
        Timeline().extend(events)
        row_of(run, 0, PLAIN)
    except Exception as error:
        message = f"workflow {run.id} cannot be read: {describe(error, 200)}"
        raise Broken("unreadable", run.id, None, message) from error
