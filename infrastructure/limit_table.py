"""The shares of limits and the runs that wait for them. Both tables are disposable, as leases are.

A *bucket* is a limit's name and the digest of a key. While nobody has to wait, a worker changes a
bucket's row with one compare-and-set. Otherwise it locks the row, and serves the waiters in order:
its own runs get their shares at once, and any other run is woken and has them kept for a moment.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from sagafold.domain.moments import SECOND
from sagafold.infrastructure.chunks import chunks
from sagafold.infrastructure.limit_usage import OFFER_LASTS, Caps, Holding, Offer, Usage
from sagafold.infrastructure.store import Store

_MOST_REMEMBERED = 4096
_QUICK_TRIES = 3
_BATCH = 200
_MOST_REQUEUED = 1000
_TIDY_EVERY = 60 * SECOND
_NUMBER = "CAST(CAST(? AS TEXT) AS BIGINT)"
_CREATE = (
    "INSERT INTO {limits} (bucket, usage, due, expires_at) VALUES %s ON CONFLICT (bucket) "
    "DO UPDATE SET "
    + ", ".join(
        f"{name} = CASE WHEN {{limits}}.expires_at <= (SELECT now FROM given) "
        f"THEN excluded.{name} ELSE {{limits}}.{name} END"
        for name in ("usage", "due", "expires_at")
    )
    + " RETURNING bucket, usage"
)
_CREATE = f"WITH given (now) AS (VALUES ({_NUMBER})) {_CREATE}"
_SWAP = (
    "WITH given (name, expected, new_usage, new_due, new_expires_at) AS (VALUES %s) "
    "UPDATE {limits} SET "
    + ", ".join(
        f"{name} = CASE WHEN usage = expected THEN new_{name} ELSE {name} END"
        for name in ("usage", "due", "expires_at")
    )
    + " FROM given WHERE bucket = name AND bucket IN "
    "(SELECT bucket FROM {limits} WHERE bucket {in} {skip_locked}) RETURNING bucket, usage"
)
_LOCK = (
    "INSERT INTO {limits} (bucket, usage) VALUES %s ON CONFLICT (bucket) "
    "DO UPDATE SET usage = {limits}.usage RETURNING bucket, usage"
)
_SAVE = f"UPDATE {{limits}} SET usage = ?, due = {_NUMBER}, expires_at = {_NUMBER} WHERE bucket = ?"
_JOIN = (
    "INSERT INTO {limit_waits} (run, bucket, rank, seq, version, lane, wanted) "
    "SELECT id, ?, ?, seq, ?, ?, ? FROM {runs} WHERE id = ? ON CONFLICT (run, bucket) DO UPDATE "
    "SET rank = excluded.rank, version = excluded.version, lane = excluded.lane, "
    "wanted = excluded.wanted"
)
_LEAVE = "DELETE FROM {limit_waits} WHERE bucket = ? AND run {in}"
# Whatever has changed a run since it was let go has also put it back in the queue, if need be.
# One that is behind has yet to be let go, which even a worker that has lost its lease may commit.
_STILL_WAITS = (
    "COALESCE((SELECT owner IS NOT NULL OR version <= w.version FROM {runs} WHERE id = w.run), "
    "false)"
)
_FRONT = (
    f"SELECT run, lane, wanted, {_STILL_WAITS} FROM {{limit_waits}} w WHERE bucket = ? "
    "ORDER BY rank, seq LIMIT ?"
)
_REQUEUE = (
    "DELETE FROM {limit_waits} WHERE bucket = ? AND run IN (SELECT run FROM {limit_waits} "
    f"WHERE bucket = ? AND lane = ? ORDER BY rank, seq LIMIT {_MOST_REQUEUED}) RETURNING run"
)
# A row that is locked is being changed, and an offer that is missed comes up again when it ends.
_WAKE = (
    "UPDATE {runs} SET lane = ? WHERE seq IN (SELECT seq FROM {runs} WHERE id {in} "
    "AND COALESCE(owner, lane, '') = '' %s)"
)


class Request(NamedTuple):
    """What one run wants of one bucket. To want 0 is to stop waiting."""

    run: str
    wanted: int
    rank: int = 0
    """The lowest goes first, and then the oldest run."""
    version: int = 0
    lane: str = ""


@dataclass
class Notice:
    """What a worker has to say about one bucket."""

    caps: Caps | None = None
    holding: Holding | None = None
    started: list[int] = field(default_factory=list)
    """For each start that it had not told of, when that stops counting."""
    requests: list[Request] = field(default_factory=list)


Grants = dict[str, int]
"""How many shares each run got."""


class LimitTable:
    """One worker's access to the tables."""

    def __init__(self, store: Store, worker: str, on_wake: Callable[[], None]) -> None:
        self._store, self._worker, self._on_wake = store, worker, on_wake
        self._seen: dict[str, str] = {}
        """Each bucket's row as it was last seen."""
        self._tidied = 0

    def exchange(self, notices: Mapping[str, Notice], now: int, sync: bool) -> dict[str, Grants]:
        """Without `sync`, it is the worker's next commit that takes this to the disk."""
        granted: dict[str, Grants] = {}
        buckets = sorted(notices)  # Rows are locked in this order.
        for some in chunks(buckets, _BATCH):
            left = {bucket: notices[bucket] for bucket in some}
            for _ in range(_QUICK_TRIES):
                if not self._try_quickly(left, now, sync, granted):
                    break
            if left:
                granted |= self._serve(left, now, sync)
        if not 0 <= now - self._tidied < _TIDY_EVERY:
            self._tidy(now)
        return granted

    def serve_due(self, now: int) -> None:
        """Serve the waiters for whom the passing of time has made room."""
        due = f"SELECT bucket FROM {{limits}} WHERE due <= ? ORDER BY due LIMIT {_BATCH}"
        if buckets := sorted(row[0] for row in self._store.query(due, (now,))):
            self._serve({bucket: Notice() for bucket in buckets}, now, True)

    def offers(self, buckets: Collection[str]) -> dict[str, Offer]:
        statement = "SELECT bucket, usage FROM {limits} WHERE bucket {in}"
        rows = self._store.query(statement, (self._store.listed(buckets),))
        self._remember(rows)
        return {run: offer for row in rows for run, offer in Usage.read(row[1]).offers.items()}

    def wake(self, lanes: Mapping[str, str], *, insist: bool = False) -> None:
        """Put these runs in these lanes, unless they are queued or held already."""
        statement = _WAKE % ("" if insist else "{skip_locked}")
        for lane in set(lanes.values()):
            runs = self._store.listed(run for run in lanes if lanes[run] == lane)
            self._store.execute(statement, (lane, runs))

    def _heed(self, usage: Usage, notice: Notice, now: int) -> tuple[Grants, list[Request]]:
        """Take in a notice. Returns what its runs had been offered, and what they still want."""
        usage.caps = notice.caps or usage.caps
        if notice.holding:
            usage.set_holding(self._worker, notice.holding)
        for until in notice.started:
            usage.note_start(until)
        usage.pass_time(now)
        grants, unmet = {}, []
        for request in notice.requests:
            offer = usage.offers.pop(request.run, None)
            grants[request.run] = taken = min(offer.count, request.wanted) if offer else 0
            usage.grant(self._worker, taken)
            if not (offer and taken == request.wanted):
                unmet.append(request._replace(wanted=request.wanted - taken))
        return grants, unmet

    # While nobody has to wait

    def _try_quickly(
        self, left: dict[str, Notice], now: int, sync: bool, granted: dict[str, Grants]
    ) -> bool:
        """Move buckets from `left` to `granted`. True if another try may move more."""
        planned: dict[str, tuple[str, Grants]] = {}
        new, changed = [], []
        for bucket, notice in left.items():
            seen = self._seen.get(bucket, "")
            usage = Usage.read(seen)
            grants, unmet = self._heed(usage, notice, now)
            wanted = sum(request.wanted for request in unmet)
            if wanted > usage.free or (usage.has_waiters and (unmet or usage.free)):
                continue
            usage.grant(self._worker, wanted)
            for request in unmet:
                grants[request.run] += request.wanted
            row = _row(usage, now)
            planned[bucket] = row[0], grants
            if seen:
                changed.append((bucket, seen, *row))
            else:
                new.append((bucket, *row))
        found = []
        if new:
            statement = _CREATE % _values(f"(?, ?, {_NUMBER}, {_NUMBER})", new)
            found += self._store.change(statement, [str(now), *chain(*new)], sync=sync)
        if changed:
            statement = _SWAP % _values(f"(?, ?, ?, {_NUMBER}, {_NUMBER})", changed)
            names = self._store.listed(row[0] for row in changed)
            found += self._store.change(statement, [*chain(*changed), names], sync=sync)
        for bucket in planned:
            self._seen.pop(bucket, None)
        self._remember(found)
        for bucket, text in found:
            if text == planned[bucket][0]:
                granted[bucket] = planned.pop(bucket)[1]
                del left[bucket]
        return bool(planned)

    # When someone does

    def _serve(self, notices: Mapping[str, Notice], now: int, sync: bool) -> dict[str, Grants]:
        store, granted, requeued = self._store, {}, False
        woken: dict[str, str] = {}
        with store.beside_the_log(sync=sync):
            rows = store.query(_LOCK % _values("(?, '')", notices), list(notices))
            usages = {bucket: Usage.read(text) for bucket, text in rows}
            self._forget_the_dead(usages.values(), now)
            joining = []
            for bucket, usage in usages.items():
                granted[bucket], unmet = self._heed(usage, notices[bucket], now)
                requeued |= self._end_offers(bucket, usage, now)
                joining += [
                    (bucket, each.rank, each.version, each.lane, each.wanted, each.run)
                    for each in unmet
                    if each.wanted
                ]
                if usage.has_waiters and (gone := [r.run for r in unmet if not r.wanted]):
                    store.execute(_LEAVE, (bucket, store.listed(gone)))
                usage.has_waiters |= any(each.wanted for each in unmet)
            store.execute_many(_JOIN, joining)
            for bucket, usage in usages.items():
                while usage.has_waiters and usage.free:
                    self._serve_front(bucket, usage, granted[bucket], now, woken)
            self.wake(woken)
            saved = [(*_row(usage, now), bucket) for bucket, usage in usages.items()]
            store.execute_many(_SAVE, saved)
        self._remember([(row[-1], row[0]) for row in saved])
        if woken or requeued:
            store.tell_workers()
            self._on_wake()
        return granted

    def _forget_the_dead(self, usages: Collection[Usage], now: int) -> None:
        if others := {worker for usage in usages for worker in usage.workers} - {self._worker}:
            dead = others - {row[0] for row in self._store.query("SELECT id FROM {workers}")}
            for usage in usages:
                for worker in dead & usage.workers.keys():
                    usage.forget(worker, now)

    def _end_offers(self, bucket: str, usage: Usage, now: int) -> bool:
        """Shares that a run has not come for go to others. True if there were any."""
        store = self._store
        ended = {run: offer for run, offer in usage.offers.items() if offer.until <= now}
        statement = "SELECT id, lane, queue, owner FROM {runs} WHERE id {in} AND phase <> 'settled'"
        rows = store.query(statement, (store.listed(ended),)) if ended else []
        for run in ended:
            del usage.offers[run]
        for run, lane, queue, owner in rows:
            offer = ended[run]
            if owner is not None or lane == queue:
                # It may be about to rest without having seen the offer, so it is not forgotten.
                # That is so even if it has been taken from a worker that is only stalled.
                usage.offers[run] = Offer(0, now + OFFER_LASTS, offer.lane)
            elif lane is None:
                self.wake({run: offer.lane}, insist=True)
            elif lane == offer.lane:
                # Nobody is taking that lane's work, as under a hold. Its other runs wait in the
                # lane too, or each in turn would keep shares from runs that can use them.
                idle = store.query(_REQUEUE, (bucket, bucket, lane))
                self.wake({row[0]: lane for row in idle}, insist=True)
        return bool(ended)

    def _serve_front(
        self, bucket: str, usage: Usage, grants: Grants, now: int, woken: dict[str, str]
    ) -> None:
        store, free, served = self._store, usage.free, []
        front = store.query(_FRONT, (bucket, depth := free + 8))
        if front and not any(row[3] for row in front):
            front = store.query(_FRONT, (bucket, depth := _MOST_REQUEUED))
        for run, lane, wanted, still_waits in front:
            if still_waits and not free:
                break
            count = min(wanted, free) if still_waits else 0
            free -= count
            if count and run in grants:
                usage.grant(self._worker, count)
                grants[run] += count
                if count < wanted:
                    break
            elif count:
                usage.offers[run], woken[run] = Offer(count, now + OFFER_LASTS, lane), lane
            served.append(run)
        if served:
            store.execute(_LEAVE, (bucket, store.listed(served)))
        usage.has_waiters = len(served) < len(front) or len(front) == depth

    def _remember(self, rows: list[Any]) -> None:
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        self._seen.update(rows)

    def _tidy(self, now: int) -> None:
        self._store.execute(
            "DELETE FROM {limits} WHERE bucket IN "
            "(SELECT bucket FROM {limits} WHERE expires_at <= ? {skip_locked})",
            (now,),
        )
        self._tidied = now


