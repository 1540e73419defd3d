"""What a function's body asks of the engine. A worker holds the body, which is the user's code."""

from typing import Protocol

from msgspec import Struct

from sagafold.domain.definition.plan import AnyStep
from sagafold.domain.run import Run
from sagafold.domain.state import State


class Wanted(Struct, gc=False):
    """A call that the body awaits."""

    slot: str
    step: AnyStep
    declaration: str
    """`step`, as it is stored."""
    input: State
    text: str
    """`input`, as it is stored."""
    defaults: tuple[str, ...] = ()


class GivingUp(Struct, gc=False):
    """Calls to stop and undo: those of a block that failed, or of the parts that `lost` a race."""

    slot: str
    calls: list[str]
    lost: bool = False


class Ending(Struct):
    """The body has returned, or has raised `error` because of these calls and blocks."""

    result: bytes = b"null"
    error: str | None = None
    classes: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    restart: State | None = None
    """In place of either, the arguments that it has asked to begin again with."""


class Body(Protocol):
    """What it asks for stays listed until `catch_up` finds it in the run."""

    @property
    def source(self) -> object:
        """The function that it is a call of."""

    @property
    def wanted(self) -> dict[str, Wanted | GivingUp]: ...

    @property
    def drawn(self) -> dict[str, bytes]: ...

    @property
    def published(self) -> State: ...

    @property
    def ending(self) -> Ending | None: ...

    @property
    def replayed(self) -> int:
        """How many calls the run had recorded when it began."""

    def catch_up(self, run: Run, now: int) -> None:
        """Give it the outcomes that it has not had. Raises `CodeMismatch` if it has a bug."""

    def has_turn(self, slot: str) -> bool:
        """Whether the concurrency of its groups lets that call start now."""

    def gives(self, slot: str, arguments: State) -> bool:
        """Whether it gives that call these arguments, although they may be stored otherwise."""

    def accepts(self, slot: str, payload: bytes) -> bool:
        """Whether this signal ends that wait. Raises `StateError` if it does not fit."""

    def close(self) -> None:
        """End its coroutines."""
