"""Reading many streams of the log, in batches of bounded size."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import UUID

from sagafold.domain import events as ev
from sagafold.domain.schedules.events import EarlierTicks
from sagafold.infrastructure.journal import Stored
from sagafold.infrastructure.store import TOPIC_PREFIX, Store

STREAM_ID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
STREAMS_A_PAGE = 250
BYTES_A_BATCH = 4_000_000
_ROW_OVERHEAD = 200
_STAND_INS = [kind.TOPIC for kind in ev.STAND_INS]
_EXTENTS = (
    "SELECT originator_id, MAX(originator_version), COUNT(*), SUM(LENGTH(state)) FROM {events} "
    "WHERE originator_id %s GROUP BY originator_id "
    "HAVING MAX(CASE WHEN topic LIKE ? THEN 1 ELSE 0 END) = 1 ORDER BY originator_id LIMIT ?"
)
# The id comes as text, since making a UUID of it for every row costs as much as the hash.
_ROWS = (
    "SELECT originator_version, topic, state, {position}, CAST(originator_id AS TEXT) AS stream "
    "FROM {events} "
)

Row = tuple[int, str, bytes, int, Any]
"""An event's version, topic, state, position in the log, and stream key."""


class Extent(NamedTuple):
    key: Any
    stream: str
    head: int
    events: int
    weight: int
    """About the memory that its rows take."""


def _extents(store: Store, test: str, value: Any, limit: int) -> list[Extent]:
    rows = store.query(_EXTENTS % test, (value, f"{TOPIC_PREFIX}%", limit))
    return [
        Extent(key, store.stream_of(key), head, events, (size or 0) + events * _ROW_OVERHEAD)
        for key, head, events, size in rows
    ]


def extents_after(store: Store, last: Extent | None) -> list[Extent]:
    """The next page of sagafold's streams, in order of id. A host's own are passed over."""
    if last is None:
        return _extents(store, ">= ?", store.stream_key(str(UUID(int=0))), STREAMS_A_PAGE)
    return _extents(store, "> ?", last.key, STREAMS_A_PAGE)


def extents_of(store: Store, streams: list[str]) -> list[Extent]:
    """Those of `streams` that have events, in the order given."""
    keys = store.listed(map(store.stream_key, streams))
    found = {e.stream: e for e in _extents(store, "{in_streams}", keys, len(streams))}
    return [found[stream] for stream in streams if stream in found]


def batches(extents: Iterable[Extent]) -> Iterator[list[Extent]]:
    """As many streams as are light enough to read at once. A heavy one is alone."""
    batch: list[Extent] = []
    weight = 0
    for extent in extents:
        if batch and weight + extent.weight > BYTES_A_BATCH:
            yield batch
            batch, weight = [], 0
        batch.append(extent)
        weight += extent.weight
    if batch:
        yield batch


def read_batch(store: Store, batch: list[Extent]) -> Iterator[tuple[Extent, Iterable[Row]]]:
    if batch[0].weight > BYTES_A_BATCH:
        yield batch[0], chain.from_iterable(_pages(store, batch[0]))
        return
    rows = store.query(
        _ROWS + "WHERE originator_id {in_streams} ORDER BY originator_id, originator_version",
        (store.listed(store.stream_key(extent.stream) for extent in batch),),
    )
    by_stream = {store.stream_of(key): list(group) for key, group in groupby(rows, itemgetter(4))}
    for extent in batch:
        yield extent, by_stream.get(extent.stream, ())


def read_streams(store: Store, extents: list[Extent]) -> Iterator[tuple[Extent, Iterable[Row]]]:
    for batch in batches(extents):
        yield from read_batch(store, batch)


