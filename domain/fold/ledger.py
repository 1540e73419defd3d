"""The undo ledger: every effect a run has had or may have had, in order of completion."""

from bisect import bisect_left
from typing import Any, Literal

from msgspec import Struct

from sagafold.domain.definition.plan import Call

Role = Literal["step", "branch", "item", "undo", "hook"]
Fate = Literal["standing", "undone", "skipped", "unresolved", "resolved", "superseded"]
"""An entry is superseded, and no longer shown, once a later one knows its execution better."""


class Entry(Struct, array_like=True, gc=False):
    execution: int
    role: Role
    step: int
    name: str
    visit: int
    base: int
    """The mark that held the execution's input."""
    mark: int
    """With `result` on top (except for an item), the snapshot that the undo receives."""
    undo: Call | None = None
    guarded: bool = False
    """The definition has an undo for it, even if that undo cannot be run for this entry."""
    part: int = -1
    result: bytes = b""
    items_key: str | None = None
    child: str | None = None
    saved: tuple[str, ...] = ()
    fate: Fate = "standing"
    note: str = ""
    certain: bool = True
    late: bool = False
    abandoned: bool = False
    owed: bool = False
    covered: bool = False
    covers: tuple[int, ...] = ()
    left_by: str | None = None
    """The unwound child whose unresolved effects it stands for."""

    @property
    def is_open(self) -> bool:
        return self.fate == "standing" or self.fate == "unresolved"

    @property
    def is_undoable(self) -> bool:
        return (self.undo or self.child) is not None and self.is_open and not self.covered


class Ledger(Struct):
    """The lists hold places in `entries`, in ascending order."""

    entries: list[Entry] = []
    standing: list[int] = []
    """What a cancel would undo."""
    owed: list[int] = []
    """What is to be undone now, last first."""
    hooks: list[int] = []
    """What runs after the last undo."""
    unresolved: list[int] = []
    left: list[int] = []
    """Abandoned by a rewind, and left standing."""
    first_gone: int | None = None
    """The earliest effect that the current path rests on and that no longer stands."""

    def enter(self, entry: Entry) -> int:
        index = len(self.entries)
        self.entries.append(entry)
        for places in self._lists_of(entry):
            places.append(index)
        return index

    def amend(self, index: int, **changes: Any) -> None:
        entry = self.entries[index]
        for places in self._lists_of(entry):
            del places[bisect_left(places, index)]
        for name, value in changes.items():
            setattr(entry, name, value)
        for places in self._lists_of(entry):
            places.insert(bisect_left(places, index), index)

    def close(self, index: int, fate: Fate) -> None:
        """The effect no longer stands, nor do the parts that its undo stood for."""
        entry = self.entries[index]
        covers = entry.covers if entry.certain or fate == "undone" else ()
        for place in reversed((*covers, index)):
            if self.entries[place].is_open or (place == index and entry.fate != "superseded"):
                self.amend(place, fate=fate)
        if entry.certain and not (entry.abandoned or entry.late or entry.role == "hook"):
            self.first_gone = index if self.first_gone is None else min(self.first_gone, index)

    def cover_strays(self, index: int) -> None:
        """A half-done group's blind undo stands for the parts that nothing else will undo, as
        they are when it starts: a result that comes later may have landed after it."""
        entry = self.entries[index]
        if entry.role == "step" and not entry.certain:
            strays = ((place, self.entries[place]) for place in self.unresolved)
            entry.covers = tuple(i for i, e in strays if e.visit == entry.visit and not e.undo)

    def owe_from(self, floor: int) -> None:
        """Everything from `floor` up is to be undone."""
        cut = bisect_left(self.standing, floor)
        for index in self.standing[cut:]:
            self.entries[index].owed = True
        self.owed = sorted(self.owed + self.standing[cut:])
        del self.standing[cut:]
        del self.left[bisect_left(self.left, floor) :]

    def abandon_from(self, floor: int) -> None:
        for entry in self.entries[floor:]:
            entry.abandoned = True
        standing = self.standing[bisect_left(self.standing, floor) :]
        self.left[bisect_left(self.left, floor) :] = [
            i for i in standing if self.entries[i].certain
        ]
        self.first_gone = None

    def next_owed(self) -> int | None:
        if self.owed:
            return self.owed[-1]
        return self.hooks[0] if self.hooks else None

    def _lists_of(self, entry: Entry) -> list[list[int]]:
        lists = [self.unresolved] if entry.fate == "unresolved" else []
        if entry.is_undoable:
            if entry.role == "hook":
                lists.append(self.hooks)
            elif entry.owed:
                lists.append(self.owed)
            else:
                lists.append(self.standing)
                if entry.abandoned and entry.certain:
                    lists.append(self.left)
        return lists
