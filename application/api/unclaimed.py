"""What is in the inbox and has reached no run."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from sagafold.api.arguments import WorkflowId, check_limit, check_list, run_id_of
from sagafold.api.parts import Parts
from sagafold.domain import values
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.moments import to_datetime
from sagafold.domain.state import decode_state
from sagafold.infrastructure.inbox import Entry, Sent, Start
from sagafold.worker.delivery import begun, deliver_all


@dataclass(frozen=True)
class Unclaimed:
    """An early signal whose run has not come or, with a `problem`, what no run can take."""

    id: int
    workflow_id: UUID
    kind: Literal["signal", "dispatch", "damaged"]
    name: str | None
    """The signal's, or the workflow's."""
    payload: Any
    """A signal's payload, or a dispatch's input."""
    sent_at: datetime | None
    actor: str | None
    idempotency_key: str | None
    problem: str | None


def list_unclaimed(
    parts: Parts, workflow_id: WorkflowId | None = None, *, after: int = 0, limit: int = 100
) -> list[Unclaimed]:
    """Oldest first. For the next page, give the last one's `id` as `after`."""
    run_id = None if workflow_id is None else run_id_of(workflow_id)
    after, limit = _number(after, "after"), check_limit(limit)
    deliver_all(parts.runs)
    return [_shown(entry) for entry in parts.runs.inbox.unclaimed(after, limit, run_id)]


def drop_unclaimed(parts: Parts, ids: Iterable[int]) -> int:
    """Delete those of these that are still unclaimed. Returns how many that was."""
    check_list(ids, "ids", "ids from list_unclaimed")
    return parts.runs.inbox.drop([_number(each, "an id") for each in ids])


def _number(value: object, what: str) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise InvalidArgument(f"{what} must be a number from list_unclaimed, not {value!r:.80}")
    return value


def _shown(entry: Entry) -> Unclaimed:
    number, run_id, item, problem = entry
    if item is None:
        return Unclaimed(number, UUID(run_id), "damaged", None, None, None, None, None, problem)
    return Unclaimed(
        number,
        UUID(run_id),
        "signal" if isinstance(item, Sent) else "dispatch",
        item.name,
        values.decode(item.payload.encode()) if isinstance(item, Sent) else _input(run_id, item),
        to_datetime(item.at),
        item.by.get("actor"),
        item.by.get("key"),
        problem,
    )


def _input(run_id: str, start: Start) -> dict[str, Any]:
    return decode_state(begun(run_id, start).run.history.state)
