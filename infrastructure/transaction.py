"""One atomic change to one or more runs, on its way to the store."""

from collections.abc import Collection
from uuid import UUID

from eventsourcing.persistence import StoredEvent

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.due import due
from sagafold.domain.events import Event
from sagafold.domain.operations import HOLDS_STREAM, HoldSpan, spans_in
from sagafold.domain.run import Phase, Run
from sagafold.domain.work import Work
from sagafold.infrastructure import snapshots, tag_index
from sagafold.infrastructure.lines import line_of
from sagafold.infrastructure.read_ahead import NOTHING, ReadAhead
from sagafold.infrastructure.run_reader import RunReader
from sagafold.infrastructure.store import Outcome
from sagafold.infrastructure.writes import HostEvents, Unit, Write
from sagafold.projections.rows import Details, details_of, progress_of, queue_entry_of


class Transaction:
    """What the domain decides in. Whatever it emits on these runs commits together."""

    operation: tuple[Event, StoredEvent] | None = None
    """An event of a stream that is not a run's."""

    def __init__(self, runs: RunReader, now: int, *, checks_reads: bool = False) -> None:
        """With `checks_reads`, the commit also fails if a run that was only read has changed."""
        self.now = now
        self.sagas: dict[str, WorkflowAggregate] = {}
        self.touched: dict[str, WorkflowAggregate] = {}
        self.events: list[Event] = []
        """What `seal` collected."""
        self._writes: list[Write] = []
        self.attached: HostEvents | None = None
        self.read_ahead: ReadAhead = NOTHING
        self._runs, self._checks_reads = runs, checks_reads
        self._read: dict[str, WorkflowAggregate] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._seen: dict[str, str] = {}

    def add(self, saga: WorkflowAggregate) -> None:
        self.sagas[saga.run.id] = saga

    def load(self, run_id: str) -> WorkflowAggregate | None:
        return self.sagas.get(run_id) or self.load_many([run_id]).get(run_id)

    def load_many(self, run_ids: Collection[str]) -> dict[str, WorkflowAggregate]:
        """Those that exist, in the order given. The commit fails if one of them changes first."""
        found = self._find(run_ids)
        self.sagas |= found
        return found

    def read(self, run_id: str) -> Run | None:
        return self.read_many([run_id]).get(run_id)

    def read_many(self, run_ids: Collection[str]) -> dict[str, Run]:
        """Those that exist, in the order given."""
        return {run_id: saga.run for run_id, saga in self._find(run_ids).items()}

    def _find(self, run_ids: Collection[str]) -> dict[str, WorkflowAggregate]:
        wanted = [run_id for run_id in run_ids if run_id not in self.sagas]
        ahead, earlier = self.read_ahead.histories, self._read
        stored = {run_id: earlier[run_id] for run_id in wanted if run_id in earlier}
        stored |= self._runs.fold_all(
            {i: ahead[i] for i in wanted if i in ahead and i not in stored}
        )
        stored |= self._runs.find_many([run_id for run_id in wanted if run_id not in stored])
        if self._checks_reads:
            self._read |= stored
        sagas = ((run_id, self.sagas.get(run_id) or stored.get(run_id)) for run_id in run_ids)
        return {run_id: saga for run_id, saga in sagas if saga}

    def phases(self, run_ids: Collection[str]) -> dict[str, Phase]:
        stored = [run_id for run_id in run_ids if run_id not in self.sagas]
        phases = {run_id: outcome.phase for run_id, outcome in self._outcomes_of(stored).items()}
        phases |= {
            run_id: self.sagas[run_id].run.phase for run_id in run_ids if run_id in self.sagas
        }
        self._seen |= phases
        return phases

    def completed(self, run_ids: Collection[str]) -> set[str]:
        outcomes = self._outcomes_of(run_ids)
        return {run_id for run_id, outcome in outcomes.items() if outcome.status == "completed"}

    def _outcomes_of(self, run_ids: Collection[str]) -> dict[str, Outcome]:
        """Each is read once, so a decision rests on one phase of it, which the commit checks."""
        known, ahead = self._outcomes, self.read_ahead.outcomes
        known |= {run_id: ahead[run_id] for run_id in run_ids if run_id in ahead}
        known |= self._runs.store.outcomes([run_id for run_id in run_ids if run_id not in known])
        return {run_id: known[run_id] for run_id in run_ids if run_id in known}

    def first_in_line(self, run: Run) -> tuple[str, int] | None:
        assert run.place
        store = self._runs.store
        return store.first_in_line(store.journal.digest(run.place.key))

    def hold_spans(self) -> list[HoldSpan]:
        return spans_in(self._runs.events(HOLDS_STREAM))

    def seal(self, *, besides: WorkflowAggregate | None = None) -> list[Write]:
        """A write for each run: its new events, or a check that it has not changed."""
        writes = []
        for saga in self.sagas.values():
            if saga is besides:
                continue
            write = self._write(saga, resting=True)
            if write.events:
                write.progress, write.details = progress_of(saga.run), details_of(saga.run)
                write.queue_entry = queue_entry_of(saga.run, due(saga.run), self.now)
            writes.append(write)
        only_read = self._read.keys() - self.sagas.keys()
        return writes + [Write(run_id, self._read[run_id].version) for run_id in only_read]

    def stored(self) -> list[StoredEvent]:
        """`events`, as they were stored."""
        return [StoredEvent(UUID(w.run_id), *event) for w in self._writes for event in w.events]

    def unit(self) -> Unit:
        return Unit(self.seal(), self.attached, self.operation[1] if self.operation else None)

    def seal_driven(
        self,
        saga: WorkflowAggregate,
        worker: str,
        stored: Details | None,
        left: list[Work] | None,
    ) -> Write:
        """The write for a run that `worker` holds, and lets go of if there is work `left`."""
        run = saga.run
        write = self._write(saga, resting=left is not None)
        write.progress, write.details, write.writer = progress_of(run), details_of(run), worker
        if left is None:
            write.owner = worker
            if write.details == stored:
                write.details = None
        else:
            write.queue_entry = queue_entry_of(run, left, self.now)
            write.seen = {other: phase for other, phase in self._seen.items() if other != run.id}
            if write.events and run.phase == "waiting" and "waiting" in write.seen.values():
                # They may be changing what they wait for right now, which no phase would show.
                # One more look, after this commit, finds a cycle that neither side could see.
                write.queue_entry = write.queue_entry._replace(lane=run.origin.queue)
            write.watches = tuple(
                other for other in run.watched() if write.seen.get(other, "settled") != "settled"
            )
            write.countdown = run.spare_completions(len(write.watches)) if write.watches else 0
        return write

    def _write(self, saga: WorkflowAggregate, *, resting: bool) -> Write:
        journal, run_id = self._runs.store.journal, saga.run.id
        events = saga.collect_events()
        write = Write(run_id, saga.run.version - len(events))
        for event in events:
            write.events.append(journal.seal(event, run_id, saga.hash))
            saga.hash = event.hash
        place = saga.run.place
        if place and (place.since > write.expected or place.state == "waits"):
            write.line = line_of(saga.run, journal)
        self.events += events
        self._writes.append(write)
        if not write.expected:
            write.tags = tag_index.digests_of(saga.run, journal)
        if events and snapshots.is_due(saga, resting):
            write.snapshot = snapshots.take(saga, journal)
        return write
