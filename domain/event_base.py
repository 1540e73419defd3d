"""What every event has, and how a class becomes a stored event."""

import dataclasses
import re
import typing
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, ParamSpec, Self, TypeVar, cast, dataclass_transform
from uuid import UUID

from eventsourcing.domain import CanMutateAggregate
from eventsourcing.utils import register_topic, resolve_topic
from pydantic import ConfigDict
from pydantic.dataclasses import dataclass

from sagafold.domain.moments import to_datetime

AGGREGATE_TOPIC = "sagafold.events:WorkflowAggregate"

TOPICS: dict[str, type["Event"]] = {}
"""The closed table of stored topics. No other stored string is ever resolved to a class."""

_T = TypeVar("_T", bound=type)
_E = TypeVar("_E", bound="Event")
_P = ParamSpec("_P")
_CONFIG = ConfigDict(defer_build=True, extra="forbid")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def with_fields(cls: _T) -> _T:
    # Comparison and printing are written once, on Event: generating them slows the import.
    cls.__doc__ = cls.__doc__ or cls.__name__  # So does a docstring made from the signature.
    dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False, config=_CONFIG)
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
    make, fill = partial(object.__new__, cast(type[_E], kind)), object.__setattr__

    def construct(*_: _P.args, **fields: _P.kwargs) -> _E:
        made = make()
        fill(made, "__dict__", fields)
        return made

    return construct


class _KnowsArguments:
    """A test that expects an event means the fields that it wrote, even those at their defaults."""

    __slots__ = ("passed",)
    passed: tuple[str, ...]

    def __new__(cls, **fields: Any) -> Self:
        made = super().__new__(cls)
        object.__setattr__(made, "passed", tuple(fields))
        return made

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # A copy cannot set the slot of a frozen object.


@with_fields
class Event(CanMutateAggregate[UUID], _KnowsArguments):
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
