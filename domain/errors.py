"""Every error that sagafold raises on purpose, and the two that handlers raise."""

import pickle
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from math import isfinite
from typing import Any
from uuid import UUID


class SagafoldError(RuntimeError):
    """The base of every error that sagafold raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would call the class with `args`, which are not what every subclass takes.
        return _rebuilt, (type(self), self.args), vars(self)


def _rebuilt(kind: type[SagafoldError], args: tuple[Any, ...]) -> SagafoldError:
    base: Any = OSError if issubclass(kind, OSError) else RuntimeError
    error: SagafoldError = base.__new__(kind)
    error.args = args
    return error


class DefinitionError(SagafoldError):
    """A workflow definition has a mistake."""


class InvalidArgument(SagafoldError, ValueError):
    """An argument has the wrong type or is out of range."""


class StateError(SagafoldError):
    """A value cannot be stored, or does not fit the workflow's model.

    If the value is a step's result, `storable` has those of its keys that can be stored, encoded.
    """

    def __init__(self, message: str = "", *, storable: dict[str, bytes] | None = None) -> None:
        super().__init__(message)
        self.storable = storable or {}


class LimitExceeded(StateError):
    """A limit or a budget was passed."""


class CodeMismatch(SagafoldError):
    """The deployed code cannot go on with this stored run. Another build may."""


class WorkflowNotFound(SagafoldError):
    """No workflow has that id."""


class AmbiguousId(SagafoldError):
    """More than one workflow id starts with that prefix."""


class SnapshotNotFound(SagafoldError):
    """The step has not completed on the current path, or the run was pruned."""


class CommandRefused(SagafoldError):
    """The command does not apply to the workflow as it is now. Nothing changed."""


class DecisionRequired(CommandRefused):
    """A command would abandon or repeat the effects in `choices`, and nobody has decided that."""

    def __init__(self, message: str, choices: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.choices = tuple(choices)

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild, arguments, attributes = super().__reduce__()
        try:
            pickle.dumps(self.choices)
        except (pickle.PicklingError, TypeError, AttributeError):
            attributes = {**attributes, "choices": ()}  # The message lists them too.
        return rebuild, arguments, attributes


class KeyConflict(CommandRefused):
    """A dispatch key came again with another input. `workflow_id` is the run that has the key.

    Inputs are compared as they were given, before defaults. They are not compared for a pruned run,
    a run from `new_workflow`, or one that 0.1.0 started.
    """

    def __init__(self, message: str, workflow_id: UUID | None = None) -> None:
        super().__init__(message)
        self.workflow_id = workflow_id


class VersionConflict(CommandRefused):
    """The workflow is no longer at `expected_version`."""


class StoreError(SagafoldError):
    """The store cannot be opened or read."""


class StoreUnavailable(StoreError):
    """The store is busy, full or unreachable. Trying again later may work."""


class ResultTimeout(SagafoldError, TimeoutError):
    """The workflow had not ended when the wait for its result ran out."""


class WorkflowEnded(SagafoldError):
    """The workflow ended without a result."""

    def __init__(self, message: str, workflow_id: UUID | None = None) -> None:
        super().__init__(message)
        self.workflow_id = workflow_id


class WorkflowFailed(WorkflowEnded):
    """The workflow failed."""


class WorkflowBlocked(WorkflowFailed):
    """The workflow is still running, but a blocked undo or a bug in its body holds it up."""


class WorkflowCancelled(WorkflowEnded):
    """The workflow was cancelled."""


class PermanentError(SagafoldError):
    """Raised by a handler: this attempt had no effect, and no other attempt should follow.

    With `settles=True`, no earlier attempt under the same key had an effect either.
    """

    def __init__(self, message: object = "", *details: object, settles: bool = False) -> None:
        super().__init__(message, *details)
        self.settles = settles


class RetryAfter(SagafoldError):
    """Raised by a handler: make the next attempt after this long, instead of the backoff.

    With `no_effect=True`, this attempt is known to have had no effect.
    """

    def __init__(
        self, seconds: float | timedelta, message: str = "", no_effect: bool = False
    ) -> None:
        self.no_effect = no_effect
        self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        if not isfinite(self.seconds):
            raise InvalidArgument(f"RetryAfter needs a finite time, not {seconds!r}")
        super().__init__(message or f"asked to be retried after {self.seconds:g} s")


class StepFailed(SagafoldError):
    """Raised in a workflow's body, by a call whose attempts have ended."""

    def __init__(self, step: str, error: str = "", classes: tuple[str, ...] = ()) -> None:
        super().__init__(f"{step}: {error}" if error else step)
        self.step, self.error, self.classes = step, error or step, classes

    def caused_by(self, *kinds: type[BaseException]) -> bool:
        """Whether the exception that ended the call was of one of these classes."""
        return is_among([class_names(kind)[0] for kind in kinds], self.classes)


class WaitTimedOut(StepFailed):
    """The time of a wait ran out."""


class Rejected(StepFailed):
    """An approval was answered with no."""


class ChildFailed(StepFailed):
    """A child, or an awaited workflow, ended without a result."""


class Unmet(StateError):
    """A step has failed for a reason that the run can tell by these `classes`."""

    def __init__(self, message: str, classes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.classes = classes


def leaves_of(error: BaseException) -> Iterator[BaseException]:
    unopened = [error]
    while unopened:
        error = unopened.pop()
        if isinstance(error, BaseExceptionGroup):
            unopened += error.exceptions
        else:
            yield error


def class_names(kind: type[BaseException]) -> tuple[str, ...]:
    """A class and its bases, as they are stored."""
    bases = (base for base in kind.__mro__ if issubclass(base, BaseException))
    return tuple(f"{base.__module__}:{base.__qualname__}" for base in bases)


def is_among(wanted: Iterable[str], stored: Iterable[str]) -> bool:
    """A script's module is `__main__` in one process, and has its own name in another."""
    have = [name.partition(":") for name in stored]
    return any(
        name == other_name and (module == other or "__main__" in (module, other))
        for module, _, name in (each.partition(":") for each in wanted)
        for other, _, other_name in have
    )


def storable(text: str) -> str:
    """`text` with lone surrogates spelled out, since UTF-8 cannot hold them."""
    return text.encode("utf-8", "backslashreplace").decode()


# Digits that end the authority are a port. A password may hold an unescaped "/" or "@".
_PASSWORD = re.compile(
    r"""(://[^\s/:\["]{0,256}:)(?!\d+[/?#,'"\s)])[^\s"]{1,4096}(?=@)"""
    r"""|([?&;](?:ssl)?(?:password|passwd|pwd)=)[^\s&;'"]+""",
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    """`text` with the password of each URL in it replaced by stars."""
    return _PASSWORD.sub(r"\1\2***", text)


def describe(error: BaseException, limit: int = 4000) -> str:
    """An exception as the bounded text that events keep."""
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be read)"
    if isinstance(error, BaseExceptionGroup):
        message += ": " + "; ".join(describe(inner, limit) for inner in error.exceptions[:3])
    name = type(error).__name__
    # The cut comes last, since it could part a password from the "@" that shows what it is.
    text = without_passwords(f"{name}: {message[: limit + 5000]}" if message else name)
    return storable(text)[:limit]
