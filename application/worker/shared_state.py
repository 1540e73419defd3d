"""One state for many items.

Each item's handler gets the whole state, list of items included. Copying that for each would make
a `for_each` quadratic, so a large value is copied only for a handler that reaches for it.
"""

from abc import ABCMeta
from collections.abc import Iterator
from copy import deepcopy
from functools import cache, cached_property
from threading import Lock
from typing import Any

from pydantic import BaseModel

from sagafold import models
from sagafold.domain.state import State, decode_state
from sagafold.domain.values import decode

_LARGE = 256
_CONTAINERS = (dict, list, set, tuple)


class SharedState:
    def __init__(self, state: State) -> None:
        self.state = state
        self._model: SharedModel | None = None
        self._reading = Lock()

    def read(self, model: models.Model) -> "SharedModel":
        """The state as `model` has it, validated once for all the items."""
        with self._reading:
            if self._model is None or type(self._model.instance) is not model:
                self._model = SharedModel(models.read(model, self.state), self.state)
            return self._model

    @cached_property
    def _decoded(self) -> tuple[dict[str, Any], State, State]:
        whole = decode_state(self.state)
        mutable = {k: text for k, text in self.state.items() if isinstance(whole[k], _CONTAINERS)}
        large = {key: text for key, text in mutable.items() if len(text) > _LARGE}
        return whole, {key: text for key, text in mutable.items() if key not in large}, large

    def copy(self) -> dict[str, Any]:
        whole, small, large = self._decoded
        made = CopiedOnAccess(whole) if large else dict(whole)
        for key, text in small.items():
            dict.__setitem__(made, key, decode(text))
        if isinstance(made, CopiedOnAccess):
            made.shared, made.texts = whole, large
        return made


class CopiedOnAccess(dict[str, Any]):
    """Holds the shared values, so C code that only reads a dict's storage still sees them."""

    __slots__ = ("shared", "texts")
    __class__ = dict  # type: ignore[assignment]
    shared: dict[str, Any]
    texts: State

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if key in self.texts and value is self.shared[key]:
            value = self[key] = decode(self.texts[key])
        return value

    def __iter__(self) -> Iterator[str]:
        # Defining this makes `dict(state)`, `{**state}` and `|` go through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def _own_all(self) -> None:
        for key in self.texts:
            self.get(key)


def _after_owning(name: str) -> Any:
    def method(self: CopiedOnAccess, *arguments: Any) -> Any:
        self._own_all()
        return getattr(dict, name)(self, *arguments)

    return method


for _name in ("items", "values", "copy", "pop", "popitem", "setdefault"):
    setattr(CopiedOnAccess, _name, _after_owning(_name))


_attribute = object.__getattribute__
_OWNING = ("__dict__", "__pydantic_extra__")
"""What pydantic reads to dump, compare, copy or iterate a model."""


class SharedModel:
    def __init__(self, instance: BaseModel, state: State) -> None:
        self.instance = instance
        self._large = {key: value for key, value in instance if len(state.get(key, b"")) > _LARGE}

    def copy(self) -> BaseModel:
        if not self._large:
            return deepcopy(self.instance)
        made: BaseModel = object.__new__(_copied_on_access(type(self.instance)))
        left_shared = {id(value): value for value in self._large.values()}
        made.__setstate__(deepcopy(self.instance.__getstate__(), left_shared))
        object.__setattr__(made, "_sagafold_shared", dict(self._large))
        return made


@cache
def _copied_on_access(model: models.Model) -> models.Model:
    """A subclass that passes for `model`. Pydantic's metaclass is left out: it needs no schema."""

    def get_attribute(self: BaseModel, name: str) -> Any:
        try:
            shared = _attribute(self, "_sagafold_shared")
        except AttributeError:  # A copy of it, which shares nothing.
            return _attribute(self, name)
        for key in list(shared) if name in _OWNING else shared.keys() & {name}:
            fields = _attribute(self, "__dict__")
            holder = fields if key in fields else _attribute(self, "__pydantic_extra__") or {}
            if holder.get(key) is shared.pop(key):
                holder[key] = deepcopy(holder[key])
        return _attribute(self, name)

    def reduce(self: BaseModel, protocol: int) -> tuple[Any, ...]:
        return object.__new__, (model,), self.__getstate__()

    namespace = {
        "__slots__": ("_sagafold_shared",),
        "__getattribute__": get_attribute,
        "__reduce_ex__": reduce,
        "__class__": model,
        "__module__": model.__module__,
    }
    made: Any = ABCMeta.__new__(type(model), model.__name__, (model,), namespace)
    return made  # type: ignore[no-any-return]
