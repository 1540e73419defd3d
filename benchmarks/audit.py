"""Events a second, and peak memory, of rebuilding, verifying and pruning.

    python -m benchmarks.audit [--runs 20000] [--steps 10] [--db URL]

Each is measured at a tenth of the runs and at all of them. A store that is named must be empty.
"""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

from sagafold import Engine, Workflow
from sagafold.infrastructure.store import SIDE_TABLES


def count(state: dict) -> dict:
    return {"count": state["count"] + 1}


def measure(engine: Engine, runs: int, events: int, checkpoint: Path) -> None:
    def rebuild_dropped() -> bool:
        for table in SIDE_TABLES:
            engine._store.execute(f"DROP TABLE {{{table}}}")
        return engine.rebuild().written == runs

    jobs = {
        "verify": lambda: (report := engine.verify()).ok and report.events == events,
        "checkpoint": lambda: engine.checkpoint(checkpoint).streams == runs,
        "verify --checkpoint": lambda: engine.verify(checkpoint).ok,
        "rebuild, in place": lambda: engine.rebuild().events == events,
        "rebuild, from nothing": rebuild_dropped,
        "audit": lambda: engine.audit() == [],
    }
    for name, job in jobs.items():
        began = time.perf_counter()
        assert job(), name
        rate = events / (time.perf_counter() - began)
        tracemalloc.start()  # It slows the work, so it has a pass of its own.
        job()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{events:>10,} events  {name:<22} {rate:>10,.0f} events/s  {peak:5.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--db")
    options = parser.parse_args()
    workflow = Workflow("counting")
    for _ in range(options.steps):
        workflow = workflow.then(count)
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(options.db or f"sqlite:///{folder}/audit.db", [workflow]) as engine,
    ):
        if engine.read_events(limit=1):
            parser.error("the store must be empty, since the benchmark prunes it")
        stored = 0
        for runs in (max(options.runs // 10, 1), options.runs):
            for _ in range(runs - stored):
                engine.dispatch(workflow, {"count": 0})
            engine.run_until_idle()
            stored, events = runs, runs * (2 * options.steps + 2)
            measure(engine, runs, events, Path(folder, "checkpoint"))
        began = time.perf_counter()
        assert len(engine.prune(0).removed) == stored
        rate = events / (time.perf_counter() - began)
        print(f"{events:>10,} events  {'prune':<22} {rate:>10,.0f} events/s")


if __name__ == "__main__":
    main()
