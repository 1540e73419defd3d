"""The faults that `check_saga` injects, and the points at which it does."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sagafold.domain.errors import InvalidArgument

END_POINT = "the end"

WORDS = {
    "fail": "{at} fails for good, having had no effect",
    "fail_then_retry": "{at} fails for good, having had no effect, and an operator retries",
    "error": "{at} raises once, before its effect",
    "lose_reply": "{at} has its effect, but the reply is lost and it raises",
    "lose_replies": "{at} has its effect, but the reply to every attempt is lost",
    "crash_before": "the worker crashes just before {at} has its effect",
    "crash_after": "the worker crashes after {at} has had its effect, before that is recorded",
    "slow": "{at} has its effect, but answers after its time has run out",
    "first": "{at} runs before the work that started beside it",
    "last": "{at} runs after the work that started beside it",
    "overlap": "{at} interleaves with the coroutines that started beside it",
    "silence": "no signal comes for {at}",
    "reject": "the answer to {at} is a rejection",
    "cancel": "an operator cancels {when}",
    "rewind": "an operator rewinds to {to}, with compensation, {when}",
}
REPEATS = frozenset({"error", "lose_reply", "crash_before", "crash_after"})
"""They only make a handler run again under its key."""
CHOICES = frozenset({"fail", "first", "last", "silence", "reject"})
"""They can rightly lead a run to another result: other winners, a timeout or a rejection."""


class Fault(NamedTuple):
    kind: str
    at: str
    """A point: `charge`, `undo charge`, `ship[1]`, `child:step`, `charge#2` the second time
    that it comes up, `wait approval`, or `the end`."""
    to: int | str | None = None
    """A rewind's target."""

    def __repr__(self) -> str:
        return repr(tuple(self[:2] if self.to is None else self))

    def __str__(self) -> str:
        target = "the start" if self.to == "start" else f"just after step {self.to}"
        when = "once it has ended" if self.at == END_POINT else f"during {self.at}"
        return WORDS[self.kind].format(at=self.at, to=target, when=when)


def read_faults(given: Iterable[Any]) -> tuple[Fault, ...]:
    try:
        faults = tuple(Fault(*each) for each in given)
    except TypeError:
        raise InvalidArgument(
            f"a fault is a tuple such as ('crash_after', 'charge'); got {given!r:.80}"
        ) from None
    for fault in faults:
        if fault.kind not in WORDS:
            raise InvalidArgument(f"{fault.kind!r:.80} is not a fault; use {', '.join(WORDS)}")
    return faults
