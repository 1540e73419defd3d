"""The same workloads for each engine, each used as its own documentation advises.

A contender is built on a store's URL and gives its ways of doing each workload. Where there are
several, the comparison takes the fastest. Every way returns a value that the caller checks.
"""

from collections.abc import Callable

STEPS = 10
RUNS = 300
ITEMS = 1000
LONG_RUN = 2000
BALLAST = "x" * 20_000

EXPECTED: dict[str, object] = {
    "latency": STEPS,
    "throughput": [STEPS] * RUNS,
    "fan-out": [item * 2 for item in range(ITEMS)],
    "long run": LONG_RUN,
}

Ways = dict[str, dict[str, Callable[[], object]]]


def sqlite_path(url: str) -> str | None:
    return url.removeprefix("sqlite:///") if url.startswith("sqlite:") else None
