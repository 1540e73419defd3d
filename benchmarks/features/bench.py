"""What a case is, and what it is given."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import KINDS, forget_peak, memory_now

State = dict[str, Any]


class Reading(NamedTuple):
    seconds: float
    peak: float
    """The process's peak memory meanwhile, in MiB."""


@dataclass
class Bench:
    url: str
    """An empty store."""
    folder: Path
    readings: dict[str, Reading] = field(default_factory=dict)

    @contextmanager
    def timing(self, what: str) -> Iterator[None]:
        forget_peak()
        began = time.perf_counter()
        yield
        self.note(what, time.perf_counter() - began)

    def note(self, what: str, seconds: float) -> None:
        self.readings[what] = Reading(seconds, memory_now())


class Case(NamedTuple):
    measure: Callable[[Bench, int], None]
    """Takes its readings at a size, and checks every result."""
    usual: int
    unit: str
    kinds: tuple[str, ...] = KINDS


def count(state: State) -> State:
    return {"n": state["n"] + 1}


def nothing(*_: object) -> None:
    pass
