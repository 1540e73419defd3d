"""Whom a worker is working for. With no caller it starts nothing. Any thread may use this."""

from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from sagafold.domain.errors import SagafoldError

_CLOSED = "the engine was closed"


class Callers:
    """Each call of `start`, `run_until_idle` or `run` is a future, on which a fault is set."""

    def __init__(self) -> None:
        self._served: dict[Future[Any], str | None] = {}
        """Each with the run that it needs, or None for all work."""
        self._new_waiters: deque[Future[None]] = deque()
        self._waiters: list[Future[None]] = []
        """They wait for the worker to be idle. Only a turn changes this list."""
        self._closed = self._suspended = False

    def add(self, caller: Future[Any], run_id: str | None) -> None:
        self._served[caller] = run_id
        if self._closed:  # Asked second, so that either this or `close` sees the other.
            self.remove(caller)
            raise SagafoldError(_CLOSED)

    def remove(self, caller: Future[Any]) -> None:
        self._served.pop(caller, None)

    def close(self) -> None:
        self._closed = True
        for caller in list(self._served):
            self.remove(caller)
            with suppress(InvalidStateError):
                caller.set_exception(SagafoldError(_CLOSED))

    def suspend(self) -> None:
        """The process is about to end, so nothing is started, whoever asks."""
        self._suspended = True

    @property
    def want_work(self) -> bool:
        return bool(self._served) and not self._suspended

    @property
    def are_suspended(self) -> bool:
        """Some want work, and are refused it."""
        return self._suspended and bool(self._served)

    @property
    def want_all_work(self) -> bool:
        return None in list(self._served.values())

    @property
    def want_future_work(self) -> bool:
        """One stays when there is nothing to do, so news of more is worth listening for."""
        leaving = {*self._new_waiters.copy(), *self._waiters}
        # Listing the items would make tuples, and a collection of garbage lets other threads in.
        served = self._served.copy().items()
        return any(run_id is None and caller not in leaving for caller, run_id in served)

    @property
    def wanted_runs(self) -> list[str]:
        return [run_id for run_id in list(self._served.values()) if run_id]

    def add_waiter(self, waiter: Future[None]) -> None:
        self._new_waiters.append(waiter)

    def accept_waiters(self) -> bool:
        """True if there were new ones, who must not be told before the queue has been read."""
        found = False
        while self._new_waiters:
            self._waiters.append(self._new_waiters.popleft())
            found = True
        return found

    @property
    def await_idleness(self) -> bool:
        return bool(self._new_waiters or self._waiters)

    def tell_idle(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            with suppress(InvalidStateError):
                waiter.set_result(None)

    def tell_fault(self, run_id: str | None, error: Exception) -> None:
        """Tell those whom trouble with this run concerns, or all if it is the store's."""
        for caller in [*list(self._served), *self._waiters]:
            if run_id is None or self._served.get(caller) in (None, run_id):
                with suppress(InvalidStateError):
                    caller.set_exception(error)
        self._waiters = [waiter for waiter in self._waiters if not waiter.done()]