def _pages(store: Store, extent: Extent) -> Iterator[list[Row]]:
    size, after = max(1, extent.events * BYTES_A_BATCH // extent.weight), -(2**62)
    statement = (
        _ROWS + "WHERE originator_id = ? AND originator_version > ? "
        "ORDER BY originator_version LIMIT ?"
    )
    while page := store.query(statement, (extent.key, after, size)):
        yield page
        after = page[-1][0]


def heads_of(store: Store, extents: list[Extent]) -> list[tuple[str, int, bytes]]:
    """The version and state of each stream's last event, in order of id."""
    rows = store.query(
        "SELECT originator_id, originator_version, state FROM {events} e "
        "WHERE originator_id {in_streams} AND originator_version = (SELECT MAX(originator_version) "
        "FROM {events} WHERE originator_id = e.originator_id) ORDER BY originator_id",
        (store.listed(store.stream_key(extent.stream) for extent in extents),),
    )
    return [(store.stream_of(key), version, state) for key, version, state in rows]


def in_order_of_arrival(store: Store) -> Iterator[list[str]]:
    """The ids of all runs, a page at a time."""
    statement = (
        "SELECT {position}, originator_id FROM {events} WHERE {position} > ? "
        "AND topic IN (?, ?, ?) ORDER BY {position} LIMIT ?"
    )
    topics, after = (ev.WorkflowStarted.TOPIC, *_STAND_INS), 0
    while page := store.query(statement, (after, *topics, STREAMS_A_PAGE)):
        yield [store.stream_of(key) for _, key in page]
        after = page[-1][0]


def without_a_beginning(store: Store) -> Iterator[str]:
    """The streams that have lost their first event, and are not tombstones."""
    statement = (
        "SELECT originator_id FROM {events} e WHERE originator_id > ? GROUP BY originator_id "
        "HAVING MIN(originator_version) > 1 AND NOT EXISTS (SELECT 1 FROM {events} t "
        "WHERE t.originator_id = e.originator_id AND topic IN (?, ?, ?)) "
        "ORDER BY originator_id LIMIT ?"
    )
    after = store.stream_key(str(UUID(int=0)))
    while page := store.query(statement, (after, *_STAND_INS, EarlierTicks.TOPIC, STREAMS_A_PAGE)):
        streams = [store.stream_of(key) for (key,) in page]
        yield from (extent.stream for extent in extents_of(store, streams))
        after = page[-1][0]


def moved_between(store: Store, after: int, end: int) -> list[str]:
    """The streams that have an event after one position of the log, and up to another."""
    rows = store.query(
        "SELECT DISTINCT originator_id FROM {events} WHERE {position} > ? AND {position} <= ?",
        (after, end),
    )
    return [store.stream_of(key) for (key,) in rows]


def events_with_topics(
    store: Store, topics: Collection[str], stream: str | None
) -> Iterator[ev.Event]:
    """Of one stream or of the whole log, in order. No other event is read or decrypted."""
    order = "originator_version" if stream else "{position}"
    statement = (
        f"SELECT {order}, originator_id, originator_version, topic, state FROM {{events}} "
        f"WHERE {'originator_id = ? AND ' if stream else ''}{order} > ? AND topic {{in}} "
        f"ORDER BY {order} LIMIT {STREAMS_A_PAGE}"
    )
    key, after = (store.stream_key(stream),) if stream else (), 0
    while page := store.query(statement, (*key, after, store.listed(topics))):
        for _, stream_key, version, topic, state in page:
            yield store.journal.open(UUID(store.stream_of(stream_key)), version, topic, state)
        after = page[-1][0]


def replace_with(store: Store, last_events: list[tuple[Any, int, str, bytes]]) -> None:
    """Inside a transaction, leave each stream with only this new event.

    It goes in first, since SQLite would give a deleted newest row's position to the next.
    """
    store.append(last_events)
    store.execute_many(
        "DELETE FROM {events} WHERE originator_id = ? AND originator_version < ?",
        [event[:2] for event in last_events],
    )


def restarted(store: Store, streams: list[str]) -> list[str]:
    """Those of `streams` that have more than one round."""
    rows = store.query(
        "SELECT DISTINCT originator_id FROM {events} "
        "WHERE originator_id {in_streams} AND topic = ?",
        (store.listed(map(store.stream_key, streams)), ev.WorkflowRestarted.TOPIC),
    )
    return sorted(store.stream_of(key) for (key,) in rows)


def begin_with(store: Store, stream: str, event: Stored) -> bool:
    """Inside a transaction, put `event` in the place of a stream's events up to its version.

    False if the stream does not begin before that.
    """
    place = (store.stream_key(stream), event.version)
    earlier = "FROM {events} WHERE originator_id = ? AND originator_version < ?"
    if not store.query(f"SELECT 1 {earlier} LIMIT 1", place):
        return False
    store.execute(f"DELETE {earlier}", place)
    store.execute(
        "UPDATE {events} SET topic = ?, state = ? "
        "WHERE originator_id = ? AND originator_version = ?",
        (event.topic, event.state, *place),
    )
    return True


def is_shared(store: Store) -> bool:
    """Whether the log also holds a host application's own events."""
    statement = "SELECT 1 FROM {events} WHERE topic NOT LIKE ? LIMIT 1"
    return bool(store.query(statement, (f"{TOPIC_PREFIX}%",)))
