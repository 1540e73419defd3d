"""What a program is. It says what comes next, and where a run can go back to."""

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct

from sagafold.domain.definition.plan import Plan, SignalWait
from sagafold.domain.effects.effect import Effect
from sagafold.domain.run import Run
from sagafold.domain.state import State
from sagafold.domain.turn import WorkerTurn
from sagafold.domain.work import Work


class Aim(Struct, frozen=True):
    """Where a caller has asked to go back to: the `mark` of a completion, or `before` a step."""

    mark: int | None
    before: int | str | None = None
    upgrade: Plan | None = None
    forks: bool = False


class Target(Struct, frozen=True):
    """Where a rewind or a fork goes on from."""

    mark: int
    patch: State = {}
    upgrade: Plan | None = None
    calls: tuple[str, ...] | None = None
    """The calls of a function that it drops, if not all. The parts of a group are independent."""
    call: str = ""
    """The call that it is just after."""
    result: str | None = None
    """What the body is to get from that call from now on."""


class Program(Protocol):
    def due(self, run: Run, /) -> list[Work]:
        """For a live run: start what comes next, or end the run."""

    def confirm(self, turn: WorkerTurn, /) -> None:
        """Before a step has another attempt. Raises `CodeMismatch` if the code would not ask it."""

    def finish(self, turn: WorkerTurn, /) -> bool:
        """At the deadline: complete the run, if only its code can tell that nothing is left."""

    def find_mark(self, run: Run, step: int | str, /) -> int:
        """The latest completion of `step` on the current path."""

    def target_for(self, run: Run, aim: Aim, /) -> Target: ...

    def target_before(self, run: Run, effect: Effect, /) -> str:
        """How to ask for the latest target that does not rest on `effect`."""

    def fork_fields(self, run: Run, target: Target, /) -> tuple[State, dict[str, Any]]:
        """The state that a fork starts with, and what its first event says of its place."""

    def check_target(self, run: Run, target: Target, /) -> None:
        """Refuse one that the program could not go on from."""

    def steps_from(self, run: Run, target: Target, /) -> list[str]:
        """Every step that can run after the target."""

    def recurrence(self, run: Run, target: Target, /) -> Callable[[Effect], bool]:
        """A test of whether an abandoned effect's site will be the same when it runs again."""

    def waits_for(self, run: Run, signal: str, /) -> list[SignalWait] | None:
        """The waits that could ever read a signal, or None if that cannot be told."""

    def open_approvals(self, run: Run, /) -> list[SignalWait]:
        """The approvals that the run is at, whether or not a worker has reached them."""

    def asked_at(self, run: Run, approval: str, /) -> int:
        """What tells this asking of an open approval from every other in the round."""

    def whereabouts(self, run: Run, /) -> str:
        """For someone whose approval is not open, the words that follow "the run"."""
