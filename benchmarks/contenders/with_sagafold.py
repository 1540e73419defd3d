from typing import Any

from benchmarks.contenders import BALLAST, ITEMS, LONG_RUN, RUNS, STEPS, Ways
from sagafold import Engine, Workflow


def count(state: dict[str, Any]) -> dict[str, Any]:
    return {"n": state["n"] + 1}


def double(state: dict[str, Any], item: int) -> int:
    return item * 2


def chain(name: str, steps: int) -> Workflow[dict[str, Any]]:
    workflow = Workflow(name)
    for _ in range(steps):
        workflow = workflow.then(count)
    return workflow


def ready(url: str) -> Engine:
    return Engine(url, [chain("short", STEPS)])


def ways(url: str) -> Ways:
    engine, long = ready(url), chain("long", LONG_RUN)
    fan_out = Workflow("fan-out").for_each("items", double, result_key="results")

    def throughput() -> object:
        ids = [engine.dispatch("short", {"n": 0}) for _ in range(RUNS)]
        engine.run_until_idle()
        return [engine.result(workflow_id)["n"] for workflow_id in ids]

    return {
        "latency": {"run": lambda: engine.run("short", {"n": 0})["n"]},
        "throughput": {"dispatch": throughput},
        "fan-out": {"for_each": lambda: engine.run(fan_out, {"items": [*range(ITEMS)]})["results"]},
        "long run": {"run": lambda: engine.run(long, {"n": 0, "ballast": BALLAST})["n"]},
    }
