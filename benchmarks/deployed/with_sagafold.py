from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

from benchmarks.contenders.with_sagafold import chain
from benchmarks.deployed.workloads import PARENTS, RUNS, STEPS, Ways
from sagafold import Engine, NewRun, Workflow

Start = tuple[Any, dict[str, Any]]
"""A workflow and its input."""
_READERS = 6
short = chain("short", STEPS)
parent = Workflow("parent").run_workflow(chain("child", 1))
waiting = Workflow("waiting").wait_for_signal("paid")


def prepare(url: str) -> None:
    Engine(url).close()


class Client:
    def __init__(self, url: str) -> None:
        self._engine = Engine(url, [waiting])

    def dispatch(self) -> object:
        return self._engine.dispatch("waiting", queue="unserved")

    def signal(self, run: object) -> None:
        self._engine.signal(run, "paid")

    def is_signalled(self, run: object) -> bool:
        return bool(self._engine.workflow_status(run).unread_signals)


def ways(url: str) -> Ways:
    return ways_of(url, (short, {"n": 0}), (parent, {"n": 0}), itemgetter("n"))


def ways_of(url: str, short: Start, parent: Start, count: Callable[[Any], int]) -> Ways:
    """`count` reads a result."""
    engine = Engine(url, [short[0], parent[0]], queues=["default"])
    engine.start()
    caller = Engine(url, [short[0]])
    wide = Engine(url, [short[0]], queues=["wide"], concurrency=RUNS)

    def results(of: Engine, ids: list[object]) -> object:
        with ThreadPoolExecutor(_READERS) as readers:
            return [count(result) for result in readers.map(of.result, ids)]

    def one_by_one(start: Start, runs: int) -> object:
        return results(engine, [engine.dispatch(*start) for _ in range(runs)])

    def together() -> object:
        return results(engine, engine.dispatch_many(NewRun(*short) for _ in range(RUNS)))

    def with_more_slots() -> object:
        wide.start()
        ids = wide.dispatch_many(NewRun(*short, queue="wide") for _ in range(RUNS))
        return results(wide, ids)

    return {
        "parents": {"dispatch": lambda: one_by_one(parent, PARENTS)},
        "one run": {"run": lambda: count(caller.run(*short))},
        "many runs": {"dispatch": lambda: one_by_one(short, RUNS), "dispatch_many": together},
        "more slots": {"dispatch_many": with_more_slots},
    }
