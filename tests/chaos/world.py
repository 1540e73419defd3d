"""The outside world: a service with a database of its own, which honours idempotency keys."""

import json
import socket
import socketserver
import sqlite3
import tempfile
import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple


class Change(NamedTuple):
    action: str
    """"do" or "undo"."""
    saga: int
    slot: str
    """Which of the saga's effects it is."""
    key: str
    """The idempotency key of the step, also when it is undone."""
    receipt: str | None = None
    """What an undo found in its snapshot."""


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads, request_queue_size = True, 1024


class World(AbstractContextManager):
    """It lives outside the workers, so a frozen worker holds none of its locks."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="sagafold-world-")
        self.address = f"{self._folder.name}/socket"
        self.repeats = 0
        self._lock = threading.Lock()
        self._db = sqlite3.connect(
            Path(self._folder.name, "world.db"), isolation_level=None, check_same_thread=False
        )
        self._db.executescript(
            "PRAGMA journal_mode = WAL; "
            "CREATE TABLE changes (action, saga, slot, key, receipt, UNIQUE (key, action))"
        )
        self._server = _Server(self.address, self._answer)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _answer(self, connection, *_):
        if request := connection.recv(4096):
            self._apply(Change(*json.loads(request)))

    def _apply(self, change):
        with self._lock:
            # A key that has been undone stays dead, even if its step arrives afterwards.
            seen = "SELECT 1 FROM changes WHERE key = ? AND action IN (?, 'undo')"
            if self._db.execute(seen, (change.key, change.action)).fetchone():
                self.repeats += 1
            else:
                self._db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", change)

    def changes(self):
        with self._lock:
            return [
                Change(*row) for row in self._db.execute("SELECT * FROM changes ORDER BY rowid")
            ]

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._db.close()
        self._folder.cleanup()


def send(address, change):
    """Returns once the world has dealt with it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps(change).encode())
        connection.recv(1)
