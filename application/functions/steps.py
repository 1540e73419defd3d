"""`@step`: a function whose calls from a workflow are recorded, retried and undone."""

import functools
import inspect
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from types import FrameType
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    TypeVar,
    Unpack,
    overload,
)
from weakref import WeakValueDictionary

import msgspec

from sagafold.domain.checks import check_name, check_options
from sagafold.domain.definition.bindings import Bindings, refuse_undo_of_pure
from sagafold.domain.definition.compile import Definition, resolved
from sagafold.domain.definition.handlers import STATE, Binding, NoEffect, name_of
from sagafold.domain.definition.limit import KeyArguments
from sagafold.domain.definition.options import Attempts, CallOptions, call_options_in, is_pivot
from sagafold.domain.definition.plan import RESULT, Task
from sagafold.domain.definition.same_code import is_same
from sagafold.domain.definition.signatures import signature_of
from sagafold.domain.errors import DefinitionError, StateError
from sagafold.domain.programs.body import Wanted
from sagafold.domain.state import Limits, State, pack
from sagafold.functions.forms import Form
from sagafold.functions.parameters import Arguments, Parameters, code_of, names_in
from sagafold.functions.requests import (
    Call,
    Scope,
    place_of_caller,
    refuse_declaring_in_body,
    require_scope,
)

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

every_step: "WeakValueDictionary[int, StepFunction[..., Any]]" = WeakValueDictionary()
"""In the order that they were declared, for an undo whose step no body mentions any more."""


class StepOptions(CallOptions, total=False):
    name: str | None
    pivot: bool


class Declared(NamedTuple):
    step: Task
    text: str
    bindings: Bindings


def _invoke(function: Callable[..., Any], arguments: Arguments) -> Any:
    return function(*arguments.positional, **arguments.named)


async def _invoke_async(function: Callable[..., Any], arguments: Arguments) -> Any:
    return await function(*arguments.positional, **arguments.named)


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, code_of(function))))


def _handler(function: Callable[..., Any]) -> Callable[[Arguments], Any]:
    code = code_of(function)
    if inspect.isgeneratorfunction(code) or inspect.isasyncgenfunction(code):
        raise DefinitionError(
            f"{place_of_caller()}: {name_of(function)} is a generator, so its body would never "
            "run; use `return`"
        )
    invoke = _invoke_async if _is_async(function) else _invoke
    return functools.partial(invoke, function)


def _require_fit(function: Any, role: str, parameters: Parameters, leading: list[str]) -> None:
    names, named = parameters.names, parameters.keyword_only
    try:
        positional = [*leading, *(name for name in names if name not in named)]
        signature_of(function).bind(*positional, **dict.fromkeys(named))
    except TypeError as error:
        raise DefinitionError(
            f"{place_of_caller()}: {role} is called with "
            f"({', '.join([*leading, *names])}); change its parameters ({error})"
        ) from None


@dataclass(frozen=True)
class StepCodec:
    """How a worker reads a step's recorded arguments, and stores what it returns."""

    name: str
    parameters: Parameters
    is_undo: bool = False

    def read(self, state: State) -> Arguments:
        arguments = self.parameters.read(state)
        if self.is_undo:
            text = state.get(RESULT)
            result = text and self.parameters.result.read(text, f"the result of {self.name}")
            arguments.positional.insert(0, result)
        return arguments

    def arguments(self, state: State) -> dict[str, Any]:
        return {name: self.parameters.read_one(name, state) for name in self.parameters.names}

    def by_name(self, arguments: Arguments) -> dict[str, Any]:
        """The step's own arguments, among what `read` gave."""
        positional = arguments.positional[self.is_undo :]
        return dict(zip(self.parameters.names, positional, strict=False)) | arguments.named

    def handler_for(self, function: Callable[..., Any]) -> Binding:
        """Other code in the place of the step's, its undo's or its lookup's."""
        role = "a stand-in for the undo" if self.is_undo else "a stand-in"
        _require_fit(function, f"{role} of {self.name}", self.parameters, ["result"] * self.is_undo)
        return Binding(_handler(function), _is_async(function))

    def write(self, result: Any, limits: Limits, *, given: bool = False) -> State:
        form, what = self.parameters.result, f"the result of {self.name}"
        try:
            text = (form.convert if given else form.write)(result, what, limits)
        except StateError as refusal:
            kept = form.salvage(result, limits)
            refusal.storable = {RESULT: kept} if kept else {}
            raise
        return {} if text == b"null" else {RESULT: text}


