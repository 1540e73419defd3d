"""The list of whom a worker works for, which any thread may change at any moment."""

import gc
from concurrent.futures import Future

from sagafold.worker.callers import Callers


def test_it_can_be_read_while_a_collection_of_garbage_lets_another_caller_in():
    callers, usual = Callers(), gc.get_threshold()
    for _ in range(3000):  # More than Python keeps spare tuples for.
        callers.add(Future(), "a run")
    newcomers = [Future() for _ in range(10_000)]

    def come_in(*_):
        if newcomers:
            callers.add(newcomers.pop(), "another run")

    gc.callbacks.append(come_in)
    gc.set_threshold(10)
    try:
        wants = callers.want_future_work
    finally:
        gc.set_threshold(*usual)
        gc.callbacks.remove(come_in)
    assert not wants
