"""The store's two functions, each of which does in one round trip what would take several.

`write` is `Store.write`, generated from the statements that SQLite runs. On a store of our own,
any number of calls commit side by side, and these rules stand in for a lock on the whole log:

- A call holds the log's lock in shared mode, so `end_of_log` can wait out those under way.
- It changes a run's row before it appends the run's events, so a stream's positions rise.
- It locks rows in order of id, beforehand if it has several statements, so calls rarely deadlock.
- A run that begins to wait locks its targets, and a run that settles locks its waiters. So of
  two such calls the later sees the earlier, and no wake-up is lost.
- Before anything else, it locks the lines of exclusive keys that it moves.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from sagafold.infrastructure import lines
from sagafold.infrastructure.postgres.errors import CONFLICT
from sagafold.infrastructure.row_statements import (
    CHECK,
    INSERT,
    INSERT_ROWS,
    KINDS,
    NEW_COLUMNS,
    NUMBER_COLUMNS,
    PROGRESS,
    UPDATE,
    UPDATES,
    row_changes,
)
from sagafold.infrastructure.store import (
    ANY_HOLD,
    PUT_SNAPSHOT,
    PUT_TAG,
    SET_COUNTDOWN,
    TAKE_WAITERS,
    WAKE,
)
from sagafold.infrastructure.writes import AT_ONCE, Conflict, Write, completions_in

APPEND = (
    "INSERT INTO {events} (originator_id, originator_version, topic, state) "
    "SELECT (e->>0)::{stream_type}, (e->>1)::bigint, e->>2, "
    "substring(%(bodies)s FROM (e->>3)::int FOR (e->>4)::int) "
    "FROM jsonb_array_elements(%(events)s) AS e"
)
# The inner ORDER BY keeps the planner to one range of the index for each run.
HISTORIES = """
SELECT wanted.key, history.* FROM jsonb_each_text(?::jsonb) wanted
LEFT JOIN LATERAL (
    SELECT version, body FROM {snapshots} WHERE id = wanted.key AND wanted.value = '0' LIMIT 1
) snapshot ON true
CROSS JOIN LATERAL (
    SELECT snapshot.version, '', snapshot.body WHERE snapshot.version IS NOT NULL
    UNION ALL (
        SELECT originator_version, topic, state FROM {events}
        WHERE originator_id = wanted.key::{stream_type}
        AND originator_version > COALESCE(snapshot.version, wanted.value::bigint)
        ORDER BY originator_version
    )
    UNION ALL (
        SELECT {in_inbox}, '', ''::bytea FROM {inbox} WHERE run_id = wanted.key AND due > 0 LIMIT 1
    )
) history
"""
RESERVED = -1
"""The version in a row by which `read` says that it has reserved a run."""
_READ = """(after jsonb, since bigint, length bigint, insist boolean)
RETURNS TABLE (run text, place bigint, kind text, content bytea) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $body$
BEGIN
    RETURN QUERY UPDATE {runs} SET reserved_by = since, reserved_until = {clock} + length
    WHERE seq = ANY(ARRAY(
        SELECT seq FROM {runs} WHERE id = ANY(ARRAY(SELECT jsonb_object_keys(after)))
        AND (insist OR COALESCE(owner, '') <> '')
        AND (reserved_by IS NULL OR reserved_by >= since OR reserved_until < {clock})
        ORDER BY id FOR NO KEY UPDATE
    )) RETURNING id, %(reserved)d::bigint, ''::text, ''::bytea;
    RETURN QUERY %(histories)s;