class StepFunction(Generic[P, R]):
    """Call it in a workflow's body, and await that. `fn` is the plain function."""

    def __init__(self, function: Callable[P, Any], options: StepOptions, frame: FrameType) -> None:
        if not callable(function) or isinstance(function, StepFunction):
            raise DefinitionError(f"@step goes on a function, not on {function!r:.80}")
        functools.update_wrapper(self, function, updated=())
        self.fn, self.place = function, place_of_caller()
        self.name = _checked_name(options.get("name") or name_of(function))
        refuse_declaring_in_body(f"the step {self.name}", frame)
        self.parameters = Parameters(function, self.name, names_in(frame))
        if self.parameters.names[:1] == ["self"]:
            raise DefinitionError(
                f"{self.place}: a call's arguments are stored, so it has no `self`; make the step "
                f"from a bound method, as in step(service.{self.name})"
            )
        self.is_pivot = is_pivot(options, self.name)
        self._options = call_options_in(options)
        self.has_limit = options.get("limit") is not None
        self._undo: tuple[Callable[..., Any], dict[str, Any]] | None = None
        self._declared: dict[int, Declared] = {}
        if lookup := self._options.pop("lookup", None):
            self.lookup(lookup)
        self.declared(1)  # A mistake in an option shows here, and not when the step is called.
        every_step[max(every_step, default=0) + 1] = self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[object, None, R]:
        scope = require_scope(f"the step {self.name}()", f"; elsewhere, call {self.name}.fn()")
        call: Any = _StepCall(self, self.parameters.bind(args, kwargs), scope)
        return call  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<step {self.name!r}>"

    @overload
    def undo(
        self, function: Callable[Concatenate[R, P], T], /
    ) -> Callable[Concatenate[R, P], T]: ...

    @overload
    def undo(
        self, *, if_uncertain: Literal[True], **options: Unpack[Attempts]
    ) -> Callable[
        [Callable[Concatenate[R | None, P], T]], Callable[Concatenate[R | None, P], T]
    ]: ...

    @overload
    def undo(
        self, *, if_uncertain: Literal[False] = False, **options: Unpack[Attempts]
    ) -> Callable[[Callable[Concatenate[R, P], T]], Callable[Concatenate[R, P], T]]: ...

    def undo(self, function: Any = None, /, *, if_uncertain: bool = False, **options: Any) -> Any:  # type: ignore[misc]
        """Declare its undo, which takes the step's result and then the step's own arguments."""
        check_options(options, Attempts, "undo")
        if function is None:
            return functools.partial(self.undo, if_uncertain=if_uncertain, **options)
        if self._undo:
            raise DefinitionError(f"the step {self.name!r} already has an undo; combine the two")
        _require_fit(function, f"an undo of {self.name}", self.parameters, ["result"])
        self._undo = function, {"if_uncertain": if_uncertain, **options}
        return self._redeclared(function)

    @overload
    def lookup(self, function: Callable[P, R | NoEffect], /) -> Callable[P, R | NoEffect]: ...

    @overload
    def lookup(
        self, function: Callable[P, Coroutine[Any, Any, R | NoEffect]], /
    ) -> Callable[P, Coroutine[Any, Any, R | NoEffect]]: ...

    def lookup(self, function: Any, /) -> Any:
        """Declare how to find out whether it happened. That returns its result, or `NO_EFFECT`."""
        _require_fit(function, f"a lookup of {self.name}", self.parameters, [])
        self._options["lookup"] = _handler(function)
        return self._redeclared(function)

    def is_like(self, other: "StepFunction[..., Any]") -> bool:
        """Whether they are certain to do the same, as when a module has been loaded again."""
        ours, theirs = self.declared(1).bindings, other.declared(1).bindings
        shared = ours.keys() & theirs.keys()
        return all(is_same(ours[name].target, theirs[name].target) for name in shared)

    def _redeclared(self, function: T) -> T:
        self._declared.clear()
        self.declared(1)
        return function

    def declared(self, attempts: int) -> Declared:
        """The step in a workflow whose steps get this many attempts."""
        if attempts not in self._declared:
            code, name = Bindings(), self.name
            named = tuple(self.parameters.keyword_only)
            own = KeyArguments(tuple(n for n in self.parameters.names if n not in named), named)
            call = code.call(name, _handler(self.fn), STATE, "a step", for_key=own, **self._options)
            undo = None
            if self._undo:
                undo = code.call(
                    f"{name}/undo",
                    _handler(self._undo[0]),
                    STATE,
                    "an undo",
                    is_undo=True,
                    for_key=own,
                    **self._undo[1],
                )
            refuse_undo_of_pure(call, undo)
            for handler, binding in code.items():
                is_undo = handler.startswith(f"{name}/undo")
                code[handler] = replace(binding, codec=StepCodec(name, self.parameters, is_undo))
            step = resolved(Task(name=name, call=call, undo=undo, pivot=self.is_pivot), attempts)
            self._declared[attempts] = Declared(step, msgspec.json.encode(step).decode(), code)
        return self._declared[attempts]


