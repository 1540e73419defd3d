"""Telling other processes' workers of new work, after the commit that made it.

A NOTIFY inside a commit holds a lock on the whole server while the disk syncs, so that commits
could not overlap. Workers also poll, which covers a notification that is lost or never sent.
"""

import threading
import time
from contextlib import suppress

from sagafold.domain.errors import StoreError
from sagafold.infrastructure import forks
from sagafold.infrastructure.postgres.database import PostgresDatabase
from sagafold.infrastructure.spawning import spawn

_GAP_SECONDS = 0.02
BURST = 50


class Notifier:
    """It sends each notification at once. Only after a burst of them does it leave gaps, and
    send one for all that were asked for meanwhile."""

    def __init__(self, database: PostgresDatabase, channel: str, payload: str) -> None:
        self._database, self._message = database, (channel, payload)
        self._reset()
        forks.renew_in_child(self, Notifier._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._wanted = self._sending = False
        self._next_at = 0.0

    def notify(self) -> None:
        with self._lock:
            self._wanted = True
            if not self._sending:
                self._sending = bool(spawn(self._send, "sagafold-notifier"))

    def _send(self) -> None:
        while self._take_request():
            with suppress(StoreError):
                self._database.execute("SELECT pg_notify($1, $2)", self._message)
            now = time.monotonic()
            self._next_at = max(self._next_at, now - BURST * _GAP_SECONDS) + _GAP_SECONDS
            time.sleep(max(self._next_at - now, 0))

    def _take_request(self) -> bool:
        with self._lock:
            self._sending, self._wanted = self._wanted, False
            return self._sending