def _row(usage: Usage, now: int) -> tuple[str, str | None, str | None]:
    """Numbers go as text, or PostgreSQL would plan anew for each mixture of them and NULLs."""
    due, expiry = usage.due, usage.expiry(now)
    return usage.text, None if due is None else str(due), None if expiry is None else str(expiry)


def _values(marks: str, rows: Collection[object]) -> str:
    return ", ".join([marks] * len(rows))


def bucket_of(store: Store, limit: str, key: str | None) -> str:
    return limit if key is None else f"{limit}\t{store.journal.digest(key)}"


def limit_of(bucket: str) -> str:
    return bucket.partition("\t")[0]


def note_death(store: Store, worker: str) -> None:
    """Have someone look at each bucket of which the worker held a share."""
    store.execute(
        "UPDATE {limits} SET due = 0 WHERE bucket IN "
        "(SELECT bucket FROM {limits} WHERE usage LIKE ? ORDER BY bucket {for_update})",
        (f'%"{worker}"%',),
    )


def awaited_limits(store: Store, run_id: str) -> list[str]:
    statement = f"SELECT bucket FROM {{limit_waits}} w WHERE run = ? AND {_STILL_WAITS}"
    return sorted({limit_of(row[0]) for row in store.query(statement, (run_id,))})


def will_wake(store: Store, run_id: str) -> bool:
    """Whether the run is on a waiting list, or has been offered a share."""
    offered = "SELECT 1 FROM {limits} WHERE due IS NOT NULL AND usage LIKE ?"
    return bool(awaited_limits(store, run_id) or store.query(offered, (f'%"{run_id}"%',)))


