"""How a write changes its run's row. Each statement changes one row, or finds a conflict."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import astuple

from sagafold.infrastructure.writes import Write
from sagafold.projections.rows import Details, Progress

ROW_COLUMNS = (*Progress._fields, *Details.__struct_fields__)
_LEASE = ("lane", "wake_at", "owner")
NEW_COLUMNS = ("id", *ROW_COLUMNS, *_LEASE)
NUMBER_COLUMNS = {"wake_at"} | {
    column for row in (Progress, Details) for column, to in row.__annotations__.items() if to is int
}


class Update(NamedTuple):
    """The run's id and its expected version follow the parameters of its `assignments`."""

    assignments: str
    like: tuple[str, ...]
    """For each of those parameters, a column of the same type."""


def _assign(columns: Iterable[str]) -> str:
    return ", ".join(f"{column} = ?" for column in columns)


_UNLESS_HELD = "{0} = CASE WHEN owner IS NULL OR owner = ? THEN ? ELSE {0} END"

# A check is last, or two runs in one commit could each rest on the other's not having changed.
PROGRESS, UPDATE, INSERT, CHECK = KINDS = range(4)
UPDATES = {
    PROGRESS: Update(_assign(Progress._fields), Progress._fields),
    UPDATE: Update(
        f"{_assign(ROW_COLUMNS)}, {', '.join(map(_UNLESS_HELD.format, _LEASE))}",
        (*ROW_COLUMNS, *(like for column in _LEASE for like in ("owner", column))),
    ),
    CHECK: Update("version = version", ()),
}
INSERT_ROWS = f"INSERT INTO {{runs}} ({', '.join(NEW_COLUMNS)}) %s ON CONFLICT (id) DO NOTHING"
# The row's version is the check that an append follows its run's head.
ROW_STATEMENTS = {INSERT: INSERT_ROWS % f"VALUES ({', '.join('?' * len(NEW_COLUMNS))})"} | {
    kind: f"UPDATE {{runs}} SET {update.assignments} WHERE id = ? AND version = ?"
    for kind, update in UPDATES.items()
}


def row_changes(writes: Iterable[Write]) -> list[list[tuple[Any, ...]]]:
    """For each of `KINDS`, the parameters of the writes that need its statement."""
    rows: list[list[tuple[Any, ...]]] = [[], [], [], []]
    for w in writes:
        if w.progress is None:
            rows[CHECK].append((w.run_id, w.expected))
        elif w.details is None:
            rows[PROGRESS].append((*w.progress, w.run_id, w.expected))
        elif w.expected:
            lane, wake_at = w.queue_entry
            lease = (w.writer, lane, w.writer, wake_at, w.writer, w.owner)
            rows[UPDATE].append((*w.progress, *astuple(w.details), *lease, w.run_id, w.expected))
        else:
            row = (w.run_id, *w.progress, *astuple(w.details), *w.queue_entry, w.owner)
            rows[INSERT].append(row)
    return rows
