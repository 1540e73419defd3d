"""Replacing whole families of finished runs with tombstones."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from sagafold.audit import chain, old_rounds, old_ticks
from sagafold.audit.awaited import Awaited
from sagafold.audit.findings import Broken
from sagafold.audit.interventions import for_tombstone, records_of
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.attention import troubled_signals
from sagafold.domain.events import Signature
from sagafold.domain.run import Run
from sagafold.domain.schedules.events import stream_of
from sagafold.infrastructure import stored_rows, tag_index
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.infrastructure.streams import replace_with
from sagafold.infrastructure.transaction import Transaction


@dataclass(frozen=True)
class Kept:
    workflow_id: UUID
    reason: str


@dataclass
class Pruned:
    removed: list[UUID] = field(default_factory=list)
    """The runs that are now tombstones, children included."""
    kept: list[Kept] = field(default_factory=list)
    """The families whose root is old enough, and that stay."""
    rounds: dict[UUID, int] = field(default_factory=dict)
    """How many old rounds each restarted run has lost."""
    ticks: dict[str, int] = field(default_factory=dict)
    """How many old entries each schedule has lost from `schedule_ticks`."""


class Member(NamedTuple):
    """All that removing a run needs, so that its history need not stay in memory."""

    id: str
    version: int
    tombstone: ev.WorkflowPruned


class _Keep(Exception):
    """The family stays, for this reason."""


def _unfinished(run: Run, is_root: bool) -> str | None:
    if run.inert:
        return None
    if run.outcome is None:
        return f"is {run.status}"
    if run.compensation in ("running", "blocked"):
        return f"has an unwinding that is {run.compensation}"
    if reason := next(iter(run.ledger.open.values()), None):
        return f"has {reason} effects"
    if run.inbox.unread and (trouble := next(troubled_signals(run), None)):
        return f"has the unread signal {trouble[0].name!r}"
    if run.phase != "settled":
        return "has a step under way"
    # Under a finished parent a child cannot be retried, so only its effects matter.
    if run.outcome != "completed" and not run.unwound and (is_root or run.ledger.has_pending_undos):
        return f"is {run.outcome} and was not unwound"
    return None


class Pruner:
    """Families are judged without the write lock, and removed under it if they have not moved."""

    def __init__(
        self, runs: Runs, by: Signature, *, cutoff: int | None, followers_at: int | None
    ) -> None:
        """With no `cutoff`, it erases."""
        self._runs, self._store, self._by = runs, runs.store, by
        self._cutoff, self._followers_at = cutoff, followers_at
        self._awaited = Awaited(runs)
        self.report = Pruned()

    def prune(self, *, dry_run: bool) -> Pruned:
        assert self._cutoff is not None
        for page in stored_rows.old_roots(self._store, self._cutoff):
            roots = []
            for root, status, phase, inert in page:
                if inert or phase == "settled" or status in ("failed", "cancelled"):
                    roots.append(root)
                else:
                    self._keep(root, f"it is {status}")
            self.remove(roots, dry_run=dry_run)
        gone = set(self.report.removed)
        for run_id in old_rounds.candidates(self._store, self._cutoff):
            if UUID(run_id) not in gone:
                with self._keeping(run_id):
                    self._remove_rounds(run_id, self._cutoff, dry_run)
        for name in ScheduleStore(self._runs).names():
            with self._keeping(stream_of(name)):
                self._remove_ticks(name, self._cutoff, dry_run)
        return self.report

    def _remove_ticks(self, name: str, cutoff: int, dry_run: bool) -> None:
        cut = old_ticks.find_cut(self._store, name, cutoff, self._followers_at)
        if cut is None:
            return

        def remove(tx: Transaction) -> bool:
            return old_ticks.make_cut(self._runs, cut, self._by, tx.now)

        if dry_run or self._runs.exclusively(remove, again=False):
            self.report.ticks[name] = cut.ticks

    def _remove_rounds(self, run_id: str, cutoff: int, dry_run: bool) -> None:
        """The children of those rounds go with them."""
        cut = old_rounds.find_cut(self._store, run_id, cutoff, self._followers_at)
        if cut is None:
            return
        family = self._members(run_id, chain.generation(self._store, cut.children))

        def remove(tx: Transaction) -> bool:
            self._awaited.catch_up()
            self._require_free(run_id, family, stored_rows.read(self._store, _ids([family])))
            if dry_run:
                return True
            if made := old_rounds.make_cut(self._runs, tx, cut, self._by):
                self._replace(family)
            return made

        self._awaited.catch_up()
        if remove(self._runs.begin()) if dry_run else self._runs.exclusively(remove, again=False):
            self.report.rounds[UUID(run_id)] = cut.rounds
            self.report.removed += [UUID(member.id) for member in family]

    def remove(self, roots: list[str], *, dry_run: bool = False) -> None:
        families: list[list[Member]] = []
        for root, rows in chain.generation(self._store, roots):
            with self._keeping(root):
                families.append(self._members(root, [(root, rows)]))
        self._awaited.catch_up()
        if dry_run or not families:
            members = list(self._still_free(families))
        else:
            with self._store.transaction():
                self._awaited.catch_up()
                members = list(self._still_free(families))
                self._replace(members)
        self.report.removed += [UUID(member.id) for member in members]

    def _keep(self, root: str, reason: str) -> None:
        self.report.kept.append(Kept(UUID(root), reason))

    @contextmanager
    def _keeping(self, root: str) -> Iterator[None]:
        try:
            yield
        except _Keep as keep:
            self._keep(root, str(keep))
        except Broken as broken:
            self._keep(root, f"{broken}, and deleting would destroy the evidence")

    def _members(self, root: str, eldest: chain.Generation) -> list[Member]:
        members = []
        for run_id, rows, events in chain.family(self._store, eldest):
            saga = chain.fold(run_id, events)
            if objection := self._objection(saga.run, run_id == root, rows[-1][3]):
                raise _Keep(f"{_subject(run_id, root)} {objection}")
            members.append(Member(run_id, saga.version, self._tombstone(saga, events)))
        return members

    def _objection(self, run: Run, is_root: bool, position: int) -> str | None:
        if unfinished := _unfinished(run, is_root):
            return unfinished
        if self._cutoff is not None and run.is_tombstone:
            return "was pruned meanwhile"
        if self._cutoff is not None and run.updated_at > self._cutoff:
            return "changed too recently"
        if self._followers_at is not None and position > self._followers_at:
            return f"has an event at {position} in the log, which the followers have not reached"
        return None

    def _tombstone(self, saga: WorkflowAggregate, events: list[ev.Event]) -> ev.WorkflowPruned:
        erased = self._cutoff is None
        records = [record for event in events for record in records_of(event)]
        return ev.WorkflowPruned(
            workflow=saga.run.plan.name,
            outcome=saga.run.status.value,
            last_hash=saga.hash,
            dispatch_key=None if erased else saga.run.origin.dispatch_key,
            interventions=for_tombstone(records, erased=erased),
            erased=erased,
            source=saga.run.origin.source or saga.run.origin.parent,
            tag_digests=() if erased else tag_index.digests_of(saga.run, self._store.journal),
            **self._by,
        )

    def _still_free(self, families: list[list[Member]]) -> Iterator[Member]:
        ids = _ids(families)
        rows = stored_rows.read(self._store, ids)
        unclaimed = self._runs.inbox.addressees(ids) if self._cutoff is None else ()
        for family in families:
            with self._keeping(family[0].id):
                self._require_free(family[0].id, family, rows, unclaimed)
                yield from family

    def _require_free(
        self,
        root: str,
        family: list[Member],
        rows: dict[str, stored_rows.StoredRow],
        unclaimed: Container[str] = (),
    ) -> None:
        for member in family:
            row, subject = rows.get(member.id), _subject(member.id, root)
            if waiter := self._awaited.waiters.get(member.id):
                raise _Keep(f"{subject} is awaited by {waiter}")
            if member.id in unclaimed:
                # An erasure would leave its data behind, and it may be a payment.
                raise _Keep(f"{subject} has a signal or a dispatch in `sagafold unclaimed`")
            if row is None or row.version != member.version:
                raise _Keep(f"{subject} changed meanwhile, or its row is wrong")

    def _replace(self, members: list[Member]) -> None:
        store, now = self._store, self._runs.clock.micros()
        rows, runs = [], []
        for run_id, version, tombstone in members:
            saga = WorkflowAggregate.blank(UUID(run_id), Run(run_id, version=version))
            saga.emit(tombstone, now)
            sealed = store.journal.seal(tombstone, run_id, tombstone.last_hash)
            rows.append((store.stream_key(run_id), *sealed))
            runs.append(saga.run)
        replace_with(store, rows)
        stored_rows.forget(store, [run.id for run in runs])
        stored_rows.put_rows(store, runs, now)


def _ids(families: list[list[Member]]) -> list[str]:
    return [member.id for family in families for member in family]


def _subject(run_id: str, root: str) -> str:
    return "it" if run_id == root else f"its child {run_id}"