def _checked_name(name: str | None) -> str:
    if name is None:
        raise DefinitionError("a lambda has no name; write step(name=...)(the_lambda)")
    if check_name(name, "a step's name") == "start" or not set(name).isdisjoint("/#[]"):
        raise DefinitionError(
            f'a step cannot be named "start" or have / # [ ] in its name: {name!r}'
        )
    return name


class ByArguments(Call):
    """A call that is known by the arguments that it was given."""

    def __init__(
        self, name: str, parameters: Parameters, given: dict[str, Any], scope: Scope | None
    ) -> None:
        self.parameters, self.given = parameters, given
        super().__init__(name, scope)

    def differences(self, recorded: State, defaults: tuple[str, ...]) -> list[str]:
        return self.parameters.differences(self.given, recorded, defaults)

    @property
    def form(self) -> Form:
        return self.parameters.result


class _StepCall(ByArguments):
    def __init__(self, step: StepFunction[..., Any], given: dict[str, Any], scope: Scope) -> None:
        self._step, self.is_pivot = step, step.is_pivot
        super().__init__(step.name, step.parameters, given, scope)

    def wanted(self, slot: str, workflow: Definition, limits: Limits, now: int) -> Wanted:
        declared = workflow.function.adopt(self._step)
        state, defaults = self.parameters.write(self.given, limits)
        return Wanted(slot, declared.step, declared.text, state, pack(state), defaults)


class _Decorator:
    def __init__(self, options: StepOptions) -> None:
        self._options = options

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> StepFunction[P, R]: ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> StepFunction[P, R]: ...

    def __call__(self, function: Callable[P, Any], /) -> StepFunction[P, Any]:
        return StepFunction(function, self._options, sys._getframe(1))


@overload
def step(function: Callable[P, Coroutine[Any, Any, R]], /) -> StepFunction[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> StepFunction[P, R]: ...
@overload
def step(**options: Unpack[StepOptions]) -> _Decorator: ...
def step(function: Any = None, /, **options: Any) -> Any:
    """Make a function a step. It takes the options of `Workflow.then`, but for `when=`.

    A bound method or a `partial` can be a step too. What it already holds is not stored.
    """
    check_options(options, StepOptions, "@step")
    if function is None:
        return _Decorator(StepOptions(**options))  # type: ignore[typeddict-item]
    return StepFunction(function, StepOptions(**options), sys._getframe(1))  # type: ignore[typeddict-item]
