"""The undos that have yet to begin: those that are owed, and those that a cancel would call for."""

from collections.abc import Sequence

from msgspec import Struct


class Change(Struct, array_like=True, frozen=True, gc=False):
    """From here on the effect's undo is pending like this, or with no `order` is not."""

    effect: int
    order: int
    name: str
    owed: bool


def pending_after(changes: Sequence[Change], count: int) -> list[Change]:
    """What the first `count` changes leave pending, in the order that it would be undone."""
    latest: dict[int, Change] = {}
    for change in changes[:count]:
        if change.order:
            latest[change.effect] = change
        else:
            latest.pop(change.effect, None)
    return sorted(latest.values(), key=_rank, reverse=True)


def _rank(change: Change) -> tuple[bool, int, int]:
    return change.owed, change.order, change.effect
