"""Reading one workflow."""

import re
from typing import Any
from uuid import UUID

from sagafold.api.core import EngineCore, WorkflowId, run_id_of
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import Work, due
from sagafold.domain.decide.rewind import find_mark
from sagafold.domain.errors import AmbiguousId, InvalidArgument, WorkflowNotFound
from sagafold.domain.state import decode_state
from sagafold.projections.effects import Effect, effects_of
from sagafold.projections.status import WorkflowStatus, status_of
from sagafold.projections.timeline import Timeline, TimelineEntry
from sagafold.worker.lease import live_workers


class Reading(EngineCore):
    def workflow_status(self, workflow_id: WorkflowId) -> WorkflowStatus:
        return self._status(self._load(workflow_id))

    def workflow_timeline(self, workflow_id: WorkflowId) -> list[TimelineEntry]:
        """Every event, oldest first, with what rewinds abandoned."""
        self._load(workflow_id)
        return Timeline().extend(self._runs.events(run_id_of(workflow_id))).entries

    def workflow_state_at(
        self, workflow_id: WorkflowId, step: int | str | None = None, *, position: int | None = None
    ) -> dict[str, Any]:
        """The state just after a step completed on the current path; "start" is the input."""
        run = self._load(workflow_id).run
        return decode_state(run.history.state_at(find_mark(run, step, position)))

    def effects(self, workflow_id: WorkflowId) -> list[Effect]:
        """The ledger, in order of completion."""
        return effects_of(self._load(workflow_id))

    def find_workflow(self, prefix: str) -> UUID:
        """The one workflow whose id starts with `prefix`."""
        if not isinstance(prefix, str):
            raise InvalidArgument(f"a prefix of an id is text, not {prefix!r:.80}")
        digits = prefix.strip().lower().replace("-", "")
        found = []
        if re.fullmatch("[0-9a-f]{1,32}", digits):
            bounds = [str(UUID(digits.ljust(32, filler))) for filler in "0f"]
            statement = "SELECT id FROM {runs} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 4"
            found = [row[0] for row in self._store.query(statement, bounds)]
        if not found:
            raise WorkflowNotFound(
                f"no workflow id in {self._store.description} starts with {prefix!r:.80}"
            )
        if len(found) > 1:
            shown = ", ".join(found[:3]) + (", ..." if len(found) > 3 else "")
            raise AmbiguousId(f"{prefix!r} is ambiguous: it starts the ids {shown}")
        return UUID(found[0])

    def _status(self, saga: WorkflowAggregate) -> WorkflowStatus:
        works = due(saga.run)
        return status_of(saga, works, self._missing_handlers(saga, works))

    def _missing_handlers(self, saga: WorkflowAggregate, works: list[Work]) -> list[str]:
        plan, now = saga.run.plan, self.clock.micros()
        needs = dict.fromkeys(name for work in works if work.at <= now for name in work.needs)
        missing = [name for name in needs if not self._registry.find(plan.name, plan.version, name)]
        for worker in live_workers(self._runs) if missing else ():
            if worker.queues is None or saga.run.queue in worker.queues:
                missing = [
                    name for name in missing if name not in worker.handlers.get(plan.name, ())
                ]
        return missing
