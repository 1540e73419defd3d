"""The lines of runs that share an exclusive key. The commit that moves a line wakes its front.

A run's place is the position in the log of the event by which it joined, so the order can be
rebuilt. Commits that touch one line take turns, so nobody can appear ahead of a run that is first.
"""

from typing import NamedTuple

from sagafold.domain.run import Run
from sagafold.infrastructure.journal import Journal

_FRONT = "FROM {lines} WHERE key = %s ORDER BY holds DESC, place LIMIT 1"
LEAVE = "DELETE FROM {lines} WHERE run = ?"
JOIN = (
    "INSERT INTO {lines} (run, key, joined, holds, place) VALUES (?, ?, ?, ?, "
    "(SELECT {position} FROM {events} WHERE originator_id = ? AND originator_version = ?)) "
    "ON CONFLICT (run) DO UPDATE SET key = excluded.key, "
    "joined = excluded.joined, holds = excluded.holds, place = excluded.place, "
    "first_since = CASE WHEN {lines}.joined = excluded.joined THEN {lines}.first_since END"
)
# No event of a run says when the one ahead of it left, and only `counts` wants to know.
DATE_FRONT = (
    "UPDATE {lines} SET first_since = (SELECT updated_at FROM {runs} WHERE id = ?) "
    f"WHERE first_since IS NULL AND run = (SELECT run {_FRONT % '?'})"
)
WAKE_FRONT = (
    "UPDATE {runs} SET lane = queue WHERE COALESCE(owner, lane) IS NULL "
    f"AND id = (SELECT CASE WHEN holds = 0 THEN run END {_FRONT % '?'})"
)
FIRST = f"SELECT run, joined {_FRONT % '?'}"
FIRST_FOR_EACH = f"SELECT (SELECT run {_FRONT % 'own.key'}) FROM {{lines}} own WHERE own.run {{in}}"
AHEAD = """
SELECT COALESCE(
    (SELECT run FROM {lines} WHERE key = own.key AND holds = 0 AND place < own.place
     ORDER BY place DESC LIMIT 1),
    (SELECT run FROM {lines} WHERE key = own.key AND holds = 1 LIMIT 1)
) FROM {lines} own WHERE own.run = ? AND own.holds = 0
"""


class Line(NamedTuple):
    """Where a run stands."""

    key: str
    """The digest of its exclusive key."""
    joined: int
    """The version by which it joined, or 0 if it has left."""
    holds: int


def line_of(run: Run, journal: Journal) -> Line | None:
    if (place := run.place) is None:
        return None
    joined = 0 if place.state == "left" else place.joined
    return Line(journal.digest(place.key), joined, int(place.state == "holds"))


def as_stored(line: Line | None) -> Line | None:
    return line if line and line.joined else None
