"""The calls that a body makes together: at once, in a race, or in a block that is undone."""

from collections.abc import Awaitable, Coroutine
from types import TracebackType
from typing import Any, Literal, TypeVar, overload

from sagafold.domain.checks import check_count
from sagafold.domain.errors import (
    InvalidArgument,
    PermanentError,
    StepFailed,
)
from sagafold.functions.failures import is_failure
from sagafold.functions.requests import Group, Scope, Undo, require_scope

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")


def _group(
    name: str, scope: Scope, parts: tuple[Any, ...], concurrency: int | None, keeps: bool = False
) -> Any:
    if concurrency is not None:
        check_count(concurrency, "concurrency")
    for part in parts:
        if not isinstance(part, Awaitable):
            raise InvalidArgument(
                f"{name} takes calls, not a {type(part).__name__}; write {name}(*calls)"
            )
    return Group(name, scope, parts, concurrency, keeps)


@overload
def gather(
    a: Awaitable[A],
    b: Awaitable[B],
    /,
    *,
    concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> Coroutine[object, None, tuple[A, B]]: ...
@overload
def gather(
    a: Awaitable[A],
    b: Awaitable[B],
    c: Awaitable[C],
    /,
    *,
    concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> Coroutine[object, None, tuple[A, B, C]]: ...
@overload
def gather(
    a: Awaitable[A],
    b: Awaitable[B],
    c: Awaitable[C],
    d: Awaitable[D],
    /,
    *,
    concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> Coroutine[object, None, tuple[A, B, C, D]]: ...
@overload
def gather(
    *parts: Awaitable[T], concurrency: int | None = None, return_exceptions: Literal[False] = False
) -> Coroutine[object, None, list[T]]: ...
@overload
def gather(
    *parts: Awaitable[T], concurrency: int | None = None, return_exceptions: Literal[True]
) -> Coroutine[object, None, list[T | StepFailed | PermanentError]]: ...
def gather(*parts: Any, concurrency: int | None = None, return_exceptions: bool = False) -> Any:
    """Await every part. Return a list of their results, or raise the first failure among them.

    Each part counts its own calls, as in `gather[1]/charge`. After a retry, steps keep to
    `concurrency`, but children all resume at once.
    """
    return _group("gather", require_scope("gather()"), parts, concurrency, return_exceptions)


def first(*parts: Awaitable[T], concurrency: int | None = None) -> Coroutine[object, None, T]:
    """Return the first success, once the other parts have been stopped and undone.

    The parts that lose consume no signal, and no part may have a pivot. Among signals and timers,
    the one that came first wins, however late a worker looks.
    """
    scope = require_scope("first()")
    if not parts:
        raise InvalidArgument("first needs at least one part")
    return _group("first", scope, parts, concurrency)  # type: ignore[no-any-return]


class undo_on_error:
    """An `async with` block whose calls are undone if a `StepFailed` or a `PermanentError`
    leaves it.

    The undos go back no further than the latest pivot. A retry of the run returns to the start of
    the outermost block that its failure undid.
    """

    async def __aenter__(self) -> None:
        if hasattr(self, "_scope"):  # It would forget where the earlier block began.
            raise InvalidArgument("this block has been used; write undo_on_error() for each one")
        self._scope = require_scope("undo_on_error()")
        self._slot, self._since = self._scope.open_block()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error and is_failure(error) and not self._scope.is_closing:
            await Undo(self._slot, self._since, error)
