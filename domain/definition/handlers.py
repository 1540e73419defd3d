"""The user's callables: what counts as a handler, and what it is named."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from types import FunctionType
from typing import Any, Final, Protocol, TypeAlias, TypeVar

from pydantic import BaseModel

from sagafold.domain.checks import check_name
from sagafold.domain.definition.limit import NO_ARGUMENTS, KeyArguments, Limit
from sagafold.domain.definition.restart import Restart
from sagafold.domain.definition.signatures import signature_of
from sagafold.domain.errors import DefinitionError
from sagafold.domain.state import Limits, State

S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)

STATE = ("state",)
"""The parameters of most handlers."""


class NoEffect(Enum):
    NO_EFFECT = "NO_EFFECT"


NO_EFFECT: Final = NoEffect.NO_EFFECT
"""What a `lookup=` handler returns when the step did not happen."""

Result: TypeAlias = Mapping[str, Any] | BaseModel | Restart | None


class StepHandler(Protocol[S_contra]):
    """A step as an object. A class is instantiated, without arguments, for each attempt."""

    def handle(self, state: S_contra, /) -> Result | Awaitable[Result]: ...


class Compensation(Protocol[S_contra]):
    """An undo as an object. What it returns is ignored."""

    def handle(self, state: S_contra, /) -> object: ...


class ItemHandler(Protocol[S_contra]):
    def handle(self, state: S_contra, item: Any, /) -> object: ...


class ItemCompensation(Protocol[S_contra]):
    def handle(self, state: S_contra, item: Any, result: Any, /) -> object: ...


Handler: TypeAlias = (
    Callable[[S], Result | Awaitable[Result]] | StepHandler[S] | type[StepHandler[S]]
)
Undo: TypeAlias = Callable[[S], object] | Compensation[S] | type[Compensation[S]]
ForItem: TypeAlias = Callable[[S, Any], object] | ItemHandler[S] | type[ItemHandler[S]]
UndoItem: TypeAlias = (
    Callable[[S, Any, Any], object] | ItemCompensation[S] | type[ItemCompensation[S]]
)
Lookup: TypeAlias = Callable[..., object] | Compensation[Any] | ItemHandler[Any]
Factory: TypeAlias = Callable[[], object]
"""Gives a connection or a session, or a context manager or an awaitable that gives one."""
Condition: TypeAlias = Callable[[S], object]
Exceptions: TypeAlias = type[BaseException] | tuple[type[BaseException], ...]


class Codec(Protocol):
    @property
    def name(self) -> str:
        """The step's, without the path and the count of any one call."""

    def read(self, state: State) -> Any:
        """What the handler is called with."""

    def arguments(self, state: State) -> dict[str, Any]:
        """The step's own, by name."""

    def write(self, result: Any, limits: Limits, *, given: bool = False) -> State:
        """What it returned, or what a person has `given` in place of that."""


@dataclass(frozen=True)
class Binding:
    """The code behind a name in a plan."""

    target: Any
    is_async: bool = False
    retry_on: Exceptions = BaseException
    give_up_on: Exceptions = ()
    transaction: Factory | None = None
    limit: Limit | None = None
    key_arguments: KeyArguments = NO_ARGUMENTS
    """Those of the handler's that the limit's key is given."""
    codec: Codec | None = None
    """For a function's step, which takes arguments in place of the state."""

    def function(self) -> Callable[..., Any]:
        target = self.target
        if type(target) is FunctionType:
            return target
        if isinstance(target, type) and hasattr(target, "handle"):
            target = target()
        return _entry_point(target)


def _entry_point(target: Any) -> Callable[..., Any]:
    """A callable that makes up attributes on demand, as a mock does, is called itself."""
    declared = isinstance(target, type) or hasattr(type(target), "handle") or not callable(target)
    function: Callable[..., Any] = getattr(target, "handle", target) if declared else target
    return function


def bind(target: Any, parameters: tuple[str, ...], role: str, *, pure: bool = False) -> Binding:
    """Check that `target` can be called with `parameters`."""
    wanted = f"{role} is called with ({', '.join(parameters)})"
    function = _entry_point(target)
    is_class = isinstance(target, type)
    if inspect.iscoroutine(target):
        target.close()
        raise DefinitionError(f"pass the function {target.__name__} itself, without calling it")
    if not callable(function) or (is_class and function is target and not pure):
        raise DefinitionError(
            f"{wanted}, so it must be a function, or an object or class with a `handle` method; "
            f"{target!r:.80} is neither"
        )
    label = name_of(target) or "the lambda"
    if is_class and function is not target:
        _check_call(target, (), f"{label} is instantiated without arguments; pass an instance")
        if inspect.isfunction(inspect.getattr_static(target, "handle", None)):
            parameters = ("self", *parameters)
    _check_call(function, parameters, f"{wanted}; change the parameters of {label}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError(f"{label} is a generator, so its body would never run; use `return`")
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    if is_async and pure:
        raise DefinitionError(f"{role} must be a plain, quick function; {label} is a coroutine")
    return Binding(target, is_async)


def _check_call(function: Callable[..., Any], arguments: tuple[str, ...], fix: str) -> None:
    try:
        signature = signature_of(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Some built-ins have no signature to check.
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise DefinitionError(f"{fix} ({error})") from None


def check_factory(factory: Any) -> None:
    wanted = "transaction= takes a factory of connections, such as a sessionmaker"
    if not callable(factory) or hasattr(factory, "cursor"):
        raise DefinitionError(f"{wanted}, not a {type(factory).__name__}")
    _check_call(factory, (), f"{wanted}, that needs no arguments")


def without_partials(target: Any) -> Any:
    while isinstance(target, functools.partial):
        target = target.func
    return target


def name_of(target: Any) -> str | None:
    target = without_partials(target)
    name = getattr(target, "__name__", None)
    if not isinstance(name, str):
        name = type(target).__name__
    return None if name == "<lambda>" else name


def check_queue(queue: object) -> str | None:
    return None if queue is None else check_name(queue, "a queue's name")
