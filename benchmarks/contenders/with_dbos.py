import asyncio
import sqlite3
from contextlib import closing

from dbos import DBOS

from benchmarks.contenders import BALLAST, ITEMS, LONG_RUN, RUNS, STEPS, Ways, sqlite_path


@DBOS.step()
def count(n: int) -> int:
    return n + 1


@DBOS.step()
def double(item: int) -> int:
    return item * 2


@DBOS.step()
async def double_async(item: int) -> int:
    return item * 2


@DBOS.workflow()
def chain(steps: int, ballast: str = "") -> int:
    n = 0
    for _ in range(steps):
        n = count(n)
    return n


@DBOS.workflow()
def in_turn(items: list[int]) -> list[int]:
    return [double(item) for item in items]


@DBOS.workflow()
async def gathered(items: list[int]) -> list[int]:
    return await asyncio.gather(*(double_async(item) for item in items))


def ready(url: str) -> None:
    if path := sqlite_path(url):
        # DBOS leaves SQLite on its rollback journal. WAL is as durable, and faster.
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


def ways(url: str) -> Ways:
    ready(url)
    loop = asyncio.new_event_loop()

    def started() -> object:
        handles = [DBOS.start_workflow(chain, STEPS) for _ in range(RUNS)]
        return [handle.get_result() for handle in handles]

    return {
        "latency": {"call": lambda: chain(STEPS)},
        "throughput": {
            "start_workflow": started,
            "in turn": lambda: [chain(STEPS) for _ in range(RUNS)],
        },
        "fan-out": {
            "gather": lambda: loop.run_until_complete(gathered([*range(ITEMS)])),
            "in turn": lambda: in_turn([*range(ITEMS)]),
        },
        "long run": {"call": lambda: chain(LONG_RUN, BALLAST)},
    }
