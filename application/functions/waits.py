"""What else a body can await or ask for."""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from types import TracebackType
from typing import Any, Literal, TypeVar, overload
from uuid import UUID

import msgspec

from sagafold.domain import values
from sagafold.domain.checks import check_count, check_name, check_seconds
from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.plan import RESULT, Delay, SignalWait, WorkflowWait
from sagafold.domain.errors import (
    CodeMismatch,
    InvalidArgument,
    PermanentError,
    StateError,
    StepFailed,
    describe,
)
from sagafold.domain.moments import Seconds, after, to_datetime
from sagafold.domain.programs.body import Wanted
from sagafold.domain.state import Limits, State, pack
from sagafold.functions.failures import is_failure
from sagafold.functions.forms import Form, fields_of
from sagafold.functions.requests import Call, Group, Scope, Undo, require_scope
from sagafold.infrastructure.clock import aware_micros

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
_UNTIL, _TARGET = "until", "workflow_id"


class _Wait(Call):
    """How long it waits may change with the code, since a wait that has begun keeps its time."""

    def __init__(
        self,
        step: Delay | SignalWait | WorkflowWait,
        scope: Scope,
        timeout: Seconds | None,
        until: datetime | None,
        *,
        kind: Any = Any,
        match: Callable[[Any], object] | Mapping[str, Any] | None = None,
        target: UUID | None = None,
    ) -> None:
        if timeout is not None and until is not None:
            raise InvalidArgument("give a length of time or until=, not both")
        self._seconds = None if timeout is None else _seconds_in(timeout)
        self._until = None if until is None else aware_micros(until, "until")
        self._step, self._form, self._match = step, _form(kind), match
        self._input = {_TARGET: values.encode(target)} if target else {}
        super().__init__(step.name, scope)

    def wanted(self, slot: str, workflow: Definition, limits: Limits, now: int) -> Wanted:
        step, state = self._step, dict(self._input)
        until = self._until if self._seconds is None else after(now, self._seconds)
        if until is not None:
            state[_UNTIL] = values.encode(to_datetime(until))
            step = msgspec.structs.replace(step, until_key=_UNTIL)
        if isinstance(step, SignalWait) and step.match:
            step = msgspec.structs.replace(step, match=workflow.plan.body)
        return Wanted(slot, step, msgspec.json.encode(step).decode(), state, pack(state))

    def differences(self, recorded: State, defaults: tuple[str, ...]) -> list[str]:
        return [key for key, text in self._input.items() if recorded.get(key) != text]

    @property
    def form(self) -> Form:
        return self._form

    def accepts(self, payload: bytes) -> bool:
        try:
            value, match = self._form.read(payload, "the payload"), self._match
        except CodeMismatch as error:
            raise StateError(str(error)) from None
        if isinstance(match, Mapping):
            fields = fields_of(value)
            return isinstance(fields, dict) and match.items() <= fields.items()
        try:
            return match is None or bool(match(value))
        except Exception as error:
            raise StateError(f"match= raised {describe(error)}") from error


@functools.lru_cache(maxsize=256)
def _form(kind: Any) -> Form:
    form = Form(kind)
    form.require_usable()
    return form


def _seconds_in(length: Seconds) -> float:
    """A length that was worked out from `now()` may be over already."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    is_over = isinstance(seconds, int | float) and seconds < 0
    return 0 if is_over else check_seconds(length, "the time", InvalidArgument)


def sleep(
    seconds: Seconds | None = None, *, until: datetime | None = None
) -> Coroutine[object, None, None]:
    """Wait for a length of time, or until a moment."""
    scope = require_scope("sleep()", "; a step can use time.sleep or asyncio.sleep")
    if seconds is None and until is None:
        raise InvalidArgument("sleep needs a length of time or until=")
    call: Any = _Wait(Delay(name="sleep"), scope, seconds, until)
    return call  # type: ignore[no-any-return]


@overload
def wait_for_signal(
    name: str,
    model: type[T],
    *,
    match: Callable[[T], object] | Mapping[str, Any] | None = None,
    timeout: Seconds | None = None,
    until: datetime | None = None,
) -> Coroutine[object, None, T]: ...
@overload
def wait_for_signal(
    name: str,
    *,
    match: Callable[[Any], object] | Mapping[str, Any] | None = None,
    timeout: Seconds | None = None,
    until: datetime | None = None,
) -> Coroutine[object, None, Any]: ...
def wait_for_signal(
    name: str,
    model: Any = Any,
    *,
    match: Any = None,
    timeout: Seconds | None = None,
    until: datetime | None = None,
) -> Any:
    """Return a signal's payload. One that does not `match` stays for later waits."""
    scope, name = (
        require_scope("wait_for_signal()"),
        check_name(name, "a signal's name", InvalidArgument),
    )
    is_choosy = model is not Any or match is not None
    step = SignalWait(
        name=name, signals=(name,), result_key=RESULT, match=name if is_choosy else None
    )
    return _Wait(step, scope, timeout, until, kind=model, match=match)


def wait_for_approval(
    name: str = "approval", *, timeout: Seconds | None = None, until: datetime | None = None
) -> Coroutine[object, None, dict[str, Any]]:
    """Wait for `engine.approve`, and return who decided. A rejection raises `Rejected`."""
    scope, name = (
        require_scope("wait_for_approval()"),
        check_name(name, "an approval's name", InvalidArgument),
    )
    call: Any = _Wait(
        SignalWait(name=name, signals=(name,), result_key=RESULT, approval=True),
        scope,
        timeout,
        until,
    )
    return call  # type: ignore[no-any-return]


@overload
def wait_for_workflow(
    workflow_id: UUID | str,
    model: type[T],
    *,
    timeout: Seconds | None = None,
    until: datetime | None = None,
) -> Coroutine[object, None, T]: ...
@overload
def wait_for_workflow(
    workflow_id: UUID | str, *, timeout: Seconds | None = None, until: datetime | None = None
) -> Coroutine[object, None, Any]: ...
def wait_for_workflow(
    workflow_id: UUID | str,
    model: Any = Any,
    *,
    timeout: Seconds | None = None,
    until: datetime | None = None,
) -> Any:
    """Wait until another run completes, and return its result."""
    scope = require_scope("wait_for_workflow()")
    step = WorkflowWait(name="wait_for_workflow", source_key=_TARGET, result_key=RESULT)
    return _Wait(step, scope, timeout, until, kind=model, target=UUID(str(workflow_id)))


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


def now() -> datetime:
    """The time, which every replay gets again."""
    moment: datetime = values.decode(require_scope("now()").draw_time())
    return moment


def new_id() -> UUID:
    """An id that no other call gets, and that every replay gets again."""
    return require_scope("new_id()").draw_id()


def changed(change: str) -> bool:
    """False in a run that went past here before this call was added to the code."""
    return require_scope("changed()").has_changed(
        check_name(change, "a change's id", InvalidArgument)
    )


def publish(**keys: Any) -> None:
    """Set keys of the run's `state`, for status pages."""
    require_scope("publish()").publish(keys)
