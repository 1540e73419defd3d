"""A state beside the one before it, cut to what a page can hold."""

from heapq import nsmallest
from typing import Literal, NamedTuple

from sagafold.domain.state import State
from sagafold.inspector.formats import preview

_MOST_KEYS = 100
_LONGEST_VALUE = 1500


class StateRow(NamedTuple):
    key: str
    change: Literal["added", "changed", "removed", "same"]
    before: str | None
    after: str | None


class StateView(NamedTuple):
    rows: list[StateRow]
    hidden: int
    """How many keys are left out. Those that changed are shown first."""
    is_cut: bool


def compare(before: State, after: State, *, only_changes: bool = False) -> StateView:
    keys = [key for key in after | before if not only_changes or before.get(key) != after.get(key)]
    shown = nsmallest(_MOST_KEYS, keys, key=lambda key: before.get(key) == after.get(key))
    rows = [_row(key, before.get(key), after.get(key)) for key in shown]
    hidden = len(keys) - len(rows)
    return StateView(rows, hidden, bool(hidden) or any((r.after or "").endswith("…") for r in rows))


def _row(key: str, before: bytes | None, after: bytes | None) -> StateRow:
    new = None if after is None else preview(after, _LONGEST_VALUE)
    if before == after:
        return StateRow(key, "same", None, new)
    if before is None:
        return StateRow(key, "added", None, new)
    return StateRow(key, "changed" if new else "removed", preview(before, _LONGEST_VALUE), new)
