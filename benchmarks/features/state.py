"""Kinds of state, of handler and of host."""

import asyncio
from decimal import Decimal
from typing import Any

from eventsourcing.application import Application
from eventsourcing.cipher import AESCipher
from eventsourcing.domain import Aggregate, event
from psycopg.conninfo import conninfo_to_dict
from pydantic import BaseModel

from benchmarks.features.bench import Bench, Case, State, count
from sagafold import Engine, WithWorkflows, Workflow, context

_STEPS = 10


def _chain(handler: Any, steps: int = _STEPS, model: Any = None) -> Workflow[Any]:
    workflow = Workflow(f"{handler.__name__}-{steps}", state=model)
    for _ in range(steps):
        workflow = workflow.then(handler)
    return workflow


def _line(number: int) -> State:
    return {"sku": f"sku-{number:08}", "quantity": number % 7, "price": "19.90"}


def growing(bench: Bench, steps: int) -> None:
    def add_key(state: State) -> State:
        return {f"line-{len(state)}": _line(len(state))}

    def add_line(state: State) -> State:
        return {"lines": [*state["lines"], _line(len(state["lines"]))]}

    with Engine(bench.url) as engine:
        with bench.timing("each step adds a key"):
            assert len(engine.run(_chain(add_key, steps))) == steps
        with bench.timing("each step appends to one list"):
            final = engine.run(_chain(add_line, steps), {"lines": []})
        assert final["lines"] == [_line(number) for number in range(steps)]


def large(bench: Bench, kilobytes: int) -> None:
    def return_all(state: State) -> State:
        return {**state, "n": state["n"] + 1}

    def change_it(state: State) -> State:
        state["lines"][0]["quantity"] += 1
        return {"lines": state["lines"]}

    lines = [_line(number) for number in range(kilobytes * 1000 // 52)]
    given = {"n": 0, "lines": lines}
    with Engine(bench.url) as engine:
        for what, handler in (("leave it alone", count), ("return it whole", return_all)):
            with bench.timing(f"{_STEPS} steps with a large state {what}"):
                final = engine.run(_chain(handler), given)
            assert final == given | {"n": _STEPS}
        with bench.timing(f"{_STEPS} steps with a large state change it"):
            final = engine.run(_chain(change_it), given)
        assert final["lines"] == [lines[0] | {"quantity": _STEPS}, *lines[1:]]


class Line(BaseModel):
    sku: str
    quantity: int
    price: Decimal


class Basket(BaseModel):
    lines: list[Line]
    n: int = 0


def _count_typed(basket: Basket) -> State:
    return {"n": basket.n + 1}


def pydantic_state(bench: Bench, size: int) -> None:
    workflow, small = _chain(_count_typed, model=Basket), {"lines": [_line(n) for n in range(5)]}
    with Engine(bench.url, [workflow]) as engine:
        with bench.timing(f"pydantic state, {_STEPS} steps a run"):
            for _ in range(size):
                assert engine.run(workflow, small)["n"] == _STEPS
        lines = [_line(number) for number in range(20 * size)]
        with bench.timing("pydantic state, one run with 20 lines for each of those"):
            final = engine.run(workflow, {"lines": lines})
        assert (final["n"], len(final["lines"])) == (_STEPS, len(lines))


async def _count_async(state: State) -> State:
    await asyncio.sleep(0)
    return count(state)


async def _fetch(state: State, item: int) -> int:
    await asyncio.sleep(0.01)
    return 2 * item


def coroutines(bench: Bench, runs: int) -> None:
    workflow = _chain(_count_async)
    fan_out = Workflow("fetching").for_each("items", _fetch, "results")

    async def gathered() -> list[State]:
        return await asyncio.gather(*(engine.aio.run(workflow, {"n": 0}) for _ in range(runs)))

    async def dispatched() -> list[State]:
        ids = [await engine.aio.dispatch(workflow, {"n": 0}) for _ in range(runs)]
        await engine.aio.run_until_idle()
        return [await engine.aio.result(run_id) for run_id in ids]

    with Engine(bench.url, [workflow]) as engine:
        with bench.timing(f"async handlers, {_STEPS} steps a run, one run at a time"):
            for _ in range(runs):
                assert engine.run(workflow, {"n": 0}) == {"n": _STEPS}
        for what, calls in (("`run`, all at once", gathered), ("`dispatch`, `result`", dispatched)):
            with bench.timing(f"the async API: {what}"):
                assert asyncio.run(calls()) == [{"n": _STEPS}] * runs
        items = [*range(10 * runs)]
        with bench.timing("async items that wait 10 ms, 10 for each of those"):
            assert engine.run(fan_out, {"items": items})["results"] == [2 * n for n in items]


class Order(Aggregate):
    def __init__(self) -> None:
        self.shipped = False

    @event("Shipped")
    def ship(self) -> None:
        self.shipped = True


class Shop(WithWorkflows, Application):
    pass


def _host_settings(url: str) -> dict[str, str]:
    if url.startswith("sqlite:"):
        path = url.removeprefix("sqlite:///")
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path}
    parts = {"port": 5432, "password": "unused"} | conninfo_to_dict(url)
    named = {f"POSTGRES_{name.upper()}": str(value) for name, value in parts.items()}
    return {"PERSISTENCE_MODULE": "eventsourcing.postgres", **named}


def hosted(bench: Bench, orders: int) -> None:
    cipher = {
        "CIPHER_KEY": AESCipher.create_key(32),
        "CIPHER_TOPIC": "eventsourcing.cipher:AESCipher",
    }
    shop = Shop(env=_host_settings(bench.url) | cipher)

    def ship(state: State) -> None:
        order = shop.repository.get(state["order_id"])
        order.ship()
        context().save(order)

    workflow, placed = _chain(count, 2).then(ship), [Order() for _ in range(orders)]
    with Engine(shop, [workflow]) as engine:
        with bench.timing("a host with a cipher saves an aggregate and its workflow"):
            for order in placed:
                shop.save(order, shop.new_workflow(workflow, {"n": 0, "order_id": order.id}))
        with bench.timing("those run 3 steps, of which one saves the aggregate"):
            engine.run_until_idle()
        assert all(shop.repository.get(order.id).shipped for order in placed)
    shop.close()


CASES = [
    Case(growing, 100, "steps"),
    Case(large, 500, "kB"),
    Case(pydantic_state, 50, "runs"),
    Case(coroutines, 50, "runs"),
    Case(hosted, 100, "runs"),
]
