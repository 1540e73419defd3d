"""No engine: the bare `eventsourcing` library, storing one event a step."""

from typing import Any

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from benchmarks.contenders import BALLAST, ITEMS, LONG_RUN, RUNS, STEPS, Ways, sqlite_path


class Run(Aggregate):
    def __init__(self, ballast: str = "") -> None:
        self.results: list[int] = []

    @event("Stepped")
    def step(self, result: int) -> None:
        self.results.append(result)


def ready(url: str) -> Application[Any]:
    if path := sqlite_path(url):
        return Application(
            env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path}
        )
    from psycopg.conninfo import conninfo_to_dict

    parts = {"password": "unused", "port": "5432"} | conninfo_to_dict(url)
    env = {f"POSTGRES_{name.upper()}": str(value) for name, value in parts.items()}
    return Application(env=env | {"PERSISTENCE_MODULE": "eventsourcing.postgres"})


def ways(url: str) -> Ways:
    application = ready(url)

    def in_step(count: int, steps: int, ballast: str = "") -> list[int]:
        runs = [Run(ballast) for _ in range(count)]
        application.save(*runs)
        for n in range(steps):
            for run in runs:
                run.step(n + 1)
            application.save(*runs)
        return [run.results[-1] for run in runs]

    def fan_out() -> object:
        run = Run()
        for item in range(ITEMS):
            run.step(item * 2)
        application.save(run)
        return run.results

    return {
        "latency": {"save": lambda: in_step(1, STEPS)[0]},
        "throughput": {"batched": lambda: in_step(RUNS, STEPS)},
        "fan-out": {"batched": fan_out},
        "long run": {"save": lambda: in_step(1, LONG_RUN, BALLAST)[0]},
    }
