"""The keyword options that several of the builder's methods share."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypedDict

from pydantic import BaseModel

from sagafold.domain.checks import check_flag, check_options
from sagafold.domain.definition.handlers import Condition, Factory, Lookup, S
from sagafold.domain.definition.limit import Limit
from sagafold.domain.definition.policies import RetryPolicy
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import Seconds


class Options(TypedDict, Generic[S], total=False):
    """What every step takes."""

    name: str | None
    when: Condition[S] | None
    """The step is skipped unless `when(state)` holds."""
    pivot: bool
    """Once the step has happened or may have, a failure no longer unwinds."""


class Attempts(TypedDict, total=False):
    max_attempts: int | None
    backoff: Seconds | None
    retry: RetryPolicy | None
    limit: Limit | None
    queue: str | None
    """Only workers of this queue run it."""
    transaction: Factory | None
    """The handler gets `context().connection`, on which its SQL takes effect exactly once.
    On a `Step` or a `for_each`, so does each part's undo."""


class CallOptions(Attempts, total=False):
    timeout: Seconds | None
    """For each attempt."""
    lookup: Lookup | None
    """Is called like the step, to settle a doubt. It returns the result, or NO_EFFECT."""
    pure: bool
    """The step has no effect, so it can be repeated freely and is never listed."""


class HandlerOptions(Options[S], CallOptions, total=False):
    pass


class QueuedOptions(Options[S], total=False):
    queue: str | None
    """Where the branches, or the other workflow, run. Left out, it is this run's queue."""


class WaitOptions(Options[S], total=False):
    result_key: str | None
    timeout: Seconds | None
    until: str | None
    """In place of `timeout`: the key of the state that holds the moment to give up at."""
    on_timeout: str | None
    """The step to go to, or END. Without it, a timeout is a failure."""


class SignalOptions(WaitOptions[S], total=False):
    match: Callable[[S, Any], object] | Mapping[str, Any] | None
    model: type[BaseModel] | None


def call_options_in(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: options[name] for name in CallOptions.__optional_keys__ & options.keys()}


def check_step_options(options: Mapping[str, object], known: Any, method: str) -> None:
    if "compensate_with" in options:
        raise DefinitionError(
            f"an undo follows its step: write .{method}(...).compensate_with(...)"
        )
    check_options(options, known, method)


def is_pivot(options: Mapping[str, object], step: str) -> bool:
    pivot = check_flag(options.get("pivot", False), "pivot")
    if pivot and options.get("pure"):
        raise DefinitionError(f"the step {step!r} is pure, so it cannot be a pivot")
    return pivot
