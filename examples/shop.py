"""An event-sourced shop behind FastAPI. An order and its fulfilment saga commit together.

pip install fastapi uvicorn
uvicorn --factory examples.shop:create_app
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any
from uuid import UUID

from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.domain import Aggregate, event
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from sagafold import (
    CommandRefused,
    Engine,
    PermanentError,
    WithWorkflows,
    Workflow,
    WorkflowNotFound,
    context,
    workflow_id_for,
)

CARD_LIMIT = Decimal(1000)


class Order(Aggregate):
    def __init__(self, item: str, price: Decimal) -> None:
        self.item, self.price, self.stage = item, price, "placed"

    @event("Moved")
    def move_to(self, stage: str) -> None:
        self.stage = stage


class Shop(WithWorkflows, Application[UUID]):
    def move(self, order_id: UUID, stage: str) -> None:
        """From a step or an undo: the change commits with that handler's result, exactly once."""
        order: Order = self.repository.get(order_id)
        order.move_to(stage)
        context().save(order)


class Payments:
    """Stands in for a payment provider's async client. Like a real one, it deduplicates by key."""

    def __init__(self) -> None:
        self.charges: dict[str, Decimal] = {}

    async def charge(self, amount: Decimal, key: str) -> str:
        if amount > CARD_LIMIT:
            raise PermanentError("the card was declined")
        self.charges.setdefault(key, amount)
        return key

    async def refund(self, charge_id: str) -> None:
        self.charges.pop(charge_id, None)


class Fulfilment(BaseModel):
    order_id: UUID
    price: Decimal
    charge_id: str = ""


def fulfilment(shop: Shop, payments: Payments) -> Workflow[Fulfilment]:
    def accept(state: Fulfilment) -> None:
        shop.move(state.order_id, "accepted")

    def withdraw(state: Fulfilment) -> None:
        shop.move(state.order_id, "withdrawn")

    async def charge(state: Fulfilment) -> dict[str, str]:
        return {"charge_id": await payments.charge(state.price, context().idempotency_key)}

    async def refund(state: Fulfilment) -> None:
        await payments.refund(state.charge_id)

    def ship(state: Fulfilment) -> None:
        shop.move(state.order_id, "shipped")

    return (
        Workflow("fulfil", Fulfilment)
        .then(accept)
        .compensate_with(withdraw)
        .then(charge)
        .compensate_with(refund)
        .wait_for_signal("packed")
        .then(ship, pivot=True)
        .compensate_on_failure()
    )


class Basket(BaseModel):
    item: str
    price: Decimal = Field(gt=0)


def create_app(database: str = "shop.db") -> FastAPI:
    shop = Shop(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": database})
    payments = Payments()
    fulfil = fulfilment(shop, payments)
    engine = Engine(shop, workflows=[fulfil])

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with engine.aio:
            await engine.aio.start()
            yield
        shop.close()

    app = FastAPI(lifespan=lifespan)
    app.state.payments = payments

    def saga_of(order_id: UUID) -> UUID:
        return workflow_id_for(f"fulfil/{order_id}")

    @app.post("/orders", status_code=201)
    def place(basket: Basket) -> dict[str, UUID]:
        order = Order(basket.item, basket.price)
        state = Fulfilment(order_id=order.id, price=order.price)
        shop.save(order, shop.new_workflow(fulfil, state, idempotency_key=f"fulfil/{order.id}"))
        return {"id": order.id}

    @app.get("/orders/{order_id}")
    def show(order_id: UUID) -> dict[str, Any]:
        saga = engine.workflow_status(saga_of(order_id))
        order: Order = shop.repository.get(order_id)
        return {"stage": order.stage, "saga": saga.status, "compensation": saga.compensation}

    @app.post("/orders/{order_id}/packed", status_code=204)
    def packed(order_id: UUID) -> None:
        shop.save(shop.new_signal(saga_of(order_id), "packed", idempotency_key="packed"))

    @app.delete("/orders/{order_id}", status_code=202)
    async def cancel(order_id: UUID) -> None:
        await engine.aio.cancel_workflow(saga_of(order_id), actor="customer")

    @app.exception_handler(WorkflowNotFound)
    @app.exception_handler(AggregateNotFoundError)
    def not_found(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": "no such order"}, 404)

    @app.exception_handler(CommandRefused)
    def too_late(request: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": "it is too late for that"}, 409)

    return app