END $body$"""
# Only a probe of the index can serve `= ANY`, however small the table was when this was planned.
_UPDATE_ROWS = """
UPDATE {runs} SET %s, reserved_by = NULL, reserved_until = NULL FROM %s
WHERE id = ANY(ARRAY[?]) AND version = ?
AND (reserved_by IS NULL OR reserved_by >= since OR reserved_until <= {clock})"""
# The rows that this transaction has written are those that were not refused.
_CHANGE_ROWS = """
IF changes->%(kind)d <> '[]' THEN
    %(statement)s;
    GET DIAGNOSTICS changed = ROW_COUNT;
    IF changed < jsonb_array_length(changes->%(kind)d) THEN
        RAISE SQLSTATE '%(conflict)s' USING MESSAGE = array_to_string(ARRAY(
            SELECT r->>%(id)d FROM jsonb_array_elements(changes->%(kind)d) r WHERE (
                SELECT age(xmin) = 0 FROM {runs} WHERE id = r->>%(id)d
            ) IS NOT TRUE
        ), ' ');
    END IF;
END IF;"""
# With `=`, a plan made for an empty table may use the index of waiters, and read all of a run's.
_NEXT_WAITER = """
SELECT waiter FROM {waits} WHERE (target, waiter) >= (wait->>0, wait->>1) AND target <= wait->>0
ORDER BY target, waiter LIMIT 1"""
_WRITE = """(changes jsonb, new_events jsonb, bodies bytea, more jsonb, since bigint, news boolean)
RETURNS bigint LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $body$
DECLARE p jsonb; settled text[]; woken text[]; new_waits jsonb; changed bigint; spent bigint;
BEGIN
    %(lock)s;
    IF more IS NOT NULL THEN
        IF more->'assumes_no_holds' IS NOT NULL THEN
            IF EXISTS (%(any_hold)s) THEN RAISE SQLSTATE '%(conflict)s' USING MESSAGE = ''; END IF;
        END IF;
        IF more->'keys' IS NOT NULL THEN
            PERFORM pg_advisory_xact_lock('{events}'::regclass::oid::int, number::int)
            FROM jsonb_array_elements_text(more->'key_locks') number;
        END IF;
        IF more->'settled' IS NOT NULL THEN
            settled := ARRAY(SELECT jsonb_array_elements_text(more->'settled'));
        END IF;
        IF more->'waits' IS NOT NULL THEN
            SELECT jsonb_agg(wait) INTO new_waits FROM jsonb_array_elements(more->'waits') wait
            WHERE (%(next_waiter)s) IS DISTINCT FROM wait->>1;
        END IF;
        IF more->'changed' IS NOT NULL THEN
            PERFORM FROM {runs} WHERE id = ANY(ARRAY(
                SELECT jsonb_array_elements_text(more->'changed')
                UNION ALL SELECT waiter FROM {waits} WHERE target = ANY(settled)
                UNION ALL SELECT wait->>0 FROM jsonb_array_elements(new_waits) wait
            )) ORDER BY id FOR NO KEY UPDATE;
        END IF;
    END IF;
    %(change_rows)s
    %(append)s;

    IF more IS NOT NULL THEN
        IF settled IS NOT NULL THEN
            woken := ARRAY(SELECT waiter FROM {waits} WHERE target = ANY(settled));
        END IF;
        IF cardinality(woken) > 0 THEN
            PERFORM FROM {runs} WHERE id = ANY(woken) ORDER BY id FOR NO KEY UPDATE;
            WITH taken AS (%(take)s) SELECT array_agg(waiter) INTO woken FROM taken;
            spent := more->>'completions';
            %(wake)s;
            news := true;
        END IF;
        IF new_waits IS NOT NULL THEN
            INSERT INTO {waits} SELECT wait->>0, wait->>1 FROM jsonb_array_elements(new_waits) wait
            ON CONFLICT DO NOTHING;
        END IF;
        FOR p IN SELECT jsonb_array_elements(more->'waiters') LOOP
            %(set_countdown)s;
            IF EXISTS (
                SELECT FROM jsonb_each_text(p->2) seen
                WHERE seen.value IS DISTINCT FROM (SELECT phase FROM {runs} WHERE id = seen.key)
            ) THEN
                %(wake_at_once)s;
                news := true;
            END IF;
        END LOOP;
        IF more->'snapshots' IS NOT NULL THEN
            FOR p IN SELECT jsonb_array_elements(more->'snapshots') LOOP
                %(put_snapshot)s;
            END LOOP;
        END IF;
        IF more->'tags' IS NOT NULL THEN
            FOR p IN SELECT jsonb_array_elements(more->'tags') LOOP
                %(put_tag)s;
            END LOOP;
        END IF;
        IF more->'keys' IS NOT NULL THEN
            FOR p IN SELECT jsonb_array_elements(more->'lines') LOOP
                IF p->>2 = '0' THEN %(leave)s; ELSE %(join)s; END IF;
                %(date_front)s;
            END LOOP;
            FOR p IN SELECT jsonb_array_elements(more->'keys') LOOP
                %(wake_front)s;
                news := news OR FOUND;
            END LOOP;
        END IF;
    END IF;
    %(tell_host)s
    IF news THEN RETURN (SELECT count(id) FROM {workers}); END IF;
    RETURN 0;
