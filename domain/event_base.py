"""What every event has, and how a class becomes a stored event."""

import dataclasses
import re
import typing
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any, ClassVar, ParamSpec, TypeVar, cast, dataclass_transform
from uuid import UUID

from eventsourcing.domain import CanMutateAggregate
from eventsourcing.utils import register_topic, resolve_topic
from pydantic import ConfigDict, TypeAdapter
from pydantic_core import ArgsKwargs

from sagafold.domain.moments import to_datetime

AGGREGATE_TOPIC = "sagafold.events:WorkflowAggregate"

TOPICS: dict[str, type["Event"]] = {}
"""The closed table of stored topics. No other stored string is ever resolved to a class."""

_T = TypeVar("_T", bound=type)
_E = TypeVar("_E", bound="Event")
_P = ParamSpec("_P")
_new, _fill = object.__new__, object.__setattr__


@dataclass_transform(frozen_default=True, kw_only_default=True)
def with_fields(cls: _T) -> _T:
    # Every method is written once, on the base: generating them takes a quarter of the import.
    cls.__doc__ = cls.__doc__ or cls.__name__  # So does a docstring made from the signature.
    dataclasses.dataclass(cls, kw_only=True, init=False, eq=False, repr=False, match_args=False)
    return cls


@dataclass_transform(frozen_default=True, kw_only_default=True)
def event(cls: _T) -> _T:
    """Make `cls` a stored event. Its topic is its public import path."""
    made: Any = with_fields(cls)
    made.TOPIC = f"sagafold.events:{cls.__name__}"
    made.NAME = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
    made.DEFAULTS = {field.name: field.default for field in dataclasses.fields(made)}
    made.TUPLES = tuple(name for name, default in made.DEFAULTS.items() if default == ())
    TOPICS[made.TOPIC] = made
    register_topic(made.TOPIC, made)
    return cls


def unchecked(kind: Callable[_P, _E]) -> Callable[_P, _E]:
    """A constructor without pydantic's checks, for the events of every step. Their fields are
    the engine's own, and mypy has checked them. It takes 0.5 µs in place of 3.5."""
    make = partial(_new, cast(type[_E], kind))

    def construct(*_: _P.args, **fields: _P.kwargs) -> _E:
        made = make()
        _fill(made, "__dict__", fields)
        return made

    return construct


def from_stored(kind: type[_E], fields: dict[str, Any], stream: UUID, version: int) -> _E:
    """The event whose body has been decoded as `fields`, which become its own."""
    fields["originator_id"], fields["originator_version"] = stream, version
    made = _new(kind)
    _fill(made, "__dict__", fields)
    return made


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class _Checked:
    """A frozen dataclass whose constructor has pydantic check its fields."""

    __slots__ = ("passed",)
    __pydantic_config__ = ConfigDict(extra="forbid")
    passed: tuple[str, ...]
    """A test that expects an event means the fields that it wrote, even those at their defaults."""

    def __init__(self, /, **fields: Any) -> None:
        kind: type = type(self)
        _adapter(kind).validator.validate_python(ArgsKwargs((), fields), self_instance=self)
        object.__setattr__(self, "passed", tuple(fields))

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # A copy cannot set the slot of a frozen object.


@with_fields
class Event(CanMutateAggregate[UUID], _Checked):
    TOPIC: ClassVar[str]
    NAME: ClassVar[str]
    DEFAULTS: ClassVar[dict[str, Any]]
    TUPLES: ClassVar[tuple[str, ...]]
    """The fields that JSON would give back as lists."""

    originator_id: UUID = UUID(int=0)
    originator_version: int = 0
    at: int = 0
    hash: str = ""

    @property
    def timestamp(self) -> datetime:  # type: ignore[override]
        return to_datetime(self.at)

    def mutate(self, aggregate: Any) -> Any:
        """Lets a stock `eventsourcing` repository fold a run."""
        if aggregate is None:
            aggregate = resolve_topic(AGGREGATE_TOPIC).blank(self.originator_id)
        aggregate.apply(self)
        return aggregate

    def fields(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        defaults = self.DEFAULTS
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and (self.TOPIC, self.fields()) == (
            other.TOPIC,
            other.fields(),
        )

    def __hash__(self) -> int:
        return hash((self.originator_id, self.originator_version))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.fields().items())
        return f"{type(self).__name__}({shown})"


@with_fields
class Commanded(Event):
    """An event that someone asked for. `user` is the operating system's, `actor` is claimed."""

    actor: str | None = None
    reason: str | None = None
    key: str | None = None
    batch: str | None = None
    user: str | None = None


@with_fields
class EarlierEvents(Event):
    """It stands where the last of a stream's pruned events was, with what those left. The chain
    goes on from that event's hash, which is `last_hash`."""

    last_hash: str


@with_fields
class EarlierEventsPruned(Commanded):
    """`stand_in` is the hash of the `EarlierEvents` that took their place, and `interventions`
    has the commands that were among them."""

    stand_in: str
    interventions: str = ""


class Signature(typing.TypedDict, total=False):
    """Who gave a command, and why: the fields of `Commanded`."""

    actor: str | None
    reason: str | None
    key: str | None
    batch: str | None
    user: str | None
