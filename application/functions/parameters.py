"""A function's arguments and its result, which are stored by name."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from types import FrameType
from typing import Any, NamedTuple, get_type_hints

from sagafold.domain.definition.handlers import without_partials
from sagafold.domain.definition.signatures import signature_of
from sagafold.domain.errors import CodeMismatch, DefinitionError, StateError, describe
from sagafold.domain.state import Limits, State
from sagafold.functions.forms import Form

_NAMELESS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
Reader = Callable[[Form, bytes, str], Any]


def code_of(function: Any) -> Any:
    """The function that a partial, or an object with `__call__`, comes down to."""
    function = without_partials(function)
    is_object = not (inspect.isroutine(function) or hasattr(function, "__wrapped__"))
    return type(function).__call__ if is_object else function


def names_in(frame: FrameType) -> Mapping[str, Any]:
    """From Python 3.13, a function's locals are a view that keeps all its callers' alive."""
    names = frame.f_locals
    return names if type(names) is dict else dict(names)


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]


class Parameters:
    """A function's parameters and its result. Annotations are resolved when first needed."""

    def __init__(self, function: Callable[..., Any], name: str, scope: Mapping[str, Any]) -> None:
        self._function, self._name, self._scope = function, name, scope
        # What a partial has been given, such as a client or a secret, is no part of a call.
        bound = function.keywords if isinstance(function, partial) else ()
        every = [p for p in signature_of(function).parameters.values() if p.name not in bound]
        self.signature = inspect.Signature(every)
        if nameless := [each for each in every if each.kind in _NAMELESS]:
            raise DefinitionError(
                f"arguments are stored by name, so {name} cannot take {nameless[0]}; "
                "give it a list or a dict instead"
            )
        self.names = [each.name for each in every]
        self.keyword_only = [each.name for each in every if each.kind is each.KEYWORD_ONLY]
        self.defaults = {
            each.name: each.default for each in every if each.default is not each.empty
        }

    @cached_property
    def _forms(self) -> dict[str, Form]:
        try:
            hints = get_type_hints(code_of(self._function), None, dict(self._scope), True)
        except Exception as error:
            raise DefinitionError(
                f"an annotation of {self._name} cannot be resolved: {describe(error)}"
            ) from error
        forms = {name: Form(hints.get(name, Any)) for name in (*self.names, "return")}
        forms["return"].require_usable()  # Once a step has returned, it is too late to find out.
        return forms

    @property
    def result(self) -> Form:
        return self._forms["return"]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments that were given, by name."""
        if not (kwargs or self.keyword_only) and len(args) == len(self.names):
            return dict(zip(self.names, args, strict=True))
        try:
            return self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self._name}() {error}") from None

    def write(self, given: Mapping[str, Any], limits: Limits) -> tuple[State, tuple[str, ...]]:
        """All the arguments, and the names of those that were left to their defaults.

        Defaults are stored too, so that an undo gets what its step got. One that cannot be stored,
        such as a client, is left to the code.
        """
        forms = self._forms
        state = {
            name: forms[name].write(value, self._what(name), limits)
            for name, value in given.items()
        }
        defaults = []
        for name in self.defaults if len(state) < len(self.names) else ():
            if name not in state and (text := self._default(name, limits)):
                state[name] = text
                defaults.append(name)
        return state, tuple(defaults)

    def _default(self, name: str, limits: Limits) -> bytes | None:
        try:
            return self._forms[name].write(self.defaults[name], self._what(name), limits)
        except (StateError, DefinitionError):
            return None

    def convert(self, given: Any, limits: Limits, *, whole: bool = True) -> State:
        """Arguments that a person gave by name: the `whole` of them, or some."""
        if not isinstance(given, Mapping):
            raise StateError(
                f"{self._name} takes its arguments by name, not a {type(given).__name__}"
            )
        self.require_known(given, StateError)
        state = {
            name: self._forms[name].convert(given[name], self._what(name), limits) for name in given
        }
        for name in self.names if whole else ():
            if name not in state and name not in self.defaults:
                raise StateError(f"{self._name} needs the argument {name!r}")
            if name not in state and (text := self._default(name, limits)):
                state[name] = text
        return state

    def require_known(self, names: Iterable[str], error: type[Exception]) -> None:
        if unknown := [name for name in names if name not in self.names]:
            known = ", ".join(self.names) or "none"
            raise error(f"{self._name} has no argument {unknown[0]!r:.80}; it takes {known}")

    def differences(
        self, given: Mapping[str, Any], recorded: State, defaults: tuple[str, ...]
    ) -> list[str]:
        """An argument that both calls left to its default is the same, whatever that is now."""
        chosen = dict.fromkeys([*given, *(name for name in recorded if name not in defaults)])
        return [name for name in chosen if not self._agrees(name, given, recorded)]

    def _agrees(self, name: str, given: Mapping[str, Any], recorded: State) -> bool:
        if name not in given and name not in self.defaults:
            return False
        value = given.get(name, self.defaults.get(name))
        if name in recorded:
            return self._forms[name].stands_for(recorded[name], value, self._what(name))
        return name in self.defaults and bool(self.defaults[name] == value)

    def read_one(self, name: str, state: State, reader: Reader = Form.read) -> Any:
        if name in state:
            return reader(self._forms[name], state[name], self._what(name))
        if name in self.defaults:
            return self.defaults[name]
        raise CodeMismatch(f"{self._name} needs the argument {name!r}, which was not recorded")

    def read(self, state: State, reader: Reader = Form.read) -> Arguments:
        found = {name: self.read_one(name, state, reader) for name in self.names}
        named = {name: found.pop(name) for name in self.keyword_only}
        return Arguments(list(found.values()), named)

    def _what(self, name: str) -> str:
        return f"the argument {name!r} of {self._name}"
