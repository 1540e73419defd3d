"""The first few entries of many ordered queues, kept in memory."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import chain

Place = tuple[int, int]
"""A rank, lowest first, and the number of the run's row."""
_MOST_IN_ALL = 2048
_FEWEST_IN_EACH = 16


class Fronts:
    """Each queue is known whole, or else up to a last place, behind which it may have more."""

    def __init__(self) -> None:
        self._places: dict[str, list[Place]] = {}
        self._known_to: dict[str, Place] = {}
        self._entries: dict[int, tuple[str, Place]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._places)

    @property
    def depth(self) -> int:
        """How many entries of one queue are worth keeping."""
        return max(_FEWEST_IN_EACH, _MOST_IN_ALL // (len(self._places) or 1))

    @property
    def used_up(self) -> list[str]:
        """The queues of which no entry is known, though they may have some."""
        return [name for name in self._known_to if not self._places[name]]

    def fill(self, name: str, places: list[Place], *, is_whole: bool) -> None:
        """Replace what is known of a queue with its first entries."""
        self._known_to.pop(name, None)
        for _, row in self._places.pop(name, ()):
            del self._entries[row]
        for place in places:
            self.remove(place[1])
            self._entries[place[1]] = name, place
        if places:
            self._places[name] = sorted(places)
            if not is_whole:
                self._known_to[name] = max(places)

    def add(self, name: str, place: Place) -> None:
        """The row must be in no queue."""
        if place <= self._known_to.get(name, place):
            insort(places := self._places.setdefault(name, []), place)
            self._entries[place[1]] = name, place
            if len(places) > 2 * self.depth:
                self.fill(name, places[: self.depth], is_whole=False)

    def remove(self, row: int) -> None:
        if entry := self._entries.pop(row, None):
            name, place = entry
            places = self._places[name]
            del places[bisect_left(places, place)]
            if not places and name not in self._known_to:
                del self._places[name]

    def merged(self, names: Iterable[str]) -> Iterator[tuple[Place, str]]:
        """These queues' entries in one order, each with an empty name. Where the known part of a
        queue ends, its last place comes again with its name: what follows may be out of order."""
        return heapq.merge(*(self._of(name) for name in names if name in self._places))

    def foremost(self, names: Iterable[str], count: int) -> list[str]:
        """The queues among these that hold the first `count` items of `merged`."""
        known, ends = self._places, self._known_to
        firsts = [
            (places[0] if places else ends[name], name)
            for name in names
            if (places := known.get(name)) is not None
        ]
        return [name for _, name in heapq.nsmallest(count, firsts)]

    def _of(self, name: str) -> Iterator[tuple[Place, str]]:
        end = [(self._known_to[name], name)] if name in self._known_to else []
        return chain(((place, "") for place in self._places[name]), end)
