"""Finding the rounds of a run that can go, and putting one event in their place."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import NamedTuple

import msgspec

from sagafold.audit import chain
from sagafold.audit.interventions import Record, for_tombstone, records_of
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.fold.rounds import carried_by
from sagafold.infrastructure import stored_rows
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.streams import Row, begin_with, extents_of, read_streams, restarted
from sagafold.infrastructure.transaction import Transaction


class Cut(NamedTuple):
    """What stands for the events before a restart, and what those events held."""

    run_id: str
    stand_in: ev.EarlierRounds
    rounds: int
    children: list[str]
    records: list[Record]


def candidates(store: Store, cutoff: int) -> Iterator[str]:
    for page in stored_rows.dispatched_by(store, cutoff):
        yield from restarted(store, page)


def find_cut(store: Store, run_id: str, cutoff: int, followers_at: int | None) -> Cut | None:
    """The latest restart that is old enough, and that carried no open effect."""
    for _, rows in read_streams(store, extents_of(store, [run_id])):
        return _latest_cut(store, run_id, rows, cutoff, followers_at)
    return None


def _latest_cut(
    store: Store, run_id: str, rows: Iterable[Row], cutoff: int, followers_at: int | None
) -> Cut | None:
    saga: WorkflowAggregate | None = None
    children: list[str] = []
    records: list[Record] = []
    found, first_round, is_new = None, 1, False
    rows, places = tee(rows)
    for event, row in zip(chain.checked(run_id, rows, store.journal), places, strict=True):
        is_new = is_new or event.at > cutoff
        if is_new or (followers_at is not None and row[3] > followers_at):
            continue  # The rest is still checked, since deleting would destroy the evidence.
        saga = saga or WorkflowAggregate.blank(event.originator_id)
        run, last_hash, last_at = saga.run, saga.hash, saga.run.updated_at
        chain.apply(saga, event)
        children += chain.children_of([event])
        records += records_of(event)
        if isinstance(event, ev.EarlierRounds):
            first_round = 0
        elif isinstance(event, ev.WorkflowRestarted) and not first_round:
            first_round = event.round
        elif isinstance(event, ev.WorkflowRestarted) and not run.ledger.effects:
            stand_in = ev.EarlierRounds(
                originator_id=saga.id,
                originator_version=event.originator_version - 1,
                at=last_at,
                last_hash=last_hash,
                definition=run.plan.text,
                carried=msgspec.json.encode(carried_by(run)).decode(),
            )
            found = stand_in, event.round - first_round, len(children), len(records)
    if found is None:
        return None
    stand_in, rounds, child_count, record_count = found
    children = list(dict.fromkeys(children[:child_count]))
    return Cut(run_id, stand_in, rounds, children, records[:record_count])


def make_cut(runs: Runs, tx: Transaction, cut: Cut, by: ev.Signature) -> bool:
    """Under the lock. False if someone has removed those rounds, or the run, meanwhile."""
    store, stand_in, saga = runs.store, cut.stand_in, tx.load(cut.run_id)
    sealed = store.journal.seal(stand_in, cut.run_id, stand_in.last_hash)
    if saga is None or saga.run.inert or not begin_with(store, cut.run_id, sealed):
        return False
    stored_rows.forget_snapshots(store, [cut.run_id])  # It may hold what has just been deleted.
    saga.snapshot_version = 0
    interventions = for_tombstone(cut.records, erased=False)
    event = ev.RoundsPruned(
        rounds=cut.rounds, stand_in=stand_in.hash, interventions=interventions, **by
    )
    saga.emit(event, tx.now)
    return True
