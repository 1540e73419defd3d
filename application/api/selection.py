"""Which runs a bulk command is for: the listing's filters, and those that read a run's history."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any

from sagafold.api.arguments import WorkflowId, check_list, optional_moment, optional_name, run_id_of
from sagafold.api.filters import Filters, criteria_of
from sagafold.domain import events as ev
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.run import Run
from sagafold.infrastructure.listing import Criteria
from sagafold.projections.timeline import Timeline, TimelineEntry


class Selecting(Filters, total=False):
    ids: Iterable[WorkflowId] | None
    error: str | None
    """Text within the run's error, or its blocked undo's, in any case."""
    ran_step: str | None
    """With the next three, it describes one attempt that no rewind has abandoned. One that raised
    `PermanentError` and was retried does not count."""
    ran_build: str | None
    ran_since: datetime | None
    ran_until: datetime | None


@dataclass(frozen=True)
class Attempt:
    """What an attempt must have been. The times are those of its start."""

    step: str | None = None
    build: str | None = None
    since: int | None = None
    until: int | None = None

    def is_in(self, timeline: Timeline) -> bool:
        return any(
            self.step in (None, entry.step, entry.plan.steps[event.step].name)
            and self.build in (None, event.build)
            and (self.since is None or event.at >= self.since)
            and (self.until is None or event.at < self.until)
            for entry, event in _attempts_that_count(timeline)
        )


def _attempts_that_count(timeline: Timeline) -> Iterator[tuple[TimelineEntry, ev.AttemptStarted]]:
    """One that had no effect, and has been tried again, has left nothing to repair."""
    tried_later = set()
    for entry in reversed(timeline.entries):
        event = entry.record
        if isinstance(event, ev.StepStarted | ev.PartStarted) and not entry.abandoned:
            ending = timeline.at(entry.ended).record if entry.ended else None
            place = (event.step, entry.part)
            if place not in tried_later or getattr(ending, "cause", None) != "permanent":
                yield entry, event
            tried_later.add(place)


@dataclass(frozen=True)
class Selection:
    criteria: Criteria
    ids: tuple[str, ...] | None = None
    error: str | None = None
    ran: Attempt | None = None

    def has_error(self, run: Run) -> bool:
        wanted = (self.error or "").casefold()
        return any(wanted in (text or "").casefold() for text in (run.error, run.blocked))

    @property
    def text(self) -> str:
        """JSON that is the same whenever the filters are. It has digests for ids and tags."""
        ran = {f"ran_{name}": value for name, value in asdict(self.ran or Attempt()).items()}
        given = asdict(self.criteria) | dict(self.criteria.flags) | ran
        given |= {"error": self.error, "flags": None}
        # It outlasts an erasure of the runs.
        given["tags"] = tuple(sha256(tag.encode()).hexdigest() for tag in self.criteria.tags)
        if self.ids is not None:
            digest = sha256(" ".join(self.ids).encode()).hexdigest()
            given |= {"ids": len(self.ids), "ids_sha256": digest}
        return json.dumps({name: value for name, value in given.items() if value not in (None, ())})


def selection_of(options: Any) -> Selection:
    ids, error = options.get("ids"), options.get("error")
    if ids is not None:
        check_list(ids, "ids", "workflow ids")
    if error is not None and not (isinstance(error, str) and error.strip()):
        raise InvalidArgument(f"error must be text to look for, not {error!r:.80}")
    ran = Attempt(
        optional_name(options.get("ran_step"), "ran_step"),
        optional_name(options.get("ran_build"), "ran_build"),
        optional_moment(options.get("ran_since"), "ran_since"),
        optional_moment(options.get("ran_until"), "ran_until"),
    )
    selection = Selection(
        criteria_of(options),
        None if ids is None else tuple(sorted(set(map(run_id_of, ids)))),
        error,
        None if ran == Attempt() else ran,
    )
    if selection == Selection(Criteria()):
        raise InvalidArgument(
            "no filter was given, and a bulk command never takes that to mean every workflow; "
            "choose runs by name, status, ids or another filter"
        )
    return selection
