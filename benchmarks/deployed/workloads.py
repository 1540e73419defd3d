"""What each contender offers. It is a module with `prepare(url)`, `Client` and `ways(url)`."""

from collections.abc import Callable
from typing import Protocol

STEPS = 10
RUNS = 300
PARENTS = 200
EXPECTED: dict[str, object] = {
    "parents": [1] * PARENTS,
    "one run": STEPS,
    "many runs": [STEPS] * RUNS,
    "more slots": [STEPS] * RUNS,
}
Ways = dict[str, dict[str, Callable[[], object]]]
"""By workload, the ways to do it. The fastest counts."""


class Client(Protocol):
    """A web process. It starts runs that no worker takes, and signals them."""

    def __init__(self, url: str) -> None: ...

    def dispatch(self) -> object: ...

    def signal(self, run: object) -> None: ...

    def is_signalled(self, run: object) -> bool: ...