def offered_since(store: Store) -> dict[str, int]:
    """For each run that has been woken to take shares, when that was."""
    statement = "SELECT usage FROM {limits} WHERE due IS NOT NULL AND usage LIKE ?"
    offers = (Usage.read(row[0]).offers for row in store.query(statement, ('%"offers"%',)))
    return {run: offer.until - OFFER_LASTS for each in offers for run, offer in each.items()}


def unserved_since(store: Store, now: int) -> int | None:
    """Since when a rate has had room for a waiting run, with no worker to hand that out."""
    rows = store.query(
        "SELECT due FROM {limits} l WHERE due > 0 AND due <= ? AND EXISTS (SELECT 1 FROM "
        f"{{limit_waits}} w WHERE w.bucket = l.bucket AND {_STILL_WAITS}) ORDER BY due LIMIT 1",
        (now,),
    )
    return int(rows[0][0]) if rows else None


def usages(store: Store, now: int) -> Iterator[tuple[str, Usage, int]]:
    """Each bucket that is in use, with how many runs wait for it."""
    statement = (
        "SELECT bucket, usage, (SELECT COUNT(*) FROM {limit_waits} w "
        f"WHERE w.bucket = l.bucket AND {_STILL_WAITS}) "
        "FROM {limits} l WHERE expires_at IS NULL OR expires_at > ?"
    )
    for bucket, text, waiting in store.query(statement, (now,)):
        usage = Usage.read(text)
        usage.pass_time(now)
        yield bucket, usage, waiting
