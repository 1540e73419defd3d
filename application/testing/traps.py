"""Faults that wait in a simulation for an attempt at a named step."""

from dataclasses import dataclass
from typing import Literal

from sagafold.testing.workers import Attempt

CrashPoint = Literal["before_effect", "after_effect", "before_commit", "after_commit"]


@dataclass
class Trap:
    step: str
    times: int | None
    """None for always."""
    error: BaseException | None = None
    after_effect: bool = False
    crash: CrashPoint | None = None


def spring(traps: list[Trap], attempt: Attempt) -> Trap:
    """The first that is still set for this attempt, or else one that does nothing."""
    for trap in traps:
        if trap.times != 0 and attempt.is_of(trap.step):
            trap.times = trap.times and trap.times - 1
            return trap
    return Trap("", 0)
