"""Draining the workers of a program that ends, or is told to, without having stopped them."""

import atexit
import os
import signal
import threading
import time
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from sagafold.worker.worker import Worker

_PAUSE_SECONDS = 0.02


class _Exits:
    def __init__(self) -> None:
        self._workers: WeakSet[Worker] = WeakSet()
        self._terminating = self._drained = False

    def watch(self, worker: "Worker") -> None:
        """SIGTERM is taken only from a program that would otherwise die of it on the spot."""
        self._workers.add(worker)
        if _in_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def forget(self, worker: "Worker") -> None:
        self._workers.discard(worker)
        if not (self._workers or self._terminating):
            self._give_back_sigterm()

    def after_fork(self) -> None:
        self._workers.clear()
        self._terminating = self._drained = False
        self._give_back_sigterm()

    def at_exit(self) -> None:
        # One that nobody is served by has been stopped, perhaps by a `stop` that gave up waiting.
        _drain([worker for worker in self._workers if worker.is_serving])

    def _give_back_sigterm(self) -> None:
        if _in_main_thread() and signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, number: int, frame: object) -> None:
        if self._drained:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # A container's first process outlives the default action.
        if not self._terminating:
            self._terminating = True
            # The main thread may hold the store's lock, or be the loop that handlers run on.
            threading.Thread(target=self._terminate, name="sagafold-drain", daemon=True).start()

    def _terminate(self) -> None:
        try:
            _drain(list(self._workers))
        finally:
            self._drained = True
            os.kill(os.getpid(), signal.SIGTERM)


def _drain(workers: list["Worker"]) -> None:
    """It takes the turns itself, since an interpreter that is ending starts no more threads."""
    for worker in workers:
        worker.leaving = True
    while busy := [worker for worker in workers if worker.holds_work]:
        for worker in busy:
            worker.turn()
        time.sleep(_PAUSE_SECONDS)
    for worker in workers:
        worker.retire()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


exits = _Exits()
atexit.register(exits.at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=exits.after_fork)
