"""How a value is stored, and comes back, through its annotation."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from sagafold import models
from sagafold.domain import values
from sagafold.domain.errors import CodeMismatch, DefinitionError, StateError, describe
from sagafold.domain.state import Limits, as_value, encode_state
from sagafold.functions import new_defaults
from sagafold.models import schemas

_PLAIN = (int, str, bool, float, type(None))
_FIELD = "value"
_WRAPPER = re.compile(rf"\[{_FIELD!r}\]|(?<=[:;] ){_FIELD}(: |\.)|the stored state does not fit ")


class Form:
    """Values go through a pydantic model of one field, which the user never hears of."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._is_simple = annotation is Any or annotation in _PLAIN
        self._is_of_json = schemas.is_of_json(annotation)

    @cached_property
    def _model(self) -> models.Model:
        config, name = ConfigDict(arbitrary_types_allowed=True), _shown(self._annotation)
        try:
            return create_model(name, __config__=config, value=(self._annotation, ...))
        except Exception as error:
            raise DefinitionError(f"pydantic cannot use {name}: {describe(error, 300)}") from error

    def require_usable(self) -> None:
        if not self._is_simple:
            _ = self._model

    def _is_plain(self, value: Any) -> bool:
        return self._annotation is Any or (self._is_simple and type(value) is self._annotation)

    def write(self, value: Any, what: str, limits: Limits) -> bytes:
        """Raises `StateError` unless the value would come back equal and of the same type."""
        if self._is_plain(value):
            return limits.encode(value, what)
        if self._is_of_json and (text := self._as_json(value, what, limits)):
            return text
        value = _with_tuples(value, self._annotation)
        with self._unwrapped():
            text = models.encode_update(self._model, None, {_FIELD: value}, what, limits)[_FIELD]
        if not is_same(value, self.read(text, what)):
            raise StateError(
                f"{what} is a {type(value).__name__} that would not come back equal and of the "
                f"same type through its annotation, {_shown(self._annotation)}"
            )
        return text

    def _as_json(self, value: Any, what: str, limits: Limits) -> bytes | None:
        """JSON that fits an annotation of JSON's own types needs no trial, since nothing in that
        could change it."""
        with suppress(StateError, ValidationError):
            if values.is_json(text := limits.encode(value, what)):
                self._model.model_validate({_FIELD: value}, strict=True)
                return text
        return None

    def convert(self, value: Any, what: str, limits: Limits) -> bytes:
        """For a value that a person gave, perhaps as JSON."""
        if self._is_plain(value):
            return limits.encode(value, what)
        with self._unwrapped():
            instance = models.patched(self._model, {}, {_FIELD: value}, what)
        return self.write(getattr(instance, _FIELD), what, limits)

    def salvage(self, value: Any, limits: Limits) -> bytes | None:
        """As much of a value that `write` has refused as its annotation can read."""
        with suppress(StateError):
            return self.convert(value, "it", limits)
        try:
            kept = encode_state(fields_of(value), "it", limits)
        except StateError as refusal:
            kept = refusal.storable
        with suppress(StateError, CodeMismatch):
            self.read(text := as_value(kept), "it")
            return text if kept else None
        return None

    def read(self, text: bytes, what: str) -> Any:
        if self._is_simple and self._is_plain(value := values.decode(text)):
            return value
        try:
            return getattr(models.read(self._model, {_FIELD: text}), _FIELD)
        except CodeMismatch as error:
            raise CodeMismatch(f"{what} cannot be read as {_WRAPPER.sub('', str(error))}") from None

    def draws_for(self, value: Any, text: bytes) -> bool:
        """Whether reading `text` as `value` has drawn a default, which `text` lacks."""
        return self._has_factories and any(new_defaults.drawn(value, values.decode(text)))

    def stands_for(self, text: bytes, given: Any, what: str) -> bool:
        """Whether `text` is `given`, but for the fields that its model has gained since."""
        value, given = self.read(text, what), _with_tuples(given, self._annotation)
        if self._has_factories:
            new_defaults.take_over(value, values.decode(text), given)
        return bool(value == given)

    @cached_property
    def _has_factories(self) -> bool:
        return not self._is_simple and new_defaults.can_draw(self._model)

    @contextmanager
    def _unwrapped(self) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            through = f"its annotation, {_shown(self._annotation)}"
            raise type(error)(_WRAPPER.sub("", str(error)).replace("its model", through)) from None


def write_by_type(value: Any, what: str, limits: Limits) -> bytes:
    """For someone who has the classes of a value, and not the annotation that will read it."""
    return Form(_annotation_for(value)).write(value, what, limits)


def _annotation_for(value: Any) -> Any:
    if isinstance(value, BaseModel | Enum) or dataclasses.is_dataclass(value):
        return type(value)
    kinds = {_annotation_for(each) for each in value} if type(value) is list else set()
    return list[kinds.pop()] if len(kinds) == 1 and Any not in kinds else Any  # type: ignore[misc]


def _with_tuples(value: Any, annotation: Any) -> Any:
    """`gather` returns a list, which type checkers know as a tuple of its parts' types."""
    kinds = get_args(annotation) if type(value) is list and get_origin(annotation) is tuple else ()
    if not kinds or ... in kinds or len(kinds) != len(value):
        return value
    return tuple(map(_with_tuples, value, kinds))


def _shown(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return re.sub(r"[\w.<>]+\.(?=[A-Za-z])", "", str(annotation))[:200]


def fields_of(value: Any) -> Any:
    """Those of a model or a dataclass. Any other value stands for itself."""
    if isinstance(value, BaseModel):
        names = value.model_extra or ()
        return {name: getattr(value, name) for name in (*type(value).model_fields, *names)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def is_same(given: Any, read: Any) -> bool:
    """Equal, and of the same type all the way down. A whole number may stand for a float."""
    if type(given) is not type(read):
        return type(given) is int and type(read) is float and given == read
    if isinstance(given, list | tuple):
        return len(given) == len(read) and all(map(is_same, given, read))
    if isinstance(given, set | frozenset | Mapping):
        keys = {key: key for key in read}
        if len(given) != len(read) or not all(k in keys and is_same(k, keys[k]) for k in given):
            return False
        return not isinstance(given, Mapping) or all(is_same(given[k], read[k]) for k in given)
    if (fields := fields_of(given)) is not given:
        is_model = isinstance(given, BaseModel)
        return is_same(fields, fields_of(read)) and (not is_model or given == read)
    return bool(given == read)
