"""One state for many items.

Each item's handler gets the whole state, list of items included. Copying that for each would make
a `for_each` quadratic, so a large value is copied only for a handler that reaches for it.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from sagafold.domain.state import State, decode_state
from sagafold.domain.values import decode

_LARGE = 256


class SharedState:
    def __init__(self, state: State) -> None:
        self.state = state

    @cached_property
    def _decoded(self) -> tuple[dict[str, Any], State, State]:
        whole = decode_state(self.state)
        mutable = {k: text for k, text in self.state.items() if isinstance(whole[k], dict | list)}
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
