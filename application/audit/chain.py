"""Following one stream's hash chain, from a store or from a file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING
from functools import cache
from itertools import chain
from typing import Any, get_type_hints
from uuid import UUID

import msgspec
from msgspec.structs import asdict

from sagafold.audit.findings import Broken
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import describe
from sagafold.domain.event_base import EarlierEvents, EarlierEventsPruned, from_stored
from sagafold.infrastructure.journal import PLAIN, Journal, chain_hash, split
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.streams import STREAM_ID, Row, extents_of, read_streams

StandIn = ev.WorkflowPruned | EarlierEvents


def checked(stream: str, rows: Iterable[Row], journal: Journal) -> Iterator[ev.Event]:
    """The events, with their hashes and fields checked. Raises `Broken` at the first fault."""
    if not STREAM_ID.fullmatch(stream):
        raise Broken("changed", stream, None, f"events were moved to the id {stream!r:.80}")
    stream_id, previous, expected, reached = UUID(stream), "", 1, -1
    rest = iter(rows)
    unvouched: EarlierEvents | None = None
    for row in rest:
        version = row[0]
        event = _follow(stream, stream_id, previous, version, row, journal)
        after_deleted = expected == 1 and isinstance(event, StandIn)
        if event is None or not (version == expected or after_deleted):
            raise _diagnose(stream, previous, expected, row, rest, journal)
        if row[3] <= reached:
            message = f"event {version} of {stream} was moved before the one that it follows"
            raise Broken("reordered", stream, version, message)
        previous, expected, reached = event.hash, version + 1, row[3]
        if isinstance(event, EarlierEvents):
            previous, unvouched = event.last_hash, event
        elif unvouched and isinstance(event, EarlierEventsPruned):
            unvouched = None if event.stand_in == unvouched.hash else unvouched
        yield event
    # No later hash depends on its own, so the event that recorded the pruning must name that.
    if unvouched:
        message = f"the earlier events of {stream} were removed or changed, and not by a prune"
        raise Broken("changed", stream, unvouched.originator_version, message)


def _follow(
    stream: str, stream_id: UUID, previous: str, version: int, row: Row, journal: Journal
) -> ev.Event | None:
    """The row's event, if it is the one that was sealed at this place in the chain."""
    fault = None
    try:
        plaintext = row[2] if journal.is_plain else journal.unwrap(row[2])
        claimed, body = split(plaintext)
        try:
            event = _reader(row[1])(plaintext, stream_id, version)
        except msgspec.ValidationError as error:
            # Its hash still says whether it was changed, or sealed as it is.
            fault, event = str(error), PLAIN.open(stream_id, version, row[1], plaintext)
        if not previous and isinstance(event, StandIn):
            previous = event.last_hash
        sound = (
            claimed == event.hash == chain_hash(previous, stream, version, row[1], event.at, body)
        )
    except Exception:  # A cipher or a compressor can raise anything at damaged bytes.
        return None
    if sound and fault:
        raise invalid(stream, version, fault[:200])
    return event if sound and type(version) is int else None


@cache
def _reader(topic: str) -> Callable[[bytes, UUID, int], ev.Event]:
    """It checks each field against its annotation, several times as fast as pydantic would."""
    kind = ev.TOPICS[topic]
    hints = get_type_hints(kind)
    fields: list[Any] = [
        (name, hints[name]) if default is MISSING else (name, hints[name], default)
        for name, default in kind.DEFAULTS.items()
    ]
    shape: Any = msgspec.defstruct(
        kind.__name__, fields, kw_only=True, forbid_unknown_fields=True, gc=False
    )
    decode = msgspec.json.Decoder(shape).decode

    def read(plaintext: bytes, stream_id: UUID, version: int) -> ev.Event:
        return from_stored(kind, asdict(decode(plaintext)), stream_id, version)

    return read


def invalid(stream: str, version: int, fault: str) -> Broken:
    message = f"event {version} of {stream} is not valid: {fault}"
    return Broken("unreadable", stream, version, message)


def _diagnose(
    stream: str, previous: str, expected: int, row: Row, rest: Iterator[Row], journal: Journal
) -> Broken:
    name, stream_id = f"event {expected} of {stream}", UUID(stream)
    for other in chain([row], rest):
        if other[1] != ev.WorkflowPruned.TOPIC and _follow(
            stream, stream_id, previous, expected, other, journal
        ):
            message = f"{name} was reordered: it is now numbered {other[0]!r:.30}"
            return Broken("reordered", stream, expected, message)
    if row[1] == ev.WorkflowPruned.TOPIC:
        return Broken("changed", stream, None, f"the tombstone of {stream} was changed")
    if issubclass(ev.TOPICS.get(row[1], ev.Event), EarlierEvents):
        return Broken("changed", stream, None, f"the earlier events of {stream} were changed")
    if row[0] != expected:
        return Broken("removed", stream, expected, f"{name} was removed")
    if row[1] not in ev.TOPICS:
        message = f"{name} was changed, or is from a newer sagafold: its topic is {row[1]!r:.80}"
        return Broken("changed", stream, expected, message)
    return Broken("changed", stream, expected, f"{name} was changed: its hash does not match")


def apply(saga: WorkflowAggregate, event: ev.Event) -> None:
    """Fold in an event whose hash is right, which a forger can also arrange."""
    try:
        saga.apply(event)
    except Exception as error:
        version, stream = event.originator_version, saga.run.id
        message = f"event {version} of {stream} cannot be folded: {describe(error, 200)}"
        raise Broken("unreadable", stream, version, message) from error


def fold(stream: str, events: Iterable[ev.Event]) -> WorkflowAggregate:
    saga = WorkflowAggregate.blank(UUID(stream))
    for event in events:
        apply(saga, event)
    return saga


def children_of(events: Iterable[ev.Event]) -> list[str]:
    started = (e.child for e in events if isinstance(e, ev.AttemptStarted) and e.child)
    return list(dict.fromkeys(started))


Generation = Iterable[tuple[str, list[Row]]]


def generation(store: Store, streams: list[str]) -> Generation:
    """Each stream's rows, read many at a time. One that is missing has none."""
    extents = extents_of(store, streams)
    for missing in sorted(set(streams) - {extent.stream for extent in extents}):
        yield missing, []
    for extent, rows in read_streams(store, extents):
        yield extent.stream, list(rows)


def family(store: Store, members: Generation) -> Iterator[tuple[str, list[Row], list[ev.Event]]]:
    """These runs and then their descendants, as their events name them, with chains checked."""
    seen: set[str] = set()
    while members:
        children = []
        for stream, rows in members:
            if not rows:
                raise Broken("removed", stream, 1, f"workflow {stream} was removed")
            events = list(checked(stream, rows, store.journal))
            yield stream, rows, events
            seen.add(stream)
            children += children_of(events)
        unseen = [child for child in children if child not in seen]
        members = generation(store, unseen) if unseen else ()
