"""How quickly `check_saga` checks a five-step saga, on default settings.

uv run python -m benchmarks.check_saga
"""

import statistics
import time
from typing import Any

from sagafold import Workflow, context
from sagafold.testing import check_saga

STEPS = 5
TARGET_RATE = 500

world: dict[str, str] = {}


def create(state: dict[str, Any]) -> dict[str, Any]:
    step, key = context().step, context().idempotency_key
    world[key] = step
    return {step: key}


def delete(state: dict[str, Any]) -> None:
    world.pop(state[context().step], None)


def saga(last_undo: Any = delete) -> Workflow[Any]:
    workflow = Workflow("five_steps").compensate_on_failure()
    for index in range(STEPS):
        undo = last_undo if index == STEPS - 1 else delete
        workflow = workflow.then(create, name=f"step_{index}").compensate_with(undo)
    return workflow


def check(workflow: Workflow[Any]) -> tuple[int, float, float]:
    began, cpu = time.perf_counter(), time.process_time()
    checked = check_saga(workflow, {}, reset=world.clear, observe=lambda: sorted(world.values()))
    return checked.scenarios, time.perf_counter() - began, time.process_time() - cpu


def main(stores: object = None, quick: bool = False) -> None:
    """It runs in memory, so it has no use for the other suites' stores."""
    repeats = 1 if quick else 5
    try:
        check(saga(last_undo=lambda state: None))
    except AssertionError:
        pass
    else:
        raise SystemExit("check_saga passed a saga whose last undo does nothing")
    results = [check(saga()) for _ in range(repeats)]
    scenarios, seconds, cpu = (statistics.median(column) for column in zip(*results, strict=True))
    print(f"{scenarios:.0f} scenarios in {seconds:.2f} s ({cpu:.2f} s of CPU), median of {repeats}")
    print(f"{scenarios / seconds:.0f} scenarios a second; the target is {TARGET_RATE}")


if __name__ == "__main__":
    main()
