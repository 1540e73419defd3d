"""A cap on how many attempts run at once, or start in a second, over all workers."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sagafold.domain.checks import check_name
from sagafold.domain.definition.signatures import signature_of
from sagafold.domain.errors import DefinitionError

_MOST = 10**9


class KeyArguments(NamedTuple):
    """The names of a handler's arguments, by how they are passed."""

    positional: tuple[str, ...] = ()
    named: tuple[str, ...] = ()


NO_ARGUMENTS = KeyArguments()


@dataclass(frozen=True)
class Limit:
    """All that is given a limit of one name shares it. With `key=`, each key has the whole of it.

    `key` gets the arguments that it names, or else as many of the first as it takes. If it
    raises, a step fails, and an undo waits for a fix. A lookup shares its step's limit.

    A fractional `per_second` below 5 spaces the attempts evenly. A higher one is rounded down.
    """

    name: str
    concurrent: int | None = None
    per_second: float | None = None
    key: Callable[..., object] | None = None

    def __post_init__(self) -> None:
        name, concurrent, rate, key = self.name, self.concurrent, self.per_second, self.key
        check_name(name, "a limit's name")
        what = f"the limit {name!r}"
        if concurrent is None and rate is None:
            raise DefinitionError(f"{what} limits nothing; give it concurrent= or per_second=")
        if concurrent is not None and not (type(concurrent) is int and 0 < concurrent <= _MOST):
            raise DefinitionError(
                f"concurrent of {what} must be a whole number from 1 to {_MOST:,}, not "
                f"{concurrent!r:.80}; to stop the work altogether, hold its workflow"
            )
        if rate is not None and not (type(rate) in (int, float) and 1 / _MOST <= rate <= _MOST):
            raise DefinitionError(
                f"per_second of {what} must be a number above 0 and up to {_MOST:,}, "
                f"not {rate!r:.80}"
            )
        if key is not None and (not callable(key) or inspect.iscoroutinefunction(key)):
            raise DefinitionError(
                f"key of {what} must be a plain function of the step's arguments, not {key!r:.80}"
            )

    def key_arguments(self, offered: KeyArguments) -> KeyArguments:
        """Which of a handler's arguments the key function is given."""
        if self.key is None:
            return NO_ARGUMENTS
        positional, names = offered.positional, offered.positional + offered.named
        try:
            signature = signature_of(self.key)
        except (TypeError, ValueError):
            return KeyArguments(positional[:1])  # Some built-ins, such as `itemgetter`, have none.
        own = signature.parameters.values()
        choices = [offered, *(KeyArguments(positional[:n]) for n in range(len(positional), -1, -1))]
        is_plain = all(each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in own)
        if is_plain and (by_name := tuple(each.name for each in own if each.name in names)):
            choices.insert(0, KeyArguments((), by_name))
        for choice in choices:
            with suppress(TypeError):
                signature.bind(*choice.positional, **dict.fromkeys(choice.named))
                return choice
        raise DefinitionError(
            f"key of the limit {self.name!r} is called with ({', '.join(names)}); "
            "change its parameters"
        )
