"""The engine's connections: `psycopg_pool`, made to fail fast and to leave room for others.

That pool connects in the background and goes on trying, so a caller would wait out its timeout to
learn of a wrong password. Here the whole pool is closed when it has no connection and cannot make
one, or loses one, and the next caller starts another.
"""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from types import SimpleNamespace
from typing import cast

from psycopg import pq
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from sagafold.domain.errors import StoreError, StoreUnavailable
from sagafold.infrastructure import deadlines
from sagafold.infrastructure.postgres.connecting import Connection, Connector
from sagafold.infrastructure.postgres.errors import NoRoom
from sagafold.infrastructure.postgres.parameters import GetParameters
from sagafold.infrastructure.spawning import spawn

_NAME = "sagafold-pool"
_WAIT_SECONDS = 20.0
SPARE_IDLE_SECONDS = 2.0
"""One spare connection is closed in each such time that it was not needed."""
LAST_IDLE_SECONDS = 20.0
_IDLE = pq.TransactionStatus.IDLE


class _Generation(ConnectionPool[Connection]):
    def __init__(self, connect: Callable[["_Generation"], Connection], size: int) -> None:
        self.made: list[Connection] = []
        self.failure: Exception | None = None
        super().__init__(
            connection_class=cast(
                type[Connection], SimpleNamespace(connect=lambda _: connect(self))
            ),
            min_size=0,  # Or its first caller would have it open a second connection.
            max_size=size,
            max_idle=SPARE_IDLE_SECONDS,
            reconnect_timeout=5,
            num_workers=1,
            name=_NAME,
            open=False,
        )

    @property
    def is_connected(self) -> bool:
        return any(not connection.closed for connection in self.made)


class Pool:
    def __init__(self, parameters: GetParameters, schema: str | None, size: int) -> None:
        self.connector = Connector(parameters, schema, self._close_if_idle)
        self._size = size
        self._generation: _Generation | None = None
        self._lenders: dict[Connection, _Generation] = {}
        self._lock = threading.Lock()
        self._lent_at = time.monotonic()
        self._closed = False
        self._spare: deque[Connection] = deque()
        """The last to come back. Lending it past the library saves a twentieth of a commit."""
        self._asking: list[None] = []
        """One for each thread that is asking the library, which cannot see the spare."""

    def borrow(self) -> Connection:
        try:
            connection, self._lent_at = self._spare.pop(), time.monotonic()
            return connection
        except IndexError:
            self._asking.append(None)
        try:
            self._return_spare()
            return self._ask_library()
        finally:
            self._asking.pop()

    def _ask_library(self) -> Connection:
        give_up = time.monotonic() + deadlines.seconds_left(_WAIT_SECONDS)
        while True:
            generation = self._generation or self._start()
            if generation is None:
                return self.connector.connect()
            try:
                connection = generation.getconn(max(give_up - time.monotonic(), 0.3))
            except PoolTimeout:
                # The first connection may take as long as its `connect_timeout` allows.
                if generation.is_connected or not deadlines.seconds_left(1):
                    cause = "every connection is busy" if generation.is_connected else "no answer"
                    raise StoreUnavailable(
                        f"{self.connector.server} is unavailable: {cause}"
                    ) from None
                continue
            except PoolClosed:
                failure = generation.failure
            else:
                self._lent_at, self._lenders[connection] = time.monotonic(), generation
                return connection
            if isinstance(failure, NoRoom) and time.monotonic() < give_up:
                time.sleep(random.uniform(0.05, 0.25))
            elif failure:
                raise copy(failure)

    def give_back(self, connection: Connection) -> None:
        if self._spare or not _is_sound(connection):
            self._return(connection)
            return
        self._spare.append(connection)
        # Asked second, so that either this or whoever has just begun to ask sees the other.
        if self._asking or self._lenders.get(connection, self) is not self._generation:
            self._return_spare()

    def _return_spare(self) -> None:
        with suppress(IndexError):
            while True:
                self._return(self._spare.pop())

    def _return(self, connection: Connection) -> None:
        generation = self._lenders.pop(connection, None)
        if generation is None:
            connection.close()
            return
        if not _is_sound(connection):
            connection.close()
            self._end(generation)  # Its idle connections probably went the same way.
        generation.putconn(connection)

    def reserve(self) -> bool:
        """Set one connection aside, for its taker to open. False if too few would be left."""
        with self._lock:
            if self._size < 3:
                return False
            self._resize(self._size - 1)
            return True

    def unreserve(self) -> None:
        with self._lock:
            self._resize(self._size + 1)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if generation := self._generation:
            self._end(generation)

    def _resize(self, size: int) -> None:
        self._size = size
        if generation := self._generation:
            generation.resize(generation.min_size, size)

    def _start(self) -> _Generation | None:
        """None if it can have no threads, as when the interpreter is ending."""
        with self._lock:
            if self._closed:
                raise StoreError(f"{self.connector.server} is closed")
            if self._generation is None:
                generation = _Generation(self._connect, self._size)
                try:
                    generation.open()
                except RuntimeError:
                    generation.close(timeout=0)
                    return None
                self._generation, self._lent_at = generation, time.monotonic()
            return self._generation

    def _end(self, generation: _Generation) -> None:
        with self._lock:
            if self._generation is generation:
                self._generation = None
        generation.close(timeout=0)
        self._return_spare()

    def _close_if_idle(self) -> None:
        self._return_spare()  # The library ends connections that are old, or no longer needed.
        generation, idle_for = self._generation, time.monotonic() - self._lent_at
        is_unused = idle_for > LAST_IDLE_SECONDS and not self._lenders
        if generation and is_unused and generation.is_connected:
            self._end(generation)

    def _connect(self, generation: _Generation) -> Connection:
        """On the pool's own thread. If it has other connections, callers just share those."""
        try:
            connection = self.connector.connect()
        except Exception as error:
            if not generation.is_connected:
                generation.failure = error
                spawn(lambda: self._end(generation), _NAME)  # It joins this thread.
            raise
        is_getting_by = generation.is_connected and time.monotonic() - self._lent_at < 1
        if is_getting_by and self.connector.is_short_of_room(connection):
            connection.close()
            raise NoRoom("the role's last connections are left for processes that have none")
        with self._lock:
            generation.resize(1, self._size)
        generation.made = [*(other for other in generation.made if not other.closed), connection]
        return connection


def _is_sound(connection: Connection) -> bool:
    return not connection.cut_because and connection.pgconn.transaction_status == _IDLE


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """What goes wrong in ours is raised to the caller, and would otherwise also be printed."""
    with suppress(Exception):
        return _NAME not in f"{record.threadName} {record.getMessage()}"
    return True


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)
