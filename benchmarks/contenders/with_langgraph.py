import operator
from contextlib import ExitStack
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.contenders import BALLAST, ITEMS, LONG_RUN, RUNS, STEPS, Ways, sqlite_path

_open = ExitStack()


class Counter(TypedDict, total=False):
    n: int
    ballast: str


class Items(TypedDict, total=False):
    items: list[int]
    results: Annotated[list[int], operator.add]


class Item(TypedDict):
    item: int


def count(state: Counter) -> Counter:
    return {"n": state["n"] + 1}


def double(state: Item) -> Items:
    return {"results": [state["item"] * 2]}


def checkpointer(url: str) -> Any:
    if path := sqlite_path(url):
        from langgraph.checkpoint.sqlite import SqliteSaver

        saver = _open.enter_context(SqliteSaver.from_conn_string(path))
    else:
        from langgraph.checkpoint.postgres import PostgresSaver

        saver = _open.enter_context(PostgresSaver.from_conn_string(url))
    saver.setup()
    return saver


def ready(url: str) -> Any:
    graph = StateGraph(Counter).add_sequence([(f"step{n}", count) for n in range(STEPS)])
    return graph.add_edge(START, "step0").compile(checkpointer(url))


def counting_to(limit: int, saver: Any) -> Any:
    graph = StateGraph(Counter).add_node(count).add_edge(START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state["n"] < limit else END)
    return graph.compile(saver)


def config(**more: Any) -> Any:
    return {"configurable": {"thread_id": str(uuid4())}, "recursion_limit": 2 * LONG_RUN, **more}


def ways(url: str) -> Ways:
    short = ready(url)
    looped, long = (counting_to(limit, short.checkpointer) for limit in (STEPS, LONG_RUN))
    graph = StateGraph(Items).add_node(double)
    graph.add_conditional_edges(START, lambda s: [Send("double", {"item": i}) for i in s["items"]])
    fan_out = graph.compile(short.checkpointer)

    def run(graph: Any, state: object, key: str) -> object:
        return graph.invoke(state, config(), durability="sync")[key]

    def batch() -> object:
        states = short.batch([{"n": 0}] * RUNS, [config() for _ in range(RUNS)], durability="sync")
        return [state["n"] for state in states]

    return {
        "latency": {
            "sequence": lambda: run(short, {"n": 0}, "n"),
            "loop": lambda: run(looped, {"n": 0}, "n"),
        },
        "throughput": {
            "batch": batch,
            "in turn": lambda: [run(short, {"n": 0}, "n") for _ in range(RUNS)],
        },
        "fan-out": {"Send": lambda: run(fan_out, {"items": [*range(ITEMS)]}, "results")},
        "long run": {"loop": lambda: run(long, {"n": 0, "ballast": BALLAST}, "n")},
    }
