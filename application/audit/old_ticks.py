"""Finding the ticks of a schedule that can go, and putting one event in their place."""

from itertools import tee
from typing import NamedTuple

import msgspec

from sagafold.audit import chain
from sagafold.audit.interventions import Record, for_tombstone, records_of
from sagafold.domain.events import Signature
from sagafold.domain.schedules import events as ev
from sagafold.domain.schedules.state import ScheduleState
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.streams import begin_with, extents_of, read_streams


class Cut(NamedTuple):
    """What stands for a schedule's old events, and what those events held."""

    stand_in: ev.EarlierTicks
    ticks: int
    records: list[Record]


def find_cut(store: Store, name: str, cutoff: int, followers_at: int | None) -> Cut | None:
    """After the last event that is old enough. None if no tick is that old."""
    stream, state = ev.stream_of(name), ScheduleState(name)
    records: list[Record] = []
    last, ticks, is_new = None, 0, False
    for _, rows in read_streams(store, extents_of(store, [stream])):
        rows, places = tee(rows)
        for event, row in zip(chain.checked(stream, rows, store.journal), places, strict=True):
            is_new = is_new or event.at > cutoff
            if is_new or (followers_at is not None and row[3] > followers_at):
                continue  # The rest is still checked, since deleting would destroy the evidence.
            state.apply(last := event)
            records += records_of(event)
            ticks += isinstance(event, ev.TickStarted | ev.TicksSkipped)
    if last is None or not ticks:
        return None
    stand_in = ev.EarlierTicks(
        originator_id=last.originator_id,
        originator_version=last.originator_version,
        at=last.at,
        last_hash=last.hash,
        schedule=name,
        state=msgspec.json.encode(state).decode(),
    )
    return Cut(stand_in, ticks, records)


def make_cut(runs: Runs, cut: Cut, by: Signature, now: int) -> bool:
    """Under the lock. False if someone has removed those ticks meanwhile."""
    store, schedules, stand_in = runs.store, ScheduleStore(runs), cut.stand_in
    name, stream = stand_in.schedule, ev.stream_of(stand_in.schedule)
    state = schedules.load([name])[name]
    if not begin_with(store, stream, store.journal.seal(stand_in, stream, stand_in.last_hash)):
        return False
    event = ev.TicksPruned(
        schedule=name,
        ticks=cut.ticks,
        stand_in=stand_in.hash,
        interventions=for_tombstone(cut.records, erased=False),
        **by,
    )
    return schedules.record([(state, [event])], now)
