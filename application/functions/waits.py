"""The waits of a body: for a time, a signal, an approval or another run."""

import functools
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar, overload
from uuid import UUID

import msgspec

from sagafold.domain import values
from sagafold.domain.checks import check_name, check_seconds
from sagafold.domain.definition.compile import Definition
from sagafold.domain.definition.plan import RESULT, Delay, SignalWait, WorkflowWait
from sagafold.domain.errors import (
    CodeMismatch,
    InvalidArgument,
    StateError,
    describe,
)
from sagafold.domain.moments import Seconds, after, to_datetime
from sagafold.domain.programs.body import Wanted
from sagafold.domain.state import Limits, State, pack
from sagafold.functions.forms import Form, fields_of
from sagafold.functions.requests import Call, Scope, require_scope
from sagafold.infrastructure.clock import aware_micros

T = TypeVar("T")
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
