"""Bulk repairs of the runs that a bad deploy left behind.

python -m benchmarks.repair [--runs 4000] [--db URL]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

from sagafold import Engine, Workflow
from sagafold.projections.batches import BatchReport


def reserve(state: dict[str, Any]) -> dict[str, Any]:
    return {"reserved": True}


def charge(state: dict[str, Any]) -> None:
    raise ConnectionError("the gateway hung up")


def undo(state: dict[str, Any]) -> None:
    pass


ORDER = (
    Workflow("order")
    .then(reserve)
    .compensate_with(undo)
    .then(charge, max_attempts=1)
    .compensate_with(undo)
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--db", help="an empty store; a temporary SQLite file if left out")
    given = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(given.db or f"sqlite:///{folder}/repair.db", [ORDER], build="bad") as engine,
    ):
        if engine.list_workflows(limit=1):
            parser.error("--db must name an empty store")
        for number in range(given.runs):
            engine.dispatch(ORDER, {"order": number})
        engine.run_until_idle()
        repairs: dict[str, Callable[[], BatchReport]] = {
            "resolve": lambda: engine.resolve_workflows(name="order"),
            "retry, by error": lambda: engine.retry_workflows(error="hung up"),
            "rewind, by build": lambda: engine.rewind_workflows(
                "start", ran_step="charge", ran_build="bad", compensate=False
            ),
            "cancel": lambda: engine.cancel_workflows(name="order"),
        }
        for label, repair in repairs.items():
            began = time.perf_counter()
            report = repair()
            seconds = time.perf_counter() - began
            assert len(report.repaired) == given.runs, report.refused
            print(f"{label:20}{given.runs:>8,} runs{seconds:8.2f} s")


if __name__ == "__main__":
    main()
