"""Children, other workflows, signals and timers."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.features.bench import Bench, Case, State, count
from sagafold import Engine, Workflow
from sagafold.testing import ManualClock


def children(bench: Bench, size: int) -> None:
    undone: list[State] = []
    child = Workflow("child").then(count).compensate_with(undone.append)
    fan_out = Workflow("fan-out").for_each("items", child, "results")
    in_turn = Workflow("in-turn").repeat_until(
        Workflow("pass").run_workflow(child), lambda state: state["n"] == size, max_passes=size
    )
    with Engine(bench.url) as engine:
        with bench.timing("children, all at once"):
            run = engine.dispatch(fan_out, {"n": 0, "items": [*range(size)]})
            engine.run_until_idle()
        assert [result["n"] for result in engine.result(run)["results"]] == [1] * size
        with bench.timing("cancel their parent, and undo them"):
            engine.cancel_workflow(run, force=True)
            engine.run_until_idle()
        assert sorted(state["item"] for state in undone) == [*range(size)]
        with bench.timing("children, one after another"):
            assert engine.run(in_turn, {"n": 0}) == {"n": size}


def many_targets(bench: Bench, size: int) -> None:
    target = Workflow("target").wait_for_signal("go").then(count)
    waiter = Workflow("waiter").wait_for_workflows("ids", result_key="results")
    joined = (
        Workflow("joined")
        .start_workflow(Workflow("part").then(count), result_key="ids", items_key="items")
        .wait_for_workflows("ids", result_key="results")
    )
    with Engine(bench.url) as engine:
        ids = [engine.dispatch(target, {"n": number}) for number in range(size)]
        run = engine.dispatch(waiter, {"ids": ids})
        engine.run_until_idle()
        with bench.timing("`wait_for_workflows`, whose targets end one by one"):
            for run_id in ids:
                engine.signal(run_id, "go")
                engine.run_until_idle()
        assert engine.result(run, timeout=0)["results"] == [{"n": n + 1} for n in range(size)]
        with bench.timing("`start_workflow` for each item, and wait for all"):
            final = engine.run(joined, {"n": 0, "items": [*range(size)]})
        assert final["results"] == [{"n": 1, "item": item} for item in range(size)]


def _stamp(state: State) -> State:
    return {"began": time.time()}


_SIGNALLED = Workflow("signalled").wait_for_signal("go").then(_stamp)


@contextmanager
def _worker_process(url: str) -> Iterator[None]:
    program = f"import sys, {__name__} as cases; cases.work_until_input_ends(sys.argv[1])"
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, url], **pipes) as worker:
        assert worker.stdout.readline()
        yield


def work_until_input_ends(url: str) -> None:
    with Engine(url, [_SIGNALLED]) as engine:
        engine.start()
        print("ready", flush=True)
        sys.stdin.read()


def signals(bench: Bench, waiting: int) -> None:
    with Engine(bench.url, [_SIGNALLED]) as engine:
        ids = [engine.dispatch(_SIGNALLED) for _ in range(2 * waiting)]
        engine.run_until_idle()

        def latency() -> float:
            run_id, sent = ids.pop(), time.time()
            engine.signal(run_id, "go")
            return engine.result(run_id, timeout=60)["began"] - sent

        def median() -> float:
            return statistics.median(latency() for _ in range(min(waiting, 21)))

        with _worker_process(bench.url):
            bench.note("signal to next step, across processes, median", median())
        engine.start()
        bench.note("signal to next step, in one process, median", median())


def conversation(bench: Bench, size: int) -> None:
    turn = Workflow("turn").wait_for_signal("message").then(count)
    chat = Workflow("chat").repeat_until(turn, lambda state: state["n"] == size, max_passes=size)
    with Engine(bench.url) as engine:
        run = engine.dispatch(chat, {"n": 0})
        with bench.timing("one run takes signal after signal"):
            for number in range(size):
                engine.signal(run, "message", {"text": number})
                engine.run_until_idle()
        assert engine.result(run, timeout=0) == {"n": size, "text": size - 1}


def timers(bench: Bench, size: int) -> None:
    clock, sleeper = ManualClock(), Workflow("sleeper").delay(hours=1).then(count)
    with Engine(bench.url, clock=clock) as engine:
        ids = [engine.dispatch(sleeper, {"n": 0}) for _ in range(size)]
        engine.run_until_idle()
        with bench.timing("timers that fire together, and a step after each"):
            clock.advance(hours=1)
            engine.run_until_idle()
        assert all(engine.result(run_id, timeout=0) == {"n": 1} for run_id in ids)
    pause = 0.02
    napper = Workflow("napper").then(lambda state: {"slept": time.time()}).delay(pause).then(_stamp)
    with Engine(bench.url) as engine:
        naps = [engine.run(napper) for _ in range(min(size, 11))]
    lateness = [nap["began"] - nap["slept"] - pause for nap in naps]
    assert min(lateness) >= 0
    bench.note("a real timer's lateness, median", statistics.median(lateness))


CASES = [
    Case(children, 100, "children"),
    Case(many_targets, 100, "targets"),
    Case(signals, 100, "waiting"),
    Case(conversation, 50, "signals"),
    Case(timers, 300, "timers"),
]
