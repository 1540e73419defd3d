"""How often and how soon a handler is tried again, and the options of a branch."""

from dataclasses import KW_ONLY, dataclass
from typing import Generic

from sagafold.domain.checks import check_count, check_seconds
from sagafold.domain.definition.handlers import (
    Exceptions,
    Factory,
    Handler,
    Lookup,
    S,
    Undo,
)
from sagafold.domain.definition.limit import Limit
from sagafold.domain.errors import DefinitionError
from sagafold.domain.moments import Seconds

DEFAULT_ATTEMPTS = 3
UNSET = 0
"""In place of a call's attempts, until the workflow's own default is known."""


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """The n-th pause is `backoff * factor ** (n - 1)`, at most `max_backoff`, less a share of up
    to `jitter`. Only `retry_on` exceptions that are not `give_up_on` get another attempt.

    An `ExceptionGroup` gets another attempt only if each error in it would. It had no effect only
    if each error in it says so.
    """

    max_attempts: int | None = None
    backoff: Seconds = 0.5
    factor: float = 2.0
    max_backoff: Seconds | None = None
    jitter: float = 0.0
    retry_on: Exceptions = BaseException
    give_up_on: Exceptions = ()

    def __post_init__(self) -> None:
        if self.max_attempts is not None:
            check_count(self.max_attempts, "max_attempts")
        check_seconds(self.backoff, "backoff")
        if self.max_backoff is not None:
            check_seconds(self.max_backoff, "max_backoff")
        if not isinstance(self.factor, int | float) or not 1 <= self.factor < 1e6:
            raise DefinitionError(f"factor must be a number of at least 1, not {self.factor!r}")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise DefinitionError(f"jitter must be between 0 and 1, not {self.jitter!r}")
        for kinds in (self.retry_on, self.give_up_on):
            for kind in kinds if isinstance(kinds, tuple) else (kinds,):
                if not (isinstance(kind, type) and issubclass(kind, BaseException)):
                    raise DefinitionError(f"expected a tuple of exception classes, not {kinds!r}")


@dataclass(frozen=True)
class Step(Generic[S]):
    """A branch of `parallel` with options of its own."""

    handler: Handler[S]
    _: KW_ONLY
    compensate_with: Undo[S] | None = None
    if_uncertain: bool = False
    name: str | None = None
    max_attempts: int | None = None
    backoff: Seconds | None = None
    timeout: Seconds | None = None
    retry: RetryPolicy | None = None
    lookup: Lookup | None = None
    pure: bool = False
    transaction: Factory | None = None
    """For its undo too."""
    limit: Limit | None = None
    undo_limit: Limit | None = None