END $body$"""
WRITE_FORMATS = (0, 0, 1, 0, 0, 0)
_ID_AND_VERSION = itemgetter(-2, -1)
_dump = msgspec.json.Encoder().encode


class Function(NamedTuple):
    name: str
    definition: str
    """What follows the name in its `CREATE FUNCTION`."""


def _named(verb: str, template: str, words: dict[str, str]) -> Function:
    """It is named for its text, so that workers of two releases each call their own."""
    text = template.format_map(words)
    return Function(f"{words['prefix']}{verb}_{zlib.crc32(text.encode()):08x}", text)


def read_function(words: dict[str, str]) -> Function:
    """`HISTORIES`, after reserving those of the runs that a worker holds, or all if it insists."""
    parts = {"reserved": RESERVED, "histories": fill(HISTORIES, ["after"])}
    return _named("read", _READ % parts, words)


def write_function(words: dict[str, str], lock: str, tell_host: str) -> Function:
    """It returns how many workers there are to tell, if it has made work for them."""
    run_id, number, body = "p->>0", "(p->>1)::bigint", "substr(bodies, (p->>2)::int, (p->>3)::int)"
    joined, stream = "(p->>2)::bigint", "(p->>0)::{stream_type}"
    wake = WAKE.format_map(words)
    parts = {
        "lock": lock.replace("SELECT", "PERFORM"),
        "any_hold": ANY_HOLD,
        "conflict": CONFLICT,
        "next_waiter": _NEXT_WAITER,
        "change_rows": "".join(map(_change_rows, KINDS)),
        "append": APPEND % {"events": "new_events", "bodies": "bodies"},
        "take": fill(TAKE_WAITERS.format_map(words), ["settled"]),
        "wake": fill(wake, ["spent", "spent", "woken"]),
        "set_countdown": fill(SET_COUNTDOWN, [number, run_id, number]),
        "wake_at_once": fill(wake, [str(AT_ONCE), str(AT_ONCE), f"ARRAY[{run_id}]"]),
        "put_snapshot": fill(PUT_SNAPSHOT, [run_id, number, body]),
        "put_tag": fill(PUT_TAG, ["p->>1", run_id]),
        "leave": fill(lines.LEAVE, [run_id]),
        "join": fill(lines.JOIN, [run_id, "p->>1", joined, "(p->>3)::int", stream, joined]),
        "date_front": fill(lines.DATE_FRONT, ["(p->>0)", "(p->>1)"]),
        "wake_front": fill(lines.WAKE_FRONT, ["(p->>0)"]),
        "tell_host": tell_host,
    }
    return _named("write", _WRITE % parts, words)


def _change_rows(kind: int) -> str:
    """One statement for all the rows of a kind, since starting it costs more than a row does."""
    source = f"jsonb_array_elements(changes->{kind}) r"
    if kind == INSERT:
        statement = INSERT_ROWS % f"SELECT {', '.join(_values(NEW_COLUMNS))} FROM {source}"
    else:
        assignments, like = UPDATES[kind]
        statement = fill(_UPDATE_ROWS % (assignments, source), _values((*like, "id", "version")))
    place_of_id = 0 if kind == INSERT else -2
    parts = {"kind": kind, "statement": statement, "conflict": CONFLICT, "id": place_of_id}
    return _CHANGE_ROWS % parts


def _values(like: Iterable[str]) -> Iterator[str]:
    for index, column in enumerate(like):
        yield f"(r->>{index})::{'bigint' if column in NUMBER_COLUMNS else 'text'}"


def write_arguments(writes: Sequence[Write], since: int | None) -> tuple[bytes | None, ...]:
    """`since` is the `Precedence` of the change, if it has any."""
    changes = row_changes(writes)
    if len(writes) > 1:
        _refuse_rivals(writes)
        # New rows keep their order, which becomes their order in the queue.
        for kind in UPDATES:
            changes[kind] = sorted(set(changes[kind]), key=_ID_AND_VERSION)
    index, bodies = pack((w.run_id, *event) for w in writes for event in w.events)
    more: dict[str, Any] = {}
    if settled := [w for w in writes if w.settles]:
        more["settled"], more["completions"] = [w.run_id for w in settled], completions_in(settled)
    if waits := [(target, w.run_id) for w in writes for target in w.watches]:
        more["waits"] = waits
    if more or changes[CHECK] or (changes[PROGRESS] and changes[UPDATE]):
        more["changed"] = [w.run_id for w in writes if w.expected]
    for w in writes:
        if w.watches or w.seen:
            more.setdefault("waiters", []).append((w.run_id, w.countdown, w.seen))
        if w.assumes_no_holds:
            more["assumes_no_holds"] = True
        if w.tags:
            more.setdefault("tags", []).extend((w.run_id, tag) for tag in w.tags)
        if w.line:
            more.setdefault("lines", []).append((w.run_id, *w.line))
        if w.snapshot:
            place = (w.run_id, w.version, len(bodies) + 1, len(w.snapshot))
            more.setdefault("snapshots", []).append(place)
            bodies += w.snapshot
    if keys := {line[1] for line in more.get("lines", ())}:
        # The server has room for few locks, so the keys share 256. Number 1 is the log's.
        more["keys"], more["key_locks"] = [*keys], sorted({2 + int(key[:2], 16) for key in keys})
    # Other workers care about new work, and about a change to a run that they may hold.
    news = any(w.queue_entry.lane or w.queue_entry.wake_at or w.writer is None for w in writes)
    return (
        _dump(changes),
        index,
        bodies,
        _dump(more) if more else None,
        None if since is None else b"%d" % since,
        b"t" if news else b"f",
    )


def _refuse_rivals(writes: Sequence[Write]) -> None:
    """The server could not say which runs were changed twice, as it does change their rows."""
    counts = Counter(write.run_id for write in writes if write.progress)
    checked = {write.run_id for write in writes if not write.progress}
    if rivals := [run for run, count in counts.items() if count > 1 or run in checked]:
        raise Conflict(" ".join(rivals))


def fill(statement: str, values: Iterable[str]) -> str:
    """Put the next of `values` in the place of each `?`."""
    given = iter(values)
    return re.sub(r"\?", lambda _: next(given), statement)


def pack(events: Iterable[tuple[Any, int, str, bytes]]) -> tuple[bytes, bytes]:
    """For `APPEND`: events as JSON that points into one block of bytes, which needs no escaping."""
    index, bodies, offset = [], [], 1
    for stream, version, topic, state in events:
        index.append((stream, version, topic, offset, len(state)))
        bodies.append(state)
        offset += len(state)
    return _dump(index), b"".join(bodies)
