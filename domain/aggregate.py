"""The `eventsourcing` aggregate: a thin shell around a folded `Run`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from eventsourcing.domain import BaseAggregate
from eventsourcing.utils import register_topic

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.attention import first_reason
from sagafold.domain.definition.plan import Plan
from sagafold.domain.effects.effect import Effect
from sagafold.domain.errors import StoreError
from sagafold.domain.fold.evolve import evolve
from sagafold.domain.moments import to_datetime
from sagafold.domain.run import Run
from sagafold.domain.state import State, unpack


class WorkflowAggregate(BaseAggregate[UUID]):
    """One run. `decide` functions read `run` and call `emit`."""

    TOPIC = ev.AGGREGATE_TOPIC

    run: Run
    hash: str
    """The hash of the last stored event."""
    snapshot_version: int
    needed_attention = False
    """Whether it needed attention before its latest events."""
    earlier_plan: Plan
    """Its plan before those events."""
    _id: UUID
    _items: tuple[bytes, Any]

    @classmethod
    def blank(cls, workflow_id: UUID, run: Run | None = None, last_hash: str = "") -> Self:
        saga = cls.__new__(cls)
        saga._id, saga._pending_events = workflow_id, []
        saga.run, saga.hash = run or Run(str(workflow_id)), last_hash
        saga.snapshot_version, saga._items = saga.run.version, (b"", None)
        return saga

    @classmethod
    def fold(cls, events: Iterable[ev.Event]) -> Self:
        """A run from all its events."""
        stream = iter(events)
        first = next(stream)
        saga = cls.blank(first.originator_id)
        saga.apply(first)
        for event in stream:
            saga.apply(event)
        return saga

    @property  # type: ignore[misc]
    def version(self) -> int:
        return self.run.version

    @property
    def created_on(self) -> datetime:
        return to_datetime(self.run.origin.created_at)

    @property  # type: ignore[misc]
    def modified_on(self) -> datetime:
        return to_datetime(self.run.updated_at)

    def apply(self, event: ev.Event) -> None:
        """Fold in an event that is already stored."""
        run = self.run
        if event.originator_version != run.version + 1 and type(event) not in ev.STAND_INS:
            raise StoreError(f"event {run.version + 1} of workflow {run.id} is missing")
        evolve(run, event)
        self.hash = event.hash

    def emit(self, event: ev.Event, now: int) -> None:
        """Give a new event its place and time, fold it in, and hold it for the next commit."""
        if not self._pending_events:
            self.needed_attention = first_reason(self.run) is not None
            self.earlier_plan = self.run.plan
        fields = event.__dict__
        fields["originator_id"] = self._id
        fields["originator_version"] = self.run.version + 1
        fields["at"] = now
        evolve(self.run, event)
        self._pending_events.append(event)

    @classmethod
    def of_new(cls, workflow_id: UUID, events: Iterable[ev.Event]) -> Self:
        """A run that has yet to be stored, from the events that it would be stored as."""
        saga = cls.blank(workflow_id)
        for event in events:
            saga.emit(event, event.at)
        return saga

    def collect_events(self) -> list[ev.Event]:
        collected: list[Any] = self._pending_events
        self._pending_events = []
        return collected

    def items(self, state: State, key: str) -> Any:
        """A `for_each`'s list, decoded once for all its items. Callers must not change it."""
        text = state[key]
        if text != self._items[0]:
            self._items = (text, values.decode(text))
        return self._items[1]

    def snapshot_of(self, effect: Effect) -> State:
        """The state that an effect's undo receives."""
        history, result = self.run.history, effect.result
        if result is None or effect.site.role == "hook":
            return history.state_at(history.head if effect.site.role == "hook" else effect.base)
        state = history.state_at(result.mark)
        return state if effect.site.role == "item" else state | self.returned_by(effect)

    def returned_by(self, effect: Effect) -> State:
        """The keys that a step or a branch set."""
        result = effect.result
        if result is None:
            return {}
        given = self.run.history.state_at(effect.base) if result.kept else {}
        return {key: given[key] for key in result.kept} | unpack(
            self.run.history.value_of(effect, result)
        )


register_topic(ev.AGGREGATE_TOPIC, WorkflowAggregate)
