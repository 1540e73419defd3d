"""Views of the user's world: copying one, and saying how two differ."""

import copy
import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, ValuesView
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel

from sagafold.testing.workers import Attempt

Path = tuple[Any, ...]
Alike = Callable[[Any, Any], bool]
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()
_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_ENGINE_ID = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(\.\d+)?")
_ID_FIELD = re.compile(r"(^|_)ids?$")
_ID_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S+")


class Difference(NamedTuple):
    path: Path
    expected: Any
    found: Any

    def __str__(self) -> str:
        where = "world" + "".join(f"[{key!r}]" for key in self.path)
        text = f"{where} should be {self.expected!r:.300}, but is {self.found!r:.300}"
        lists = isinstance(self.expected, list) and isinstance(self.found, list)
        if lists and sorted(map(repr, self.expected)) == sorted(map(repr, self.found)):
            text += " (only the order differs; if it does not matter, sort it in observe)"
        return text


def freeze(view: Any) -> Any:
    """A copy that later changes to the world do not reach. Records become dicts, as do objects
    that `==` cannot compare."""
    if type(view) in _ATOMS:
        return view
    if isinstance(view, Counter):
        return {key: count for key, count in view.items() if count}
    if isinstance(view, Mapping):
        return {key: freeze(value) for key, value in view.items()}
    if isinstance(view, tuple):
        return tuple(map(freeze, view))
    if isinstance(view, list | ValuesView | Iterator):
        return list(map(freeze, view))
    if isinstance(view, Set):
        return set(view)
    if isinstance(view, BaseModel):
        return freeze(dict(view))
    if dataclasses.is_dataclass(view):
        fields = dataclasses.fields(view)
        return {f.name: freeze(getattr(view, f.name)) for f in fields if f.compare}
    copied = copy.deepcopy(view)
    return freeze(vars(view)) if copied != view and hasattr(view, "__dict__") else copied


class Names:
    """The values that one scenario made up, each with the handlers it came from.

    A step that runs again after a rewind has another key and gets another id from the world.
    Such a value is alike with what the same step made in another scenario.
    """

    def __init__(self, attempts: Iterable[Attempt], *, numbers: bool) -> None:
        self._engine: dict[str, str] = {}
        self._made: dict[Any, set[str]] = {}
        self._numbers = numbers
        for attempt in attempts:
            source = f"{attempt.workflow}:{attempt.label}"
            self._engine[attempt.key] = f"<key of {source}>"
            self._engine[str(attempt.workflow_id)] = f"<id of {attempt.workflow}>"
            self._collect(attempt.result, source, "id" if attempt.item is not None else "")

    def _collect(self, value: Any, source: str, field: str) -> None:
        if isinstance(value, dict):
            for key, inner in value.items():
                self._collect(inner, f"{source}/{key}", key)
        elif isinstance(value, list):
            for inner in value:
                self._collect(inner, source, field)
        elif self._is_id(value, field):
            self._made.setdefault(value, set()).add(source)

    def _is_id(self, value: Any, field: str) -> bool:
        if isinstance(value, str):
            return bool(_ID_FIELD.search(field) or _ID_TEXT.fullmatch(value))
        if type(value) is int:
            return self._numbers and bool(_ID_FIELD.search(field))
        return isinstance(value, UUID)

    def of(self, value: Any) -> set[str]:
        if type(value) is not int and not isinstance(value, str | UUID):
            return set()
        general = _ENGINE_ID.sub(lambda found: self._engine.get(found[0], found[0]), str(value))
        return self._made.get(value, set()) | ({general} if general != str(value) else set())


def differences(
    expected: Any, found: Any, alike: Alike = lambda a, b: False, path: Path = ()
) -> Iterator[Difference]:
    if expected == found or alike(expected, found):
        return
    if isinstance(expected, dict) and isinstance(found, dict):
        left, extra = _unmatched(list(expected.items()), list(found.items()), alike)
        wanted, there = dict(left), dict(extra)
        for key in wanted | there:
            pair = wanted.get(key, MISSING), there.get(key, MISSING)
            yield from differences(*pair, alike, (*path, key))
    elif isinstance(expected, set) and isinstance(found, set):
        if any(_unmatched(sorted(expected, key=repr), sorted(found, key=repr), alike)):
            yield Difference(path, expected, found)
    elif isinstance(expected, tuple) and isinstance(found, tuple) and len(expected) == len(found):
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from differences(*pair, alike, (*path, index))
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        if not _same(tuple(expected), tuple(found), alike) and not _sorted_by_id(
            expected, found, alike
        ):
            yield Difference(path, expected, found)
    else:
        yield Difference(path, expected, found)


def _same(expected: Any, found: Any, alike: Alike) -> bool:
    return next(differences(expected, found, alike), None) is None


def _sorted_by_id(expected: list[Any], found: list[Any], alike: Alike) -> bool:
    """Lists that differ in made-up values may also have been put in order by them."""
    renamed = any(value not in expected for value in found)
    return renamed and not any(_unmatched(expected, found, alike))


def _unmatched(expected: list[Any], found: list[Any], alike: Alike) -> tuple[list[Any], list[Any]]:
    """What is left of each once they are paired off as far as they can be."""
    partner: dict[int, int] = {}

    def pair(index: int, tried: set[int]) -> bool:
        order = sorted(range(len(found)), key=lambda other: found[other] != expected[index])
        for other in order:
            if other not in tried and _same(expected[index], found[other], alike):
                tried.add(other)
                if other not in partner or pair(partner[other], tried):
                    partner[other] = index
                    return True
        return False

    left = [value for index, value in enumerate(expected) if not pair(index, set())]
    return left, [value for other, value in enumerate(found) if other not in partner]


def is_explained(difference: Difference, lasting: list[Difference]) -> bool:
    """Whether the changes that nothing was meant to undo account for it."""
    path = difference.path
    here = [change for change in lasting if change.path == path[: len(change.path)]]
    if not here:
        return False
    sides = [side for d in (difference, *here) for side in (d.expected, d.found)]
    if not all(isinstance(side, list | set) for side in sides):
        return True
    # In a collection that other steps share, only those changes' own elements are excused.
    excused = [element for change in here for element in _elements_changed(change)]
    return all(element in excused for element in _elements_changed(difference))


def _elements_changed(change: Difference) -> list[Any]:
    gone, come = _unmatched(list(change.expected), list(change.found), lambda a, b: False)
    return gone + come
