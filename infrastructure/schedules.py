"""Storing schedules: their events in the log, and the fold of each in a row."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from uuid import UUID

import msgspec

from sagafold.domain.errors import StoreError
from sagafold.domain.events import Event
from sagafold.domain.schedules.events import EarlierTicks, ScheduleDeclared, stream_of
from sagafold.domain.schedules.state import ScheduleState
from sagafold.infrastructure.journal import Stored
from sagafold.infrastructure.run_reader import RunReader

_PAGE = 200
_PUT = (
    "INSERT INTO {schedules} (name, due_at, body) VALUES (?, ?, ?) "
    "ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at, body = excluded.body"
)
_DUE = (
    "SELECT name, due_at FROM {schedules} WHERE due_at <= ? "
    "UNION ALL SELECT NULL, MIN(due_at) FROM {schedules} WHERE due_at > ?"
)


class ScheduleStore:
    def __init__(self, runs: RunReader) -> None:
        self._runs, self._store = runs, runs.store

    def due(self, now: int) -> tuple[list[str], int | None]:
        """The names of those that are due, and when the next of the others will be."""
        rows = dict(self._store.query(_DUE, (now, now)))
        later = rows.pop(None)
        return sorted(rows), later

    def load(self, names: Collection[str]) -> dict[str, ScheduleState]:
        """One that was never declared is blank."""
        statement = "SELECT name, body FROM {schedules} WHERE name {in}"
        bodies = dict(self._store.query(statement, (self._store.listed(names),)))
        return {n: self._read(n, bodies[n]) if n in bodies else self._fold(n) for n in names}

    def all(self) -> list[ScheduleState]:
        """Those that have not been removed, by name."""
        rows = self._store.query("SELECT name, body FROM {schedules} ORDER BY name")
        return [state for row in rows if (state := self._read(*row)).declaration]

    def names(self) -> list[str]:
        """Those that have been removed too."""
        return [row[0] for row in self._store.query("SELECT name FROM {schedules} ORDER BY name")]

    def newest_first(self, state: ScheduleState) -> Iterator[Event]:
        stream = stream_of(state.name)
        for end in range(state.version, 0, -_PAGE):
            page = self._store.events(stream, max(end - _PAGE, 0), min(end, _PAGE))
            for row in reversed(page):
                if row[0] <= end:  # Where earlier ones were pruned, the page reaches further.
                    yield self._store.journal.open(UUID(stream), *row)
            if not page or page[0][1] == EarlierTicks.TOPIC:
                return

    def record(self, changes: Iterable[tuple[ScheduleState, Iterable[Event]]], now: int) -> bool:
        """Inside a transaction. Each event is applied before the next is asked for.

        False if there were none.
        """
        store, rows, changed = self._store, [], {}
        for state, events in changes:
            key = store.stream_key(stream_of(state.name))
            for event in events:
                rows.append((key, *self._seal(state, event, now)))
                changed[state.name] = state
        if rows:
            store.append(rows)
            self._put(changed.values())
        return bool(rows)

    def _seal(self, state: ScheduleState, event: Event, now: int) -> Stored:
        stream = stream_of(state.name)
        vars(event).update(originator_id=UUID(stream), originator_version=state.version + 1, at=now)
        stored = self._store.journal.seal(event, stream, state.hash)
        state.apply(event)
        return stored

    def _put(self, states: Iterable[ScheduleState]) -> None:
        wrap = self._store.journal.wrap
        rows = [(each.name, each.due_at, wrap(msgspec.json.encode(each))) for each in states]
        self._store.execute_many(_PUT, rows)

    def _read(self, name: str, body: bytes) -> ScheduleState:
        try:
            return msgspec.json.decode(self._store.journal.unwrap(body), type=ScheduleState)
        except Exception:  # A cipher can raise anything at damaged bytes, and the log has it all.
            return self._fold(name)

    def _fold(self, name: str) -> ScheduleState:
        return self._catch_up(ScheduleState(name))

    def _catch_up(self, state: ScheduleState) -> ScheduleState:
        for event in self._runs.events(stream_of(state.name), state.version):
            follows = event.originator_version == state.version + 1
            if not (follows or isinstance(event, EarlierTicks)):
                raise StoreError(f"event {state.version + 1} of schedule {state.name!r} is missing")
            state.apply(event)
        return state

    def names_in_log_or_table(self) -> list[str]:
        names = set(self.names())
        statement = (
            "SELECT originator_id, originator_version, topic, state FROM {events} "
            "WHERE (originator_version = 1 AND topic = ?) OR topic = ?"
        )
        for key, *row in self._store.query(statement, (ScheduleDeclared.TOPIC, EarlierTicks.TOPIC)):
            stream = UUID(self._store.stream_of(key))
            with suppress(StoreError):  # Checking its chain reports the damage.
                first = self._store.journal.open(stream, *row)
                names.add(str(vars(first).get("schedule")))
        return sorted(names)

    def is_sound(self, name: str) -> bool:
        """Whether its row is the fold of its events."""
        with self._store.reading():
            state = self._fold(name)
            rows = self._store.query("SELECT due_at, body FROM {schedules} WHERE name = ?", (name,))
        stored = [(due_at, self._read(name, body)) for due_at, body in rows]
        return stored == ([(state.due_at, state)] if state.version else [])

    def restore(self, name: str) -> None:
        state = self._fold(name)
        with self._store.transaction():
            self._store.execute("DELETE FROM {schedules} WHERE name = ?", (name,))
            if self._catch_up(state).version:
                self._put([state])
